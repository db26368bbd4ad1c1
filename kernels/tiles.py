"""Tile sizes and splits, as pure functions of the shape and the card. None has been timed."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, wraps
from typing import Any, NamedTuple

import torch

from bangforbuck.kernels.language import INTERPRETED, cdiv, power_of_two
from bangforbuck.kernels.launching import is_recording, setting

H100_PROCESSORS = 132


class Tile(NamedTuple):
    M: int  # rows
    N: int  # columns: channels, except for the classes of the loss
    K: int = 1  # how much of the summed axis one turn of the loop takes
    STAGES: int = 1  # turns whose loads are in flight at once


class Product(NamedTuple):
    """`copies` matrix products of rows × depth by depth × columns."""

    rows: int
    columns: int
    depth: int
    copies: int
    dtype: torch.dtype

    def programs(self, tile: Tile) -> int:
        return cdiv(self.rows, tile.M) * cdiv(self.columns, tile.N) * self.copies


# Largest first. With four warps, 128 × 128 spills registers.
FORWARD_TILES = (
    Tile(128, 64, 32, 4),
    Tile(128, 32, 32, 3),
    Tile(128, 16, 32, 3),
    Tile(64, 32, 64, 4),
    Tile(64, 16, 64, 4),
)
GRADIENT_TILES = (
    Tile(128, 64, 32, 3),
    Tile(64, 64, 64, 3),
    Tile(64, 32, 64, 3),
    Tile(64, 16, 64, 3),
)
# Exact fp32 runs on the ordinary cores, with both operands in registers.
FP32_TILES = (Tile(64, 64, 16, 2), Tile(64, 32, 16, 2), Tile(64, 16, 16, 2))
# A gradient through a pool spills if it is wider, or on sm_90 if its loads are pipelined.
FP32_GRADIENT_TILES = (Tile(64, 32, 16), Tile(64, 16, 16))

_forced: ContextVar[Mapping[str, Any] | None] = ContextVar("forced", default=None)
_noted: ContextVar[dict[str, Any] | None] = ContextVar("noted", default=None)


@contextmanager
def forced(**choices: Any) -> Iterator[None]:
    """Make each named choice, such as `forward_tile`, give this answer for every shape."""
    with setting(_forced, {**(_forced.get() or {}), **choices}):
        yield


@contextmanager
def noting(choices: dict[str, Any]) -> Iterator[None]:
    """Collect the choices that are made, in the form that `forced` takes."""
    with setting(_noted, choices):
        yield


def choice[**P, R](choose: Callable[P, R]) -> Callable[P, R]:
    @wraps(choose)
    def chosen(*args: P.args, **kwargs: P.kwargs) -> R:
        name, overrides = choose.__name__, _forced.get() or {}
        answer: R = overrides[name] if name in overrides else choose(*args, **kwargs)
        if (noted := _noted.get()) is not None:
            noted[name] = answer
        return answer

    return chosen


@choice
def oversized() -> bool:
    """The interpreter's time goes by programs and turns, so its tiles are too large for a card."""
    return INTERPRETED and not is_recording()


@choice
def processors(device: torch.device) -> int:
    """Without a card, launches are planned as for an H100."""
    if device.type == "cuda":
        return _multiprocessors(device)
    return 1 if oversized() else H100_PROCESSORS


@cache
def _multiprocessors(device: torch.device) -> int:
    return int(torch.cuda.get_device_properties(device).multi_processor_count)


@choice
def forward_tile(product: Product, processors: int) -> Tile:
    return _largest_that_fills(FORWARD_TILES, product, processors)


@choice
def input_gradient_tile(product: Product, processors: int) -> Tile:
    # The weight gradient shares the launch, so half of the card is enough.
    return _largest_that_fills(GRADIENT_TILES, product, processors // 2)


@choice
def weight_gradient_tile(product: Product, processors: int) -> Tile:
    # A long sum will be split, which fills the card too; but partial sums cost by their size.
    return _largest_that_fills(GRADIENT_TILES, product, processors // cdiv(product.depth, 2048))


def _largest_that_fills(tiles: tuple[Tile, ...], product: Product, programs: int) -> Tile:
    widest = max(16, power_of_two(product.columns))
    tallest = max(64, power_of_two(product.rows))
    if oversized():
        depth = min(max(power_of_two(product.depth), 64), 512)
        return Tile(min(max(tallest, 256), 512), min(widest, 256), depth)
    if product.dtype == torch.float32:
        tiles = FP32_TILES if tiles is FORWARD_TILES else FP32_GRADIENT_TILES
    # Narrower tiles than needed read the other operand again for little gain.
    fitting = [tile for tile in tiles if min(widest, 32) <= tile.N <= widest and tallest >= tile.M]
    return next((tile for tile in fitting if product.programs(tile) >= programs), fitting[-1])


@choice
def splits_forward(programs: int, turns: int, processors: int) -> bool:
    """Worth a round of partial sums only for a long sum on a mostly idle card."""
    return turns >= 32 and 2 * programs <= processors


@choice
def turns_per_split(programs: int, turns: int, processors: int) -> int:
    """One program a processor; more to hide latency, while each still has a long loop."""
    splits = max(processors // programs, min(4 * processors // programs, turns // 32), 1)
    return max(cdiv(turns, splits), 4)


@choice
def map_tile(channels: int) -> Tile:
    """Pixels × channels, for work bound by memory: two 16-byte loads a thread in bf16."""
    columns = min(power_of_two(channels), 64)
    return Tile((32768 if oversized() else 2048) // columns, columns)


def bias_tile(weights: Tile) -> Tile:
    """It follows from the tile of the weights' gradient, so their launch has fewer variants."""
    columns = min(weights.N, 64)
    return Tile(32 * weights.K // columns, columns)


@choice
def depthwise_weight_tile(channels: int) -> Tile:
    """Taps × channels, summed over K pixels a turn."""
    columns = min(power_of_two(channels), 64)
    return Tile(4, columns, (8192 if oversized() else 1024) // columns)
