"""Softmax cross-entropy with label smoothing and mixup, and its gradient."""

from typing import NamedTuple

import torch
from torch import Tensor

from bangforbuck.kernels import tiles
from bangforbuck.kernels.indexing import Channels, channels_of, count_of
from bangforbuck.kernels.language import Pointer, cdiv, jit, tl
from bangforbuck.kernels.launching import empty, kernel
from bangforbuck.kernels.operation import Operation
from bangforbuck.kernels.reduction import Tree, sum_across, tree_for
from bangforbuck.kernels.samples import Draw, Sample, stored_like
from bangforbuck.kernels.tensors import Control, with_channels
from bangforbuck.kernels.tiles import Tile

MIX = tl.constexpr(Control.MIX.value)
LOWEST = tl.constexpr(-1e30)  # finite, so that its difference from itself is not NaN


def on_torch(
    logits: Tensor,
    classes: int,
    labels: Tensor,
    smoothing: float,
    controls: Tensor,
    totals: Tensor,
) -> Tensor:
    """Return the gradient of the batch's mean loss.

    `logits` is (batch, 1, 1, padded classes) and `labels` int32. The fp32 pair `totals` gains the
    mean loss, and the share of the batch whose first largest logit is at its label.
    """
    batch, mix = len(logits), float(controls[Control.MIX])
    log_p = logits.view(batch, -1)[:, :classes].to(totals.dtype).log_softmax(1)
    target = torch.full_like(log_p, smoothing / classes)
    target.scatter_(1, labels.long()[:, None], 1 - smoothing + smoothing / classes)
    if mix:
        target = target.lerp(target.flip(0), mix)
    right = (log_p.argmax(1) == labels).sum()
    totals.add_(torch.stack([-(target * log_p).sum(), right.to(totals.dtype)]), alpha=1 / batch)
    gradient = log_p.exp_().sub_(target).div_(batch).to(logits.dtype)
    return with_channels(gradient, logits.shape[-1]).view(logits.shape)


class Logits(NamedTuple):
    z: Pointer
    labels: Pointer
    controls: Pointer
    batch: int
    classes: int
    stored: Channels
    smoothing: float
    tile: Tile


@jit
def _load(logits: Logits, rows: tl.tensor, left: tl.tensor) -> tl.tensor:
    """A tile of logits with their targets, classes and offsets, and which are stored."""
    stored = count_of(logits.stored)
    classes = (left + tl.arange(0, logits.tile.N))[None, :]
    offsets = rows[:, None] * stored + classes
    exists = (rows < logits.batch)[:, None] & (classes < stored)
    z = tl.load(logits.z + offsets, exists, other=0.0).to(tl.float32)
    label = tl.load(logits.labels + rows, rows < logits.batch, other=0)[:, None]
    partner = tl.load(logits.labels + (logits.batch - 1 - rows), rows < logits.batch, other=0)
    mix = tl.load(logits.controls + MIX)
    hot = tl.where(classes == label, 1 - mix, 0.0) + tl.where(classes == partner[:, None], mix, 0.0)
    target = hot * (1 - logits.smoothing) + logits.smoothing / tl.cast(logits.classes, tl.float32)
    real = classes < logits.classes
    return tl.where(real, z, LOWEST), tl.where(real, target, 0.0), classes, offsets, exists


@kernel("cross_entropy")
def softmax_loss(
    logits: Logits, gradient_ptr: tl.tensor, totals_ptr: tl.tensor, tree: Tree
) -> None:
    M: tl.constexpr = logits.tile.M
    rows = tl.program_id(0) * M + tl.arange(0, M)
    stored = count_of(logits.stored)
    largest = tl.full((M,), LOWEST, tl.float32)
    guess = tl.full((M,), 0, tl.int32)
    mass = tl.full((M,), 0.0, tl.float32)
    for left in range(0, stored, logits.tile.N):
        z, target, classes, offsets, exists = _load(logits, rows, left)
        peak = tl.max(z, 1)
        first = tl.min(tl.where(z == peak[:, None], classes, stored), 1)
        guess = tl.where(peak > largest, first, guess)
        peak = tl.maximum(peak, largest)
        mass = mass * tl.exp(largest - peak) + tl.sum(tl.exp(z - peak[:, None]), 1)
        largest = peak
    loss = tl.full((M,), 0.0, tl.float32)
    for left in range(0, stored, logits.tile.N):
        z, target, classes, offsets, exists = _load(logits, rows, left)
        log_p = z - largest[:, None] - tl.log(mass)[:, None]
        loss -= tl.sum(target * log_p, 1)
        tl.store(gradient_ptr + offsets, (tl.exp(log_p) - target) / logits.batch, exists)

    right = guess == tl.load(logits.labels + rows, rows < logits.batch, other=-1)
    pair = tl.arange(0, 2)[None, :]
    loss_sum = tl.sum(tl.where(rows < logits.batch, loss, 0.0))
    share = tl.where(pair == 0, loss_sum, tl.sum(right.to(tl.float32)))
    sums, complete = sum_across(share, tree, 0, tl.program_id(0))
    if complete:
        tl.store(totals_ptr + pair, tl.load(totals_ptr + pair) + sums / logits.batch)


@tiles.choice
def loss_tile(classes: int) -> Tile:
    """Images × classes."""
    return Tile(64, 16) if classes <= 16 else Tile(16, 64) if classes <= 256 else Tile(4, 512)


def on_triton(
    logits: Tensor,
    classes: int,
    labels: Tensor,
    smoothing: float,
    controls: Tensor,
    totals: Tensor,
) -> Tensor:
    batch, stored = len(logits), logits.shape[-1]
    tile, gradient = loss_tile(stored), empty(logits.shape, logits)
    sizes = batch, classes, channels_of(stored)
    given = Logits(logits, labels, controls, *sizes, float(smoothing), tile)
    programs = cdiv(batch, tile.M)
    softmax_loss.launch((programs,), given, gradient, totals, tree_for(totals, 1, programs, 2))
    return gradient


def sample(
    draw: Draw,
    logits: Tensor,
    classes: int,
    labels: Tensor,
    smoothing: float,
    controls: Tensor,
    totals: Tensor,
) -> Sample:
    batch, classes = 133, 2 * min(max(classes, 16), 512) + 1
    logits = draw.maps(stored_like(logits.shape[-1], classes), classes, (batch, 1, 1)) * 2
    labels = draw.below(classes, batch)
    labels[::2] = logits.flatten(1).argmax(1)[::2]
    # The loss starts below zero, to end on the scale of the accuracy.
    totals = torch.tensor([-4.0, 1.0], dtype=torch.float32)
    return Sample((logits, classes, labels, 0.125, draw.controls(), totals))


cross_entropy = Operation("cross_entropy", on_torch, on_triton, sample)
