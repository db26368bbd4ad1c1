"""Cataloguing a folder, a built-in data set or arrays."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL.Image import Image

from bangforbuck.engine.data import builtin
from bangforbuck.engine.data.archives import Archive, is_archive, read_archive
from bangforbuck.engine.data.catalogue import Catalogue, Entry
from bangforbuck.engine.data.dataset import Skipped
from bangforbuck.engine.data.kinship import with_named_groups
from bangforbuck.engine.data.layout import label_by_folder
from bangforbuck.engine.data.names import as_text
from bangforbuck.engine.data.pictures import array_of
from bangforbuck.engine.data.tables import Placed, apply_tables, choose_tables
from bangforbuck.engine.data.walking import Listing, walk
from bangforbuck.engine.errors import UserError


def catalogue_of(data: str | Path) -> Catalogue:
    """A string that is a built-in name means that data set; `./mnist` means a folder."""
    if not isinstance(data, str | PathLike):
        raise UserError(
            f"The data cannot be a {type(data).__name__}. Give a path or a tuple (images, labels)."
        )
    if data == "digits":
        return _of_archive("digits", builtin.digits())
    if isinstance(data, str) and data in builtin.DOWNLOADS:
        archive = read_archive(builtin.fetch(data))
        assert archive
        return _of_archive(data, archive, builtin.DOWNLOADS[data].classes)
    root = Path(data).expanduser()
    if root.is_file():
        if root.suffix.lower() in (".csv", ".tsv"):
            return _of_folder(root.parent, root.name)
        if is_archive(root.name) or root.name.startswith("cifar-10"):
            beside = [path for path in sorted(root.parent.iterdir()) if is_archive(path.name)]
            files = beside if "ubyte" in root.name else [root]
            if catalogue := _of_archive_files(_name_of(root.parent), files):
                return catalogue
        raise UserError(f"{root} is a file. Give the folder that holds the data, unpacked.")
    if not str(data) or not root.is_dir():
        names = ", ".join(builtin.NAMES)
        raise UserError(f"There is no folder {data}. Give a folder of images, or one of {names}.")
    return _of_folder(root)


def catalogue_of_arrays(images: Iterable[Any], labels: Iterable[Any]) -> Catalogue:
    arrays = [array_of(each) if isinstance(each, Image) else np.asarray(each) for each in images]
    # numpy and torch scalars name their class as the plain value does.
    values = [label.tolist() if hasattr(label, "tolist") else label for label in labels]
    if len(arrays) != len(values):
        raise UserError(f"There are {len(arrays)} images but {len(values)} labels. Give one each.")
    if any(isinstance(value, list) or value is None or value != value for value in values):
        raise UserError("Each label must be one name or number. Replace one-hot or missing labels.")
    entries = [Entry(str(index), str(value)) for index, value in enumerate(values)]
    return _in_memory("arrays", entries, arrays)


def _name_of(folder: Path) -> str:
    name = as_text(folder.resolve().name)
    return f"./{name}" if name in builtin.NAMES else name  # only the official data has the name


def _label(root: Path, listing: Listing, table: str | None) -> tuple[Placed, list[str]]:
    """Return each picture's place, and the tables that were read."""
    placed: Placed = {path: Skipped(path, "no label") for path in listing.pictures}
    if not placed:
        return placed, []
    try:
        placed = {item.path: item for item in label_by_folder(listing.pictures)}
    except UserError:
        # Unclear folders do not matter if a table gives the labels.
        if not table and not choose_tables(root, listing.tables, placed)[0]:
            raise
    tables, unread = ([table], []) if table else choose_tables(root, listing.tables, placed)
    if tables:
        placed = apply_tables(root, tables, placed)
    return {**placed, **{item.path: item for item in unread}}, tables


def _of_folder(root: Path, table: str | None = None) -> Catalogue:
    listing, name = walk(root), _name_of(root)
    placed, tables = _label(root, listing, table)
    entries = [item for item in placed.values() if isinstance(item, Entry)]
    if {entry.split for entry in entries} in ({"val"}, {"test"}):  # one split alone is no split
        entries = [entry._replace(split="train") for entry in entries]
    skipped = [*listing.others, *(item for item in placed.values() if isinstance(item, Skipped))]

    others = [root / other.path for other in listing.others]
    if len({entry.label for entry in entries}) < 2 and (packed := _of_archive_files(name, others)):
        unused = [other for other in listing.others if not is_archive(other.path)]
        unused += [Skipped(path, "beside the data set's own files") for path in listing.pictures]
        return replace(packed, skipped=unused)
    if not listing.pictures:
        found = f" (only files such as {skipped[0].path}: {skipped[0].reason})" if skipped else ""
        raise UserError(
            f"There are no images in {root}{found}. Put them in one folder for each class."
        )
    if not entries and tables:
        raise UserError(f"{root / tables[0]} gives no image a label. Fill in a label column.")
    if not entries:
        remedy = "give a table with the columns file and label as the data"
        raise UserError(
            f"{root} has images, but no class folders and no labels file. "
            f"Put them in one folder for each class, or "
            f"{remedy if listing.tables else 'add a labels.csv'}."
        )
    entries = with_named_groups(entries)
    origin = str(root.resolve())
    sources = [f"{origin}/{entry.path}" for entry in entries]
    stamps = [listing.pictures[entry.path] for entry in entries]
    return Catalogue(name, origin, entries, sources, stamps, skipped)


def _of_archive_files(name: str, files: list[Path]) -> Catalogue | None:
    archive = read_archive(files)
    if archive is None:
        return None
    official = builtin.official_name(archive, files)
    classes = builtin.DOWNLOADS[official].classes if official else archive.classes
    return _of_archive(official or name, archive, classes)


def _of_archive(name: str, archive: Archive, classes: Sequence[str] = ()) -> Catalogue:
    entries = [
        Entry(f"{split}/{index}", classes[label] if classes else str(label), split)
        for split, (_, labels) in archive.parts.items()
        for index, label in enumerate(labels.tolist())
    ]
    arrays = [image for images, _ in archive.parts.values() for image in images]
    return _in_memory(name, entries, arrays, classes)


def _in_memory(
    name: str, entries: list[Entry], arrays: list[NDArray[Any]], classes: Sequence[str] = ()
) -> Catalogue:
    content = hashlib.sha256()
    for array in arrays:
        content.update(f"{array.shape}{array.dtype.str}".encode())
        content.update(array.tobytes())
    return Catalogue(name, content.hexdigest(), entries, arrays, [0] * len(entries), (), classes)
