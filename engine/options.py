"""What a user can ask of a run. It imports no torch."""

import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct

from bangforbuck.engine.errors import UserError

Data = str | Path | tuple[Iterable[Any], Iterable[Any]]  # a name, a folder, or images and labels
BackendName = Literal["auto", "triton", "torch"]
Precision = Literal["auto", "bf16", "fp32"]


class Hardware(Struct, frozen=True, kw_only=True):
    backend: BackendName = "auto"
    device: str = "auto"
    precision: Precision = "auto"


class Options(Struct, frozen=True, kw_only=True):
    epochs: float | None = None
    steps: int | None = None
    seconds: float | None = None
    seed: int = 0
    settings: tuple[str, ...] = ()
    hardware: Hardware = Hardware()

    def __post_init__(self) -> None:
        lengths = [each for each in (self.epochs, self.steps, self.seconds) if each is not None]
        if len(lengths) > 1:
            raise UserError("--epochs, --steps and --time each set the length; give only one")
        if lengths and not 0 < lengths[0] < math.inf:
            raise UserError(f"a run cannot have a length of {lengths[0]}; give a number above 0")
        if not 0 <= self.seed < 2**63:
            raise UserError(f"the seed cannot be {self.seed}; give a whole number from 0")
