"""A labelled set of images at one size, as training sees it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

Split = Literal["train", "val", "test"]
Pixels = NDArray[np.uint8]  # (images, height, width, channels)
Indices = NDArray[np.int64]


@dataclass(frozen=True)
class Skipped:
    path: str
    reason: str


@dataclass(frozen=True)
class Dataset:
    name: str  # the built-in name, or the folder's
    classes: tuple[str, ...]
    pixels: Pixels  # may be memory-mapped, and may hold rows that no split uses
    labels: Indices  # into `classes`
    paths: Sequence[str]  # relative to the data folder
    digests: NDArray[np.uint64]  # of each decoded picture, whatever size it is loaded at
    groups: Indices  # equal for images that must share a split
    splits: Mapping[Split, Indices]  # each in order of content, so moving files changes nothing
    drawn: tuple[Split, ...]  # the splits that the data did not come with
    skipped: Sequence[Skipped]
    fingerprint: str  # of every used picture and its class name
    test_fingerprint: str  # likewise, of the test split alone
