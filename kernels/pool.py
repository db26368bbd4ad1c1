"""Max and average pooling over any window. A window as large as the map pools globally."""

from typing import NamedTuple

import torch
from torch import Tensor

from bangforbuck.kernels import tiles
from bangforbuck.kernels.geometry import Window
from bangforbuck.kernels.indexing import (
    Cover,
    Divisor,
    Raster,
    Taps,
    address,
    count_of,
    cover_of,
    divide,
    divisor,
    load_tap,
    locate,
    place_tile,
    raster,
    taps_of,
)
from bangforbuck.kernels.language import Pointer, jit, tl
from bangforbuck.kernels.launching import empty, kernel
from bangforbuck.kernels.operation import Operation
from bangforbuck.kernels.samples import Draw, Sample
from bangforbuck.kernels.tensors import Gradients, Output, channels_first, channels_last
from bangforbuck.kernels.tiles import Tile

aten = torch.ops.aten
FEW_TAPS = 16
NO_TAP = tl.constexpr(2**30)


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


class Pooling(NamedTuple):
    inputs: Raster
    outputs: Raster
    taps: Taps
    winners: Pointer  # the tap that each maximum came from; None to average


@jit
def _pixels_inside(pooling: Pooling, y: tl.tensor, x: tl.tensor) -> tl.tensor:
    taps = pooling.taps
    top = y * taps.stride.value - taps.padding
    left = x * taps.stride.value - taps.padding
    rows = tl.minimum(top + taps.height, pooling.inputs.height.value) - tl.maximum(top, 0)
    columns = tl.minimum(left + taps.width.value, pooling.inputs.width.value) - tl.maximum(left, 0)
    return tl.maximum(rows * columns, 1).to(tl.float32)


@kernel("pool")
def pool_forward(x_ptr: tl.tensor, y_ptr: tl.tensor, pooling: Pooling, cover: Cover) -> None:
    """A tile is taps × outputs × channels, and is reduced over its taps once, at the end."""
    pixel, channel, offsets, exists = place_tile(cover)
    image, y, x = locate(pixel, pooling.outputs)
    START: tl.constexpr = 0.0 if pooling.winners is None else float("-inf")
    result = tl.full((cover.tile.K, cover.tile.M, cover.tile.N), START, tl.float32)
    winner = tl.full((cover.tile.K, cover.tile.M, cover.tile.N), NO_TAP, tl.int32)
    for first in tl.range(0, pooling.taps.size, cover.tile.K, loop_unroll_factor=2):
        tap = (first + tl.arange(0, cover.tile.K))[:, None, None]
        seen, on_map = load_tap(
            x_ptr, pooling.inputs, cover.channels, pooling.taps, image[None, :, :],
            y[None, :, :], x[None, :, :], tap, channel[None, :, :], exists[None, :, :],
        )  # fmt: skip
        if pooling.winners is None:
            result += seen
        else:
            better = on_map & ((seen > result) | (seen != seen))
            result = tl.where(better, seen, result)
            winner = tl.where(better, tap, winner)
    if pooling.winners is None:
        tl.store(y_ptr + offsets, tl.sum(result, 0) / _pixels_inside(pooling, y, x), exists)
    else:
        largest = tl.max(result, 0)
        winner = tl.where(result == largest[None, :, :], winner, NO_TAP)
        tl.store(pooling.winners + offsets, tl.min(winner, 0), exists)
        tl.store(y_ptr + offsets, largest, exists)


@kernel("pool")
def pool_backward(
    dy_ptr: tl.tensor,
    dx_ptr: tl.tensor,
    pooling: Pooling,
    cover: Cover,
    reach: int,
    reach_across: Divisor,
) -> None:
    """Each input pixel gathers from the windows that hold it, so nothing needs an atomic."""
    taps = pooling.taps
    pixel, channel, offsets, exists = place_tile(cover)
    image, y, x = locate(pixel, pooling.inputs)
    last_y, _row = divide(y + taps.padding, taps.stride)
    last_x, _column = divide(x + taps.padding, taps.stride)
    last_y = tl.minimum(last_y, pooling.outputs.height.value - 1)
    last_x = tl.minimum(last_x, pooling.outputs.width.value - 1)
    dx = tl.full(offsets.shape, 0.0, tl.float32)
    for reached in range(reach):
        up, back = divide(reached, reach_across)
        row = y + taps.padding - (last_y - up) * taps.stride.value
        column = x + taps.padding - (last_x - back) * taps.stride.value
        output, on_map = address(image, last_y - up, last_x - back, pooling.outputs)
        mask = exists & on_map & (row < taps.height) & (column < taps.width.value)
        sources = output * count_of(cover.channels) + channel
        dy = tl.load(dy_ptr + sources, mask, other=0.0).to(tl.float32)
        if pooling.winners is None:
            dx += dy / _pixels_inside(pooling, last_y - up, last_x - back)
        else:
            winner = tl.load(pooling.winners + sources, mask, other=0).to(tl.int32)
            dx += tl.where(winner == row * taps.width.value + column, dy, 0.0)
    tl.store(dx_ptr + offsets, dx, exists)


@tiles.choice
def pool_tile(area: Tile, taps: int) -> Tile:
    """A large window has few outputs, so its taps are spread over the threads instead."""
    at_once = 1 if taps <= FEW_TAPS else 32
    return Tile(area.M // at_once, area.N, at_once)


def _on_triton(x: Tensor, window: Window, *, maximum: bool) -> Output:
    batch, height, width, stored = x.shape
    size, taps = window.output(height, width), taps_of(window)
    y = empty((batch, *size, stored), x)
    place_type = torch.int8 if taps.size <= FEW_TAPS else torch.int32
    winners = empty(y.shape, y, place_type) if maximum else None
    pooling = Pooling(raster(batch, height, width), raster(batch, *size), taps, winners)
    outputs = cover_of(y)
    outputs = outputs._replace(tile=pool_tile(outputs.tile, taps.size))
    pool_forward.launch(outputs.grid, x, y, pooling, outputs)

    def backward(dy: Tensor, want_dx: bool) -> Gradients:
        dx = empty((batch, height, width, stored), dy)
        inputs, (down, across) = cover_of(dx), map(min, window.reach, size)
        pool_backward.launch(inputs.grid, dy, dx, pooling, inputs, down * across, divisor(across))
        return Gradients(dx)

    return Output(y, backward)


def sample(draw: Draw, x: Tensor, window: Window) -> Sample:
    few = window.height * window.width <= FEW_TAPS
    window = Window(3, 4, 2, 1, 1, round_up=True) if few else Window(9, 8, 4, 1, 1, round_up=True)
    return Sample((draw.maps_like(x), window))


def max_pool_on_triton(x: Tensor, window: Window) -> Output:
    return _on_triton(x, window, maximum=True)


def average_pool_on_triton(x: Tensor, window: Window) -> Output:
    return _on_triton(x, window, maximum=False)


max_pool = Operation("max_pool", max_pool_on_torch, max_pool_on_triton, sample)
average_pool = Operation("average_pool", average_pool_on_torch, average_pool_on_triton, sample)
