"""Max and average pooling over any window. A window as large as the map pools globally."""

import torch
from torch import Tensor

from bangforbuck.kernels.backend import Operation
from bangforbuck.kernels.geometry import Window
from bangforbuck.kernels.tensors import Gradients, Output, channels_first, channels_last

aten = torch.ops.aten


def _aten_window(window: Window) -> tuple[list[int], list[int], list[int]]:
    return [window.height, window.width], [window.stride] * 2, [window.padding] * 2


def max_pool_on_torch(x: Tensor, window: Window) -> Output:
    """Padding never wins, and the first of a tie does."""
    maps, settings = channels_first(x), (*_aten_window(window), [1, 1], window.round_up)
    y, winners = aten.max_pool2d_with_indices.default(maps, *settings)

    def backward(dy: Tensor, want_dx: bool) -> Gradients:
        dx = aten.max_pool2d_with_indices_backward.default(
            channels_first(dy), maps, *settings, winners
        )
        return Gradients(channels_last(dx))

    return Output(channels_last(y), backward)


def average_pool_on_torch(x: Tensor, window: Window) -> Output:
    """The mean of the pixels that lie inside the map."""
    maps, settings = channels_first(x), (*_aten_window(window), window.round_up, False, None)

    def backward(dy: Tensor, want_dx: bool) -> Gradients:
        dx = aten.avg_pool2d_backward.default(channels_first(dy), maps, *settings)
        return Gradients(channels_last(dx))

    return Output(channels_last(aten.avg_pool2d.default(maps, *settings)), backward)


max_pool = Operation("max_pool", max_pool_on_torch)
average_pool = Operation("average_pool", average_pool_on_torch)
