"""Muon for the peer. torch.optim's takes no 4-D filters, and iterates on each matrix in turn."""

from collections.abc import Sequence

import torch
from torch import Tensor

from bangforbuck.kernels.muon import Block, blocks_of, lying, orthogonalisers


class PeerMuon:
    def __init__(self, momentum: float) -> None:
        self.weights: list[Tensor] = []
        self.velocities: list[Tensor] = []
        self._momentum = momentum
        self._blocks: list[list[Block]] = []

    def add(self, weight: Tensor, shape: Sequence[int], decay: float) -> None:
        """`shape` is the engine's. The order of numbers within a filter makes no difference."""
        self.weights.append(weight)
        self.velocities.append(torch.zeros_like(weight))
        self._blocks.append(list(blocks_of(shape, shape, 0, decay)))

    def step(self, rate: Tensor) -> None:
        if not self.weights:
            return
        grads = [weight.grad for weight in self.weights if weight.grad is not None]
        torch._foreach_lerp_(self.velocities, grads, 1 - self._momentum)
        aheads = torch._foreach_lerp(grads, self.velocities, self._momentum)
        matrices = list(map(_split, aheads, self._blocks))
        products = iter(orthogonalisers([matrix for each in matrices for matrix in each]))
        changes = []
        for weight, blocks, parts in zip(self.weights, self._blocks, matrices, strict=True):
            change = (weight * blocks[0].decay).contiguous()
            for block, matrix, rows in zip(blocks, parts, _split(change, blocks), strict=True):
                rows.addmm_(next(products), matrix, alpha=block.scale)
            changes.append(change)
        torch._foreach_mul_(changes, rate)
        torch._foreach_sub_(self.weights, changes)


def _split(filters: Tensor, blocks: list[Block]) -> list[Tensor]:
    rows = filters.reshape(-1, blocks[0].columns)
    return list(map(lying, torch.split(rows, [block.rows for block in blocks])))
