"""Drawing splits by class, from the pictures' content alone."""

from collections import Counter

import numpy as np
from numpy.typing import NDArray

from bangforbuck.engine.data.dataset import Indices

Group = dict[int, int]  # pictures by class


def draw_splits(
    labels: Indices, digests: NDArray[np.uint64], groups: Indices, val: float, test: float
) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Return masks of the validation and the test pictures.

    Groups queue by their lowest digest. Test takes from the front and validation from the back, so
    test never depends on `val`, and a new file can only displace a group at the edge of a split.
    """
    queue: dict[int, Group] = {}
    order = np.lexsort((labels, digests))
    for group, label in zip(groups[order].tolist(), labels[order].tolist(), strict=True):
        counts = queue.setdefault(group, {})
        counts[label] = counts.get(label, 0) + 1
    sizes = Counter(labels.tolist())
    # Test leaves each class two groups, one of them for validation.
    in_test = _take(queue, sizes, test, spare=2)
    rest = {group: queue[group] for group in reversed(queue) if group not in in_test}
    in_val = _take(rest, sizes, val, spare=1)
    return np.isin(groups, list(in_val)), np.isin(groups, list(in_test))


def _take(queue: dict[int, Group], sizes: Counter[int], share: float, spare: int) -> set[int]:
    if share == 0:
        return set()
    wanted = {label: max(1, round(share * size)) for label, size in sizes.items()}
    left = Counter(label for counts in queue.values() for label in counts)
    taken: set[int] = set()
    present: set[int] = set()

    def take(group: int, spare: int) -> None:
        if all(left[label] > spare for label in queue[group]):
            taken.add(group)
            for label, count in queue[group].items():
                wanted[label] -= count
                left[label] -= 1
                present.add(label)

    for group, counts in queue.items():
        gain = 0
        for label, count in counts.items():
            gain += abs(wanted[label]) - abs(wanted[label] - count)
        if gain > 0:
            take(group, spare)
    # A class whose groups all overshoot its share gives its smallest.
    if len(present) < len(sizes):
        by_size = sorted(queue, key=lambda group: sum(queue[group].values()))
        for group in by_size:
            if group not in taken and not present.issuperset(queue[group]):
                take(group, spare)
        for group in by_size:
            if not taken:
                take(group, 1)
    return taken
