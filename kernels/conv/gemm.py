"""Convolution as a matrix product whose operands are gathered on the fly.

| Product         | Rows             | Columns  | Summed over      |
| forward         | output pixels    | filters  | taps × channels  |
| input gradient  | input pixels     | channels | taps × filters   |
| weight gradient | taps × channels  | filters  | output pixels    |

Taps and channels share one axis, so a layer of 4 channels fills the tensor cores too. A locally
connected layer is one product for each site, with images in the place of pixels.
"""

from typing import NamedTuple

from bangforbuck.kernels.conv.layout import (
    InputGradient,
    Layer,
    WeightGradient,
    conclude,
    place_phase,
)
from bangforbuck.kernels.epilogue.fused import Gate, Stages, load_gradient, place_rows
from bangforbuck.kernels.epilogue.sums import Moments, VectorGradients, sum_vector_gradients
from bangforbuck.kernels.indexing import Channels, Divisor, address, count_of, divide, locate
from bangforbuck.kernels.language import jit, tl
from bangforbuck.kernels.launching import kernel
from bangforbuck.kernels.reduction import Tree, deposit, sum_across
from bangforbuck.kernels.tiles import Tile


class Forward(NamedTuple):
    tile: Tile
    row_blocks: Divisor
    column_blocks: Divisor
    images: int
    turns: int
    tree: Tree | None  # if the sum is split


