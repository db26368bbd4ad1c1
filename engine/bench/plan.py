"""What can be asked of the benchmark. It imports no torch."""

import math
from enum import StrEnum
from pathlib import Path
from typing import Literal

from msgspec import Struct

from bangforbuck.engine.errors import UserError
from bangforbuck.engine.options import Hardware
from bangforbuck.engine.spec import MAX_STEPS

Clock = Literal["wall", "cpu"]
CompileMode = Literal["auto", "off", "default", "max-autotune"]


class Case(StrEnum):
    STEP = "step"
    INFERENCE = "inference"
    RECIPE = "recipe"
    FOLDER = "folder"
    CANDIDATES = "candidates"
    KERNELS = "kernels"
    TILES = "tiles"
    STARTUP = "startup"


class Plan(Struct, frozen=True, kw_only=True):
    cases: tuple[Case, ...] = (Case.STEP, Case.INFERENCE)
    hardware: Hardware = Hardware()
    compile: CompileMode = "auto"
    clock: Clock = "wall"
    seconds: float = 3.0  # of samples for each row, unless the fewest rounds take longer
    steps: int | None = None  # of a whole job
    data: Path | None = None
    settings: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not 0 < self.seconds < math.inf:
            raise UserError(f"--seconds cannot be {self.seconds}; give a number above 0")
        if self.steps is not None and not 0 < self.steps <= MAX_STEPS:
            raise UserError(f"--steps cannot be {self.steps}; give from 1 to {MAX_STEPS:,}")
        if self.data and Case.FOLDER not in self.cases:
            raise UserError("only the folder case reads --data; add --case folder")
        if self.data and not self.data.is_dir():
            raise UserError(f"there is no folder {self.data}; give one with a folder a class")
