"""Placing buffers in one block of memory, so that those not alive together share bytes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

ALIGNMENT = 4


@dataclass(frozen=True)
class Step:
    reads: tuple[str, ...]
    writes: str
    in_place: bool = False  # it may overwrite an input of the same size that it reads last


@dataclass
class _Block:
    size: int
    first: int
    last: int
    offset: int = 0


def plan(steps: Sequence[Step], sizes: Mapping[str, int]) -> tuple[dict[str, int], int]:
    """The offset of each buffer in `sizes`, and the bytes needed in all."""
    last = {name: time for time, step in enumerate(steps) for name in (*step.reads, step.writes)}
    blocks: dict[str, _Block] = {}
    distinct = []
    for time, step in enumerate(steps):
        if (name := step.writes) not in sizes:
            continue
        spent = [x for x in step.reads if last[x] == time and sizes.get(x) == sizes[name]]
        if step.in_place and spent:
            blocks[name] = blocks[spent[0]]
            blocks[name].last = last[name]
        else:
            blocks[name] = _Block(-(-sizes[name] // ALIGNMENT) * ALIGNMENT, time, last[name])
            distinct.append(blocks[name])
    placed: list[_Block] = []
    for block in sorted(distinct, key=lambda block: -block.size):
        rivals = [each for each in placed if each.first <= block.last and block.first <= each.last]
        for rival in sorted(rivals, key=lambda rival: rival.offset):
            if block.offset + block.size > rival.offset:
                block.offset = max(block.offset, rival.offset + rival.size)
        placed.append(block)
    total = max((block.offset + block.size for block in placed), default=0)
    return {name: block.offset for name, block in blocks.items()}, total