@jit
def _unpack(index: tl.tensor, chunks: Divisor, across: Divisor, VECTOR: tl.constexpr) -> tl.tensor:
    """The tap row, tap column and channel of places on a packed axis."""
    tap, chunk = divide(index // VECTOR, chunks)
    row, column = divide(tap, across)
    return row, column, chunk * VECTOR + index % VECTOR


@jit
def _group_columns(
    within: tl.tensor, group: tl.tensor, layer: Layer, chunks: Divisor, stored: Channels
) -> tl.tensor:
    """A group's channels and which exist. The last group also takes the padding, to write zeros."""
    first = group * chunks.value
    count = tl.where(group == layer.groups.value - 1, stored.chunks - first, chunks.value)
    return first * stored.VECTOR + within, within < count * stored.VECTOR


@jit
def _load_patches(
    layer: Layer,
    group: tl.tensor,
    image: tl.tensor,
    y: tl.tensor,
    x: tl.tensor,
    packed: tl.tensor,
    mask: tl.tensor,
) -> tl.tensor:
    """What the filters see from output pixels, at places on the axis of taps × channels."""
    VECTOR: tl.constexpr = layer.channels.VECTOR
    taps = layer.taps
    row, column, channel = _unpack(packed, layer.group_channels, taps.width, VECTOR)
    top = y * taps.stride.value - taps.padding
    left = x * taps.stride.value - taps.padding
    # The offset is a part for the pixel plus a part for the tap: one of the two stays the same
    # all through the caller's loop.
    corner, _ = address(image, top, left, layer.inputs)
    _, on_map = address(image, top + row, left + column, layer.inputs)
    stored = layer.channels.chunks * VECTOR
    origin = corner * stored + group * layer.group_channels.value * VECTOR
    step = (row * layer.inputs.width.value + column) * stored + channel
    return tl.load(layer.x + (origin + step), mask & on_map, other=0.0)


@kernel("conv")
def conv_forward(
    layer: Layer, bias_ptr: tl.tensor, stages: Stages, moments: Moments, work: Forward
) -> None:
    M: tl.constexpr = work.tile.M
    N: tl.constexpr = work.tile.N
    K: tl.constexpr = work.tile.K
    group, block = divide(tl.program_id(1), work.column_blocks)
    within = block * N + tl.arange(0, N)
    filters, wanted = _group_columns(
        within, group, layer, layer.group_filters, stages.gate.channels
    )
    depth = layer.taps.size * layer.group_channels.value * layer.channels.VECTOR
    weights = layer.weights + filters[None, :] * depth
    if layer.LOCAL:
        site, image_block = divide(tl.program_id(0), work.row_blocks)
        image = image_block * M + tl.arange(0, M)
        exists = image < work.images
        y, x = divide(tl.broadcast_to(site, (M,)), stages.gate.maps.width)
        site_filters = site * count_of(stages.gate.channels)
        weights += site_filters * depth
        if bias_ptr is not None:
            bias_ptr += site_filters
    else:
        image, y, x, exists = place_rows(tl.program_id(0), stages.gate, M)

    z = tl.full((M, N), 0.0, tl.float32)
    first = tl.program_id(2) * work.turns
    stop = tl.minimum(first + work.turns, (depth + K - 1) // K)
    for turn in tl.range(first, stop, num_stages=work.tile.STAGES):
        packed = tl.arange(0, K) + turn * K
        mask = exists[:, None] & (packed < depth)[None, :]
        patches = _load_patches(
            layer, group, image[:, None], y[:, None], x[:, None], packed[None, :], mask
        )
        taken = (packed < depth)[:, None] & wanted[None, :]
        z = tl.dot(patches, tl.load(weights + packed[:, None], taken, other=0.0), z, "ieee")

    pixel, _ = address(image, y, x, stages.gate.maps)
    complete = True
    if work.tree is not None:
        which = tl.program_id(0) * tl.num_programs(1) + tl.program_id(1)
        z, complete = sum_across(z, work.tree, which, tl.program_id(2))
    if complete:
        conclude(z, bias_ptr, stages, moments, pixel, exists, filters, wanted)


@jit
def _input_gradient(
    program: tl.tensor, dy_ptr: tl.tensor, layer: Layer, gate: Gate, work: InputGradient
) -> None:
    N: tl.constexpr = work.tile.N
    K: tl.constexpr = work.tile.K
    taps = layer.taps
    rest, column_block = divide(program, work.column_blocks)
    rest, row_block = divide(rest, work.row_blocks)
    phase, group = divide(rest, layer.groups)
    image, pixel, exists, last_y, last_x, tap_y, tap_x = place_phase(row_block, phase, layer, work)
    within = column_block * N + tl.arange(0, N)
    group_channels = layer.group_channels.value * layer.channels.VECTOR
    group_filters = layer.group_filters.value * gate.channels.VECTOR
    depth = work.reach * group_filters

    dx = tl.full((work.tile.M, N), 0.0, tl.float32)
    for turn in tl.range(0, (depth + K - 1) // K, num_stages=work.tile.STAGES):
        packed = tl.arange(0, K) + turn * K
        up, back, filters = _unpack(
            packed, layer.group_filters, work.reach_across, gate.channels.VECTOR
        )
        filters += group * group_filters
        row = tap_y + up * taps.stride.value
        column = tap_x + back * taps.stride.value
        taken = (row < taps.height) & (column < taps.width.value)
        y = last_y[:, None] - up[None, :]
        x = last_x[:, None] - back[None, :]
        mask = exists[:, None] & taken[None, :]
        dz, _ = load_gradient(dy_ptr, gate, image[:, None], y, x, filters[None, :], mask)
        if layer.LOCAL:
            phase_y, phase_x = divide(phase, work.phases_across)
            site_y, _rest_y = divide(phase_y + taps.padding, taps.stride)
            site_x, _rest_x = divide(phase_x + taps.padding, taps.stride)
            site, on_map = address(0, site_y - up, site_x - back, gate.maps)
            filters += site * count_of(gate.channels)
            taken &= on_map
        starts = (filters * taps.size + row * taps.width.value + column) * group_channels
        present = taken[:, None] & (within < group_channels)[None, :]
        weights = tl.load(layer.weights + (starts[:, None] + within[None, :]), present, other=0.0)
        dx = tl.dot(dz, weights, dx, "ieee")

    channels, wanted = _group_columns(within, group, layer, layer.group_channels, layer.channels)
    offsets = pixel[:, None] * count_of(layer.channels) + channels[None, :]
    tl.store(work.dx + offsets, dx, exists[:, None] & wanted[None, :])


@jit
def _weight_gradient(
    program: tl.tensor, dy_ptr: tl.tensor, layer: Layer, gate: Gate, work: WeightGradient
) -> None:
    M: tl.constexpr = work.tile.M
    N: tl.constexpr = work.tile.N
    K: tl.constexpr = work.tile.K
    which = program // work.tree.leaves
    split = program % work.tree.leaves
    rest, column_block = divide(which, work.column_blocks)
    rest, row_block = divide(rest, work.row_blocks)
    site, group = divide(rest, layer.groups)
    within = column_block * N + tl.arange(0, N)
    filters, wanted = _group_columns(within, group, layer, layer.group_filters, gate.channels)
    packed = row_block * M + tl.arange(0, M)
    depth = layer.taps.size * layer.group_channels.value * layer.channels.VECTOR

    gradient = tl.full((M, N), 0.0, tl.float32)
    stop = tl.minimum((split + 1) * work.turns, (work.pixels + K - 1) // K)
    for turn in tl.range(split * work.turns, stop, num_stages=work.tile.STAGES):
        pixel = tl.arange(0, K) + turn * K
        exists = pixel < work.pixels
        if layer.LOCAL:
            image = pixel
            y, x = divide(tl.broadcast_to(site, (K,)), gate.maps.width)
        else:
            image, y, x = locate(pixel, gate.maps)
        mask = (packed < depth)[:, None] & exists[None, :]
        patches = _load_patches(
            layer, group, image[None, :], y[None, :], x[None, :], packed[:, None], mask
        )
        taken = exists[:, None] & wanted[None, :]
        dz, _ = load_gradient(
            dy_ptr, gate, image[:, None], y[:, None], x[:, None], filters[None, :], taken
        )
        gradient = tl.dot(patches, dz, gradient, "ieee")

    gradient, complete = sum_across(gradient, work.tree, which, split)
    if complete:
        filters += site * count_of(gate.channels)
        offsets = filters[None, :] * depth + packed[:, None]
        deposit(work.target, offsets, gradient, (packed < depth)[:, None] & wanted[None, :])


@kernel("conv")
def conv_backward(
    dy_ptr: tl.tensor,
    layer: Layer,
    gate: Gate,
    weights: WeightGradient,
    vectors: VectorGradients,
    inputs: InputGradient,
    first_for_inputs: int,
    VECTORS: tl.constexpr,  # Triton 3.6 cannot ask whether a record that holds text is None
) -> None:
    """Each program takes one of three jobs. Those that end in a sum across programs start first."""
    program = tl.program_id(0)
    if program < weights.programs:
        _weight_gradient(program, dy_ptr, layer, gate, weights)
    elif program < first_for_inputs:
        if VECTORS:
            sum_vector_gradients(program - weights.programs, dy_ptr, vectors)
    elif inputs is not None:
        _input_gradient(program - first_for_inputs, dy_ptr, layer, gate, inputs)
