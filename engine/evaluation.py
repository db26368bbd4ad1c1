"""Scoring a trained model on labelled data."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from bangforbuck.engine.data.dataset import Dataset, Indices, Pixels, Skipped
from bangforbuck.engine.data.names import class_key
from bangforbuck.engine.errors import UserError
from bangforbuck.engine.folder import RESULT
from bangforbuck.engine.metrics import Probabilities, score
from bangforbuck.engine.result import Score, read_result
from bangforbuck.engine.seen import (
    INHERITED,
    NO_DIGESTS,
    Digests,
    read_splits,
    seen_digests,
    unseen,
)

Predict = Callable[[Pixels, Indices], Probabilities]


@dataclass(frozen=True)
class Seen:
    """The data that trained a model."""

    splits: Mapping[str, Digests]
    fingerprint: str = ""
    test_fingerprint: str = ""


NOTHING_SEEN = Seen(dict.fromkeys(("train", "val", "test", INHERITED), NO_DIGESTS))


@dataclass(frozen=True)
class Evaluation:
    dataset: str
    score: Score
    parameters: int
    test_fingerprint: str  # of the images that were scored
    seen: int  # images left out because the model was trained or validated on them
    unknown_classes: dict[str, int]  # images left out because the model lacks their class
    skipped: list[Skipped]


def seen_by(folder: Path) -> Seen:
    tested_on = read_result(folder).data.test_fingerprint if (folder / RESULT).exists() else ""
    return Seen(*read_splits(folder), tested_on)


def rows_to_score(seen: Seen, dataset: Dataset) -> tuple[Indices, int]:
    """The held-out rows of data loaded for scoring, and how many were left out as seen."""
    offered = dataset.splits["test"]
    rows = unseen(dataset, offered, seen_digests(dict(seen.splits)))
    if seen.fingerprint == dataset.fingerprint or not len(rows):
        # The run's own test images, which it drew from train/ if the data has only train/ and val/.
        used = np.concatenate(list(dataset.splits.values()))
        own = used[np.isin(dataset.digests[used], seen.splits["test"])]
        rows = own if len(own) else rows
    if not len(rows):
        raise UserError(
            f"the model was trained or validated on all {len(offered):,} images that "
            f"{dataset.name} offers for scoring; give --data that it has not seen"
        )
    return rows, len(np.setdiff1d(offered, rows))


def evaluate(
    classes: tuple[str, ...],
    parameters: int,
    seen: Seen,
    dataset: Dataset,
    predict: Predict,
) -> Evaluation:
    rows, left_out = rows_to_score(seen, dataset)
    found, known = score_rows(classes, dataset, rows, partial(predict, dataset.pixels))
    strangers, counts = np.unique(dataset.labels[np.setdiff1d(rows, known)], return_counts=True)
    return Evaluation(
        dataset.name,
        found,
        parameters,
        _fingerprint(dataset, known, seen),
        left_out,
        {dataset.classes[label]: int(n) for label, n in zip(strangers, counts, strict=True)},
        list(dataset.skipped),
    )


def score_rows(
    classes: tuple[str, ...],
    dataset: Dataset,
    rows: Indices,
    predict: Callable[[Indices], Probabilities],
) -> tuple[Score, Indices]:
    """Also gives the rows whose class the model has. Classes match by name, never by order."""
    places = {class_key(name): place for place, name in enumerate(classes)}
    as_model_has_them = np.array([places.get(class_key(name), -1) for name in dataset.classes])
    labels = as_model_has_them[dataset.labels[rows]]
    known = labels >= 0
    if not known.any():
        raise UserError(
            f"no class of {dataset.name} ({_some(dataset.classes)}) is one of the model's "
            f"({_some(classes)}); rename the folders to match, or choose another model"
        )
    return score(predict(rows[known]), labels[known]), rows[known]


def _fingerprint(dataset: Dataset, rows: Indices, seen: Seen) -> str:
    """Only scores of the same images, with the same labels, may share a ranking."""
    digests = np.sort(dataset.digests[rows])
    own = seen.fingerprint == dataset.fingerprint and seen.test_fingerprint
    if own and np.array_equal(digests, np.sort(seen.splits["test"])):
        return seen.test_fingerprint
    if np.array_equal(np.sort(rows), np.sort(dataset.splits["test"])):
        return dataset.test_fingerprint
    content = dataset.fingerprint.encode() + digests.tobytes()
    return hashlib.sha256(content).hexdigest()[: len(dataset.test_fingerprint)]


def _some(names: tuple[str, ...]) -> str:
    return ", ".join(names[:4]) + ", ..." * (len(names) > 4)
