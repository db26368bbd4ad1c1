"""Everything about a data set that does not depend on the size it is loaded at."""

import hashlib
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bangforbuck.engine.data import relatives
from bangforbuck.engine.data.catalogue import Catalogue, Entry
from bangforbuck.engine.data.dataset import SPLITS, Indices, Skipped, Split, Survey
from bangforbuck.engine.data.names import as_text, class_key, natural_key
from bangforbuck.engine.data.splitting import draw_splits
from bangforbuck.engine.data.store import Store, hash64
from bangforbuck.engine.errors import UserError

MAX_CLASSES = 50_000
_TRAIN, _VAL, _TEST = range(3)
_FEWEST_DISPUTED = 8
_FEWEST_GREYS, _MOST_PICTURES = 17, 90  # that one scale must leave to this percentage of pictures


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
        spelling = unicodedata.normalize("NFC", as_text(label).strip())
        spellings.setdefault(class_key(label), spelling)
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
    _refuse_repeated_data(paths, digests, labels)
    if shares:
        _refuse_mixed_scales(paths, store)
    given = np.array([SPLITS.index(entry.split) for entry in entries])
    scenes, monotonous = relatives.find_scenes(store, digests, labels)
    keepers = relatives.find_keepers(store, digests, labels, given, scenes)
    turned = relatives.find_turned(store, digests, labels)
    scenes = relatives.merge(scenes, turned, [entry.group for entry in entries])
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
        shared_scenes=int((in_training & used & (given != _TRAIN)).sum()),
    )


def _refuse_repeated_data(paths: list[str], digests: NDArray[np.uint64], labels: Indices) -> None:
    """Two copies of a data set, side by side, would pass for two classes."""
    order = np.lexsort((labels, digests))
    same = np.diff(digests[order]) == 0
    disputed = np.flatnonzero(same & (np.diff(labels[order]) != 0))
    count = len(np.unique(digests[order[disputed]]))
    if count >= _FEWEST_DISPUTED and 2 * count > len(order) - same.sum():
        one, other = order[disputed[0] : disputed[0] + 2]
        raise UserError(
            f"Most pictures are in more than one class, such as {paths[one]} and {paths[other]}. "
            "If the folder holds several copies of a data set, give one of them."
        )


def _refuse_mixed_scales(paths: list[str], store: Store) -> None:
    """A few 16-bit pictures among 12-bit ones would turn all the others nearly black."""
    if not store.levels:
        return
    deep = np.flatnonzero(store.records["shape"][:, 3] > 1)
    peaks, black = store.records["range"][deep, 1], store.levels[0]
    usual, highest = np.percentile(peaks, _MOST_PICTURES, method="inverted_cdf"), peaks.max()
    if 0 < (usual - black) * 255 < _FEWEST_GREYS * (highest - black):
        raise UserError(
            f"{paths[deep[peaks.argmax()]]} reaches {highest:,.0f}, and nearly all other pictures "
            f"stay under {usual + 1:,.0f}, so one scale would leave them almost black. "
            "Save them all at one bit depth, or remove the few that differ."
        )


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
