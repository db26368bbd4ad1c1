"""Sums over all the pixels of each channel: batch statistics, and the gradients of vectors."""

from typing import NamedTuple

import torch

from bangforbuck.kernels import tiles
from bangforbuck.kernels.epilogue.fused import Gate, Norm, load_gradient, standardise
from bangforbuck.kernels.epilogue.stages import NORM_MOMENTUM, BatchNorm
from bangforbuck.kernels.indexing import count_of, locate
from bangforbuck.kernels.language import Pointer, cdiv, jit, tl
from bangforbuck.kernels.launching import empty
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
from bangforbuck.kernels.tensors import Weight
from bangforbuck.kernels.tiles import Tile

MOMENTUM = tl.constexpr(NORM_MOMENTUM)


class Moments(NamedTuple):
    """Where a batch's statistics go."""

    tree: Tree
    mean: Pointer
    variance: Pointer
    running_mean: Pointer
    running_variance: Pointer


def moments_for(norm: BatchNorm, row_blocks: int, column_blocks: int, tile: Tile) -> Moments:
    tree = tree_for(norm.gain.grad, column_blocks, row_blocks, STACKED * tile.N, torch.float64)
    mean, variance = (empty(norm.mean.shape, norm.mean) for _ in range(2))
    return Moments(tree, mean, variance, norm.mean, norm.variance)


@jit
def add_moments(
    z: tl.tensor, moments: Moments, exists: tl.tensor, columns: tl.tensor, wanted: tl.tensor
) -> None:
    """Add the fp32 tile of program (row block, column block) to the batch's statistics."""
    # Squares are taken about the tile's own mean, and only float64 sees them about zero:
    # in fp32 a large mean would cancel the variance away.
    count = tl.sum(exists.to(tl.float32), 0)
    centre = tl.sum(tl.where(exists[:, None], z, 0.0), 0) / count
    deviation = tl.where(exists[:, None], z - centre[None, :], 0.0)
    total = centre.to(tl.float64) * count.to(tl.float64)
    squares = tl.sum(deviation * deviation, 0).to(tl.float64) + total * centre.to(tl.float64)
    share = stack(total, squares, tl.broadcast_to(count.to(tl.float64), total.shape))
    sums, complete = sum_across(share, moments.tree, tl.program_id(1), tl.program_id(0))
    if complete:
        pixels = unstack(sums, 2).to(tl.float32)
        total = unstack(sums, 0)
        scaled = unstack(sums, 1) * unstack(sums, 2) - total * total
        spread = tl.maximum(scaled.to(tl.float32), 0.0) / pixels
        mean = total.to(tl.float32) / pixels
        tl.store(moments.mean + columns, mean, wanted)
        tl.store(moments.variance + columns, spread / pixels, wanted)
        _follow(moments.running_mean + columns, mean, wanted)
        _follow(moments.running_variance + columns, spread / tl.maximum(pixels - 1, 1.0), wanted)


@jit
def _follow(running_ptr: tl.tensor, latest: tl.tensor, mask: tl.tensor) -> None:
    running = tl.load(running_ptr, mask, other=0.0)
    tl.store(running_ptr, running + MOMENTUM * (latest - running), mask)


class NormSums(NamedTuple):
    z: Pointer  # the norm's input
    norm: Norm
    gain: Target
    # This use's own sums, which its input gradient needs even where the targets accumulate.
    plain: Pointer
    weighted: Pointer


class VectorGradients(NamedTuple):
    """The work of summing the gradients of a bias or shift, a slope and a gain."""

    programs: int
    turns: int
    tree: Tree
    tile: Tile
    gate: Gate
    bias: Target | None
    slope: Target | None
    normed: NormSums | None


def vector_gradients_for(
    gate: Gate, tile: Tile, bias: Weight | None, slope: Weight | None, normed: NormSums | None
) -> VectorGradients | None:
    owner = bias or slope
    if owner is None:
        return None
    stored = gate.channels.chunks * gate.channels.VECTOR
    blocks, all_turns = cdiv(stored, tile.N), cdiv(gate.maps.pixels, tile.M)
    turns = tiles.turns_per_split(blocks, all_turns, tiles.processors(owner.grad.device))
    tree = tree_for(owner.grad, blocks, cdiv(all_turns, turns), STACKED * tile.N)
    targets = target_of(bias) if bias else None, target_of(slope) if slope else None
    return VectorGradients(blocks * tree.leaves, turns, tree, tile, gate, *targets, normed)


@jit
def sum_vector_gradients(program: tl.tensor, dy_ptr: tl.tensor, work: VectorGradients) -> None:
    M: tl.constexpr = work.tile.M
    N: tl.constexpr = work.tile.N
    stored = count_of(work.gate.channels)
    block = program // work.tree.leaves
    split = program % work.tree.leaves
    columns = block * N + tl.arange(0, N)
    wanted = columns < stored
    plain = tl.full((M, N), 0.0, tl.float32)
    weighted = plain
    sloped = plain
    stop = tl.minimum((split + 1) * work.turns, (work.gate.maps.pixels + M - 1) // M)
    for turn in range(split * work.turns, stop):
        pixel = (tl.arange(0, M) + turn * M)[:, None]
        mask = (pixel < work.gate.maps.pixels) & wanted[None, :]
        image, y, x = locate(pixel, work.gate.maps)
        gradient, for_slope = load_gradient(dy_ptr, work.gate, image, y, x, columns[None, :], mask)
        plain += gradient.to(tl.float32)
        if work.slope is not None:
            sloped += for_slope
        if work.normed is not None:
            z = tl.load(work.normed.z + pixel * stored + columns[None, :], mask, other=0.0)
            unit, _ = standardise(z.to(tl.float32), work.normed.norm, columns, wanted)
            weighted += gradient.to(tl.float32) * unit
    share = stack(tl.sum(plain, 0), tl.sum(weighted, 0), tl.sum(sloped, 0))
    sums, complete = sum_across(share, work.tree, block, split)
    if complete:
        if work.bias is not None:
            deposit(work.bias, columns, unstack(sums, 0), wanted)
        if work.slope is not None:
            deposit(work.slope, columns, unstack(sums, 2), wanted)
        if work.normed is not None:
            deposit(work.normed.gain, columns, unstack(sums, 1), wanted)
            tl.store(work.normed.plain + columns, unstack(sums, 0), wanted)
            tl.store(work.normed.weighted + columns, unstack(sums, 1), wanted)
