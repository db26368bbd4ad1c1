"""Working out classes and splits from where pictures lie."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from bangforbuck.engine.data.catalogue import Entry
from bangforbuck.engine.data.dataset import Skipped, Split
from bangforbuck.engine.data.names import class_key, split_named
from bangforbuck.engine.errors import UserError

_UNLABELLED = re.compile(r"(.*[\W_])?(pred|predict|predictions?|unlabell?ed|unsorted|inference)")


@dataclass
class _Folder:
    pictures: list[str] = field(default_factory=list)
    folders: dict[str, "_Folder"] = field(default_factory=dict)

    def all_pictures(self) -> Iterator[str]:
        yield from self.pictures
        for folder in self.folders.values():
            yield from folder.all_pictures()


def label_by_folder(paths: Iterable[str]) -> list[Entry | Skipped]:
    root = _Folder()
    for path in paths:
        folder = root
        for name in path.split("/")[:-1]:
            folder = folder.folders.get(name) or folder.folders.setdefault(name, _Folder())
        folder.pictures.append(path)
    top = _unwrap(root)
    placed: dict[str, Entry | Skipped] = {item.path: item for item in _place(top)}
    return [
        placed.get(path) or Skipped(path, "no label: it is not in a class folder")
        for path in root.all_pictures()
    ]


def _unwrap(folder: _Folder, classes: frozenset[str] = frozenset()) -> _Folder:
    """Step through the lone folders that unzipping leaves."""
    while len(folder.folders) == 1:
        [(name, inner)] = folder.folders.items()
        if not inner.folders or class_key(name) in classes:
            break
        folder = inner
    return folder


def _holds_only_splits(folder: _Folder) -> bool:
    """As a class folder does in cat/train/1.jpg, cat/test/2.jpg."""
    return bool(folder.folders) and all(
        split_named(name) and not inner.folders for name, inner in folder.folders.items()
    )


def _place(top: _Folder) -> Iterator[Entry | Skipped]:
    splits = {name: split for name in top.folders if (split := split_named(name))}
    rest = [name for name in top.folders if name not in splits]
    divided = {splits[name] for name in splits if top.folders[name].folders}
    several = len(set(splits.values())) > 1
    if divided and (several or all(_UNLABELLED.fullmatch(name.lower()) for name in rest)):
        yield from _place_splits(top, splits)
        for name in rest:
            for path in top.folders[name].all_pictures():
                yield Skipped(path, "outside the train, val and test folders")
    elif rest or not (several or "train" in splits.values()):
        nested = [name for name, folder in top.folders.items() if len(folder.folders) > 1]
        if len(nested) == 1 and splits.get(nested[0]) == "train":
            raise UserError(
                f"{nested[0]} could be the training split, or a class beside {rest[0]}. Give "
                f"{nested[0]} itself as the data, or move its images out of their subfolders."
            )
        # One such name among others is a class: bus, car, train.
        by_split = all(_holds_only_splits(f) or not f.folders for f in top.folders.values())
        for label, folder in top.folders.items():
            yield from (Entry(path, label) for path in folder.pictures)
            for name, inner in folder.folders.items():
                split = (by_split and split_named(name)) or "train"
                yield from (Entry(path, label, split) for path in inner.all_pictures())


def _place_splits(top: _Folder, splits: dict[str, Split]) -> Iterator[Entry]:
    classes: frozenset[str] = frozenset()
    for name in sorted(splits, key=lambda name: splits[name] != "train"):
        folders = _unwrap(top.folders[name], classes).folders
        for label, folder in folders.items():
            # test/test/1.jpg and test/images/1.jpg hold pictures without labels.
            wrapper = label == name or class_key(label) in ("images", "unknown")
            if len(folders) > 1 or class_key(label) in classes or not wrapper:
                yield from (Entry(path, label, splits[name]) for path in folder.all_pictures())
        classes |= {class_key(label) for label in folders}
