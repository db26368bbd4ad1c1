"""Reading a table of labels."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from bangforbuck.engine.data.dataset import Split
from bangforbuck.engine.data.names import split_named
from bangforbuck.engine.errors import UserError

# Headings without their spaces and punctuation. Where several are present, the first counts.
_PLAIN_GROUP = ("group", "groups", "groupid", "groupname")
_NAMED_GROUP = tuple(
    kind + number
    for kind in ("patient", "subject", "signer", "participant", "person", "writer", "specimen")
    for number in ("id", "no", "number", "")
) + tuple(f"{kind}id" for kind in ("case", "part", "video", "scene", "lesion"))
_HEADINGS = {
    "file": (
        *("path", "filepath", "imagepath", "imgpath", "file", "filename", "imagefile"),
        *("imagename", "image", "img", "photo", "picture", "imageid", "imgid"),
        *("imgname", "fname", "idcode", "id", "name"),
    ),
    "label": (
        *("label", "labels", "labelname", "class", "classname", "category", "target"),
        *("classid", "labelid", "categoryid", "diagnosis", "dx", "breed", "species"),
    ),
    "group": (*_NAMED_GROUP, *_PLAIN_GROUP),
    "split": ("split", "subset", "partition"),
}
_MISSING = {"NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "\\N"}
_DELIMITERS = ",;\t|"
_TITLE_LINES = 20
_LONGEST_HEADER = 100_000


class Row(NamedTuple):
    line: int
    file: str
    label: str | None  # None if the table has no such column
    group: str
    split: Split | None


def has_labels(path: Path) -> bool:
    """Whether the table's first lines show a column of files and one of labels."""
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            first, second = file.readline(_LONGEST_HEADER), file.readline(_LONGEST_HEADER)
    except OSError:
        return False
    for delimiter in _DELIMITERS:
        headings, cells = _cells(first, delimiter), _cells(second, delimiter)
        columns = _columns(headings)
        if "file" in columns and ("label" in columns or _marked(headings, cells, columns)):
            return True
    return False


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
    rows, marks = [], []
    records = [
        (line, cells)
        for line, cells in _records(path, text, delimiter, start)
        if any(cells) and _plain(cells[:width]) != header  # joined tables repeat it
    ]
    if "group" in columns:
        _refuse_rival_groups(path, headings, columns["group"])
    for column in set(range(width)) - set(columns.values()):
        if _names_splits(cells[column] for _, cells in records if column < len(cells)):
            columns.setdefault("split", column)
    for line, cells in records:
        if any(cells[width:]):
            raise UserError(
                f"{path}, line {line}: there are more cells than headings. "
                f"Name every column, and put quotes around text that holds {delimiter!r}."
            )
        cells = ["" if cell in _MISSING else cell for cell in cells] + [""] * width
        values = {role: cells[column] for role, column in columns.items()}
        if "label" not in columns:
            marks.append(_marked(headings[:width], cells, columns))
        split = split_named(values["split"] or "train") if "split" in values else None
        if values.get("split") and not split:
            raise UserError(
                f"{path}, line {line}: {values['split']!r} is no split. Write train, val or test."
            )
        file, group = (_whole(values.get(role, "")) for role in ("file", "group"))
        rows.append(Row(line, file, values.get("label"), group, split))
    if None not in marks and 2 * sum(map(bool, marks)) > len(rows):
        rows = [_labelled(path, row, marked or []) for row, marked in zip(rows, marks, strict=True)]
    elif len(columns) == 1:
        raise _no_header(path)
    if all(re.fullmatch(r"(-?\d+(\.0)?)?", row.label or "") for row in rows):
        return [row._replace(label=row.label and _whole(row.label)) for row in rows]
    return rows


def _refuse_rival_groups(path: Path, headings: list[str], chosen: int) -> None:
    """Beside a patient's id, "group" may mean control or treated, or what it means here."""
    plain = _plain(headings)
    rivals = [
        heading for heading, name in zip(headings, plain, strict=True) if name in _PLAIN_GROUP
    ]
    if rivals and plain[chosen] in _NAMED_GROUP:
        raise UserError(
            f"{path} has both {headings[chosen]} and {rivals[0]}, and either could say which "
            "pictures must share a split. Rename the one that does not."
        )


def _names_splits(cells: Iterable[str]) -> bool:
    """Whether a column of any heading, such as set or usage, divides the rows into splits."""
    splits = set(map(split_named, set(cells) - {""}))
    return None not in splits and len(splits) > 1


def _whole(cell: str) -> str:
    """pandas writes whole numbers as 1.0 once a column has a gap."""
    return cell[:-2] if cell.endswith(".0") and cell[:-2].lstrip("-").isdigit() else cell


def _find_header(path: Path, text: str) -> tuple[str, int, list[str]]:
    """Return the delimiter, the number of lines before the first row, and the headings."""
    lines = [line[:_LONGEST_HEADER] for line in text.split("\n", _TITLE_LINES)[:_TITLE_LINES]]
    for number, line in enumerate(lines):
        for delimiter in _DELIMITERS:
            cells = _cells(line, delimiter)
            columns = _columns(cells)
            if "file" in columns and len(columns) > 1:
                return delimiter, number + 1, cells
    for delimiter in _DELIMITERS:
        first = _cells(lines[0], delimiter)
        if len(first) > 2 and "file" in _columns(first):  # perhaps a column for each class
            return delimiter, 1, first
        if len(first) == 2 and _columns(first) == {"file": 0}:  # such as id,breed
            return delimiter, 1, [first[0], "label"]
        if len(first) == 2 and re.search(r"\.[A-Za-z]{3,4}$", first[0]):
            return delimiter, 0, ["file", "label"]
    raise _no_header(path)


def _no_header(path: Path) -> UserError:
    return UserError(
        f"{path} has no header that names its columns. "
        "Start it with the line file,label (and group or split, if you have them)."
    )


def _cells(line: str, delimiter: str) -> list[str]:
    reader = csv.reader([line], delimiter=delimiter, skipinitialspace=True)
    return [cell.strip() for cell in next(reader)]


def _marked(headings: list[str], cells: list[str], columns: dict[str, int]) -> list[str] | None:
    """The classes that a row marks with 1, or None if it has no cell of 0 or 1 for each class."""
    marks = {
        heading: cell.removesuffix(".0")
        for column, (heading, cell) in enumerate(zip(headings, cells, strict=False))
        if heading and column not in columns.values()
    }
    if len(marks) < 2 or not set(marks.values()) <= {"0", "1"}:
        return None
    return [heading for heading, mark in marks.items() if mark == "1"]


def _labelled(path: Path, row: Row, marked: list[str]) -> Row:
    if len(marked) > 1:
        raise UserError(
            f"{path}, line {row.line}: both {marked[0]} and {marked[1]} are marked. "
            "Give each image one class."
        )
    return row._replace(label="".join(marked))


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
