"""Everything about a data set that does not depend on the size it is loaded at."""

import hashlib
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bangforbuck.engine.data import likeness
from bangforbuck.engine.data.catalogue import Catalogue, Entry
from bangforbuck.engine.data.dataset import Indices, Skipped, Split, Survey
from bangforbuck.engine.data.names import class_key, natural_key
from bangforbuck.engine.data.splitting import draw_splits
from bangforbuck.engine.data.store import Store, hash64
from bangforbuck.engine.data.workers import in_threads
from bangforbuck.engine.errors import UserError

MAX_CLASSES = 50_000
SPLITS: tuple[Split, ...] = ("train", "val", "test")
_TRAIN, _VAL, _TEST = range(3)
_MOST_COPIES = 12  # more, all alike, come from a still camera and not from copying


@dataclass(frozen=True)
class Shares:
    val: float
    test: float

    def __post_init__(self) -> None:
        if not (self.val >= 0 and self.test >= 0 and self.val + self.test < 1):
            raise UserError(
                f"The shares val={self.val} and test={self.test} cannot be drawn. "
                "Give fractions from 0 that add up to less than 1."
            )


def name_classes(
    name: str, entries: Sequence[Entry], order: Sequence[str], fewest: int
) -> tuple[tuple[str, ...], Indices]:
    """Return the classes, spelled as in the training data, and each entry's place among them."""
    written = {entry.label: None for entry in entries if entry.split == "train"}
    written |= {entry.label: None for entry in entries}
    spellings: dict[str, str] = {}
    for label in written:
        spellings.setdefault(class_key(label), unicodedata.normalize("NFC", label.strip()))
    classes = sorted(spellings.values(), key=order.index if order else natural_key)
    if len(classes) < fewest:
        raise UserError(
            f"{name} has fewer than two classes (only {classes[0]}). "
            "Put the images of each class in a folder of its own."
        )
    if len(classes) > MAX_CLASSES:
        raise UserError(
            f"{name} has {len(classes):,} classes, and the limit is {MAX_CLASSES:,}. "
            "Check that the labels name classes and not single images."
        )
    places = {class_key(label): place for place, label in enumerate(classes)}
    numbers = {label: places[class_key(label)] for label in written}
    return tuple(classes), np.array([numbers[entry.label] for entry in entries], np.int64)


def survey(catalogue: Catalogue, store: Store, shares: Shares | None) -> Survey:
    """Without `shares` nothing is drawn, and the test split is whatever there is to score."""
    entries = [entry for at, entry in enumerate(catalogue.entries) if at not in store.failures]
    failed = [Skipped(catalogue.entries[at].path, why) for at, why in store.failures.items()]
    if not entries:
        raise UserError(
            f"There are no images in {catalogue.name} that can be read "
            f"({failed[0].path}: {failed[0].reason}). Replace the files."
        )
    classes, labels = name_classes(
        catalogue.name, entries, catalogue.class_order, fewest=2 if shares else 1
    )
    digests = np.ascontiguousarray(store.records["digest"])
    paths = [entry.path for entry in entries]
    given = np.array([SPLITS.index(entry.split) for entry in entries])
    scenes, monotonous = _find_scenes(store, digests, labels)
    keepers = _find_keepers(store, digests, labels, given, scenes)
    scenes = _merge(scenes, [entry.group for entry in entries])
    used = given == given[keepers]
    dropped = [
        Skipped(paths[row], f"a copy of the {SPLITS[given[other]]} image {paths[other]}")
        for row, other in zip(np.flatnonzero(~used), keepers[~used], strict=True)
    ]
    # Given splits are honoured, so a scene that they divide makes one group in each.
    groups = np.unique(scenes * len(SPLITS) + given[keepers], return_inverse=True)[1]
    in_training = np.isin(scenes, scenes[used & (given == _TRAIN)])

    places = np.where(used, given, -1)
    drawn: tuple[Split, ...] = ()
    if shares is None:
        places[places == given.max()] = _TEST
    else:
        _require_training(catalogue.name, classes, labels[places == _TRAIN])
        drawn = tuple(SPLITS[split] for split in (_VAL, _TEST) if split not in given)
        pool = np.flatnonzero(places == _TRAIN)
        val, test = shares.val * ("val" in drawn), shares.test * ("test" in drawn)
        in_val, in_test = draw_splits(labels[pool], digests[pool], groups[pool], val, test)
        places[pool[in_val]], places[pool[in_test]] = _VAL, _TEST

    order = np.lexsort((labels, digests))
    splits: Mapping[Split, Indices] = {
        split: order[places[order] == place] for place, split in enumerate(SPLITS)
    }
    names = np.array([hash64(ascii(class_key(name)).encode()) for name in classes], np.uint64)
    pairs = np.stack([digests, names[labels]], axis=1)
    return Survey(
        name=catalogue.name,
        classes=classes,
        labels=labels,
        paths=paths,
        digests=digests,
        groups=groups,
        splits=splits,
        drawn=drawn,
        skipped=[*catalogue.skipped, *failed, *dropped],
        fingerprint=_fingerprint(pairs),
        test_fingerprint=_fingerprint(pairs[splits["test"]]),
        sizes=np.ascontiguousarray(store.records["size"]),
        grey=bool(store.records["grey"].all()),
        levels=store.levels,
        monotonous=tuple(classes[label] for label in sorted(monotonous)),
        shared_scenes=int((in_training & (given == _TEST)).sum()),
    )


def _find_scenes(
    store: Store, digests: NDArray[np.uint64], labels: Indices
) -> tuple[Indices, set[int]]:
    order = np.lexsort((labels, digests))
    _, firsts, distinct = np.unique(digests[order], return_index=True, return_inverse=True)
    rows = order[firsts]  # one for each distinct picture, in order of content

    def link() -> NDArray[np.void]:
        thumbnails = store.render(likeness.THUMBNAIL, 3, store.levels)
        points = np.concatenate(list(in_threads(likeness.signatures, thumbnails)))[rows]
        return likeness.spanning_links(points)

    scenes, monotonous = likeness.scenes(store.remembered("links", link), labels[rows])
    return scenes[distinct[np.argsort(order)]], monotonous


def _find_keepers(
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


def _merge(scenes: Indices, named_groups: list[str]) -> Indices:
    named = [row for row, name in enumerate(named_groups) if name]
    if not named:
        return scenes
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    first: dict[str, int] = {}
    partners = [first.setdefault(class_key(named_groups[row]), row) for row in named]
    graph = coo_array((np.ones(len(named)), (scenes[named], scenes[partners])), (len(scenes),) * 2)
    return np.asarray(connected_components(graph, directed=False)[1], np.int64)[scenes]


def _require_training(name: str, classes: tuple[str, ...], labels: Indices) -> None:
    absent = np.flatnonzero(np.bincount(labels, minlength=len(classes)) == 0)
    if len(absent):
        listed = ", ".join(classes[label] for label in absent[:5]) + ", ..." * (len(absent) > 5)
        raise UserError(
            f"{name} has no training images of {listed}, apart from any copies of held-out ones. "
            "Add some, or correct the class's name in the other splits."
        )


def _fingerprint(pairs: NDArray[Any]) -> str:
    ordered = pairs[np.lexsort(pairs.T)].astype("<u8")
    return hashlib.sha256(ordered.tobytes()).hexdigest()[:16]
