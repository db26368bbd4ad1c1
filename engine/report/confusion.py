"""Which classes are mistaken for which. No array here grows with the square of the classes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bangforbuck.engine.data.dataset import Indices

MATRIX_CLASSES = 30
LISTED_PAIRS = 15


class ClassScore(NamedTuple):
    name: str
    images: int
    precision: float | None  # of a class that was never predicted, there is none
    recall: float | None
    f1: float | None


class MatrixRow(NamedTuple):
    name: str
    images: int  # with those that were given a class outside the matrix
    counts: list[int]


class Pair(NamedTuple):
    label: str
    predicted: str
    images: int


class Confusion:
    def __init__(self, classes: Sequence[str], labels: Indices, guesses: Indices) -> None:
        self._classes = classes
        self._images = np.bincount(labels, minlength=len(classes))
        self._guessed = np.bincount(guesses, minlength=len(classes))
        self._right = np.bincount(labels[labels == guesses], minlength=len(classes))
        cells, self._counts = np.unique(labels * len(classes) + guesses, return_counts=True)
        self._rows, self._columns = np.divmod(cells, len(classes))

    def scores(self) -> list[ClassScore]:
        counts = self._images.tolist(), self._guessed.tolist(), self._right.tolist()
        return [
            ClassScore(
                name,
                images,
                precision=right / guessed if guessed else None,
                recall=right / images if images else None,
                f1=2 * right / (images + guessed) if images + guessed else None,
            )
            for name, images, guessed, right in zip(self._classes, *counts, strict=True)
        ]

    def commonest_mistakes(self) -> list[Pair]:
        cells = self._wrong_cells()[:LISTED_PAIRS]
        found = zip(self._rows[cells], self._columns[cells], self._counts[cells], strict=True)
        return [
            Pair(self._classes[row], self._classes[column], int(count))
            for row, column, count in found
        ]

    def matrix(self) -> list[MatrixRow]:
        """Of all classes, or where they are too many to read, of the most confused pairs."""
        wrong = self._wrong_cells()[: MATRIX_CLASSES**2]
        paired = np.stack([self._rows[wrong], self._columns[wrong]], 1).ravel().tolist()
        shown = sorted([*dict.fromkeys([*paired, *range(len(self._classes))])][:MATRIX_CLASSES])
        inside = np.isin(self._rows, shown) & np.isin(self._columns, shown)
        counts = np.zeros((len(shown), len(shown)), np.int64)
        places = np.searchsorted(shown, [self._rows[inside], self._columns[inside]])
        counts[places[0], places[1]] = self._counts[inside]
        return [
            MatrixRow(self._classes[label], int(self._images[label]), row)
            for label, row in zip(shown, counts.tolist(), strict=True)
        ]

    def _wrong_cells(self) -> Indices:
        """The fullest first."""
        wrong = np.flatnonzero(self._rows != self._columns)
        return wrong[np.argsort(-self._counts[wrong], kind="stable")]
