"""Layers that treat each number, or each set of matching numbers, by itself."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated

from msgspec import Meta

from bangforbuck.engine.layers.base import Layer, Parameter, Shape, Share
from bangforbuck.kernels.geometry import Activation

if TYPE_CHECKING:
    from torch import nn

    from bangforbuck.engine.tensor import Tape, Tensor
    from bangforbuck.kernels.tensors import Weight


class Activate(Layer, tag="activation", frozen=True, kw_only=True):
    function: Activation

    def parameters(self, x: Shape) -> dict[str, Parameter]:
        if self.function != "prelu":
            return {}
        return {"weight": Parameter((x.channels,), "gain", fill=0.25)}

    def to_torch(self, x: Shape) -> nn.Module:
        from torch import nn

        if self.function == "prelu":
            return nn.PReLU(x.channels)
        plain = {"none": nn.Identity, "relu": nn.ReLU, "silu": nn.SiLU, "gelu": nn.GELU}
        module: nn.Module = plain[self.function]()
        return module


class Dropout(Layer, tag="dropout", frozen=True, kw_only=True):
    rate: Share = 0.5

    def apply(self, tape: Tape, x: Tensor, shape: Shape, weights: Mapping[str, Weight]) -> Tensor:
        from bangforbuck.kernels.dropout import dropout

        if tape.controls is None or not self.rate:
            return x
        salt = tape.next_salt()
        output = tape.backend.run(dropout, x.data, x.channels, self.rate, salt, tape.controls)
        return tape.record(output, x)

    def to_torch(self, x: Shape) -> nn.Module:
        from torch import nn

        return nn.Dropout(self.rate)


class Add(Layer, tag="add", frozen=True, kw_only=True):
    """A residual connection: the input plus the output of the layer named by `skip`."""

    skip: str
    activation: Activation = "none"

    def sources(self, previous: str) -> tuple[str, ...]:
        return (self.input or previous, self.skip)

    def parts(self, classes: int) -> dict[str, Layer]:
        if self.activation == "none":
            return {"": self}
        return {"": self, ".activation": Activate(function=self.activation)}

    def to_torch(self, x: Shape) -> nn.Module:
        from bangforbuck.engine.layers import modules

        return modules.Sum()


class Average(Layer, tag="average", frozen=True, kw_only=True):
    """Ends several columns: each has its own loss, and their softmaxes are averaged."""

    columns: Annotated[tuple[str, ...], Meta(min_length=1)]

    def sources(self, previous: str) -> tuple[str, ...]:
        return self.columns

    def to_torch(self, x: Shape) -> nn.Module:
        from bangforbuck.engine.layers import modules

        return modules.MeanOfSoftmaxes()
