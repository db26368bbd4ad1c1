"""The images that an export is calibrated and checked on."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bangforbuck.engine.data.builtin import DOWNLOADS
from bangforbuck.engine.data.dataset import Dataset, Indices, Pixels
from bangforbuck.engine.data.loading import load_for_scoring
from bangforbuck.engine.data.pictures import FULL_RANGE, finish
from bangforbuck.engine.errors import UserError
from bangforbuck.engine.evaluation import Seen
from bangforbuck.engine.files import cache_folder
from bangforbuck.engine.model import Model
from bangforbuck.engine.observer import Observer
from bangforbuck.engine.options import Data
from bangforbuck.engine.training.preparation import data_of


@dataclass(frozen=True)
class Allowance:
    """As many images as fit into some multiply-accumulates."""

    macs: float
    fewest: int
    most: int

    def images(self, macs_each: int) -> int:
        return max(self.fewest, min(self.most, int(self.macs / max(macs_each, 1))))


def find_data(
    model: Model, folder: Path, data: Data | None, needed: bool, observer: Observer
) -> Dataset | None:
    """None if the data is gone or not yet downloaded, unless it was asked for or is `needed`."""
    frame, optional = model.spec.input, data is None and not needed
    try:
        data = data_of(model.spec, folder) if data is None else data
        if optional and isinstance(data, str) and data in DOWNLOADS and not _downloaded(data):
            return None
        levels = model.normalisation.levels
        return load_for_scoring(data, frame.size, frame.channels, observer.reading, levels)
    except UserError:
        if optional:
            return None
        raise


def _downloaded(name: str) -> bool:
    return all(
        (cache_folder(f"downloads/{name}") / file).exists() for file in DOWNLOADS[name].files
    )


def training_rows(dataset: Dataset, seen: Seen) -> Indices:
    """The model's own training images, or in other data its training split. In random order."""
    rows = np.flatnonzero(np.isin(dataset.digests, seen.splits["train"]))
    if not len(rows):
        rows = dataset.splits["train"]
        held_out = np.concatenate([seen.splits["val"], seen.splits["test"]])
        rows = rows[~np.isin(dataset.digests[rows], held_out)]
    if not len(rows):
        raise UserError(
            f"{dataset.name} has no training images to calibrate --int8 on; give the --data that "
            "trained the model, or a folder with train/ and test/"
        )
    return rows[np.argsort(dataset.digests[rows], kind="stable")]


def generated_pictures(model: Model, count: int) -> Pixels:
    frame = model.spec.input
    blotches = np.random.default_rng(0).integers(0, 256, (count, 6, 6, 3), dtype=np.uint8)
    return finish(blotches, frame.size, frame.channels, FULL_RANGE)
