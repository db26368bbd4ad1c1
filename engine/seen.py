"""The record of which pictures a model has seen, so that none of them is ever scored."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from bangforbuck.engine.data.dataset import Dataset, Indices
from bangforbuck.engine.errors import UserError
from bangforbuck.engine.folder import SPLITS
from bangforbuck.engine.storage import read_arrays, write_arrays

Digests = NDArray[np.uint64]
NO_DIGESTS: Digests = np.zeros(0, np.uint64)
INHERITED = "inherited"  # seen by the model that this one started from


def split_digests(dataset: Dataset) -> dict[str, Digests]:
    return {split: dataset.digests[rows] for split, rows in dataset.splits.items()}


def write_splits(folder: Path, dataset: Dataset, inherited: Digests = NO_DIGESTS) -> None:
    splits = split_digests(dataset) | {INHERITED: inherited}
    write_arrays(folder / SPLITS, splits, dataset.fingerprint)


def read_splits(folder: Path) -> tuple[dict[str, Digests], str]:
    """The digests by split, and the data's fingerprint."""
    if not (folder / SPLITS).exists():
        raise UserError(
            f"{folder / SPLITS} is missing, so the images that the model has seen are unknown; "
            "copy the whole model folder"
        )
    return read_arrays(folder / SPLITS, str)


def seen_digests(splits: dict[str, Digests]) -> Digests:
    return np.unique(np.concatenate([splits["train"], splits["val"], splits[INHERITED]]))


def unseen(dataset: Dataset, rows: Indices, seen: Digests) -> Indices:
    """Those of `rows` that are neither a seen picture, nor in a burst or group with one."""
    tainted = dataset.groups[np.isin(dataset.digests, seen)]
    return rows[~np.isin(dataset.groups[rows], tainted)]
