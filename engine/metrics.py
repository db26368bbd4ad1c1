"""Scores from class probabilities."""

from math import sqrt

import numpy as np
from numpy.typing import NDArray

from bangforbuck.engine.data.dataset import Dataset, Indices
from bangforbuck.engine.result import Score

Probabilities = NDArray[np.float32]  # (images, classes)
Z_95 = 1.959964
IMBALANCED_FROM = 3  # times as many training images in the largest class as in the smallest


def is_imbalanced(dataset: Dataset) -> bool:
    counts = np.bincount(dataset.labels[dataset.splits["train"]])
    return bool(counts.max() >= IMBALANCED_FROM * counts[counts > 0].min())


def wilson_interval(correct: int, total: int) -> tuple[float, float]:
    middle = correct + Z_95**2 / 2
    reach = Z_95 * sqrt(correct * (total - correct) / total + Z_95**2 / 4)
    low, high = ((middle + side * reach) / (total + Z_95**2) for side in (-1, 1))
    return max(low, 0.0), min(high, 1.0)


def score(probabilities: Probabilities, labels: Indices) -> Score:
    right = probabilities.argmax(1) == labels
    correct, total = int(right.sum()), len(labels)
    counts = np.bincount(labels)
    recalls = np.bincount(labels, right)[counts > 0] / counts[counts > 0]
    given_to_truth = probabilities[np.arange(total), labels].astype(np.float64)
    return Score(
        accuracy=correct / total,
        correct=correct,
        total=total,
        interval=wilson_interval(correct, total),
        balanced_accuracy=float(recalls.mean()),
        worst_recall=float(recalls.min()),
        majority_share=int(counts.max()) / total,
        loss=float(-np.log(given_to_truth.clip(min=1e-30)).mean()),
    )
