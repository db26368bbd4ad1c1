"""Making a list of pictures out of whatever `predict` is given."""

from collections.abc import Iterable, Iterator
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from bangforbuck.engine.data.pictures import FULL_RANGE, Levels, Source
from bangforbuck.engine.data.reading import find_pictures
from bangforbuck.engine.errors import UserError

MOST_CHANNELS = 4
UNDERSHOOT = 0.2  # of the range; resampling and noise stay above it, and standardising does not


def pictures_in(images: object, channels: int, levels: Levels) -> Iterator[Source]:
    """`channels` and `levels` are the model's."""
    if isinstance(images, str | PathLike):
        yield from find_pictures([Path(images).expanduser()])
    elif isinstance(images, Image.Image):
        yield images
    elif hasattr(images, "detach"):
        tensor = images.detach().cpu()
        array = (tensor.float() if tensor.is_floating_point() else tensor).numpy()
        yield from _stack(array, channels, levels, is_tensor=True)
    elif isinstance(images, np.ndarray) and images.dtype.kind not in "OUS":
        yield from _stack(images, channels, levels, is_tensor=False)
    elif isinstance(images, Iterable) and not isinstance(images, bytes):
        for each in images:
            yield from pictures_in(each, channels, levels)
    else:
        raise UserError(
            f"a value of type {type(images).__name__} is not a picture; "
            "give paths, PIL images, arrays or tensors"
        )


def _stack(array: NDArray[Any], channels: int, levels: Levels, is_tensor: bool) -> NDArray[Any]:
    """One picture or many, with channels first or last, as a stack with channels last."""
    black, white = (level / FULL_RANGE[1] for level in levels or FULL_RANGE)
    if array.dtype.kind == "f" and (array < black - UNDERSHOOT * (white - black)).any():
        raise UserError(
            "the pictures have negative values, as if they were normalised; the model does that "
            "itself, so give uint8 or floats from 0 to 1"
        )
    if array.ndim == 4:
        first = array.shape[1] <= MOST_CHANNELS < array.shape[3]
        return np.moveaxis(array, 1, 3) if first else array
    if array.ndim != 3 or array.shape[2] <= MOST_CHANNELS:
        return array[np.newaxis]
    if len(array) not in (3, 4) or (channels == 1 and not is_tensor):
        return array
    if channels == 3 and is_tensor:
        return np.moveaxis(array, 0, 2)[np.newaxis]
    raise UserError(
        f"the shape {array.shape} may be one colour picture or {len(array)} grey ones; "
        "write x[None] for the first, or x[:, None] for the second"
    )
