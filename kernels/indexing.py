"""From a flat index to a place in a map, with sizes that are only known at run time."""

from math import gcd
from typing import NamedTuple

from torch import Tensor

from bangforbuck.kernels.geometry import Window
from bangforbuck.kernels.language import cdiv, jit, tl
from bangforbuck.kernels.tiles import Tile, map_tile


class Divisor(NamedTuple):
    """Divides numbers under 2**30 in a multiply and a shift; a GPU has no integer divider."""

    value: int
    multiplier: int
    shift: int


def divisor(value: int) -> Divisor:
    shift = 30 + (value - 1).bit_length()
    return Divisor(value, cdiv(1 << shift, value), shift)


@jit
def divide(number: tl.tensor, by: Divisor) -> tl.tensor:
    """The quotient and the remainder."""
    product = tl.cast(number, tl.uint32).to(tl.uint64) * tl.cast(by.multiplier, tl.uint32)
    quotient = (product >> tl.cast(by.shift, tl.uint32)).to(tl.int32)
    return quotient, number - quotient * by.value


class Raster(NamedTuple):
    """The pixels of a batch of maps, in memory order."""

    pixels: int
    height: Divisor
    width: Divisor


def raster(batch: int, height: int, width: int) -> Raster:
    return Raster(batch * height * width, divisor(height), divisor(width))


@jit
def locate(pixel: tl.tensor, maps: Raster) -> tl.tensor:
    """The image, row and column."""
    line, x = divide(pixel, maps.width)
    image, y = divide(line, maps.height)
    return image, y, x


@jit
def address(image: tl.tensor, y: tl.tensor, x: tl.tensor, maps: Raster) -> tl.tensor:
    """The pixel's index, and whether the row and column lie on the map."""
    # Read as unsigned, a negative place is past the far edge too.
    on_map = (y.to(tl.uint32) < maps.height.value) & (x.to(tl.uint32) < maps.width.value)
    return (image * maps.height.value + y) * maps.width.value + x, on_map


class Channels(NamedTuple):
    """A count of `chunks * VECTOR`. The compiler vectorises only what it sees to be aligned."""

    chunks: int
    VECTOR: int


@jit
def count_of(channels: Channels) -> tl.tensor:
    return channels.chunks * channels.VECTOR


def channels_of(count: int, *also_aligned: int) -> Channels:
    vector = gcd(8, count, *also_aligned)
    return Channels(count // vector, vector)


class Cover(NamedTuple):
    """Tiles of pixels × channels over a whole tensor, for work bound by memory."""

    pixels: int
    channels: Channels
    tile: Tile

    @property
    def grid(self) -> tuple[int, int]:
        stored = self.channels.chunks * self.channels.VECTOR
        return cdiv(self.pixels, self.tile.M), cdiv(stored, self.tile.N)


def cover_of(x: Tensor) -> Cover:
    stored = x.shape[-1]
    return Cover(x.numel() // stored, channels_of(stored), map_tile(stored))


@jit
def place_tile(cover: Cover) -> tl.tensor:
    """The pixels, channels and offsets of this program's tile, and which of them exist."""
    stored = count_of(cover.channels)
    pixel = (tl.program_id(0) * cover.tile.M + tl.arange(0, cover.tile.M))[:, None]
    channel = (tl.program_id(1) * cover.tile.N + tl.arange(0, cover.tile.N))[None, :]
    return pixel, channel, pixel * stored + channel, (pixel < cover.pixels) & (channel < stored)


class Taps(NamedTuple):
    """A sliding window."""

    size: int
    height: int
    width: Divisor
    stride: Divisor
    padding: int


def taps_of(window: Window) -> Taps:
    height, width = window.height, window.width
    return Taps(height * width, height, divisor(width), divisor(window.stride), window.padding)


@jit
def load_tap(
    x_ptr: tl.tensor,
    inputs: Raster,
    channels: Channels,
    taps: Taps,
    image: tl.tensor,
    y: tl.tensor,
    x: tl.tensor,
    tap: tl.tensor,
    channel: tl.tensor,
    mask: tl.tensor,
) -> tl.tensor:
    """In fp32, what a tap of the window at output (y, x) lies on; and whether it is on the map."""
    row, column = divide(tap, taps.width)
    top = y * taps.stride.value - taps.padding
    left = x * taps.stride.value - taps.padding
    pixel, on_map = address(image, top + row, left + column, inputs)
    on_map &= row < taps.height
    offsets = pixel * count_of(channels) + channel
    return tl.load(x_ptr + offsets, mask & on_map, other=0.0).to(tl.float32), on_map
