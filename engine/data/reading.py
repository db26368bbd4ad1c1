"""Finding and reading pictures that have no labels."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from bangforbuck.engine.data.names import natural_key
from bangforbuck.engine.data.pictures import (
    FULL_RANGE,
    Levels,
    Size,
    Source,
    UnreadablePicture,
    read_picture,
)
from bangforbuck.engine.data.walking import walk
from bangforbuck.engine.data.workers import in_batches

Outcome = NDArray[np.uint8] | UnreadablePicture


def find_pictures(paths: Iterable[str | Path]) -> list[Path]:
    """Expand folders. Whatever is not known clutter stays, so that reading it gives its error."""
    found = []
    for path in map(Path, paths):
        if not path.is_dir():
            found.append(path)
            continue
        listing = walk(path)
        names = [*listing.pictures, *(other.path for other in listing.others)]
        if listing.others:
            names.sort(key=lambda name: [natural_key(part) for part in name.split("/")])
        found += [path / name for name in names]
    return found


def read_pictures(
    paths: Sequence[Source], size: Size, channels: int, levels: Levels = FULL_RANGE
) -> Iterator[Outcome]:
    """Yield each picture's pixels, or its error, in order."""
    job = partial(_read_batch, size=size, channels=channels, levels=levels)
    for batch in in_batches(job, paths):
        yield from batch


def _read_batch(
    sources: Sequence[Source], size: Size, channels: int, levels: Levels
) -> list[Outcome]:
    outcomes: list[Outcome] = []
    for source in sources:
        try:
            outcomes.append(read_picture(source, size, channels, levels))
        except UnreadablePicture as error:
            outcomes.append(UnreadablePicture(str(error)))  # without the frames that hold pixels
    return outcomes
