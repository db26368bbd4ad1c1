"""Working out classes and splits from where pictures lie."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from bangforbuck.engine.data.catalogue import Entry
from bangforbuck.engine.data.dataset import Skipped, Split
from bangforbuck.engine.data.names import class_key, split_named
from bangforbuck.engine.errors import UserError

_UNLABELLED = re.compile(r"un(labell?ed|sorted)([\W_]?(images|data))?")
_TO_PREDICT = re.compile(rf"(.*[\W_])?(pred|predict|predictions?|inference|{_UNLABELLED.pattern})")
CONTAINERS = {"images", "image", "imgs", "img", "jpegimages", "data", "dataset"}
_IMAGES = re.compile(r"((train|val|test)[\W_]|jpeg)?(images?|imgs?)")
_ANNOTATIONS = re.compile(r"(.*[\W_])?(masks?|labels|annotations?|segmentations?|ground.?truth)")
_MASK = re.compile(r"(.+)[_-](mask|segmentation)([_-]\d+)?(\.\w+)?", re.IGNORECASE)


@dataclass
class _Folder:
    pictures: list[str] = field(default_factory=list)
    folders: dict[str, "_Folder"] = field(default_factory=dict)

    def all_pictures(self) -> Iterator[str]:
        yield from self.pictures
        for folder in self.folders.values():
            yield from folder.all_pictures()

    def skip(self, reason: str) -> Iterator[Skipped]:
        return (Skipped(path, reason) for path in self.all_pictures())

    @property
    def classes(self) -> set[str]:
        """The classes that it would hold as a data set."""
        return set(map(class_key, _unwrap(self).folders))


def label_by_folder(paths: Iterable[str]) -> list[Entry | Skipped]:
    root = _Folder()
    for path in paths:
        folder = root
        for name in path.split("/")[:-1]:
            folder = folder.folders.get(name) or folder.folders.setdefault(name, _Folder())
        folder.pictures.append(path)
    order = list(root.all_pictures())
    placed: dict[str, Entry | Skipped] = {item.path: item for item in _take_out_masks(root)}
    placed |= {item.path: item for item in _place(root)}
    return [
        placed.get(path) or Skipped(path, "no label: it is not in a class folder") for path in order
    ]


def _take_out_masks(folder: _Folder) -> Iterator[Skipped]:
    """Medical sets keep outlines with their pictures: images/ and masks/, 1.png and 1_mask.png."""
    if any(_IMAGES.fullmatch(class_key(name)) for name in folder.folders):
        for name in [name for name in folder.folders if _ANNOTATIONS.fullmatch(class_key(name))]:
            yield from folder.folders.pop(name).skip("a mask or annotation of other images")
    masks = {path: match[1] for path in folder.pictures if (match := _MASK.fullmatch(path))}
    if masks:
        stems = {path.rpartition(".")[0]: path for path in folder.pictures}
        masks = {path: stems[stem] for path, stem in masks.items() if stem in stems}
        folder.pictures = [path for path in folder.pictures if path not in masks]
        yield from (Skipped(path, f"a mask of {picture}") for path, picture in masks.items())
    for inner in folder.folders.values():
        yield from _take_out_masks(inner)


def _unwrap(folder: _Folder, classes: frozenset[str] = frozenset()) -> _Folder:
    """Step through the lone folders that unzipping leaves."""
    while len(folder.folders) == 1:
        [(name, inner)] = folder.folders.items()
        if not inner.folders or class_key(name) in classes:
            break
        folder = inner
    return folder


def _place(root: _Folder) -> Iterator[Entry | Skipped]:
    top = _unwrap(root)
    splits = {name: split for name in top.folders if (split := split_named(name))}
    rest = [name for name in top.folders if name not in splits]
    divided = {splits[name] for name in splits if top.folders[name].folders}
    several = len(set(splits.values())) > 1
    if "train" not in splits.values() and (training := _unnamed_training(top, splits, rest)):
        yield from _place_splits(top, splits | {training: "train"})
    elif ("train" in divided and several) or (
        divided and all(_TO_PREDICT.fullmatch(name.lower()) for name in rest)
    ):
        yield from _place_splits(top, splits)
        for name in rest:
            yield from top.folders[name].skip("outside the train, val and test folders")
    elif inner := _data_set_inside(top):
        yield from _place(top.folders[inner])
        for name in top.folders.keys() - {inner}:
            yield from top.folders[name].skip(f"outside {inner}, which holds the data set")
    elif rest or not several:  # train/1.jpg and test/2.jpg have no labels
        _refuse_split_or_class(top, splits)
        yield from _place_classes(top)


def _unnamed_training(top: _Folder, splits: dict[str, Split], rest: list[str]) -> str | None:
    """As in learn/, val/ and test/, or data/ and test/, with the same classes in each."""
    if len(rest) != 1 or not (len(splits) > 1 or (splits and class_key(rest[0]) in CONTAINERS)):
        return None
    classes = top.folders[rest[0]].classes
    return rest[0] if any(classes & top.folders[name].classes for name in splits) else None


def _data_set_inside(top: _Folder) -> str | None:
    """The folder that is the data set, where others beside it hold samples or figures."""

    def has_splits(folder: _Folder) -> bool:
        inner = _unwrap(folder).folders
        splits = [split_named(name) for name in inner]
        training = (inner[name] for name in inner if split_named(name) == "train")
        return any(len(each.classes) > 1 for each in training) and bool({"val", "test"} & {*splits})

    found = [name for name, folder in top.folders.items() if has_splits(folder)]
    if len(found) > 1:
        raise UserError(
            f"{found[0]} and {found[1]} are each a data set with splits of its own. "
            "Give one of them as the data."
        )
    siblings = set(map(class_key, top.folders))
    found = found or [
        name
        for name, folder in top.folders.items()
        if class_key(name) in CONTAINERS and len(folder.classes - siblings) > 1
    ]
    return found[0] if len(found) == 1 else None


def _refuse_split_or_class(top: _Folder, splits: dict[str, Split]) -> None:
    """A folder called train, with albums in it, is a class only among others that have them too."""
    siblings = set(map(class_key, top.folders))
    nested = [name for name, folder in top.folders.items() if len(folder.classes - siblings) > 1]
    for name in nested:
        if splits.get(name) in ("train", "test") and len(nested) <= 2 and len(top.folders) > 1:
            other = next(other for other in [*nested, *top.folders] if other != name)
            raise UserError(
                f"{name} could be a split, or a class beside {other}. Call the splits train, val "
                f"and test, give {name} itself as the data, or move its images out of subfolders."
            )


def _place_classes(top: _Folder) -> Iterator[Entry | Skipped]:
    folders = dict(top.folders)
    siblings = set(map(class_key, folders))
    for name, folder in top.folders.items():
        split, classes = split_named(name), folder.classes
        repeats = classes <= siblings - {class_key(name)} and not folder.pictures
        if split and _mostly_in(folder, siblings - {class_key(name)}):  # cat/, dog/, test/cat/
            yield from _place_splits(top, {name: split})
        elif repeats and len(classes) > 1:  # an archive that was unpacked twice
            yield from folder.skip(f"{name} repeats the class folders beside it")
        elif len(siblings) > 2 and _UNLABELLED.fullmatch(class_key(name)):
            yield from folder.skip(f"no label: it is in {name}")
        else:
            continue
        del folders[name]
    # cat/train/1.jpg, cat/test/2.jpg
    divided = sum(any(map(split_named, folder.folders)) for folder in folders.values())
    by_split = 2 * divided > len(folders)
    for label, folder in folders.items():
        yield from (Entry(path, label) for path in folder.pictures)
        for name, inner in folder.folders.items():
            place = (by_split and split_named(name)) or "train"
            yield from (Entry(path, label, place) for path in inner.all_pictures())


def _mostly_in(folder: _Folder, classes: set[str]) -> bool:
    """Whether most of its pictures lie in folders of these classes, whatever strays it has."""
    inner = _unwrap(folder, frozenset(classes)).folders
    placed = (inner[name].all_pictures() for name in inner if class_key(name) in classes)
    return 2 * sum(1 for each in placed for _ in each) > sum(1 for _ in folder.all_pictures())


def _place_splits(top: _Folder, splits: dict[str, Split]) -> Iterator[Entry | Skipped]:
    classes: frozenset[str] = frozenset()
    for name in sorted(splits, key=lambda name: splits[name] != "train"):
        folders = _unwrap(top.folders[name], classes).folders
        siblings = set(map(class_key, folders))
        for label, folder in folders.items():
            key = class_key(label)
            if len(folder.classes) > 1 and folder.classes <= siblings - {key}:
                yield from folder.skip(f"{label} repeats the class folders beside it")
                continue
            # test/test/1.jpg and test/images/1.jpg hold pictures without labels.
            wrapper = split_named(label) == splits[name] or key in {*CONTAINERS, "unknown"}
            wrapper = wrapper or bool(_TO_PREDICT.fullmatch(key))
            if len(folders) > 1 or key in classes or not wrapper:
                yield from (Entry(path, label, splits[name]) for path in folder.all_pictures())
        classes |= siblings
