"""Keeping users' text as text in pages and spreadsheets."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

MISSING = "–"  # in the place of a figure
# Controls, marks that reorder or break a line, and the surrogates of undecodable file names.
_UNSHOWABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_FORMULA = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r\n]")


def visible(text: str) -> str:
    """Spell out the characters that would drive a terminal or a page instead of showing."""
    return _UNSHOWABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def as_csv(header: Sequence[str], rows: Iterable[Iterable[object]]) -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    table = io.StringIO()
    writer = csv.writer(table)
    writer.writerow(header)
    writer.writerows(
        [f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell for cell in row]
        for row in rows
    )
    return table.getvalue()
