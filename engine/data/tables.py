"""Choosing which of a folder's tables give labels, and matching their rows to pictures."""

import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import product
from pathlib import Path, PurePosixPath

from bangforbuck.engine.data.catalogue import Entry
from bangforbuck.engine.data.dataset import Skipped, Split
from bangforbuck.engine.data.labels_file import Row, has_labels, read_rows
from bangforbuck.engine.data.layout import CONTAINERS
from bangforbuck.engine.data.names import class_key, split_named
from bangforbuck.engine.errors import UserError

Placed = Mapping[str, Entry | Skipped]

_OWN_NAMES = ("labels.csv", "labels.tsv")
_ANSWERS = re.compile(r"submission|prediction|sample", re.IGNORECASE)  # guesses, not labels


def choose_tables(
    root: Path, tables: Sequence[str], placed: Placed
) -> tuple[list[str], list[Skipped]]:
    """Return the tables to read, and those with labels that are passed over.

    labels.csv always counts. One of another name counts where the folders give no labels.
    """
    own = [table for table in tables if PurePosixPath(table).name.lower() in _OWN_NAMES]
    others = [
        table
        for table in tables
        if table not in own
        and not _ANSWERS.search(PurePosixPath(table).name)
        and has_labels(root / table)
    ]
    chosen = own
    entries = [item for item in placed.values() if isinstance(item, Entry)] if others else []
    classes = {class_key(entry.label) for entry in entries}
    if others and not own and _are_no_classes(classes):
        chosen = others
        _refuse_rivals(root, chosen)
    elif others and not own:  # train/ has class folders, and test.csv labels test/
        labelled = {None, *(entry.split for entry in entries)}
        chosen = [
            table
            for table in others
            if _split_of_table(table) not in labelled
            and {class_key(row.label) for row in read_rows(root / table) if row.label} <= classes
        ]
    reason = "not read; to take the labels from it, give this file as the data"
    return chosen, [Skipped(table, reason) for table in others if table not in chosen]


def _are_no_classes(folders: set[str]) -> bool:
    """Such as images and samples, or the images_001 and images_002 of a large download."""
    if len(folders) < 2 or any(name in CONTAINERS or split_named(name) for name in folders):
        return True
    stems = {re.sub(r"\d+", "", name) for name in folders}
    return len(stems) == 1 and bool(re.search("ima?g", stems.pop()))


def _refuse_rivals(root: Path, tables: Sequence[str]) -> None:
    first: dict[tuple[PurePosixPath, Split], str] = {}
    for table in tables:
        key = PurePosixPath(table).parent, _split_of_table(table) or "train"
        if first.setdefault(key, table) != table:
            raise UserError(
                f"{root / first[key]} and {root / table} both hold labels. "
                "Give one of these files as the data."
            )


def _split_of_table(table: str) -> Split | None:
    return split_named(PurePosixPath(table).stem)


def _split_of_picture(path: str, label: str = "") -> Split | None:
    folders = (name for name in path.split("/")[-2::-1] if class_key(name) != class_key(label))
    return next(filter(None, map(split_named, folders)), None)


def apply_tables(root: Path, tables: Sequence[str], by_folder: Placed) -> Placed:
    """Return each picture's place, and the rows that have no picture."""
    placed = dict(by_folder)
    listed: set[str] = set()
    if all(_split_of_table(table) in ("val", "test") for table in tables):
        listed = {path for path, item in placed.items() if isinstance(item, Entry)}
    # A picture that two tables list goes to the deeper one, and then to the more held-out.
    rank = {None: 0, "train": 0, "val": 1, "test": 2}
    for table in sorted(tables, key=lambda name: (name.count("/"), rank[_split_of_table(name)])):
        prefix, split = table[: table.rfind("/") + 1], _split_of_table(table)
        scope = [path for path in by_folder if path.startswith(prefix)] or list(by_folder)
        rows = read_rows(root / table)
        found, strays = _match(root, table, rows, _Finder(scope, prefix))
        placed |= {f"/{table}/{number}": stray for number, stray in enumerate(strays)}
        for path in scope:
            if path in found:
                placed[path] = _place(placed[path], found[path], table, split)
            elif rows[0].label is not None and path not in listed:
                placed[path] = Skipped(path, f"no label: it is not in {table}")
        if rows[0].label is not None:
            listed |= found.keys()
    return placed


