"""What the convolution kernels are told about a layer, and the steps that they have in common."""

from typing import NamedTuple

from bangforbuck.kernels.epilogue.fused import Stages, finish_tile
from bangforbuck.kernels.epilogue.sums import Moments, add_moments
from bangforbuck.kernels.indexing import Channels, Divisor, Raster, Taps, divide, locate
from bangforbuck.kernels.language import Pointer, jit, tl
from bangforbuck.kernels.reduction import Target, Tree
from bangforbuck.kernels.tiles import Tile


class Layer(NamedTuple):
    x: Pointer
    weights: Pointer
    inputs: Raster
    channels: Channels
    taps: Taps
    groups: Divisor
    # One group's, in chunks of the input's and the output's VECTOR. With one group, padding counts.
    group_channels: Divisor
    group_filters: Divisor
    LOCAL: bool


class InputGradient(NamedTuple):
    """The work of the input's gradient.

    Pixels a stride apart are reached by the same taps, so a tile takes its rows from one such
    phase and visits only those taps. In a locally connected layer each pixel is a phase.
    """

    dx: Pointer
    tile: Tile
    row_blocks: Divisor
    column_blocks: Divisor
    phases_across: Divisor
    cells: Raster  # the pixels of one phase
    reach: int  # the most taps that touch one pixel
    reach_across: Divisor


class WeightGradient(NamedTuple):
    """The work of the weights' gradient: a sum over pixels, split among `tree.leaves` programs."""

    programs: int
    target: Target
    tile: Tile
    row_blocks: Divisor
    column_blocks: Divisor
    pixels: int
    turns: int
    tree: Tree


@jit
def place_phase(block: tl.tensor, phase: tl.tensor, layer: Layer, work: InputGradient) -> tl.tensor:
    """Where a tile of the input's gradient lies.

    Returns its rows' image, pixel and existence; the last output row and column whose window holds
    each; and the tap row and column by which it does.
    """
    cell = block * work.tile.M + tl.arange(0, work.tile.M)
    image, down, across = locate(cell, work.cells)
    phase_y, phase_x = divide(phase, work.phases_across)
    y = down * layer.taps.stride.value + phase_y
    x = across * layer.taps.stride.value + phase_x
    height = layer.inputs.height.value
    width = layer.inputs.width.value
    exists = (cell < work.cells.pixels) & (y < height) & (x < width)
    last_y, tap_y = divide(phase_y + layer.taps.padding, layer.taps.stride)
    last_x, tap_x = divide(phase_x + layer.taps.padding, layer.taps.stride)
    pixel = (image * height + y) * width + x
    return image, pixel, exists, down + last_y, across + last_x, tap_y, tap_x


@jit
def conclude(
    z: tl.tensor,
    bias_ptr: tl.tensor,
    stages: Stages,
    moments: Moments,
    pixel: tl.tensor,
    exists: tl.tensor,
    columns: tl.tensor,
    wanted: tl.tensor,
) -> None:
    if bias_ptr is not None:
        z += tl.load(bias_ptr + columns, wanted, other=0.0)[None, :]
    finish_tile(z, stages, tl.program_id(0), pixel, exists, columns, wanted)
    if moments is not None:
        # Of the numbers as stored, which are the ones that will be normalised.
        stored = z.to(stages.y.dtype.element_ty).to(tl.float32)
        add_moments(stored, moments, exists, columns, wanted)
