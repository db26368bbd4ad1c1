"""Layers that shrink the map."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated

from msgspec import Meta

from bangforbuck.engine.layers.base import Layer, Misfit, Shape, Side
from bangforbuck.kernels.geometry import Window

if TYPE_CHECKING:
    from torch import nn

    from bangforbuck.engine.tensor import Tape, Tensor
    from bangforbuck.kernels.tensors import Weight


def output_of(window: Window, x: Shape) -> Shape:
    padding = window.padding + window.padding_after
    if window.height > x.height + padding or window.width > x.width + padding:
        raise Misfit(
            f"its {window.height}×{window.width} window shrinks the {x.height}×{x.width} map to "
            "nothing; use a smaller size, padding, fewer strides before it or a larger input"
        )
    return Shape(*window.output(x.height, x.width), x.channels)


class Pool(Layer, frozen=True, kw_only=True):
    size: Side = 2
    stride: Side | None = None  # the size, unless given
    padding: Annotated[int, Meta(ge=0, le=1024)] = 0
    round_up: bool = False

    @property
    def window(self) -> Window:
        stride = self.stride or self.size
        return Window(self.size, self.size, stride, self.padding, self.padding, self.round_up)

    def output(self, x: Shape) -> Shape:
        if self.padding > self.size // 2:
            raise Misfit(f"its padding is over half its size; use at most {self.size // 2}")
        return output_of(self.window, x)

    def slides_by(self, x: Shape) -> int | None:
        return None if self.padding or self.round_up else self.window.stride


class MaxPool(Pool, tag="max_pool", frozen=True, kw_only=True):
    def apply(self, tape: Tape, x: Tensor, shape: Shape, weights: Mapping[str, Weight]) -> Tensor:
        from bangforbuck.kernels.pool import max_pool

        return tape.record(tape.backend.run(max_pool, x.data, self.window), x)

    def to_torch(self, x: Shape) -> nn.Module:
        from torch import nn

        return nn.MaxPool2d(self.size, self.stride, self.padding, ceil_mode=self.round_up)


class AveragePool(Pool, tag="average_pool", frozen=True, kw_only=True):
    def apply(self, tape: Tape, x: Tensor, shape: Shape, weights: Mapping[str, Weight]) -> Tensor:
        return _average(tape, x, self.window)

    def to_torch(self, x: Shape) -> nn.Module:
        from torch import nn

        return nn.AvgPool2d(
            self.size, self.stride, self.padding, self.round_up, count_include_pad=False
        )


class GlobalPool(Layer, tag="global_pool", frozen=True, kw_only=True):
    """The mean of each channel."""

    def output(self, x: Shape) -> Shape:
        return Shape(1, 1, x.channels)

    def apply(self, tape: Tape, x: Tensor, shape: Shape, weights: Mapping[str, Weight]) -> Tensor:
        return _average(tape, x, Window(shape.height, shape.width))

    def to_torch(self, x: Shape) -> nn.Module:
        from torch import nn

        return nn.AdaptiveAvgPool2d(1)


def _average(tape: Tape, x: Tensor, window: Window) -> Tensor:
    from bangforbuck.kernels.pool import average_pool

    return tape.record(tape.backend.run(average_pool, x.data, window), x)
