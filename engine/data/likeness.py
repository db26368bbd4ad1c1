"""Finding near-duplicates and bursts.

No fixed distance tells a burst from look-alikes: two handwritten ones can be closer than two
frames of one scene. A burst is known by its isolation instead. Its frames are much closer to each
other than to any other picture, whereas look-alikes shade into the rest of their class.

Squared distances are sums of small integers, which float32 holds exactly in any order of adding.
"""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bangforbuck.engine.data.dataset import Indices, Pixels
from bangforbuck.engine.data.workers import in_threads

THUMBNAIL = (24, 24)
LINK = np.dtype([("first", "i4"), ("second", "i4"), ("distance", "f4")])

_UNIT = 1024  # the length of a signature
_TREES = 6
_LEAF = 256
_CYCLES = 5  # the finest detail in a signature, across the picture
SIGNATURE = 3 * (_CYCLES + 1) * (2 * _CYCLES + 1) + 8 * 8 + 3  # spectra, layout and mean colour
_PLACE_WEIGHT = 0.15  # frames of a burst move a little; the same shape anywhere is another scene
_FARTHEST_FRAME = 0.4  # from the next frame of its burst
_SAME_LOOK = 0.06  # the most that saving again or resizing changes a thumbnail


def signatures(thumbnails: Pixels) -> NDArray[np.int16]:
    """Mostly the amplitude spectrum, which a moving camera leaves alone, whatever the exposure."""
    count, side = thumbnails.shape[:2]
    planes = _planes(thumbnails)
    means = planes.mean(axis=(2, 3), keepdims=True)
    places = (np.arange(side) + 0.5) / side
    # The taper softens what enters and leaves at the edges.
    waves = np.exp(-2j * np.pi * np.outer(places, np.arange(-_CYCLES, _CYCLES + 1)))
    waves *= np.sqrt(np.sin(np.pi * places) / side)[:, None]
    half = np.ascontiguousarray(waves[:, _CYCLES:]).view(np.float64)
    across = ((planes - means).reshape(-1, side) @ half).view(np.complex128)
    spectra = np.abs(np.tensordot(across.reshape(count * 3, side, -1), waves, (1, 0)))
    layout = planes[:, 0].reshape(count, 8, side // 8, 8, side // 8).sum(axis=(2, 4)) / 3
    layout -= layout.mean(axis=(1, 2), keepdims=True)
    place = np.hstack([layout.reshape(count, -1), 3 * means.reshape(count, -1)])
    vectors = np.hstack([_unit(spectra.reshape(count, -1)), _PLACE_WEIGHT * _unit(place)])
    return np.asarray((vectors * _UNIT).round(), np.int16)


def same_look(thumbnails: Pixels) -> NDArray[np.bool_]:
    """For each pair, whether they differ by no more than copies of one picture do."""
    light = _planes(thumbnails)[:, 0].reshape(len(thumbnails), -1)
    contrast = light.std(axis=1)
    differences = np.sqrt(np.square(light[:, None] - light).mean(axis=2))
    return np.asarray(differences <= _SAME_LOOK * np.minimum.outer(contrast, contrast))


def _planes(thumbnails: Pixels) -> NDArray[np.float64]:
    """Brightness and two colour differences, as (pictures, 3, height, width)."""
    red, green, blue = np.moveaxis(thumbnails, 3, 0).astype(np.int16, order="C")
    return np.stack([(red + 2 * green + blue) / 4, red - green, blue - green], axis=1)


def _unit(vectors: NDArray[np.float64]) -> NDArray[np.float64]:
    # The floor keeps the noise of a blank picture from being magnified into a pattern.
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 50))


def spanning_links(points: NDArray[np.int16]) -> NDArray[np.void]:
    """An approximate minimum spanning tree, shortest link first, in O(n log n).

    Random projection trees cut the points into leaves of neighbours. Each leaf's exact spanning
    tree holds all of its links that the whole tree could need.
    """
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import minimum_spanning_tree

    count = len(points)
    generator = np.random.RandomState(0)  # its stream is frozen across numpy versions

    def batches() -> Iterator[Indices]:
        for _ in range(_TREES if count > _LEAF else 1):
            leaves = list(_leaves(points, np.arange(count), generator))
            for size in {len(leaf) for leaf in leaves}:
                rows = np.array([leaf for leaf in leaves if len(leaf) == size])
                yield from (rows[at : at + 64] for at in range(0, len(rows), 64))

    found = in_threads(partial(_span, points), batches())
    first, second, squares = (np.concatenate(column) for column in zip(*found, strict=True))
    pairs, kept = np.unique(
        np.minimum(first, second) * count + np.maximum(first, second), return_index=True
    )
    order = np.argsort(squares[kept], kind="stable")
    pairs, squares = pairs[order], squares[kept][order]
    # Ranks as weights leave no ties for the library to break.
    ends = tuple(end.astype(np.int32) for end in np.divmod(pairs, count))
    graph = coo_array((np.arange(1.0, len(pairs) + 1), ends), shape=(count, count))
    chosen = np.sort(minimum_spanning_tree(graph).data).astype(np.int64) - 1
    links = np.empty(len(chosen), LINK)
    links["first"], links["second"] = np.divmod(pairs[chosen], count)
    links["distance"] = np.sqrt(squares[chosen]) / _UNIT
    return links


