"""Loading a data set at the size that a network takes."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from bangforbuck.engine.data.catalogue import Catalogue
from bangforbuck.engine.data.dataset import Dataset, Survey
from bangforbuck.engine.data.pictures import Levels, Size
from bangforbuck.engine.data.sources import catalogue_of, catalogue_of_arrays
from bangforbuck.engine.data.store import Progress, Store, open_store
from bangforbuck.engine.data.survey import Shares, name_classes, survey
from bangforbuck.engine.errors import UserError


def load_dataset(
    data: str | Path,
    size: Size,
    *,
    channels: int | None = None,
    val: float = 0.15,
    test: float = 0.15,
    progress: Progress | None = None,
) -> Dataset:
    """Load a folder or a built-in data set at `size`, which is (height, width).

    `val` and `test` are the shares of the training data to draw, if the data lacks that split.
    """
    return _load(catalogue_of(data), size, channels, Shares(val, test), progress)


def dataset_from_arrays(
    images: Iterable[Any],
    labels: Iterable[Any],
    size: Size,
    *,
    channels: int | None = None,
    val: float = 0.15,
    test: float = 0.15,
    progress: Progress | None = None,
) -> Dataset:
    """Each image is (height, width) or (height, width, channels); each label a name or number."""
    return _load(catalogue_of_arrays(images, labels), size, channels, Shares(val, test), progress)


def load_for_scoring(
    data: str | Path | tuple[Iterable[Any], Iterable[Any]],
    size: Size,
    channels: int,
    progress: Progress | None = None,
    levels: Levels = None,
) -> Dataset:
    """Draw nothing: "test" is the given test split, else the given val split, else every image.

    `data` may be images and their labels. `levels` are those of the data that trained the model.
    """
    catalogue = catalogue_of_arrays(*data) if isinstance(data, tuple) else catalogue_of(data)
    return _load(catalogue, size, channels, None, progress, levels)


def describe(
    data: str | Path, *, val: float = 0.15, test: float = 0.15, progress: Progress | None = None
) -> Survey:
    """Return all that `load_dataset` would but the pixels. Loading afterwards is quick."""
    with surveyed(catalogue_of(data), Shares(val, test), progress) as (found, _):
        return found


@contextmanager
def surveyed(
    catalogue: Catalogue, shares: Shares | None, progress: Progress | None
) -> Iterator[tuple[Survey, Store]]:
    if not catalogue.entries:
        raise UserError(f"There are no images in {catalogue.name}. Give at least two a class.")
    # Refuse before the slow part.
    name_classes(catalogue.name, catalogue.entries, catalogue.class_order, 2 if shares else 1)
    with open_store(catalogue, progress) as store:
        yield survey(catalogue, store, shares), store


def _load(
    catalogue: Catalogue,
    size: Size,
    channels: int | None,
    shares: Shares | None,
    progress: Progress | None,
    levels: Levels = None,
) -> Dataset:
    height, width = size
    if min(height, width) < 1:
        raise UserError(f"Images cannot be loaded at {height}×{width}. Give a size of 1×1 or more.")
    with surveyed(catalogue, shares, progress) as (found, store):
        channels = channels or (1 if found.grey else 3)
        levels = found.levels if shares else levels
        pixels = store.pixels(catalogue.sources, (height, width), channels, levels, progress)
    return Dataset(**vars(replace(found, levels=levels)), pixels=pixels)
