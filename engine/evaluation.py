"""Scoring a trained model on labelled data."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bangforbuck.engine.data.dataset import Dataset, Indices, Skipped
from bangforbuck.engine.data.names import class_key
from bangforbuck.engine.errors import UserError
from bangforbuck.engine.metrics import Probabilities, score
from bangforbuck.engine.result import Score
from bangforbuck.engine.seen import read_splits, seen_digests, unseen


@dataclass(frozen=True)
class Evaluation:
    dataset: str
    score: Score
    seen: int  # images left out because the model was trained or validated on them
    unknown_classes: dict[str, int]  # images left out because the model lacks their class
    skipped: list[Skipped]


def rows_to_score(folder: Path, dataset: Dataset) -> tuple[Indices, int]:
    """The held-out rows of data loaded for scoring, and how many were left out as seen."""
    splits, fingerprint = read_splits(folder)
    offered, seen = dataset.splits["test"], seen_digests(splits)
    rows = unseen(dataset, offered, seen)
    if fingerprint == dataset.fingerprint or not len(rows):
        # The run's own test images, which it drew from train/ if the data has only train/ and val/.
        used = np.concatenate(list(dataset.splits.values()))
        own = used[np.isin(dataset.digests[used], splits["test"])]
        rows = own if len(own) else rows
    if not len(rows):
        raise UserError(
            f"the model was trained or validated on all {len(offered):,} images that "
            f"{dataset.name} offers for scoring; give --data that it has not seen"
        )
    return rows, len(np.setdiff1d(offered, rows))


def evaluate(
    classes: tuple[str, ...],
    predict: Callable[[Indices], Probabilities],
    dataset: Dataset,
    rows: Indices,
    seen: int = 0,
) -> Evaluation:
    """Classes are matched by name, never by their order."""
    places = {class_key(name): place for place, name in enumerate(classes)}
    as_model_has_them = np.array([places.get(class_key(name), -1) for name in dataset.classes])
    labels = as_model_has_them[dataset.labels[rows]]
    known = labels >= 0
    if not known.any():
        raise UserError(
            f"no class of {dataset.name} ({_some(dataset.classes)}) is one of the model's "
            f"({_some(classes)}); rename the folders to match, or choose another model"
        )
    strangers, counts = np.unique(dataset.labels[rows[~known]], return_counts=True)
    return Evaluation(
        dataset.name,
        score(predict(rows[known]), labels[known]),
        seen,
        {dataset.classes[label]: int(n) for label, n in zip(strangers, counts, strict=True)},
        list(dataset.skipped),
    )


def _some(names: tuple[str, ...]) -> str:
    return ", ".join(names[:4]) + ", ..." * (len(names) > 4)