def _leaves(
    points: NDArray[np.int16], rows: Indices, generator: np.random.RandomState
) -> Iterator[Indices]:
    if len(rows) <= _LEAF:
        yield rows
        return
    one, other = points[rows[generator.randint(len(rows), size=2)]].astype(np.float32)
    heights = np.concatenate(
        [points[rows[at : at + 4096]] @ (one - other) for at in range(0, len(rows), 4096)]
    )
    rows = rows[np.argsort(heights, kind="stable")]
    yield from _leaves(points, rows[: len(rows) // 2], generator)
    yield from _leaves(points, rows[len(rows) // 2 :], generator)


def _span(points: NDArray[np.int16], rows: Indices) -> tuple[Indices, Indices, NDArray[Any]]:
    """Prim's algorithm on many leaves at once. `rows` is (leaves, size)."""
    vectors = points[rows].astype(np.float32)
    products = vectors @ vectors.transpose(0, 2, 1)
    norms = np.einsum("lii->li", products).copy()
    leaves, newest = np.arange(len(rows)), np.zeros(len(rows), np.int64)
    outside = norms.copy()  # infinite once a point has joined
    best = np.full(rows.shape, np.inf, np.float32)
    nearest = np.zeros(rows.shape, np.int64)
    squares = np.zeros(rows.shape, np.float32)
    for _ in range(rows.shape[1] - 1):
        outside[leaves, newest] = best[leaves, newest] = np.inf
        reach = outside + (norms[leaves, newest, None] - 2 * products[leaves, newest])
        np.copyto(nearest, newest[:, None], where=reach < best)
        np.minimum(best, reach, out=best)
        newest = best.argmin(axis=1)
        squares[leaves, newest] = best[leaves, newest]
    partners = np.take_along_axis(rows, nearest, axis=1)
    return rows[:, 1:].ravel(), partners[:, 1:].ravel(), squares[:, 1:].ravel()


def scenes(links: NDArray[np.void], labels: Indices) -> tuple[Indices, set[int]]:
    """Number the pictures, equally for one scene. Also return the classes that are mostly one."""
    class_sizes = Counter(labels.tolist())
    root = list(range(len(labels)))
    members: dict[int, list[int]] = {}  # of clusters of two or more
    widths: dict[int, float] = {}  # each cluster's longest link
    scene = np.arange(len(labels))
    monotonous: set[int] = set()

    def close(cluster: int, gap: float) -> None:
        rows, width = members[cluster], widths[cluster]
        if width > _FARTHEST_FRAME or width >= _isolation(len(rows)) * gap:
            return
        counts = Counter(labels[rows].tolist())
        if len(counts) > 1 and width > gap / 2:
            return  # different labels are evidence of different scenes
        # Grouping half of a class or more would leave nothing to split.
        swallowed = {label for label, count in counts.items() if 2 * count >= class_sizes[label]}
        if not swallowed or (len(rows) <= 4 and width <= min(_SAME_LOOK, gap / 4)):
            scene[rows] = cluster
        elif width <= min(2 * _SAME_LOOK, gap / 2):
            monotonous.update(label for label in swallowed if counts[label] > 1)

    for first, second, distance in links.tolist():
        one, other = root[first], root[second]
        for cluster in (one, other):
            if cluster in members:
                close(cluster, distance)
        if len(members.get(one, ())) < len(members.get(other, ())):
            one, other = other, one
        joining = members.pop(other, [other])
        for row in joining:
            root[row] = one
        members.setdefault(one, [one]).extend(joining)
        widths[one] = distance
    for cluster in members:
        close(cluster, 1.0)
    return scene, monotonous


def _isolation(size: int) -> float:
    """The largest ratio of inner to outer distance.

    Chance isolates two pictures more often than five. A long burst is dense, so it passes a
    stricter test, which one style of handwriting does not.
    """
    return 0.6 if size == 2 else 0.8 if 4 <= size <= 10 else 0.7
