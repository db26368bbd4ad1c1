"""Small random arguments, on which the self-check compares an operation's two versions."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import fields, is_dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from bangforbuck.kernels.tensors import Control, Weight

SIZE = (11, 11, 13)  # images, rows and columns: several of any tile, and a multiple of none


class Sample(NamedTuple):
    """Arguments on the CPU, which launch the same binaries as those they stand in for."""

    arguments: tuple[Any, ...]
    undecided: Tensor | None = None  # outputs whose gradient rounding could send either way


def stored_like(stored: int, least: int) -> int:
    """Room for at least so many channels, with the alignment of `stored`."""
    return least + (stored - least) % 8


class Draw:
    """The same numbers every time, which `dtype` holds exactly."""

    def __init__(self, dtype: torch.dtype) -> None:
        self.dtype = dtype
        self._generator = torch.Generator().manual_seed(0)

    def normal(self, *shape: int) -> Tensor:
        """In fp32."""
        values = torch.randn(shape, generator=self._generator, dtype=torch.float32)
        return values.to(self.dtype).float()

    def below(self, limit: int, *shape: int) -> Tensor:
        return torch.randint(limit, shape, generator=self._generator, dtype=torch.int32)

    def maps(self, stored: int, channels: int | None = None, size: Sequence[int] = SIZE) -> Tensor:
        x = self.normal(*size, stored)
        x[..., channels or stored :] = 0
        return x.to(self.dtype)

    def maps_like(self, x: Tensor) -> Tensor:
        """With more channels than one tile holds, the last three of them padding."""
        stored = stored_like(x.shape[-1], min(x.shape[-1], 64) + 1)
        return self.maps(stored, stored - 3)

    def weight(self, value: Tensor) -> Weight:
        operand = value.to(self.dtype)
        return Weight(operand.float(), operand, self.normal(*value.shape))

    def vector(self, stored: int, channels: int, mean: float = 0.0) -> Weight:
        value = self.normal(stored) / 4 + mean
        value[channels:] = 0
        return self.weight(value)

    def controls(self) -> Tensor:
        values = {Control.STEP: 7, Control.RATE: 0.5, Control.MIX: 0.25, Control.AVERAGE: 0.375}
        return torch.tensor([values.get(place, 123_457) for place in Control], dtype=torch.float32)


def copied(value: Any, copy: Callable[[Tensor], Tensor]) -> Any:
    """Arguments with every tensor replaced. One that appears twice is still one tensor."""
    copies: dict[int, Tensor] = {}

    def visit(part: Any) -> Any:
        if isinstance(part, Tensor):
            return copies.setdefault(id(part), copy(part))
        if isinstance(part, tuple):
            return tuple.__new__(type(part), map(visit, part))
        if is_dataclass(part) and not isinstance(part, type):
            return replace(part, **{f.name: visit(getattr(part, f.name)) for f in fields(part)})
        return part

    return visit(value)


def widened(value: Any) -> Any:
    """A copy on the CPU, in float64."""

    def widen(tensor: Tensor) -> Tensor:
        dtype = torch.float64 if tensor.is_floating_point() else tensor.dtype
        return tensor.to("cpu", dtype, copy=True)

    return copied(value, widen)


def named_tensors(value: Any, name: str) -> Iterator[tuple[str, Tensor]]:
    """Each tensor inside `value`, under the name of the field that holds it."""
    if isinstance(value, Tensor):
        yield name, value
    elif isinstance(value, tuple):
        names = getattr(value, "_fields", [name] * len(value))
        for field, part in zip(names, value, strict=True):
            yield from named_tensors(part, field)
    elif is_dataclass(value):
        for each in fields(value):
            yield from named_tensors(getattr(value, each.name), each.name)
