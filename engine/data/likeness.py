"""Finding near-duplicates and bursts.

No fixed distance tells a burst from look-alikes: two handwritten ones can be closer than two
frames of one scene. A burst is known by its isolation instead. Its frames are much closer to each
other than to any other picture, whereas look-alikes shade into the rest of their class.

Distances are sums of small integers, which float32 holds exactly, so every machine agrees.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bangforbuck.engine.data.dataset import Indices, Pixels

THUMBNAIL = (12, 12)
LINK = np.dtype([("first", "i4"), ("second", "i4"), ("distance", "f4")])

_UNIT = 1024  # the length of a signature
_TREES = 6
_LEAF = 256
_FARTHEST_FRAME = 0.55  # from the next frame of its burst; unrelated pictures are about 1.4 apart
_FARTHEST_COPY = 0.06
_MOST_COPIES = 4


def signatures(thumbnails: Iterable[Pixels]) -> NDArray[np.int16]:
    """Brightness and coarse colour, scaled to one length so that exposure matters little."""
    parts = []
    for chunk in thumbnails:
        red, green, blue = np.moveaxis(chunk.astype(np.float64), 3, 0)
        light = (red + 2 * green + blue).reshape(len(chunk), -1) / 4
        mean = light.mean(axis=1, keepdims=True).round(2)
        tints = np.stack([red - green, blue - green], axis=1).reshape(-1, 2, 4, 3, 4, 3)
        colour = tints.sum(axis=(3, 5)).reshape(len(chunk), -1) / 8
        vectors = np.hstack([light - mean, colour, mean])
        # The floor keeps the noise of a blank picture from being magnified into a pattern.
        lengths = np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 100)
        parts.append((vectors * _UNIT / lengths).round().astype(np.int16))
    return np.concatenate(parts)


def spanning_links(points: NDArray[np.int16]) -> NDArray[np.void]:
    """An approximate minimum spanning tree, shortest link first, in O(n log n).

    Random projection trees cut the points into leaves of neighbours. Each leaf's exact spanning
    tree holds all of its links that the whole tree could need.
    """
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import minimum_spanning_tree

    count = len(points)
    generator = np.random.RandomState(0)  # its stream is frozen across numpy versions
    found: list[tuple[Indices, Indices, NDArray[Any]]] = []
    for _ in range(_TREES if count > _LEAF else 1):
        leaves = list(_leaves(points, np.arange(count), generator))
        for size in {len(leaf) for leaf in leaves}:
            rows = np.array([leaf for leaf in leaves if len(leaf) == size])
            found += [_span(points, rows[at : at + 64]) for at in range(0, len(rows), 64)]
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


def scenes(links: NDArray[np.void], labels: Indices) -> tuple[Indices, Indices]:
    """Number the pictures twice: equal for frames of one scene, and for copies of one frame."""
    class_sizes = Counter(labels.tolist())
    root = list(range(len(labels)))
    members: dict[int, list[int]] = {}  # of clusters of two or more
    spread: dict[int, float] = {}  # each cluster's longest link
    classes: list[int | None] = labels.tolist()  # None once a cluster is mixed
    scene, copy = np.arange(len(labels)), np.arange(len(labels))

    def close(cluster: int, gap: float) -> None:
        rows, width, label = members[cluster], spread[cluster], classes[cluster]
        if width > _FARTHEST_FRAME or width > _isolation(len(rows)) * gap:
            return
        if width <= _FARTHEST_COPY and len(rows) <= _MOST_COPIES and width <= gap / 4:
            scene[rows] = cluster
            if label is not None:
                copy[rows] = cluster
        # Most of a class, all alike, is what the class looks like and not one scene of it.
        elif label is not None and 2 * len(rows) <= class_sizes[label]:
            scene[rows] = cluster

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
        spread[one] = distance
        if classes[one] != classes[other]:
            classes[one] = None
    for cluster in members:
        close(cluster, 2.0)
    return scene, copy


def _isolation(size: int) -> float:
    """The largest ratio of inner to outer distance. Chance isolates a pair more often than many."""
    return 0.6 if size == 2 else 0.7 if size == 3 else 0.8
