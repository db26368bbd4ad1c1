"""Normalisation of each image's whole map, with a gain and a shift for each channel."""

from typing import NamedTuple

import torch
from torch import Tensor

from bangforbuck.kernels.epilogue.fused import EPSILON
from bangforbuck.kernels.epilogue.stages import NORM_EPSILON
from bangforbuck.kernels.indexing import Cover, count_of, cover_of
from bangforbuck.kernels.language import Pointer, jit, tl
from bangforbuck.kernels.launching import empty, kernel
from bangforbuck.kernels.operation import Operation
from bangforbuck.kernels.reduction import (
    STACKED,
    Target,
    Tree,
    deposit,
    stack,
    sum_across,
    target_of,
    tree_for,
    unstack,
)
from bangforbuck.kernels.samples import Draw, Sample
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


class Maps(NamedTuple):
    """Each program takes one image, and walks over its tiles."""

    x: Pointer
    gain: Pointer
    statistics: Pointer  # each image's mean, and inverse deviation
    channels: int
    cover: Cover  # of one image


@jit
def _visit(maps: Maps, top: tl.tensor, left: tl.tensor) -> tl.tensor:
    """A tile of this program's image: its offsets, which are stored, which are real, and x."""
    stored = count_of(maps.cover.channels)
    pixel = (top + tl.arange(0, maps.cover.tile.M))[:, None]
    channel = (left + tl.arange(0, maps.cover.tile.N))[None, :]
    offsets = (tl.program_id(0) * maps.cover.pixels + pixel) * stored + channel
    exists = (pixel < maps.cover.pixels) & (channel < stored)
    x = tl.load(maps.x + offsets, exists, other=0.0).to(tl.float32)
    return offsets, exists, exists & (channel < maps.channels), x


@jit
def _mean_power(maps: Maps, centre: tl.tensor, SQUARE: tl.constexpr) -> tl.tensor:
    total = tl.full((maps.cover.tile.M, maps.cover.tile.N), 0.0, tl.float32)
    for left in range(0, maps.channels, maps.cover.tile.N):
        for top in range(0, maps.cover.pixels, maps.cover.tile.M):
            _offsets, _exists, real, x = _visit(maps, top, left)
            x = tl.where(real, x - centre, 0.0)
            total += x * x if SQUARE else x
    return tl.sum(total) / (maps.cover.pixels * maps.channels)


@kernel("layer_norm")
def layer_norm_forward(maps: Maps, shift_ptr: tl.tensor, y_ptr: tl.tensor) -> None:
    mean = _mean_power(maps, 0.0, False)
    inverse = tl.rsqrt(_mean_power(maps, mean, True) + EPSILON)
    tl.store(maps.statistics + 2 * tl.program_id(0), mean)
    tl.store(maps.statistics + 2 * tl.program_id(0) + 1, inverse)
    for left in range(0, count_of(maps.cover.channels), maps.cover.tile.N):
        columns = left + tl.arange(0, maps.cover.tile.N)
        gain = tl.load(maps.gain + columns, columns < maps.channels, other=0.0)[None, :]
        shift = tl.load(shift_ptr + columns, columns < maps.channels, other=0.0)[None, :]
        for top in range(0, maps.cover.pixels, maps.cover.tile.M):
            offsets, exists, _real, x = _visit(maps, top, left)
            tl.store(y_ptr + offsets, (x - mean) * inverse * gain + shift, exists)


@kernel("layer_norm")
def layer_norm_backward(
    dy_ptr: tl.tensor, dx_ptr: tl.tensor, maps: Maps, gains: Target, shifts: Target, tree: Tree
) -> None:
    N: tl.constexpr = maps.cover.tile.N
    stored = count_of(maps.cover.channels)
    mean = tl.load(maps.statistics + 2 * tl.program_id(0))
    inverse = tl.load(maps.statistics + 2 * tl.program_id(0) + 1)
    plain_mean = tl.full((), 0.0, tl.float32)
    weighted_mean = plain_mean
    for left in range(0, stored, N):
        plain = tl.full((maps.cover.tile.M, N), 0.0, tl.float32)
        weighted = plain
        for top in range(0, maps.cover.pixels, maps.cover.tile.M):
            offsets, exists, real, x = _visit(maps, top, left)
            dy = tl.load(dy_ptr + offsets, exists, other=0.0).to(tl.float32)
            plain += dy
            weighted += tl.where(real, dy * (x - mean) * inverse, 0.0)
        dshift = tl.sum(plain, 0)
        dgain = tl.sum(weighted, 0)
        columns = left + tl.arange(0, N)
        gain = tl.load(maps.gain + columns, columns < maps.channels, other=0.0)
        plain_mean += tl.sum(dshift * gain) / (maps.cover.pixels * maps.channels)
        weighted_mean += tl.sum(dgain * gain) / (maps.cover.pixels * maps.channels)
        sums, complete = sum_across(stack(dshift, dgain, dgain), tree, left // N, tl.program_id(0))
        if complete:
            deposit(shifts, columns, unstack(sums, 0), columns < stored)
            deposit(gains, columns, unstack(sums, 1), columns < stored)
    if dx_ptr is not None:
        for left in range(0, stored, N):
            columns = left + tl.arange(0, N)
            gain = tl.load(maps.gain + columns, columns < maps.channels, other=0.0)
            for top in range(0, maps.cover.pixels, maps.cover.tile.M):
                offsets, exists, real, x = _visit(maps, top, left)
                dy = tl.load(dy_ptr + offsets, exists, other=0.0).to(tl.float32)
                dx = dy * gain[None, :] - plain_mean - (x - mean) * inverse * weighted_mean
                tl.store(dx_ptr + offsets, tl.where(real, dx * inverse, 0.0), exists)


def on_triton(x: Tensor, channels: int, gain: Weight, shift: Weight) -> Output:
    cover = cover_of(x)._replace(pixels=x.shape[1] * x.shape[2])
    maps = Maps(x, gain.value, empty((len(x), 2), gain.value), channels, cover)
    y = empty(x.shape, x)
    layer_norm_forward.launch((len(x),), maps, shift.value, y)

    def backward(dy: Tensor, want_dx: bool) -> Gradients:
        dx = empty(x.shape, x) if want_dx else None
        tree = tree_for(gain.grad, cover.grid[1], len(x), STACKED * cover.tile.N)
        layer_norm_backward.launch((len(x),), dy, dx, maps, target_of(gain), target_of(shift), tree)
        return Gradients(dx)

    return Output(y, backward)


def sample(draw: Draw, x: Tensor, channels: int, gain: Weight, shift: Weight) -> Sample:
    x = draw.maps_like(x)
    stored, channels = x.shape[-1], x.shape[-1] - 3
    x[..., :channels] += 1
    return Sample((x, channels, draw.vector(stored, channels, 1), draw.vector(stored, channels)))


layer_norm = Operation("layer_norm", on_torch, on_triton, sample)
