"""How each sampled image is shown. A draw depends on the seed and its place in the stream alone."""

import zlib

import numpy as np
import torch
from numpy.typing import NDArray

from bangforbuck.engine.data.dataset import Indices
from bangforbuck.engine.spec import Spec
from bangforbuck.engine.training.sampling import view_grid
from bangforbuck.engine.views import Views, crop_views
from bangforbuck.kernels.batch.script import Assembly, View

Floats = NDArray[np.float64]


def uniform(seed: int, purpose: str, start: int, count: int) -> Floats:
    """Numbers from 0 to 1, at places `start` onward of a stream that `purpose` names."""
    bits = np.random.PCG64([seed, zlib.crc32(purpose.encode())])
    return np.random.Generator(bits.advance(start)).random(count)


def assembly_for(spec: Spec, padded_channels: int, dtype: torch.dtype) -> Assembly:
    augment = spec.augment
    resample = bool(augment.rotate or augment.shear or augment.zoom)
    moves = augment.shift or augment.mirror or augment.flip or any(spec.input.margin)
    return Assembly(
        *spec.input.seen[:2],
        padded_channels,
        dtype,
        resample=resample,
        still=not (resample or moves),
        recolour=bool(augment.brightness or augment.contrast),
        cutout=bool(augment.cutout),
        mixup=bool(augment.mixup),
    )


def draw_mixes(alpha: float, seed: int, start: int, count: int) -> Floats:
    """Each step's share of the partner image: the smaller side of a Beta draw."""
    if not alpha:
        return np.zeros(count)
    from scipy.special import betaincinv

    return np.asarray(betaincinv(alpha, alpha, uniform(seed, "mixup", start, count) / 2))


def draw_views(spec: Spec, seed: int, start: int, view_numbers: Indices) -> Views:
    augment, (height, width, _), count = spec.augment, spec.input.seen, len(view_numbers)

    def either_way(purpose: str, most: float) -> Floats:
        return (uniform(seed, purpose, start, count) * 2 - 1) * most if most else np.zeros(count)

    grid = view_grid(spec)
    if not augment.every_view:
        view_numbers = (uniform(seed, "crop", start, count) * np.prod(grid)).astype(np.int64)
    row, column, mirrored = np.unravel_index(view_numbers, grid)
    views = crop_views(row * augment.crop_step, column * augment.crop_step, mirrored, width)

    warps = augment.rotate or augment.shear or augment.zoom
    if warps or augment.flip:
        angle = np.radians(either_way("rotate", augment.rotate))
        shear, zoom = either_way("shear", augment.shear), 1 + either_way("zoom", augment.zoom)
        cos, sin = np.cos(angle) * zoom, np.sin(angle) * zoom
        across = views[:, View.XX].astype(np.float64)
        down = np.where(either_way("flip", augment.flip) < 0, -1, 1)
        linear = [[cos * across, (cos * shear - sin) * down],
                  [sin * across, (sin * shear + cos) * down]]  # fmt: skip
        middle = np.array([width - 1, height - 1, 2]) / 2
        for axis, (per_x, per_y) in zip((View.XX, View.YX), linear, strict=True):
            source_middle = (views[:, axis : axis + 3] * middle).sum(1)  # which stays in place
            origin = source_middle - per_x * middle[0] - per_y * middle[1]
            views[:, axis : axis + 3] = np.stack([per_x, per_y, origin], axis=1)
    if augment.shift:
        for origin_place, side in ((View.X0, width), (View.Y0, height)):
            shift = either_way(origin_place.name, augment.shift * side)
            views[:, origin_place] += shift if warps else shift.round()
    if augment.brightness or augment.contrast:
        gain = 1 + either_way("contrast", augment.contrast)
        views[:, View.GAIN] = gain
        views[:, View.OFFSET] = 255 * (
            either_way("brightness", augment.brightness) + (1 - gain) / 2
        )
    if augment.cutout:
        for low, high, side in ((View.LEFT, View.RIGHT, width), (View.TOP, View.BOTTOM, height)):
            length = max(1, round(augment.cutout * side))
            views[:, low] = np.floor(uniform(seed, low.name, start, count) * side) - length // 2
            views[:, high] = views[:, low] + length
    return views
