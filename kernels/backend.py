"""Where operations run, and what an operation is."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, Literal, ParamSpec, TypeVar

import torch

P = ParamSpec("P")
R = TypeVar("R")


class KernelFault(Exception):
    """A Triton operation did not compile, or disagreed with torch on this card."""

    def __init__(self, operation: str, reason: str) -> None:
        super().__init__(f"the Triton operation '{operation}' {reason}")
        self.operation = operation


@dataclass(frozen=True)
class Operation(Generic[P, R]):
    """One signature, implemented twice."""

    name: str
    on_torch: Callable[P, R]
    on_triton: Callable[P, R] | None = None


@dataclass(frozen=True)
class Backend:
    name: Literal["triton", "torch"]
    device: torch.device
    dtype: torch.dtype  # of activations and operands; sums and master weights are wider

    def run(self, operation: Operation[P, R], *args: P.args, **kwargs: P.kwargs) -> R:
        if self.name == "torch":
            return operation.on_torch(*args, **kwargs)
        assert operation.on_triton
        return operation.on_triton(*args, **kwargs)

    def padded(self, channels: int) -> int:
        """How many channels a map has in memory. The extra ones are zero, and stay so."""
        if self.name == "torch":
            return channels
        return 4 if channels <= 4 else -(-channels // 8) * 8

    @property
    def control_device(self) -> torch.device:
        """Where a step's controls live: torch reads them in Python, Triton inside its kernels."""
        return self.device if self.name == "triton" else torch.device("cpu")
