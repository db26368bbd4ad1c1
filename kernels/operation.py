"""What an operation is."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Concatenate

from bangforbuck.kernels.samples import Draw, Sample


@dataclass(frozen=True)
class Operation[**P, R]:
    """One signature, implemented twice; and, given a call, a small one to compare the two on."""

    name: str
    on_torch: Callable[P, R]
    on_triton: Callable[P, R]
    sample: Callable[Concatenate[Draw, P], Sample]
