"""Batch assembly on Triton."""

from typing import NamedTuple

import torch

from bangforbuck.kernels.batch.script import Assembly, Batch, Images, Script, View
from bangforbuck.kernels.indexing import Divisor, divide, divisor
from bangforbuck.kernels.language import Pointer, cdiv, jit, power_of_two, tl
from bangforbuck.kernels.launching import empty, kernel
from bangforbuck.kernels.tensors import Control
from bangforbuck.kernels.tiles import Tile, choice, oversized

VIEW_SIZE = tl.constexpr(len(View))
SOURCE_X, SOURCE_Y = tl.constexpr(View.XX.value), tl.constexpr(View.YX.value)
GAIN, OFFSET = tl.constexpr(View.GAIN.value), tl.constexpr(View.OFFSET.value)
BOX = tl.constexpr(View.LEFT.value)
CONTROLS = tl.constexpr(len(Control))
CONTROL_BLOCK = tl.constexpr(power_of_two(len(Control)))
MIX = tl.constexpr(Control.MIX.value)


class Source(NamedTuple):
    pixels: Pointer
    labels: Pointer
    mean: Pointer
    scale: Pointer
    height: int
    width: int
    channels: int


class Rows(NamedTuple):
    indices: Pointer
    views: Pointer
    controls: Pointer
    cursor: Pointer


class Result(NamedTuple):
    x: Pointer
    labels: Pointer
    controls: Pointer
    pixels: int
    width: Divisor
    CHANNELS: int


class Effects(NamedTuple):
    RESAMPLE: bool
    RECOLOUR: bool
    CUTOUT: bool
    MIXUP: bool


@jit
def _centred(
    source: Source,
    image_ptr: tl.tensor,
    view_ptr: tl.tensor,
    y: tl.tensor,
    x: tl.tensor,
    channel: tl.tensor,
    effects: Effects,
) -> tl.tensor:
    offsets = (y * source.width + x) * source.channels + channel
    value = tl.load(image_ptr + offsets, channel < source.channels, other=0).to(tl.float32)
    if effects.RECOLOUR:
        value = value * tl.load(view_ptr + GAIN) + tl.load(view_ptr + OFFSET)
    return value - tl.load(source.mean + offsets, channel < source.channels, other=0.0)


@jit
def _source_place(affine_ptr: tl.tensor, y: tl.tensor, x: tl.tensor, length: int) -> tl.tensor:
    place = tl.load(affine_ptr) * x + tl.load(affine_ptr + 1) * y + tl.load(affine_ptr + 2)
    return tl.minimum(tl.maximum(place, 0.0), tl.cast(length - 1, tl.float32))


@jit
def _shown(
    source: Source,
    script: Rows,
    entry: tl.tensor,
    y: tl.tensor,
    x: tl.tensor,
    channel: tl.tensor,
    effects: Effects,
) -> tl.tensor:
    """One entry of the script, unscaled. Places are clamped, so even a tile's excess can load."""
    view_ptr = script.views + entry * VIEW_SIZE
    image = tl.load(script.indices + entry).to(tl.int64)
    image_ptr = source.pixels + image * (source.height * source.width * source.channels)
    source_x = _source_place(view_ptr + SOURCE_X, y, x, source.width)
    source_y = _source_place(view_ptr + SOURCE_Y, y, x, source.height)
    if effects.RESAMPLE:
        left = source_x.to(tl.int32)
        top = source_y.to(tl.int32)
        right = tl.minimum(left + 1, source.width - 1)
        bottom = tl.minimum(top + 1, source.height - 1)
        across = source_x - left
        upper = _centred(source, image_ptr, view_ptr, top, left, channel, effects) * (1 - across)
        upper += _centred(source, image_ptr, view_ptr, top, right, channel, effects) * across
        lower = _centred(source, image_ptr, view_ptr, bottom, left, channel, effects) * (1 - across)
        lower += _centred(source, image_ptr, view_ptr, bottom, right, channel, effects) * across
        value = upper + (lower - upper) * (source_y - top)
    else:
        row = (source_y + 0.5).to(tl.int32)
        column = (source_x + 0.5).to(tl.int32)
        value = _centred(source, image_ptr, view_ptr, row, column, channel, effects)
    if effects.CUTOUT:
        cut = (tl.load(view_ptr + BOX) <= x) & (x < tl.load(view_ptr + BOX + 2))
        cut &= (tl.load(view_ptr + BOX + 1) <= y) & (y < tl.load(view_ptr + BOX + 3))
        value = tl.where(cut, 0.0, value)
    return value


@kernel("assemble")
def assemble_batch(
    source: Source, script: Rows, result: Result, effects: Effects, tile: Tile
) -> None:
    slot = tl.program_id(0)
    batch = tl.num_programs(0)
    step = tl.load(script.cursor)
    entry = step * batch + slot
    controls_ptr = script.controls + step * CONTROLS
    pixel = (tl.program_id(1) * tile.M + tl.arange(0, tile.M))[:, None]
    channel = tl.arange(0, tile.N)[None, :]
    row, column = divide(pixel, result.width)
    y = row.to(tl.float32)
    x = column.to(tl.float32)
    value = _shown(source, script, entry, y, x, channel, effects)
    if effects.MIXUP:
        partner = _shown(source, script, step * batch + batch - 1 - slot, y, x, channel, effects)
        value += (partner - value) * tl.load(controls_ptr + MIX)
    value *= tl.load(source.scale + channel, channel < source.channels, other=0.0)
    offsets = (slot * result.pixels + pixel) * result.CHANNELS + channel
    tl.store(result.x + offsets, value, (pixel < result.pixels) & (channel < result.CHANNELS))
    if tl.program_id(1) == 0:
        tl.store(result.labels + slot, tl.load(source.labels + tl.load(script.indices + entry)))
        if slot == 0:
            places = tl.arange(0, CONTROL_BLOCK)
            controls = tl.load(controls_ptr + places, places < CONTROLS, other=0.0)
            tl.store(result.controls + places, controls, places < CONTROLS)


@choice
def assembly_tile(channels: int) -> Tile:
    """Small, because every byte is a gather of its own: one padded pixel a thread."""
    columns = power_of_two(channels)
    return Tile(max((4096 if oversized() else 512) // columns, 1), columns)


def assemble(images: Images, script: Script, assembly: Assembly) -> Batch:
    batch, pixels = script.indices.shape[1], assembly.height * assembly.width
    size = (batch, assembly.height, assembly.width, assembly.padded_channels)
    made = Batch(
        empty(size, images.pixels, assembly.dtype),
        empty((batch,), images.pixels, torch.int32),
        empty((len(Control),), images.pixels, torch.float32),
    )
    tile = assembly_tile(assembly.padded_channels)
    assemble_batch.launch(
        (batch, cdiv(pixels, tile.M)),
        Source(images.pixels, images.labels, images.mean, images.scale, *images.pixels.shape[1:]),
        Rows(script.indices, script.views, script.controls, script.cursor),
        Result(*made, pixels, divisor(assembly.width), assembly.padded_channels),
        Effects(assembly.resample, assembly.recolour, assembly.cutout, assembly.mixup),
        tile,
        traffic=batch * pixels * images.pixels.shape[-1] + images.mean.nbytes + made.x.nbytes,
    )
    return made
