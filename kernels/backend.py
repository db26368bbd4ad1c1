"""Where operations run."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, cast

import torch

from bangforbuck.kernels.launching import KernelFault
from bangforbuck.kernels.operation import Operation
from bangforbuck.kernels.selfcheck import CheckedCall

__all__ = ["Backend", "KernelFault"]


@dataclass(frozen=True)
class Backend:
    name: Literal["triton", "torch"]
    device: torch.device
    dtype: torch.dtype  # of activations and operands; sums and master weights are wider
    verdicts: Path | None = None  # given a folder for them, Triton kernels check themselves

    def run[**P, R](self, operation: Operation[P, R], *args: P.args, **kwargs: P.kwargs) -> R:
        if self.name == "torch":
            return operation.on_torch(*args, **kwargs)
        if self.verdicts is None:
            return operation.on_triton(*args, **kwargs)
        call = CheckedCall(operation, args, kwargs, self.device, self.dtype, self.verdicts)
        return cast(R, call.run())

    def padded(self, channels: int) -> int:
        """How many channels a map has in memory. The extra ones are zero, and stay so."""
        if self.name == "torch":
            return channels
        return 4 if channels <= 4 else -(-channels // 8) * 8

    @property
    def control_device(self) -> torch.device:
        """Where a step's controls live: torch reads them in Python, Triton inside its kernels."""
        return self.device if self.name == "triton" else torch.device("cpu")
