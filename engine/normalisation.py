"""How pixels become a network's input: (pixel − mean) · scale."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from bangforbuck.engine.data.dataset import Dataset
from bangforbuck.engine.spec import Input

CHUNK_PIXELS = 2**22


@dataclass(frozen=True)
class Normalisation:
    mean: NDArray[np.float32]  # (channels,) or (height, width, channels), from 0 to 255
    scale: NDArray[np.float32]  # (channels,)
    levels: tuple[float, float] | None  # black and white, if any picture is deeper than 8 bits


def measure_normalisation(dataset: Dataset, wanted: Input) -> Normalisation:
    """From the training split alone, by whole-number sums that no order of images can change."""
    train = np.sort(dataset.splits["train"])
    total = np.zeros(dataset.pixels.shape[1:], np.int64)
    squares = np.zeros_like(total)
    for chunk in np.array_split(train, len(train) * total.size // CHUNK_PIXELS + 1):
        pixels = dataset.pixels[chunk]
        total += pixels.sum(0, np.int64)
        squares += np.square(pixels, dtype=np.uint16).sum(0, np.int64)
    image = total / len(train)
    channel = image.mean((0, 1))
    variance = (squares / len(train)).mean((0, 1)) - channel**2
    mean = {"mean-image": image, "channel-mean": channel, "nothing": channel * 0}[wanted.subtract]
    if wanted.divide == "std":
        divisor = np.sqrt(variance.clip(min=1))  # a constant channel must not blow up
    else:
        divisor = np.full_like(channel, wanted.divide)
    return Normalisation(mean.astype(np.float32), (1 / divisor).astype(np.float32), dataset.levels)
