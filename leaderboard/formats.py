"""A leaderboard as a terminal's table, Markdown, CSV, JSON or one page."""

import json
import re
import textwrap
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec

from bangforbuck.engine.report.text import as_csv, visible
from bangforbuck.leaderboard import tables
from bangforbuck.leaderboard.board import Leaderboard
from bangforbuck.leaderboard.choices import Format
from bangforbuck.leaderboard.ranking import Ranking
from bangforbuck.leaderboard.records import labelled
from bangforbuck.leaderboard.rows import Row
from bangforbuck.leaderboard.tables import Table

NOTHING = "There is no model to list."
RANGES = ("interval", "spread")
# An underscore inside a word is no emphasis.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])")


class Section(NamedTuple):
    title: str
    caption: str
    tables: list[Table]
    ranking: Ranking | None = None


def sections(board: Leaderboard) -> Iterator[Section]:
    for ranking in board.rankings:
        both = [tables.ranking_table(ranking, board.by), tables.tier_table(ranking)]
        filled = [table for table in both if table.cells]
        yield Section(labelled(ranking.dataset), tables.caption(ranking), filled, ranking)
    if board.reported:
        caption = "These figures were not measured here, so they have no rank."
        yield Section("Reported by sources", caption, [tables.reported_table(board)])
    if board.unmeasured:
        caption = "These have no score until they are trained."
        yield Section("Not measured", caption, [tables.unmeasured_table(board)])


def as_table(board: Leaderboard) -> str:
    """The first ranking comes last, so that it does not scroll away."""
    blocks = [textwrap.fill(tables.key(board.by), 100) if board.rows else NOTHING]
    for section in reversed(list(sections(board))):
        blocks.append(f"\n{visible(section.title)}: {section.caption}")
        blocks += [_aligned(table) for table in section.tables]
    return "\n\n".join(blocks) + "\n"


def as_markdown(board: Leaderboard) -> str:
    blocks = []
    for section in sections(board):
        blocks += [f"### {markdown_text(section.title)}", markdown_text(section.caption)]
        blocks += map(markdown_table, section.tables)
    return "\n\n".join([*blocks, tables.key(board.by) if blocks else NOTHING]) + "\n"


def markdown_text(text: str) -> str:
    return _MARKUP.sub(lambda found: f"\\{found[0]}".replace("\\<", "&lt;"), visible(text))


def markdown_table(table: Table) -> str:
    lines = [
        map(markdown_text, table.headings),
        ("--:" if numeric else "---" for numeric in table.numeric),
        *((markdown_text(cell.text) for cell in row) for row in table.cells),
    ]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _aligned(table: Table) -> str:
    from tabulate import tabulate

    cells = [[visible(cell.text) for cell in row] for row in table.cells]
    sides = ["right" if numeric else "left" for numeric in table.numeric]
    return tabulate(cells, table.headings, disable_numparse=True, colalign=sides)


def as_json(board: Leaderboard) -> str:
    # The standard encoder escapes the lone surrogates of undecodable file names.
    return json.dumps(msgspec.to_builtins(board.rows), indent=2) + "\n"


def as_spreadsheet(board: Leaderboard) -> str:
    header = [
        heading
        for name in Row.__struct_fields__
        for heading in ([f"{name}_low", f"{name}_high"] if name in RANGES else [name])
    ]
    # Printing makes the system's own line ends.
    return as_csv(header, map(_flat, board.rows)).replace("\r\n", "\n")


def _flat(row: Row) -> Iterator[object]:
    for name, value in msgspec.structs.asdict(row).items():
        if name in RANGES:
            yield from value or (None, None)
        elif isinstance(value, str | tuple):
            yield visible(value if isinstance(value, str) else "; ".join(value))
        else:
            yield value


def as_html(board: Leaderboard) -> str:
    from bangforbuck.engine.report.page import render
    from bangforbuck.leaderboard.plot import ranking_plot

    return render(
        Path(__file__).with_name("page.html"),
        board=board,
        zip=zip,
        key=tables.key(board.by) if board.rows else NOTHING,
        sections=list(sections(board)),
        plot=lambda ranking: ranking_plot(ranking, board.reported),
    )


FORMATS: dict[Format, Callable[[Leaderboard], str]] = {
    "table": as_table,
    "markdown": as_markdown,
    "csv": as_spreadsheet,
    "json": as_json,
    "html": as_html,
}
