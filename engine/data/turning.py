"""Finding mirrored and turned copies, which augmented data sets are full of.

Each picture is turned to a standard pose. Random hashes then bring equal poses next to each other.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from bangforbuck.engine.data.dataset import Indices, Pixels

SKETCH, PROOF = (8, 8), (24, 24)

_TABLES, _BITS, _NEIGHBOURS = 3, 16, 3
_SAME = 0.03  # in units of contrast: about what saving again does to a sketch
_PROOF_SAME = 0.04
_CHUNK = 4096

Greys = NDArray[np.uint8]  # (pictures, side, side)


def turned_copies(sketches: Greys, labels: Indices, proofs: Callable[[Indices], Pixels]) -> Indices:
    """Return pairs of rows. `proofs` gives the larger grey thumbnails that settle each case."""
    poses = _poses(sketches)
    posed = _turn(sketches, poses).reshape(len(sketches), -1)
    generator = np.random.RandomState(0)
    found = []
    for _ in range(_TABLES):
        # Whole numbers that ignore brightness, so every machine finds the same heights.
        planes = generator.randint(-8, 9, (posed.shape[1], _BITS + 1))
        planes = (planes - np.roll(planes, 1, axis=0)).astype(np.float32)
        heights = np.concatenate(
            [posed[at : at + _CHUNK] @ planes for at in range(0, len(posed), _CHUNK)]
        )
        buckets = (heights[:, 1:] > 0) @ 2 ** np.arange(_BITS) + (labels << _BITS)
        order = np.lexsort((heights[:, 0], buckets))
        for step in range(1, _NEIGHBOURS + 1):
            one, other = order[:-step], order[step:]
            pairs = np.stack([one, other], 1)
            pairs = pairs[(buckets[one] == buckets[other]) & (poses[one] != poses[other])]
            found.append(_keep(pairs, lambda rows: posed[rows], _SAME))
    pairs = np.unique(np.sort(np.concatenate(found), axis=1), axis=0)
    return _keep(pairs, lambda rows: _turn(proofs(rows)[..., 0], poses[rows]), _PROOF_SAME)


def _poses(sketches: Greys) -> Indices:
    """Three bits: mirror, flip and transpose, as needed to bring the light to the top left."""
    half = sketches.shape[1] // 2
    across, down = (
        sums[:, :half].sum(axis=1) - sums[:, half:].sum(axis=1)
        for sums in (sketches.sum(axis=axis, dtype=np.int32) for axis in (1, 2))
    )
    return np.asarray((across < 0) + 2 * (down < 0) + 4 * (abs(across) < abs(down)), np.int64)


def _turn(greys: Greys, poses: Indices) -> Greys:
    greys = np.where((poses & 1 > 0)[:, None, None], greys[:, :, ::-1], greys)
    greys = np.where((poses & 2 > 0)[:, None, None], greys[:, ::-1], greys)
    return np.where((poses & 4 > 0)[:, None, None], greys.swapaxes(1, 2), greys)


def _keep(pairs: Indices, look: Callable[[Indices], Greys], limit: float) -> Indices:
    kept = [pairs[:0]]
    for at in range(0, len(pairs), _CHUNK):
        part = pairs[at : at + _CHUNK]
        one, other = (look(rows).reshape(len(part), -1).astype(np.float32) for rows in part.T)
        kept.append(part[np.square(one - other).mean(axis=1) < limit**2 * one.var(axis=1)])
    return np.concatenate(kept)
