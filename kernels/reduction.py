"""Sums across the programs of one launch, in an order that never varies.

Each program stores its share and counts itself in. The last of a group to arrive adds up the
group's shares in index order and goes on to the next level of the tree. No program waits for
another, so nothing depends on how they are scheduled.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary

from bangforbuck.kernels.language import Pointer, cdiv, jit, power_of_two, tl
from bangforbuck.kernels.launching import empty
from bangforbuck.kernels.tensors import Weight

STACKED = 4  # the rows of `stack`


class Tree(NamedTuple):
    shares: Pointer  # (sums, nodes, size)
    arrivals: Pointer  # int32 (sums, nodes), zero between launches
    leaves: int
    nodes: int
    FAN_IN: int


# Kept for as long as their owner, so that no step needs a fill and no two streams share any.
_arrivals = WeakTensorKeyDictionary()


def tree_for(
    owner: Tensor, sums: int, leaves: int, size: int, dtype: torch.dtype = torch.float32
) -> Tree:
    """Room for `sums` sums, each of `leaves` shares of `size` numbers.

    The counters belong to `owner`, which must own no other tree in the same launch.
    """
    fan_in = min(max(16384 // size, 4), 16)  # about 128 numbers in flight in each thread
    nodes, level = 0, leaves
    while level > 1:
        nodes, level = nodes + level, cdiv(level, fan_in)
    counters = power_of_two(max(sums * nodes, 1024))
    by_length = _arrivals.setdefault(owner, {})  # type: ignore[no-untyped-call]
    if counters not in by_length:
        by_length[counters] = owner.new_zeros(counters, dtype=torch.int32)
    shares = empty((max(sums * nodes, 1), size), owner, dtype)
    return Tree(shares, by_length[counters], leaves, nodes, fan_in)


@jit
def sum_across(share: tl.tensor, tree: Tree, which: tl.tensor, leaf: tl.tensor) -> tl.tensor:
    """Add a 2-D `share` to sum number `which`. Returns the total, and whether it is complete."""
    ROWS: tl.constexpr = share.shape[0]
    COLUMNS: tl.constexpr = share.shape[1]
    places = tl.arange(0, ROWS)[:, None] * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    level = which * tree.nodes
    remaining = tree.leaves
    while remaining > 1:
        first = leaf // tree.FAN_IN * tree.FAN_IN
        members = tl.minimum(remaining - first, tree.FAN_IN)
        tl.store(tree.shares + (level + leaf) * (ROWS * COLUMNS) + places, share)
        # One thread does the atomic. The barrier puts every thread's stores before its release,
        # and the broadcast of its result puts every thread's loads after its acquire.
        tl.debug_barrier()
        counter = tree.arrivals + level + first
        if tl.atomic_add(counter, 1, sem="acq_rel", scope="gpu") == members - 1:
            tl.store(counter, 0)
            group = tree.shares + (level + first) * (ROWS * COLUMNS) + places
            share = tl.load(group, cache_modifier=".cg")  # L1 is not coherent
            AT_ONCE: tl.constexpr = tree.FAN_IN - 1 if ROWS * COLUMNS <= 4096 else 1  # or it spills
            for second in tl.range(1, members, AT_ONCE, num_stages=1):
                for ahead in tl.static_range(AT_ONCE):
                    member = second + ahead
                    theirs = group + member * (ROWS * COLUMNS)
                    share += tl.load(theirs, member < members, other=0.0, cache_modifier=".cg")
            level += remaining
            leaf = leaf // tree.FAN_IN
            remaining = (remaining + tree.FAN_IN - 1) // tree.FAN_IN
        else:
            remaining = 0
    return share, remaining == 1


@jit
def stack(first: tl.tensor, second: tl.tensor, third: tl.tensor) -> tl.tensor:
    """Vectors as the rows of one share, so that they cross the tree together."""
    row = tl.arange(0, 4)[:, None]
    return tl.where(row == 0, first[None, :], tl.where(row == 1, second[None, :], third[None, :]))


@jit
def unstack(rows: tl.tensor, ROW: tl.constexpr) -> tl.tensor:
    return tl.sum(tl.where(tl.arange(0, 4)[:, None] == ROW, rows, 0.0), 0)


class Target(NamedTuple):
    """Where a weight's gradient goes."""

    grad: Pointer
    accumulate: int


def target_of(weight: Weight) -> Target:
    return Target(weight.grad, int(weight.claim_grad()))


@jit
def deposit(target: Target, offsets: tl.tensor, gradient: tl.tensor, mask: tl.tensor) -> None:
    if target.accumulate != 0:
        gradient += tl.load(target.grad + offsets, mask, other=0.0)
    tl.store(target.grad + offsets, gradient, mask)
