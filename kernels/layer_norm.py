"""Normalisation of each image's whole map, with a gain and a shift for each channel."""

import torch
from torch import Tensor

from bangforbuck.kernels.backend import Operation
from bangforbuck.kernels.epilogue.stages import NORM_EPSILON
from bangforbuck.kernels.tensors import Gradients, Output, Weight, with_channels


def on_torch(x: Tensor, channels: int, gain: Weight, shift: Weight) -> Output:
    maps = with_channels(x, channels)
    unit, mean, inverse = torch.native_layer_norm(maps, maps.shape[1:], None, None, NORM_EPSILON)
    unit = with_channels(unit, x.shape[-1])

    def backward(dy: Tensor, want_dx: bool) -> Gradients:
        gain.receive((dy * unit).sum((0, 1, 2)))
        shift.receive(dy.sum((0, 1, 2)))
        dunit = with_channels(dy * gain.operand, channels)
        dx, _, _ = torch.ops.aten.native_layer_norm_backward.default(
            dunit, maps, maps.shape[1:], mean, inverse, None, None, [True, False, False]
        )
        return Gradients(with_channels(dx, x.shape[-1]))

    return Output(torch.addcmul(shift.operand, unit, gain.operand), backward)


layer_norm = Operation("layer_norm", on_torch)
