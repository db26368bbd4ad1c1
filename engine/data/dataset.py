"""A labelled set of images at one size, as training sees it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import NDArray

Split = Literal["train", "val", "test"]
SPLITS: tuple[Split, ...] = ("train", "val", "test")
Pixels = NDArray[np.uint8]  # (images, height, width, channels)
Indices = NDArray[np.int64]


@dataclass(frozen=True)
class Skipped:
    path: str
    reason: str


@dataclass(frozen=True)
class Survey:
    """What a data set holds. Arrays have one row a picture, even where no split uses it."""

    name: str  # the built-in name, or the folder's
    classes: tuple[str, ...]
    labels: Indices  # into `classes`
    paths: Sequence[str]  # relative to the data folder
    digests: NDArray[np.uint64]  # of each decoded picture, whatever size it is loaded at
    groups: Indices  # equal for images that must share a split
    splits: Mapping[Split, Indices]  # each in order of content, so moving files changes nothing
    drawn: tuple[Split, ...]  # the splits that the data did not come with
    skipped: Sequence[Skipped]
    fingerprint: str  # of every labelled picture and its class name
    test_fingerprint: str  # likewise, of the test split alone
    sizes: NDArray[np.int32] = field(default_factory=lambda: np.zeros((0, 2), np.int32))  # as saved
    grey: bool = False
    # Black and white in pictures deeper than 8 bits. A model needs them to read more of its kind.
    levels: tuple[float, float] | None = None
    monotonous: tuple[str, ...] = ()  # classes that are mostly one scene, so it had to be split
    shared_scenes: int = 0  # given held-out images whose burst or group is in the training data too

    @property
    def native_size(self) -> tuple[int, int]:
        """The median height and width."""
        height, width = np.median(self.sizes, axis=0)
        return int(height), int(width)

    def class_counts(self, split: Split) -> Indices:
        return np.bincount(self.labels[self.splits[split]], minlength=len(self.classes))


@dataclass(frozen=True, kw_only=True)
class Dataset(Survey):
    pixels: Pixels  # memory-mapped
