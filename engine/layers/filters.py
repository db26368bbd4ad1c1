"""Layers that multiply by weights. All of them lower to the convolution operation."""

from __future__ import annotations

from math import prod
from typing import TYPE_CHECKING, Annotated, Literal, Self

from msgspec import Meta
from msgspec.structs import replace

from bangforbuck.engine.layers.base import (
    Amount,
    Count,
    Layer,
    Misfit,
    Parameter,
    Positive,
    Shape,
    Side,
)
from bangforbuck.engine.layers.elementwise import Activate
from bangforbuck.engine.layers.normalisation import BatchNorm, LayerNorm
from bangforbuck.engine.layers.pooling import output_of
from bangforbuck.kernels.geometry import Activation, Convolution, Window

if TYPE_CHECKING:
    from torch import nn

Width = Count | Literal["classes"]


class Filters(Layer, frozen=True, kw_only=True):
    norm: Literal["none", "batch", "layer"] = "none"
    activation: Activation = "none"
    bias: bool | None = None  # there is one, unless batch norm would cancel it
    share: str = ""  # use the weights of this earlier layer; norm and activation stay its own
    std: Positive | None = None
    bias_init: Annotated[float, Meta(ge=-1e6, le=1e6)] = 0.0
    decay: Amount | None = None

    def convolution(self, x: Shape) -> Convolution:
        raise NotImplementedError

    def for_classes(self, classes: int) -> Self:
        return self

    @property
    def has_bias(self) -> bool:
        return self.norm != "batch" if self.bias is None else self.bias

    def parts(self, classes: int) -> dict[str, Layer]:
        parts: dict[str, Layer] = {"": self.for_classes(classes)}
        if self.norm != "none":
            parts[".norm"] = BatchNorm() if self.norm == "batch" else LayerNorm()
        if self.activation != "none":
            parts[".activation"] = Activate(function=self.activation)
        return parts

    def output(self, x: Shape) -> Shape:
        conv = self.convolution(x)
        if conv.channels % conv.groups or conv.filters % conv.groups:
            raise Misfit(
                f"{conv.groups} groups do not divide {conv.channels} channels and "
                f"{conv.filters} filters; choose a number that divides both"
            )
        return output_of(conv.window, x)._replace(channels=conv.filters)

    def bias_shape(self, x: Shape) -> tuple[int, ...]:
        output = self.output(x)
        return tuple(output) if self.convolution(x).local else (output.channels,)

    def parameters(self, x: Shape) -> dict[str, Parameter]:
        conv = self.convolution(x)
        each = (conv.window.height, conv.window.width, conv.channels // conv.groups)
        padded = (-4, -1) if conv.groups == 1 else (-4,)
        shape = self.bias_shape(x)
        found = {"weight": Parameter(shape + each, "filters", padded, 0, self.std, self.decay)}
        if self.has_bias:
            found["bias"] = Parameter(shape, "bias", fill=self.bias_init)
        return found

    def macs(self, x: Shape) -> int:
        return self.output(x).size * prod(self.parameters(x)["weight"].shape[-3:])

    def slides_by(self, x: Shape) -> int | None:
        conv = self.convolution(x)
        return None if conv.local or conv.window.padding_after else conv.window.stride

    def to_torch(self, x: Shape) -> nn.Module:
        from bangforbuck.engine.layers import modules

        return modules.convolution(self.convolution(x), x, self.has_bias)


class Windowed(Filters, frozen=True, kw_only=True):
    size: Side
    stride: Side = 1
    padding: Annotated[int, Meta(ge=0, le=2048)] | Literal["same"] = 0

    @property
    def window(self) -> Window:
        if self.padding == "same":
            return Window(self.size, self.size, self.stride, (self.size - 1) // 2, self.size // 2)
        return Window(self.size, self.size, self.stride, self.padding, self.padding)


class Conv(Windowed, tag="conv", frozen=True, kw_only=True):
    filters: Width
    groups: Count = 1

    def for_classes(self, classes: int) -> Self:
        return replace(self, filters=classes) if self.filters == "classes" else self

    def convolution(self, x: Shape) -> Convolution:
        return Convolution(self.window, x.channels, int(self.filters), self.groups)


class Depthwise(Windowed, tag="depthwise", frozen=True, kw_only=True):
    def convolution(self, x: Shape) -> Convolution:
        return Convolution(self.window, x.channels, x.channels, groups=x.channels)


class Local(Windowed, tag="local", frozen=True, kw_only=True):
    """A convolution with its own weights and biases at every position."""

    filters: Count

    def convolution(self, x: Shape) -> Convolution:
        return Convolution(self.window, x.channels, self.filters, local=True)


class Dense(Filters, tag="dense", frozen=True, kw_only=True):
    units: Width

    def for_classes(self, classes: int) -> Self:
        return replace(self, units=classes) if self.units == "classes" else self

    def convolution(self, x: Shape) -> Convolution:
        return Convolution(Window(x.height, x.width), x.channels, int(self.units))
