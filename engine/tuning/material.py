"""The data of a search: surveyed once, and resized once for each resolution that is tried."""

import hashlib
from dataclasses import replace

import numpy as np

from bangforbuck.engine.data.dataset import Dataset
from bangforbuck.engine.data.loading import surveyed
from bangforbuck.engine.data.sources import catalogue_of, catalogue_of_arrays
from bangforbuck.engine.data.store import open_store
from bangforbuck.engine.data.survey import Shares
from bangforbuck.engine.errors import UserError
from bangforbuck.engine.normalisation import Normalisation, measure_normalisation
from bangforbuck.engine.observer import Observer
from bangforbuck.engine.options import Data
from bangforbuck.engine.spec import Input, Recipe
from bangforbuck.engine.tuning.space import Problem

Size = tuple[int, int]


class Material:
    def __init__(self, data: Data, val_share: float, observer: Observer) -> None:
        self._catalogue = (
            catalogue_of_arrays(*data) if isinstance(data, tuple) else catalogue_of(data)
        )
        shares = Shares(val_share, Recipe().test)
        with surveyed(self._catalogue, shares, observer.reading) as (survey, _):
            self.survey = survey
        if not all(len(rows) for rows in survey.splits.values()):
            raise UserError(
                f"{survey.name} has too few images to train, choose and test a model on different "
                "ones; add images of other scenes, at least three for each class"
            )
        self.problem = Problem(
            size=survey.native_size,
            channels=1 if survey.grey else 3,
            classes=len(survey.classes),
            images=len(survey.splits["train"]),
        )
        self._datasets: dict[Size, Dataset] = {}
        self._normalisations: dict[Size, Normalisation] = {}

    @property
    def fingerprint(self) -> str:
        content = hashlib.sha256(self.survey.fingerprint.encode())
        for rows in self.survey.splits.values():
            content.update(hashlib.sha256(self.survey.digests[rows].tobytes()).digest())
        return content.hexdigest()[:16]

    def whole(self, size: Size) -> Dataset:
        if size not in self._datasets:
            with open_store(self._catalogue, None) as store:
                if not np.array_equal(store.records["digest"], self.survey.digests):
                    raise UserError(
                        f"the images in {self.survey.name} changed during the search; put them "
                        "back and run `engine resume`, or start a new search"
                    )
                sources, channels = self._catalogue.sources, self.problem.channels
                pixels = store.pixels(sources, size, channels, self.survey.levels, None)
            self._datasets[size] = Dataset(**vars(self.survey), pixels=pixels)
        return self._datasets[size]

    def for_trials(self, size: Size) -> Dataset:
        """Without the test split, and without all that training has no use for."""
        whole, none = self.whole(size), np.zeros(0, np.int64)
        return replace(
            whole,
            splits={**whole.splits, "test": none},
            paths=(),
            skipped=(),
            groups=none,
            digests=whole.digests[:0],
            sizes=whole.sizes[:0],
        )

    def normalisation(self, frame: Input) -> Normalisation:
        if frame.size not in self._normalisations:
            self._normalisations[frame.size] = measure_normalisation(self.whole(frame.size), frame)
        return self._normalisations[frame.size]
