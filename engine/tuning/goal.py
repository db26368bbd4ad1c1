"""What a user can ask of a search. It imports neither torch nor numpy."""

import math
from typing import Literal, get_args

from msgspec import Struct

from bangforbuck.engine.errors import UserError
from bangforbuck.engine.options import Hardware

Method = Literal["default", "pnp", "random", "tpe"]
MAX_WORKERS = 1024


class Cost(Struct, frozen=True):
    parameters: int
    macs: int
    ram: int  # the peak of int8 activations, in bytes


class Goal(Struct, frozen=True, kw_only=True):
    max_params: int | None = None
    max_macs: int | None = None
    max_ram: int | None = None
    min_accuracy: float | None = None

    def __post_init__(self) -> None:
        for option, limit in self.limits.items():
            if limit < 1:
                raise UserError(f"{option} cannot be {limit}; give a number above 0")
        if self.min_accuracy is not None and not 0 < self.min_accuracy <= 1:
            raise UserError(
                f"--min-accuracy cannot be {self.min_accuracy:g}; write it like 0.95 or 95%"
            )

    @property
    def limits(self) -> dict[str, int]:
        given = {"params": self.max_params, "macs": self.max_macs, "ram": self.max_ram}
        return {f"--max-{name}": limit for name, limit in given.items() if limit is not None}

    def allows(self, cost: Cost) -> bool:
        return (
            cost.parameters <= (self.max_params or math.inf)
            and cost.macs <= (self.max_macs or math.inf)
            and cost.ram <= (self.max_ram or math.inf)
        )


class Request(Struct, frozen=True, kw_only=True):
    seconds: float
    goal: Goal = Goal()
    method: Method = "default"
    seed: int = 0
    workers: int | None = None
    ray: str | None = None
    hardware: Hardware = Hardware()

    def __post_init__(self) -> None:
        if not 0 < self.seconds < math.inf:
            raise UserError(f"a search cannot last {self.seconds:g} seconds; give a time like 5m")
        if self.method not in get_args(Method):
            raise UserError(
                f"there is no method {self.method!r}; use one of {', '.join(get_args(Method))}"
            )
        if not 0 <= self.seed < 2**63:
            raise UserError(f"the seed cannot be {self.seed}; give a whole number from 0")
        if self.workers is not None and not 1 <= self.workers <= MAX_WORKERS:
            raise UserError(f"--workers cannot be {self.workers}; give 1 to {MAX_WORKERS:,}")
