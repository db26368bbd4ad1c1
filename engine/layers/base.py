"""What every layer of a spec can say about itself. Only `apply` and `to_torch` import torch."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Literal, NamedTuple

from msgspec import Meta, Struct

if TYPE_CHECKING:
    from torch import nn

    from bangforbuck.engine.tensor import Tape, Tensor
    from bangforbuck.kernels.tensors import Weight

Count = Annotated[int, Meta(ge=1, le=65_536)]
Side = Annotated[int, Meta(ge=1, le=2048)]
Share = Annotated[float, Meta(ge=0, lt=1)]
Amount = Annotated[float, Meta(ge=0, le=1e6)]
Positive = Annotated[float, Meta(gt=0, le=1e6)]


class Table(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    """A table of model.toml."""


class Misfit(Exception):
    """A layer cannot take the map that it is given. The message gives the remedy."""


class Shape(NamedTuple):
    height: int
    width: int
    channels: int

    def __str__(self) -> str:
        return f"{self.height}×{self.width}×{self.channels}"

    @property
    def size(self) -> int:
        return self.height * self.width * self.channels


@dataclass(frozen=True)
class Parameter:
    shape: tuple[int, ...]
    kind: Literal["filters", "bias", "gain", "statistic"]  # statistics are not trained
    channel_axes: tuple[int, ...] = (-1,)  # which a backend may pad
    fill: float = 0.0  # the first value of all but filters
    std: float | None = None  # these two replace the recipe's
    decay: float | None = None


class Layer(Table, tag_field="type", frozen=True, kw_only=True):
    name: str = ""
    input: str = ""  # the layer before, unless given

    @property
    def type(self) -> str:
        return str(self.__struct_config__.tag)

    def sources(self, previous: str) -> tuple[str, ...]:
        return (self.input or previous,)

    def parts(self, classes: int) -> dict[str, Layer]:
        """The chain of single operations that this layer stands for, by the suffix of each name."""
        return {"": self}

    def output(self, x: Shape) -> Shape:
        return x

    def parameters(self, x: Shape) -> dict[str, Parameter]:
        """By the names that they have in `to_torch`'s module."""
        return {}

    def macs(self, x: Shape) -> int:
        return 0

    def slides_by(self, x: Shape) -> int | None:
        """The stride, if a crop's output is a crop of the whole image's output; otherwise None."""
        return 1

    def apply(self, tape: Tape, x: Tensor, shape: Shape, weights: Mapping[str, Weight]) -> Tensor:
        """Run by itself. Layers that lower to a convolution or its epilogue need not define it."""
        raise NotImplementedError

    def to_torch(self, x: Shape) -> nn.Module:
        """The same operation on (batch, channels, height, width)."""
        raise NotImplementedError
