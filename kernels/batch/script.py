"""What batch assembly reads.

All that is random or scheduled is drawn ahead of time, many steps at once, into a script in device
memory. A step reads the row under the cursor, so its launches never change and can be replayed.
"""

from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import torch
from torch import Tensor


class View(IntEnum):
    """Places in the fp32 vector that says how one image is shown.

    Output pixel (x, y) comes from (XX·x + XY·y + X0, YX·x + YY·y + Y0), clamped to the image,
    and is (pixel · GAIN + OFFSET − mean) · scale, with the mean taken at the same source place.
    It is 0 instead where LEFT ≤ x < RIGHT and TOP ≤ y < BOTTOM.
    """

    XX = 0
    XY = 1
    X0 = 2
    YX = 3
    YY = 4
    Y0 = 5
    GAIN = 6
    OFFSET = 7
    LEFT = 8
    TOP = 9
    RIGHT = 10
    BOTTOM = 11


@dataclass(frozen=True)
class Images:
    pixels: Tensor  # uint8 (images, height, width, channels); may pass 2**31 elements
    labels: Tensor  # int32 (images,)
    mean: Tensor  # fp32 (height, width, channels)
    scale: Tensor  # fp32 (channels,)


@dataclass(frozen=True)
class Script:
    indices: Tensor  # int32 (steps, batch)
    views: Tensor  # fp32 (steps, batch, len(View))
    controls: Tensor  # fp32 (steps, len(Control)), on the backend's control device
    cursor: Tensor  # int32 (1,), likewise


@dataclass(frozen=True)
class Assembly:
    """The batch to make, and which effects the script uses. Unused ones hold neutral values."""

    height: int
    width: int
    padded_channels: int
    dtype: torch.dtype
    resample: bool = False  # bilinear; without it XY and YX are 0, and places are whole numbers
    recolour: bool = False
    cutout: bool = False
    still: bool = False  # every view shows the whole image, each pixel in its own place
    mixup: bool = False  # last of all, blend with the reversed batch by Control.MIX


class Batch(NamedTuple):
    x: Tensor
    labels: Tensor  # int32 (batch,)
    controls: Tensor  # this step's row
