"""Printing. Results go to stdout, progress to stderr, and users' text is never markup."""

import json
import sys
from collections.abc import Iterable, Sequence
from typing import Annotated

import msgspec
import typer

AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]


def plain(text: object) -> str:
    """Spell out control characters, so that a file's name cannot drive the terminal."""
    return "".join(
        character if character.isprintable() else ascii(character)[1:-1] for character in str(text)
    )


def say(line: str = "") -> None:
    print(plain(line))


def note(line: str) -> None:
    print(plain(line), file=sys.stderr, flush=True)


def print_json(document: object) -> None:
    # The standard encoder escapes the lone surrogates of undecodable file names.
    print(json.dumps(msgspec.to_builtins(document, enc_hook=str), indent=2))


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]], align: str) -> None:
    """`align` has one letter a column: l for left, r for right."""
    from tabulate import tabulate

    cells = [[plain(cell) for cell in row] for row in rows]
    sides = [{"l": "left", "r": "right"}[letter] for letter in align] if cells else None
    print(tabulate(cells, headers, disable_numparse=True, colalign=sides))
