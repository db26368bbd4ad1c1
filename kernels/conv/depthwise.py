"""Depthwise convolution. It is bound by memory, so a tile is pixels × channels with no product."""

from bangforbuck.kernels.conv.layout import (
    InputGradient,
    Layer,
    WeightGradient,
    conclude,
    place_phase,
)
from bangforbuck.kernels.epilogue.fused import Gate, Stages, load_gradient, place_rows
from bangforbuck.kernels.epilogue.sums import Moments, VectorGradients, sum_vector_gradients
from bangforbuck.kernels.indexing import address, count_of, divide, load_tap, locate
from bangforbuck.kernels.language import jit, tl
from bangforbuck.kernels.launching import kernel
from bangforbuck.kernels.reduction import deposit, sum_across
from bangforbuck.kernels.tiles import Tile


@kernel("depthwise")
def depthwise_forward(
    layer: Layer, bias_ptr: tl.tensor, stages: Stages, moments: Moments, tile: Tile
) -> None:
    image, y, x, exists = place_rows(tl.program_id(0), stages.gate, tile.M)
    columns = tl.program_id(1) * tile.N + tl.arange(0, tile.N)
    wanted = columns < count_of(layer.channels)
    mask = exists[:, None] & wanted[None, :]
    z = tl.full((tile.M, tile.N), 0.0, tl.float32)
    for tap in tl.range(0, layer.taps.size, loop_unroll_factor=3):
        seen, _on_map = load_tap(
            layer.x, layer.inputs, layer.channels, layer.taps,
            image[:, None], y[:, None], x[:, None], tap, columns[None, :], mask,
        )  # fmt: skip
        weights = tl.load(layer.weights + columns * layer.taps.size + tap, wanted, other=0.0)
        z += seen * weights.to(tl.float32)[None, :]
    pixel, _ = address(image, y, x, stages.gate.maps)
    conclude(z, bias_ptr, stages, moments, pixel, exists, columns, wanted)


@jit
def _input_gradient(
    program: tl.tensor, dy_ptr: tl.tensor, layer: Layer, gate: Gate, work: InputGradient
) -> None:
    taps = layer.taps
    stored = count_of(layer.channels)
    rest, column_block = divide(program, work.column_blocks)
    phase, row_block = divide(rest, work.row_blocks)
    image, pixel, exists, last_y, last_x, tap_y, tap_x = place_phase(row_block, phase, layer, work)
    columns = column_block * work.tile.N + tl.arange(0, work.tile.N)
    mask = exists[:, None] & (columns < stored)[None, :]
    dx = tl.full((work.tile.M, work.tile.N), 0.0, tl.float32)
    for reached in tl.range(0, work.reach, loop_unroll_factor=3):
        up, back = divide(reached, work.reach_across)
        row = tap_y + up * taps.stride.value
        column = tap_x + back * taps.stride.value
        taken = (row < taps.height) & (column < taps.width.value)
        y = last_y[:, None] - up
        x = last_x[:, None] - back
        dz, _ = load_gradient(dy_ptr, gate, image[:, None], y, x, columns[None, :], mask & taken)
        places = columns * taps.size + row * taps.width.value + column
        weights = tl.load(layer.weights + places, (columns < stored) & taken, other=0.0)
        dx += dz.to(tl.float32) * weights.to(tl.float32)[None, :]
    tl.store(work.dx + pixel[:, None] * stored + columns[None, :], dx, mask)


@jit
def _weight_gradient(
    program: tl.tensor, dy_ptr: tl.tensor, layer: Layer, gate: Gate, work: WeightGradient
) -> None:
    """A tile is taps × pixels × channels, and is summed over its pixels once, at the end."""
    M: tl.constexpr = work.tile.M
    N: tl.constexpr = work.tile.N
    K: tl.constexpr = work.tile.K
    which = program // work.tree.leaves
    split = program % work.tree.leaves
    row_block, column_block = divide(which, work.column_blocks)
    tap = row_block * M + tl.arange(0, M)
    columns = column_block * N + tl.arange(0, N)
    wanted = columns < count_of(layer.channels)
    channel = columns[None, None, :]
    products = tl.full((M, K, N), 0.0, tl.float32)
    stop = tl.minimum((split + 1) * work.turns, (work.pixels + K - 1) // K)
    for turn in range(split * work.turns, stop):
        pixel = (tl.arange(0, K) + turn * K)[None, :, None]
        image, y, x = locate(pixel, gate.maps)
        mask = (pixel < work.pixels) & wanted[None, None, :]
        dz, _for_slope = load_gradient(dy_ptr, gate, image, y, x, channel, mask)
        seen, _on_map = load_tap(
            layer.x, layer.inputs, layer.channels, layer.taps,
            image, y, x, tap[:, None, None], channel, mask,
        )  # fmt: skip
        products += seen * dz.to(tl.float32)
    gradient, complete = sum_across(tl.sum(products, 1), work.tree, which, split)
    if complete:
        offsets = columns[None, :] * layer.taps.size + tap[:, None]
        deposit(work.target, offsets, gradient, (tap < layer.taps.size)[:, None] & wanted[None, :])


@kernel("depthwise")
def depthwise_backward(
    dy_ptr: tl.tensor,
    layer: Layer,
    gate: Gate,
    weights: WeightGradient,
    vectors: VectorGradients,
    inputs: InputGradient,
    first_for_inputs: int,
    VECTORS: tl.constexpr,  # Triton 3.6 cannot ask whether a record that holds text is None
) -> None:
    program = tl.program_id(0)
    if program < weights.programs:
        _weight_gradient(program, dy_ptr, layer, gate, weights)
    elif program < first_for_inputs:
        if VECTORS:
            sum_vector_gradients(program - weights.programs, dy_ptr, vectors)
    elif inputs is not None:
        _input_gradient(program - first_for_inputs, dy_ptr, layer, gate, inputs)
