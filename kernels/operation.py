"""What an operation is."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Concatenate, Generic, ParamSpec, TypeVar

from bangforbuck.kernels.samples import Draw, Sample

P = ParamSpec("P")
R = TypeVar("R")


@dataclass(frozen=True)
class Operation(Generic[P, R]):
    """One signature, implemented twice; and, given a call, a small one to compare the two on."""

    name: str
    on_torch: Callable[P, R]
    on_triton: Callable[P, R]
    sample: Callable[Concatenate[Draw, P], Sample]
