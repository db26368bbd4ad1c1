"""Convolution on torch."""

import torch
from torch import Tensor

from bangforbuck.kernels.conv import fourier
from bangforbuck.kernels.epilogue.aten import finish
from bangforbuck.kernels.epilogue.stages import Epilogue
from bangforbuck.kernels.geometry import Convolution, Window
from bangforbuck.kernels.tensors import (
    Gradients,
    Output,
    Weight,
    channels_first,
    channels_last,
    with_channels,
)

aten = torch.ops.aten
FAST_DEPTHWISE_WIDTH = 3
# Past so many pixels and under so many channels, MKL's fp32 product takes up to three times as
# long as oneDNN's 1×1 convolution on an AVX2 EPYC.
MANY_PIXELS, FEW_CHANNELS = 2**14, 96


def conv(
    x: Tensor, weight: Weight, bias: Weight | None, shape: Convolution, epilogue: Epilogue
) -> Output:
    window = shape.window
    whole_map = (window.height, window.width) == x.shape[1:3]
    pointwise = (window.height, window.width, window.stride) == (1, 1, 1)
    padded = window.padding or window.padding_after
    skinny = x.numel() > MANY_PIXELS * x.shape[-1] and x.shape[-1] < FEW_CHANNELS
    if shape.local:
        linear = _locally_connected
    elif pointwise and skinny and x.is_cpu and x.dtype == torch.float32:
        linear = _sliding
    elif shape.groups == 1 and not padded and (whole_map or pointwise):
        linear = _matrix_product
    else:
        linear = fourier.conv if fourier.pays(x, shape) else _sliding
    z, undo_linear = linear(x, weight, bias, shape)
    y, undo_epilogue = finish(z, epilogue)

    def backward(dy: Tensor, want_dx: bool) -> Gradients:
        dz, dresidual = undo_epilogue(dy, True)
        assert dz is not None
        return Gradients(undo_linear(dz, want_dx).x, dresidual)

    return Output(y, backward)


def _matrix_product(x: Tensor, weight: Weight, bias: Weight | None, shape: Convolution) -> Output:
    filters = weight.operand.flatten(1)
    rows = x.view(-1, filters.shape[1])
    z = torch.addmm(bias.operand, rows, filters.T) if bias else rows @ filters.T

    def backward(dz: Tensor, want_dx: bool) -> Gradients:
        dz = dz.view(len(rows), -1)
        weight.receive(dz.T @ rows)
        if bias:
            bias.receive(dz.sum(0))
        return Gradients((dz @ filters).view(x.shape) if want_dx else None)

    return Output(z.view(len(x), *shape.window.output(*x.shape[1:3]), -1), backward)


def _sliding(x: Tensor, weight: Weight, bias: Weight | None, shape: Convolution) -> Output:
    window, stored_channels, stored_filters = shape.window, x.shape[-1], len(weight.operand)
    filters, biases = weight.operand, bias.operand if bias else None
    if shape.groups > 1:  # padding would move the groups' borders
        x, filters = with_channels(x, shape.channels), filters[: shape.filters]
        biases = None if biases is None else biases[: shape.filters]
    overhang = window.padding_after - window.padding
    maps = channels_first(_grow(x, overhang))
    settings = ([window.stride] * 2, [window.padding] * 2, [1, 1], False, [0, 0], shape.groups)
    z = torch.convolution(maps, channels_first(filters), biases, *settings)

    def backward(dz: Tensor, want_dx: bool) -> Gradients:
        operands = (channels_first(with_channels(dz, len(filters))), maps, channels_first(filters))
        if shape.depthwise and x.is_cpu:
            dx, dweight = _depthwise_gradients(*operands, window, want_dx)
            dbias = dz.sum((0, 1, 2)) if bias else dz
        else:
            dx, dweight, dbias = aten.convolution_backward.default(
                *operands, [len(filters)], *settings, [want_dx, True, bias is not None]
            )
        dweight = dweight.permute(0, 2, 3, 1)
        if stored_filters > len(filters):
            dweight = torch.constant_pad_nd(dweight, (0,) * 7 + (stored_filters - len(filters),))
        weight.receive(dweight)
        if bias:
            bias.receive(with_channels(dbias, stored_filters))
        if not want_dx:
            return Gradients(None)
        return Gradients(with_channels(_grow(channels_last(dx), -overhang), stored_channels))

    return Output(with_channels(channels_last(z), stored_filters), backward)


