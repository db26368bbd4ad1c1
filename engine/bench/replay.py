"""Putting work into a CUDA graph, so that Python's share of its time is gone."""

import warnings
from collections.abc import Callable
from typing import TypeVar

import torch

T = TypeVar("T")


def replayable(
    work: Callable[[], T], device: torch.device, warm_up: Callable[[], object] | None = None
) -> Callable[[], T]:
    """The caller keeps the inputs alive. Where there are no graphs, this is the work itself."""
    if device.type != "cuda":
        return work
    warm_up = warm_up or work
    stream = torch.cuda.Stream(device)  # type: ignore[no-untyped-call]
    torch.cuda.synchronize(device)
    with torch.cuda.stream(stream):
        warm_up()
        warm_up()
        _refusing_to_wait(warm_up)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=stream):
            result = work()
    torch.cuda.synchronize(device)

    def replay() -> T:
        graph.replay()
        return result

    return replay


def _refusing_to_wait(work: Callable[[], object]) -> None:
    """Work that waits for the GPU fails harmlessly here; in a capture it would spoil the next."""
    try:
        with warnings.catch_warnings(action="ignore"):  # that this mode is a prototype
            torch.cuda.set_sync_debug_mode("error")
        work()
    finally:
        torch.cuda.set_sync_debug_mode("default")
