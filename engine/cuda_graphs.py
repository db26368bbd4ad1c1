"""Putting work into a CUDA graph, so that Python's share of its time is gone."""

import gc
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch

from bangforbuck.kernels.backend import Backend


def can_capture(backend: Backend) -> bool:
    """The torch backend reads numbers back in Python, which no graph can hold."""
    return backend.name == "triton" and backend.device.type == "cuda"


def captured[T](
    work: Callable[[], T], stream: torch.cuda.Stream, pool: Any = None
) -> Callable[[], T]:
    """`work` must have run before, because compiling and self-checking would break a capture.

    The caller keeps its inputs alive. Each replay, on any stream, refills the same result.
    """
    graph, collecting = torch.cuda.CUDAGraph(), gc.isenabled()
    # All graphs share a generator state, which none could update if it were made for inference.
    ordinary = torch.inference_mode(False) if torch.is_inference_mode_enabled() else nullcontext()
    gc.disable()  # freeing another graph would break the capture too
    try:
        with ordinary, torch.cuda.graph(graph, pool, stream, capture_error_mode="thread_local"):
            result = work()
    finally:
        if collecting:
            gc.enable()

    def replay() -> T:
        graph.replay()
        return result

    return replay
