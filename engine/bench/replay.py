"""Warming up any work, PyTorch's included, and capturing it."""

import warnings
from collections.abc import Callable

import torch

from bangforbuck.engine.cuda_graphs import captured


def replayable[T](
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
    replay = captured(work, stream)
    torch.cuda.synchronize(device)
    return replay


def _refusing_to_wait(work: Callable[[], object]) -> None:
    """Work that waits for the GPU fails harmlessly here; in a capture it would spoil the next."""
    try:
        with warnings.catch_warnings(action="ignore"):  # that this mode is a prototype
            torch.cuda.set_sync_debug_mode("error")
        work()
    finally:
        torch.cuda.set_sync_debug_mode("default")
