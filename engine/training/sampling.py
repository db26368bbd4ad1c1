"""Which images a step shows: one endless stream of shuffled epochs, so every batch is full."""

import numpy as np

from bangforbuck.engine.data.dataset import Dataset, Indices
from bangforbuck.engine.metrics import is_imbalanced
from bangforbuck.engine.spec import Spec

ORDER_STREAM = 0


def view_grid(spec: Spec) -> tuple[int, int, int]:
    """How many crop rows, crop columns and mirrorings training chooses among."""
    rows, columns = (margin // spec.augment.crop_step + 1 for margin in spec.input.margin)
    return rows, columns, 1 + spec.augment.mirror


def views_per_epoch(spec: Spec) -> int:
    return int(np.prod(view_grid(spec))) if spec.augment.every_view else 1


def steps_per_epoch(spec: Spec, dataset: Dataset) -> float:
    return len(dataset.splits["train"]) * views_per_epoch(spec) / spec.train.batch


def total_steps(spec: Spec, dataset: Dataset) -> int:
    return spec.train.steps or max(1, round(spec.train.epochs * steps_per_epoch(spec, dataset)))


class Sampler:
    def __init__(self, spec: Spec, dataset: Dataset, seed: int) -> None:
        self._train = train = dataset.splits["train"]
        self._views = views_per_epoch(spec)
        self._seed = seed
        self._latest = (-1, train)
        self._by_class: list[Indices] = []
        if spec.train.balance and is_imbalanced(dataset):
            labels = dataset.labels[train]
            order = np.argsort(labels, kind="stable")
            self._by_class = np.split(train[order], np.flatnonzero(np.diff(labels[order])) + 1)

    def take(self, start: int, count: int) -> tuple[Indices, Indices]:
        """The data set's rows, and their view numbers, from place `start` of the stream."""
        length = len(self._train) * self._views
        pieces = [
            self._epoch(epoch)[max(start - epoch * length, 0) : start + count - epoch * length]
            for epoch in range(start // length, (start + count - 1) // length + 1)
        ]
        return np.divmod(np.concatenate(pieces), self._views)

    def _epoch(self, number: int) -> Indices:
        if self._latest[0] != number:
            rng = np.random.default_rng([self._seed, ORDER_STREAM, number])
            rows = self._train
            if self._by_class:
                each = -(-len(rows) // len(self._by_class))
                even = [np.resize(rng.permutation(members), each) for members in self._by_class]
                rows = rng.permutation(np.concatenate(even))[: len(rows)]
            items = (rows[:, None] * self._views + np.arange(self._views)).ravel()
            self._latest = number, rng.permutation(items)
        return self._latest[1]
