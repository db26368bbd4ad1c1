"""Reading labels.csv, and matching its rows to pictures."""

import csv
import io
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import NamedTuple

from bangforbuck.engine.data.catalogue import Entry
from bangforbuck.engine.data.dataset import Skipped, Split
from bangforbuck.engine.data.names import class_key, split_named
from bangforbuck.engine.errors import UserError

NAMES = ("labels.csv", "labels.tsv")

# Headings without their spaces and punctuation. Where several are present, the first counts.
_HEADINGS = {
    "file": (
        *("path", "filepath", "imagepath", "imgpath", "file", "filename", "imagefile"),
        *("imagename", "image", "img", "photo", "picture", "imageid", "id", "name"),
    ),
    "label": ("label", "labels", "labelname", "class", "classname", "category", "target"),
    "group": ("group", "groups", "groupid", "groupname"),
    "split": ("split", "subset"),
}
_MISSING = {"NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "\\N"}
_DELIMITERS = ",;\t|"
_TITLE_LINES = 20


class Row(NamedTuple):
    line: int
    file: str
    label: str | None  # None if the table has no such column
    group: str
    split: Split | None


def read_rows(path: Path) -> list[Row]:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from error
    delimiter, start, headings = _find_header(path, text)
    columns = _columns(headings)
    for role, column in columns.items():
        if _plain(headings).count(_plain(headings)[column]) > 1:
            raise UserError(f"{path} has two {role} columns. Remove one.")
    width = max(column for column, heading in enumerate(headings) if heading) + 1
    header = _plain(headings[:width])
    rows = []
    for line, cells in _records(path, text, delimiter, start):
        if not any(cells) or _plain(cells[:width]) == header:  # joined tables repeat it
            continue
        if any(cells[width:]):
            raise UserError(
                f"{path}, line {line}: there are more cells than headings. "
                f"Name every column, and put quotes around text that holds {delimiter!r}."
            )
        cells = ["" if cell in _MISSING else cell for cell in cells] + [""] * width
        values = {role: cells[column] for role, column in columns.items()}
        split = split_named(values["split"] or "train") if "split" in values else None
        if values.get("split") and not split:
            raise UserError(
                f"{path}, line {line}: {values['split']!r} is no split. Write train, val or test."
            )
        rows.append(Row(line, values["file"], values.get("label"), values.get("group", ""), split))
    # pandas writes whole numbers as 1.0 once a column has a gap.
    if all(re.fullmatch(r"(-?\d+(\.0)?)?", row.label or "") for row in rows):
        return [row._replace(label=row.label and row.label.removesuffix(".0")) for row in rows]
    return rows


def _find_header(path: Path, text: str) -> tuple[str, int, list[str]]:
    """Return the delimiter, the number of lines before the first row, and the headings."""
    lines = [line[:10_000] for line in text.split("\n", _TITLE_LINES)[:_TITLE_LINES]]
    for number, line in enumerate(lines):
        for delimiter in _DELIMITERS:
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            columns = _columns(cells)
            if "file" in columns and len(columns) > 1:
                return delimiter, number + 1, [cell.strip() for cell in cells]
    for delimiter in _DELIMITERS:
        first = next(csv.reader(lines[:1], delimiter=delimiter))
        if len(first) == 2 and _columns(first) == {"file": 0}:  # such as id,breed
            return delimiter, 1, [first[0], "label"]
        if len(first) == 2 and re.search(r"\.[A-Za-z]{3,4}$", first[0].strip()):
            return delimiter, 0, ["file", "label"]
    raise UserError(
        f"{path} has no header that names its columns. "
        "Start it with the line file,label (and group or split, if you have them)."
    )


def _plain(headings: list[str]) -> list[str]:
    return [re.sub(r"[\W_]", "", heading).lower() for heading in headings]


def _columns(headings: list[str]) -> dict[str, int]:
    plain = _plain(headings)
    return {
        role: plain.index(known[0])
        for role, names in _HEADINGS.items()
        if (known := [name for name in names if name in plain])
    }


def _records(path: Path, text: str, delimiter: str, start: int) -> Iterator[tuple[int, list[str]]]:
    lines = io.StringIO(text).readlines()[start:]
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = start + 1
    try:
        for cells in reader:
            yield line, [cell.strip() for cell in cells]
            line = start + reader.line_num + 1
    except csv.Error as error:
        raise UserError(f"{path}, line {line}: {error}. Check the quotation marks.") from error


def apply_table(
    root: Path, table: str, placed: Mapping[str, Entry | Skipped]
) -> dict[str, Entry | Skipped]:
    """Return new places for the pictures in the table's folder, and its rows without a picture."""
    prefix = table[: table.rfind("/") + 1]
    scope = [path for path in placed if path.startswith(prefix)] or list(placed)
    finder = _Finder(scope, prefix)
    rows = read_rows(root / table)
    listed: dict[str, Row] = {}
    result: dict[str, Entry | Skipped] = {}
    for row in rows:
        where = f"{root / table}, line {row.line}"
        matches = finder.find(row.file)
        if len(matches) > 1:
            raise UserError(
                f"{where}: {row.file} could be {matches[0]} or {matches[1]}. Give its whole path."
            )
        if not matches:
            reason = f"line {row.line} of {table} names no picture that is here"
            result[f"/{table}/{row.line}"] = Skipped(row.file or table, reason)
            continue
        first = listed.setdefault(matches[0], row)
        if first is not row and _meaning(first) != _meaning(row):
            raise UserError(
                f"{where} and line {first.line} disagree about {row.file}. Remove one of them."
            )
    if not listed:
        example = f" (such as {rows[0].file})" if rows else ""
        raise UserError(f"{root / table} names no picture that is here{example}. Check its rows.")
    for path in scope:
        if path in listed:
            result[path] = _place(placed[path], listed[path], table)
        elif rows[0].label is not None:
            result[path] = Skipped(path, f"no label: it is not in {table}")
    return result


def _meaning(row: Row) -> tuple[object, ...]:
    return class_key(row.label or ""), class_key(row.group), row.split


def _place(by_folder: Entry | Skipped, row: Row, table: str) -> Entry | Skipped:
    if row.label is None:
        if isinstance(by_folder, Skipped):
            return by_folder
        return by_folder._replace(split=row.split or by_folder.split, group=row.group)
    if not row.label:
        return Skipped(by_folder.path, f"no label on line {row.line} of {table}")
    folders = [name for name in by_folder.path.split("/")[-2::-1] if name != row.label]
    split = row.split or next(filter(None, map(split_named, folders)), None)
    return Entry(by_folder.path, row.label, split or "train", row.group)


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
