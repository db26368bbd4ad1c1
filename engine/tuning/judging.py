"""Measuring a trial on validation data, in ways that a few lucky images cannot sway."""

from collections.abc import Callable
from time import monotonic

import numpy as np
from numpy.typing import NDArray

from bangforbuck.engine.data.dataset import Dataset, Indices, Pixels
from bangforbuck.engine.metrics import Probabilities, is_imbalanced, score
from bangforbuck.engine.tuning.trials import Symmetry, Validation

MOST_IMAGES = 10_000
SYMMETRY_IMAGES = 1_000
SHARPNESSES = np.geomspace(0.25, 2, 13)  # bounded, so that a perfect score still has a loss
BLUR = 3.0  # over the cube root of the image count: the doubt in a margin, in logits
BEARABLE_HARM = 0.15  # of what the model knows
LEAST_KNOWLEDGE, BEARABLE_CLASS_HARM = 0.05, 0.3  # of the loss of guessing

CHANGES: dict[Symmetry, Callable[[Pixels], Pixels]] = {
    "mirror": lambda pixels: pixels[:, :, ::-1],
    "flip": lambda pixels: pixels[:, ::-1],
    "turn": lambda pixels: np.rot90(pixels, axes=(1, 2)),
}
Predict = Callable[[Pixels, Indices | None], Probabilities]


def judged_rows(dataset: Dataset) -> Indices:
    """Rows are in order of content, which is random. Small classes are never thinned."""
    rows = dataset.splits["val"]
    if len(rows) <= MOST_IMAGES:
        return rows
    small = dataset.class_counts("val") <= MOST_IMAGES // len(dataset.classes)
    return rows[(np.arange(len(rows)) < MOST_IMAGES) | small[dataset.labels[rows]]]


def judge(predict: Predict, dataset: Dataset, find_symmetries: bool = False) -> Validation:
    rows, balanced = judged_rows(dataset), is_imbalanced(dataset)
    labels = dataset.labels[rows]
    started = monotonic()
    probabilities = predict(dataset.pixels, rows)
    seconds = monotonic() - started
    if not np.isfinite(probabilities).all():
        raise FloatingPointError("the network's outputs overflowed")
    plain, weights = score(probabilities, labels), _weights(labels, balanced)
    loss, sharpness = _calibrated_loss(probabilities, labels, weights)
    doubt = BLUR / len(rows) ** (1 / 3)
    rightness = np.exp(-_losses(_logits(probabilities), labels, sharpness / doubt))
    return Validation(
        accuracy=plain.balanced_accuracy if balanced else plain.accuracy,
        score=float(weights @ rightness),
        loss=loss,
        worst_recall=plain.worst_recall,
        images=len(rows),
        seconds=seconds,
        symmetries=_symmetries(predict, dataset, rows, probabilities) if find_symmetries else (),
    )


def _symmetries(
    predict: Predict, dataset: Dataset, rows: Indices, probabilities: Probabilities
) -> tuple[Symmetry, ...]:
    """A change is harmless if a model that never saw it does about as well on changed images."""
    rows, probabilities = rows[:SYMMETRY_IMAGES], probabilities[:SYMMETRY_IMAGES]
    pixels, labels = np.asarray(dataset.pixels[rows]), dataset.labels[rows]
    weights = _weights(labels, is_imbalanced(dataset))
    guessing = float(-weights @ np.log(np.bincount(labels, weights)[labels]))
    loss, sharpness = _calibrated_loss(probabilities, labels, weights)
    if guessing - loss <= LEAST_KNOWLEDGE * guessing:
        return ()
    found = []
    for name, change in CHANGES.items():
        if (changed := change(pixels).copy()).shape != pixels.shape:
            continue
        after = _losses(_logits(predict(changed, None)), labels, sharpness)
        harm = after - _losses(_logits(probabilities), labels, sharpness)
        overall = weights @ harm > BEARABLE_HARM * (guessing - loss)
        # A mirror may spare every class but two, by turning b into d.
        if not overall and _worst_class_harm(harm, labels) < BEARABLE_CLASS_HARM * guessing:
            found.append(name)
    return tuple(found)


def _worst_class_harm(harm: Probabilities, labels: Indices) -> float:
    """Less two standard errors."""
    counts = np.bincount(labels).clip(min=1)
    means = np.bincount(labels, harm) / counts
    variances = (np.bincount(labels, (harm - means[labels]) ** 2) + harm.var()) / counts
    return float((means - 2 * np.sqrt(variances / counts)).max())


def _weights(labels: Indices, balanced: bool) -> NDArray[np.float64]:
    weights = 1 / np.bincount(labels)[labels] if balanced else np.ones(len(labels))
    return np.asarray(weights / weights.sum())


def _logits(probabilities: Probabilities) -> Probabilities:
    return np.asarray(np.log(probabilities.clip(min=1e-15)))


def _calibrated_loss(
    probabilities: Probabilities, labels: Indices, weights: NDArray[np.float64]
) -> tuple[float, float]:
    """The log loss at the best temperature, so that mere confidence neither wins nor loses."""
    logits = _logits(probabilities)
    return min(
        (float(weights @ _losses(logits, labels, sharpness)), sharpness)
        for sharpness in SHARPNESSES.tolist()
    )


def _losses(logits: Probabilities, labels: Indices, sharpness: float) -> Probabilities:
    sharp = (logits - logits.max(1, keepdims=True)) * sharpness
    return np.asarray(np.log(np.exp(sharp).sum(1)) - sharp[np.arange(len(labels)), labels])
