"""Layers that rescale the map."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated

from msgspec import Meta

from bangforbuck.engine.layers.base import Amount, Layer, Misfit, Parameter, Positive, Shape

if TYPE_CHECKING:
    from torch import nn

    from bangforbuck.engine.tensor import Tape, Tensor
    from bangforbuck.kernels.tensors import Weight


def _gain_and_shift(x: Shape) -> dict[str, Parameter]:
    shape = (x.channels,)
    return {"weight": Parameter(shape, "gain", fill=1), "bias": Parameter(shape, "bias")}


class BatchNorm(Layer, tag="batch_norm", frozen=True, kw_only=True):
    def parameters(self, x: Shape) -> dict[str, Parameter]:
        return _gain_and_shift(x) | {
            "running_mean": Parameter((x.channels,), "statistic"),
            "running_var": Parameter((x.channels,), "statistic", fill=1),
        }

    def to_torch(self, x: Shape) -> nn.Module:
        from torch import nn

        return nn.BatchNorm2d(x.channels)


class LayerNorm(Layer, tag="layer_norm", frozen=True, kw_only=True):
    """Over each image's whole map, with a gain and a shift for each channel."""

    def parameters(self, x: Shape) -> dict[str, Parameter]:
        return _gain_and_shift(x)

    def slides_by(self, x: Shape) -> int | None:
        return None

    def apply(self, tape: Tape, x: Tensor, shape: Shape, weights: Mapping[str, Weight]) -> Tensor:
        from bangforbuck.kernels.layer_norm import layer_norm

        gain, shift = weights["weight"], weights["bias"]
        output = tape.backend.run(layer_norm, x.data, x.channels, gain, shift)
        return tape.record(output, x, learns=True)

    def to_torch(self, x: Shape) -> nn.Module:
        from torch import nn

        return nn.GroupNorm(1, x.channels)


class ResponseNorm(Layer, tag="lrn", frozen=True, kw_only=True):
    """AlexNet's, with its constants. `alpha` scales the sum of squares, not their mean."""

    size: Annotated[int, Meta(ge=1, le=31)] = 5
    alpha: Amount = 1e-4
    beta: Positive = 0.75
    k: Positive = 2.0

    def output(self, x: Shape) -> Shape:
        if self.size % 2 == 0:
            raise Misfit(f"its size must be odd; use {self.size - 1} or {self.size + 1}")
        return x

    def apply(self, tape: Tape, x: Tensor, shape: Shape, weights: Mapping[str, Weight]) -> Tensor:
        from bangforbuck.kernels.lrn import lrn

        output = tape.backend.run(lrn, x.data, self.size, self.alpha, self.beta, self.k)
        return tape.record(output, x)

    def to_torch(self, x: Shape) -> nn.Module:
        from torch import nn

        return nn.LocalResponseNorm(self.size, self.alpha * self.size, self.beta, self.k)
