"""Regenerate the figures in README.md and docs/ from the results in the zoo."""

# ruff: noqa: E402

import re
import sys
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import chdir
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))  # this checkout's zoo, not an installed one

from bangforbuck.engine.errors import UserError
from bangforbuck.engine.files import write_whole
from bangforbuck.engine.report.chart import sheet
from bangforbuck.leaderboard import tables
from bangforbuck.leaderboard.board import Leaderboard, leaderboard
from bangforbuck.leaderboard.formats import markdown_table
from bangforbuck.leaderboard.plot import ranking_plot
from bangforbuck.leaderboard.ranking import Ranking
from bangforbuck.leaderboard.records import labelled
from bangforbuck.leaderboard.rows import Row
from bangforbuck.leaderboard.tables import Cell, Column, Table

README_ROWS = 4  # of each ranking, and its most accurate model besides
EXCUSED_SHORTFALL = 0.02
PANEL = 520, 330


def entry_name(row: Row) -> str:
    return Path(row.paths[0]).name


def data_name(row: Row) -> str:
    return labelled(str(row.dataset))


def highlights(ranking: Ranking) -> list[Row]:
    ranked = [row for row in ranking.rows if row.rank]
    best = max(ranked, key=lambda row: row.accuracy or 0, default=None)
    return [row for place, row in enumerate(ranked) if place < README_ROWS or row is best]


def readme_block(board: Leaderboard) -> str:
    columns = [
        Column("Data set", lambda row: Cell(data_name(row) if row.rank == 1 else ""), False),
        tables.RANK,
        tables.MODEL,
        *(tables.ACCURACY, tables.INTERVAL, tables.PARAMETERS, tables.BANG, tables.NOTES),
    ]
    rows = [row for ranking in board.rankings for row in highlights(ranking)]
    picture = "![Test accuracy against parameters, for each data set](docs/leaderboard.svg)"
    return f"{markdown_table(tables.table_of(rows, columns))}\n\n{picture}"


def plots(board: Leaderboard) -> str:
    """A lone point shows no trade-off, so it is drawn only where there is nothing else."""
    compared = [each for each in board.rankings if len(each.rows) > 1 or each.standard]
    drawn = [ranking_plot(each, board.reported, *PANEL) for each in compared or board.rankings]
    charts = list(filter(None, drawn))
    return f"{sheet(charts, *PANEL, columns=2 if len(charts) > 1 else 1)}\n"


def zoo_block(board: Leaderboard, reasons: Mapping[str, str]) -> str:
    reported = {entry_name(row): row for row in board.reported}
    own = {
        Path(path).name: row for row in board.rows if row.kind != "reported" for path in row.paths
    }
    lines, unexplained = [], []
    for name, row in sorted(own.items()):
        source = reported.get(name)
        falls_short = _shortfall(source, row) > EXCUSED_SHORTFALL
        if falls_short and not reasons.get(name, "").strip():
            unexplained.append(name)
        reason = " ".join(reasons.get(name, "").split()) if falls_short else ""
        size, measured = (source or row).parameters, _figure(row)
        if row.parameters != size:  # its data has other classes or channels
            measured += f", with {row.parameters:,} parameters"
        texts = name, f"{size:,}", _figure(source), measured, reason
        lines.append([Cell(text) for text in texts])
    if unexplained:
        raise UserError(
            f"over 2 points short of the reported figure: {', '.join(unexplained)}; "
            "give each a reason under [shortfalls] in zoo/notes.toml"
        )
    headings = ["Entry", "Parameters", "Reported", "Measured", "Why it falls short"]
    return markdown_table(Table(headings, [False, True, False, False, False], lines))


def _shortfall(source: Row | None, row: Row) -> float:
    if not source or source.accuracy is None or row.accuracy is None:
        return 0
    return round(source.accuracy - row.accuracy, 9)


def _figure(row: Row | None) -> str:
    if not row:
        return "none"
    if row.accuracy is None:
        return "not measured"
    return ", ".join(
        filter(None, [f"{row.accuracy:.2%} on {data_name(row)}", tables.alteration(row)])
    )


def with_block(path: Path, name: str, block: str) -> str:
    opening, closing = f"<!-- {name} -->", f"<!-- /{name} -->"
    text, found = re.subn(
        f"(?s){opening}.*?{closing}",
        lambda _: f"{opening}\n\n{block}\n\n{closing}",
        path.read_text(encoding="utf-8"),
    )
    if found != 1:
        raise UserError(f"{path} must hold {opening} and then {closing}, once each")
    return text


def generated(root: Path) -> Iterator[tuple[Path, str]]:
    """Each file, with what it should hold."""
    with chdir(root):  # so that entries are named zoo/NAME
        board = leaderboard("zoo")
    for path, reason in board.skipped.items():
        raise UserError(f"{path}: {reason}")
    notes = tomllib.loads((root / "zoo/notes.toml").read_text(encoding="utf-8-sig"))
    readme, manual = root / "README.md", root / "docs/zoo.md"
    yield readme, with_block(readme, "leaderboard", readme_block(board))
    yield manual, with_block(manual, "zoo", zoo_block(board, notes.get("shortfalls", {})))
    yield root / "docs/leaderboard.svg", plots(board)


def main(root: Path = ROOT) -> None:
    try:
        for path, text in list(generated(root)):  # nothing is written unless all of it can be
            write_whole(path, text.encode())
    except (UserError, OSError, tomllib.TOMLDecodeError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
