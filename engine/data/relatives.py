"""Which pictures are copies of each other, and which must share a split."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from bangforbuck.engine.data import likeness, turning
from bangforbuck.engine.data.dataset import SPLITS, Indices, Pixels
from bangforbuck.engine.data.names import class_key
from bangforbuck.engine.data.pictures import Size
from bangforbuck.engine.data.store import Store, hash64
from bangforbuck.engine.data.workers import in_threads

_MOST_COPIES = 12  # more, all alike, come from a still camera and not from copying


def _distinct(digests: NDArray[np.uint64], labels: Indices) -> tuple[Indices, Indices]:
    """One row for each distinct picture, in order of content, and each row's place among them."""
    order = np.lexsort((labels, digests))
    _, firsts, places = np.unique(digests[order], return_index=True, return_inverse=True)
    return order[firsts], places[np.argsort(order)]


def find_scenes(
    store: Store, digests: NDArray[np.uint64], labels: Indices
) -> tuple[Indices, set[int]]:
    """Number the pictures, equally for one scene. Also return the classes that are mostly one."""
    rows, places = _distinct(digests, labels)

    def link() -> NDArray[np.void]:
        thumbnails = store.render(likeness.THUMBNAIL, 3, store.levels)
        points = np.empty((len(rows), likeness.SIGNATURE), np.int16)
        done = 0
        for chunk in in_threads(likeness.signatures, thumbnails):
            points[places[done : done + len(chunk)]] = chunk
            done += len(chunk)
        return likeness.spanning_links(points)

    scenes, monotonous = likeness.scenes(store.remembered("links", link), labels[rows])
    return scenes[places], monotonous


def find_turned(store: Store, digests: NDArray[np.uint64], labels: Indices) -> Indices:
    """Pairs of rows, of which one is the other mirrored or turned."""
    rows, _ = _distinct(digests, labels)

    def greys(size: Size, chosen: Indices | None = None) -> Pixels:
        return np.concatenate(list(store.render(size, 1, store.levels, chosen)))

    def search() -> Indices:
        sketches = greys(turning.SKETCH)[rows, :, :, 0]
        return rows[
            turning.turned_copies(sketches, labels[rows], lambda at: greys(turning.PROOF, rows[at]))
        ]

    return store.remembered(f"turned {hash64(labels.tobytes()):016x}", search)


def find_keepers(
    store: Store, digests: NDArray[np.uint64], labels: Indices, given: Indices, scenes: Indices
) -> Indices:
    """Return each picture's copy in the most held-out split, which may be the picture itself."""
    by_split = np.argsort(given, kind="stable")
    last = dict(zip(digests[by_split].tolist(), by_split.tolist(), strict=True))
    keepers = np.array([last[digest] for digest in digests.tolist()])
    # Copies that were resized or saved again lie in small scenes that span splits.
    divided = np.bincount(np.unique(scenes * len(SPLITS) + given) // len(SPLITS)) > 1
    suspects: dict[int, list[int]] = {}
    for row in by_split[(divided & (np.bincount(scenes) <= _MOST_COPIES))[scenes[by_split]]]:
        suspects.setdefault(scenes[row], []).append(row)
    for rows in map(np.array, suspects.values()):
        thumbnails = np.concatenate(list(store.render(likeness.THUMBNAIL, 3, store.levels, rows)))
        for one, other in rows[np.argwhere(likeness.same_look(thumbnails))]:
            if labels[one] == labels[other] and given[other] > given[keepers[one]]:
                keepers[one] = other
    return np.asarray(keepers[keepers])


def merge(scenes: Indices, pairs: Indices, named_groups: Sequence[str]) -> Indices:
    """Join the scenes that a pair of rows or a group's name ties together."""
    first: dict[str, int] = {}
    named = [
        (row, first.setdefault(class_key(name), row))
        for row, name in enumerate(named_groups)
        if name
    ]
    ties = scenes[np.concatenate([pairs, np.array(named, np.int64).reshape(-1, 2)])]
    if not len(ties):
        return scenes
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    graph = coo_array((np.ones(len(ties)), tuple(ties.T)), (len(scenes),) * 2)
    return np.asarray(connected_components(graph, directed=False)[1], np.int64)[scenes]