def _match(
    root: Path, table: str, rows: Sequence[Row], finder: "_Finder"
) -> tuple[dict[str, Row], list[Skipped]]:
    found: dict[str, Row] = {}
    strays = []
    split = _split_of_table(table)
    has_own_folder = split and any(_split_of_picture(path) == split for path in finder.paths)
    for row in rows:
        matches = finder.find(row.file)
        if has_own_folder and not row.split and not re.search(r"[/\\]", row.file):
            # Ids may start again in each split, so a missing test/0.png is not train/0.png.
            own = (None, split)
            matches = [path for path in matches if _split_of_picture(path, row.label or "") in own]
        if len(matches) > 1 and (wanted := row.split or split):  # train/1.jpg and test/1.jpg
            matches = [path for path in matches if _split_of_picture(path) == wanted] or matches
        if len(matches) > 1:
            raise UserError(
                f"{root / table}, line {row.line}: {row.file} could be {matches[0]} or "
                f"{matches[1]}. Give its whole path."
            )
        if not matches:
            reason = f"line {row.line} of {table} names no picture that is here"
            strays.append(Skipped(row.file or table, reason))
            continue
        first = found.setdefault(matches[0], row)
        if first is not row and _meaning(first) != _meaning(row):
            raise UserError(
                f"{root / table}, line {row.line} and line {first.line} disagree about "
                f"{row.file}. Remove one of them."
            )
    if not found:
        example = f" (such as {rows[0].file})" if rows else ""
        raise UserError(f"{root / table} names no picture that is here{example}. Check its rows.")
    return found, strays


def _meaning(row: Row) -> tuple[object, ...]:
    return class_key(row.label or ""), class_key(row.group), row.split


def _place(before: Entry | Skipped, row: Row, table: str, split: Split | None) -> Entry | Skipped:
    if row.label is None:
        if isinstance(before, Skipped):
            return before
        return before._replace(split=row.split or before.split, group=row.group)
    if not row.label:
        return Skipped(before.path, f"no label on line {row.line} of {table}")
    split = row.split or split or _split_of_picture(before.path, row.label)
    return Entry(before.path, row.label, split or "train", row.group)


class _Finder:
    """Finds pictures however a table writes them: Windows or absolute paths, bare names or ids."""

    def __init__(self, paths: Sequence[str], prefix: str) -> None:
        self.prefix, self.paths = prefix, dict.fromkeys(paths)

    @cached_property
    def index(self) -> dict[tuple[str | None, str], list[str]]:
        """Paths by folder and name. None stands for any folder, and a slash starts an id."""
        index: dict[tuple[str | None, str], list[str]] = {}
        for path in self.paths:
            folder, name = class_key(f"/{path}").split("/")[-2:]
            stem = name.rpartition(".")[0] or name
            # Spreadsheets drop the zeros that an id starts with.
            number = (stem.lstrip("0") or "0") if stem.isdigit() else stem
            for key in product((folder, None), {name, f"/{stem}", f"/{number}"}):
                index.setdefault(key, []).append(path)
        return index

    def find(self, written: str) -> list[str]:
        written = written.replace("\\", "/")
        if self.prefix + written in self.paths:
            return [self.prefix + written]
        *folders, name = class_key(written).split("/")
        folders = [folder for folder in reversed(folders) if folder not in ("", ".", "..")]
        for key in product((folders[0], "") if folders else (None,), (name, f"/{name}")):
            shared = {}
            for path in self.index.get(key, []):
                pairs = list(zip(class_key(path).split("/")[-2::-1], folders, strict=False))
                if all(actual == given for actual, given in pairs):
                    shared[path] = len(pairs)
            if shared:
                best = max(shared.values())
                return [path for path, count in shared.items() if count == best]
        return []