def _depthwise_gradients(
    dz: Tensor, maps: Tensor, filters: Tensor, window: Window, want_dx: bool
) -> tuple[Tensor, Tensor]:
    """Steer round two cases in which oneDNN has only a reference loop, some 30 times slower."""

    def gradient(which: int, dz: Tensor, maps: Tensor, filters: Tensor, padding: int) -> Tensor:
        settings = ([window.stride] * 2, [padding] * 2, [1, 1], False, [0, 0], len(filters))
        wanted = [which == 0, which == 1, False]
        found: Tensor = aten.convolution_backward.default(
            dz, maps, filters, None, *settings, wanted
        )[which]
        return found

    dx = maps
    if want_dx:  # strided in bf16
        dtype = torch.promote_types(dz.dtype, torch.float32) if window.stride > 1 else dz.dtype
        blank = torch.empty_like(maps, dtype=dtype)
        dx = gradient(0, dz.to(dtype), blank, filters.to(dtype), window.padding).to(dz.dtype)
    if window.width <= FAST_DEPTHWISE_WIDTH:
        return dx, gradient(1, dz, maps, filters, window.padding)
    framed = _grow(channels_last(maps), window.padding, window.padding)
    reach, strips = (dz.shape[3] - 1) * window.stride, []
    for left in range(0, window.width, FAST_DEPTHWISE_WIDTH):  # a wide filter, strip by strip
        strip = filters[..., left : left + FAST_DEPTHWISE_WIDTH]
        under = framed[:, :, left : left + strip.shape[3] + reach].contiguous()
        strips.append(gradient(1, dz, channels_first(under), strip, 0))
    return dx, torch.cat(strips, 3)


def _grow(x: Tensor, after: int, before: int = 0) -> Tensor:
    """Add rows and columns of zeros, or with negative counts take them off."""
    return torch.constant_pad_nd(x, (0, 0, before, after, before, after)) if after or before else x


def _locally_connected(
    x: Tensor, weight: Weight, bias: Weight | None, shape: Convolution
) -> Output:
    window, step = shape.window, shape.window.stride
    height, width = window.output(*x.shape[1:3])
    framed = _grow(x, window.padding_after, window.padding)
    windows = framed.unfold(1, window.height, step).unfold(2, window.width, step)
    # (height, width, batch, window height, window width, channels)
    patches = windows.permute(1, 2, 0, 4, 5, 3)
    rows = patches.reshape(height, width, len(x), -1)
    filters = weight.operand.flatten(3)
    z = (rows @ filters.mT).permute(2, 0, 1, 3).contiguous()

    def backward(dz: Tensor, want_dx: bool) -> Gradients:
        by_position = dz.permute(1, 2, 0, 3).contiguous()
        weight.receive(by_position.mT @ rows)
        if bias:
            bias.receive(dz.sum(0))
        if not want_dx:
            return Gradients(None)
        dpatches = (by_position @ filters).view(patches.shape).permute(3, 4, 2, 0, 1, 5)
        dx = torch.zeros_like(framed)
        for row, taps in enumerate(dpatches):
            for column, tap in enumerate(taps):
                dx[:, row::step, column::step][:, :height, :width] += tap
        return Gradients(_grow(dx, -window.padding_after, -window.padding))

    return Output(z.add_(bias.operand) if bias else z, backward)
