"""Muon: filters move along their momentum, with its singular values all brought near 1.

Filters are taken a few at a time, as the rows of a matrix. The Newton-Schulz iteration runs on that
matrix's small Gram matrix, so it fits in one program's registers however long the rows are.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from bangforbuck.kernels.language import Pointer, cdiv, jit, tl
from bangforbuck.kernels.launching import kernel
from bangforbuck.kernels.tensors import Control

MOST_ROWS = COLUMNS_A_TURN = 32  # so a tall block takes one turn
ITERATIONS = 5
POLYNOMIAL = (3.4445, -4.775, 2.0315)  # Jordan et al., 2024
LEAST_ENERGY = 1e-14
ADAMW_RMS = 0.2  # of a step, so that one rate serves both rules (Liu et al., 2025)
RATE = tl.constexpr(Control.RATE.value)


class Block(NamedTuple):
    """Adjoining filters in the flat buffers."""

    start: int
    rows: int
    columns: int  # as stored
    scale: float
    decay: float

    @property
    def stop(self) -> int:
        return self.start + self.rows * self.columns


@dataclass(frozen=True)
class Muon:
    blocks: tuple[Block, ...]  # in order, with only padding between them
    places: Tensor  # int32 (blocks, 3): each start, rows and columns
    factors: Tensor  # (blocks, 2): each scale and decay


def muon_of(blocks: Sequence[Block], device: torch.device) -> Muon:
    places = torch.tensor([block[:3] for block in blocks], dtype=torch.int32, device=device)
    factors = torch.tensor([block[3:] for block in blocks], dtype=torch.float32, device=device)
    return Muon(tuple(blocks), places, factors)


def blocks_of(
    shape: Sequence[int], stored: Sequence[int], start: int, decay: float
) -> Iterator[Block]:
    """Of filters shaped (..., filters, height, width, channels). Padding changes no border."""
    filters, columns = shape[-4], math.prod(stored[-3:])
    count = cdiv(filters, MOST_ROWS)
    for position in range(math.prod(shape[:-4])):
        for first, end in pairwise(filters * part // count for part in range(count + 1)):
            scale = ADAMW_RMS * math.sqrt(max(end - first, math.prod(shape[-3:])))
            row = position * stored[-4] + first
            yield Block(start + row * columns, end - first, columns, scale, decay)


def lying(block: Tensor) -> Tensor:
    """A tall matrix is laid on its side: its singular Gram matrix would cost accuracy."""
    return block.T if len(block) > block.shape[1] else block


def orthogonalisers(matrices: Sequence[Tensor]) -> list[Tensor]:
    """For each matrix, the square one that multiplies it into its orthogonalised form."""
    side = max(map(len, matrices))
    grams = matrices[0].new_zeros(len(matrices), side, side)
    for gram, matrix in zip(grams, matrices, strict=True):
        gram[: len(matrix), : len(matrix)].addmm_(matrix, matrix.T)
    energy = grams.diagonal(0, 1, 2).sum(1).add_(LEAST_ENERGY)[:, None, None]
    identity = torch.eye(side, dtype=grams.dtype, device=grams.device)
    grams, products, constant = grams / energy, identity * energy.rsqrt(), identity * POLYNOMIAL[0]
    for left in reversed(range(ITERATIONS)):
        factor = grams.baddbmm(grams, grams, beta=POLYNOMIAL[1], alpha=POLYNOMIAL[2]).add_(constant)
        products = factor.bmm(products)
        grams = factor.bmm(grams).bmm(factor) if left else grams
    return [each[: len(m), : len(m)] for each, m in zip(products, matrices, strict=True)]


def on_torch(
    muon: Muon, values: Tensor, grads: Tensor, velocity: Tensor, momentum: float, rate: float
) -> None:
    def matrix(flat: Tensor, start: int, block: Block) -> Tensor:
        return lying(flat[start : start + block.rows * block.columns].view(block.rows, -1))

    part = slice(muon.blocks[0].start, muon.blocks[-1].stop)
    ahead = grads[part].lerp(velocity[part].lerp_(grads[part], 1 - momentum), momentum)
    matrices = [matrix(ahead, block.start - part.start, block) for block in muon.blocks]
    for block, *pair in zip(muon.blocks, orthogonalisers(matrices), matrices, strict=True):
        keep, pace = 1 - rate * block.decay, -rate * block.scale
        matrix(values, block.start, block).addmm_(*pair, beta=keep, alpha=pace)


class Operands(NamedTuple):
    masters: Pointer
    grads: Pointer
    velocity: Pointer
    places: Pointer
    factors: Pointer
    momentum: float
    ROWS: int = MOST_ROWS
    COLUMNS: int = COLUMNS_A_TURN


@jit
def _nesterov(given: Operands, place: tl.tensor, left: tl.tensor) -> tl.tensor:
    """A tile of the lying momentum one step ahead, with the new velocity and their places."""
    start, rows, columns = tl.load(place), tl.load(place + 1), tl.load(place + 2)
    row, column = tl.arange(0, given.ROWS)[:, None], left + tl.arange(0, given.COLUMNS)[None, :]
    offsets = start + tl.where(rows > columns, column * columns + row, row * columns + column)
    exists = (row < tl.minimum(rows, columns)) & (column < tl.maximum(rows, columns))
    grad = tl.load(given.grads + offsets, exists, other=0.0)
    velocity = tl.load(given.velocity + offsets, exists, other=0.0)
    velocity = grad + (velocity - grad) * given.momentum
    return grad + (velocity - grad) * given.momentum, velocity, offsets, exists


@jit
def _product(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    """The iteration magnifies rounding in the Gram matrix 200,000 times, which rules out TF32."""
    return tl.dot(a, b, input_precision="ieee")


@kernel("optimizer")
def muon_step(
    given: Operands,
    controls_ptr: tl.tensor,
    polynomial: "tuple[float, float, float]",  # quoted, or Triton would evaluate it
    iterations: int,
    least_energy: float,
) -> None:
    place, factors = given.places + 3 * tl.program_id(0), given.factors + 2 * tl.program_id(0)
    gram = tl.zeros((given.ROWS, given.ROWS), tl.float32)
    for left in tl.range(0, tl.load(place + 2), given.COLUMNS, num_stages=1):
        ahead = _nesterov(given, place, left)[0]
        gram += _product(ahead, tl.trans(ahead))

    row = tl.arange(0, given.ROWS)
    identity = (row[:, None] == row[None, :]).to(tl.float32)
    energy = tl.sum(gram * identity) + least_energy
    gram, product = gram / energy, identity / tl.sqrt(energy)
    for _ in range(iterations):
        factor = polynomial[0] * identity + polynomial[1] * gram
        factor += polynomial[2] * _product(gram, gram)
        product = _product(factor, product)
        gram = _product(_product(factor, gram), factor)

    rate = tl.load(controls_ptr + RATE)
    for left in tl.range(0, tl.load(place + 2), given.COLUMNS, num_stages=1):
        ahead, velocity, offsets, exists = _nesterov(given, place, left)
        values = tl.load(given.masters + offsets, exists, other=0.0)
        change = tl.load(factors) * _product(product, ahead) + tl.load(factors + 1) * values
        tl.store(given.masters + offsets, values - rate * change, exists)
        tl.store(given.velocity + offsets, velocity, exists)


def on_triton(
    muon: Muon, values: Tensor, grads: Tensor, velocity: Tensor, momentum: float, controls: Tensor
) -> None:
    given = Operands(values, grads, velocity, muon.places, muon.factors, float(momentum))
    muon_step.launch((len(muon.blocks),), given, controls, POLYNOMIAL, ITERATIONS, LEAST_ENERGY)


def sample(start: int) -> Muon:
    """Under 1,000 numbers: a wide block of several turns, and a tall one."""
    wide = Block(start, 9, 2 * COLUMNS_A_TURN + 11, 1.5, 0.25)
    return muon_of([wide, Block(wide.stop, MOST_ROWS - 1, 9, 1.0, 0.0)], torch.device("cpu"))
