"""What people read: the same headings, columns and wording in every format."""

import re
from collections.abc import Callable, Iterable, Sequence
from math import floor, log10
from typing import NamedTuple

from bangforbuck.engine.report.text import MISSING
from bangforbuck.leaderboard.board import Leaderboard
from bangforbuck.leaderboard.choices import Metric
from bangforbuck.leaderboard.ranking import Ranking, Tier
from bangforbuck.leaderboard.rows import Row

_LENGTH = re.compile(  # the two ways in which a departure gives a run's length
    r"(?:the schedule fitted into|train\.(?:epochs|steps) =) (\d[\d,]*\.?\d*)\D+(\d[\d,]*\.?\d*)"
)
MEANINGS: dict[Metric, str] = {
    "bang-for-buck": "bang for buck",
    "accuracy": "accuracy",
    "parameters": "fewest parameters",
    "accuracy-per-mac": "percentage points of accuracy per million multiply-accumulates",
    "netscore": "NetScore",
}


class Cell(NamedTuple):
    text: str
    value: float | None = None  # what a page sorts by


class Column(NamedTuple):
    heading: str
    cell: Callable[[Row], Cell]
    numeric: bool = True


class Table(NamedTuple):
    headings: list[str]
    numeric: list[bool]
    cells: list[list[Cell]]


def figure(value: float | None, form: Callable[[float], str] = "{:,}".format) -> Cell:
    return Cell(MISSING if value is None else form(value), value)


def three_digits(value: float) -> str:
    """Never in powers of ten, which are hard to compare down a column."""
    return f"{value:,.{max(0, 2 - floor(log10(abs(value) or 1)))}f}"


def percent_range(ends: tuple[float, float]) -> str:
    return f"{ends[0] * 100:.2f}–{ends[1]:.2%}"


def alteration(row: Row) -> str:
    """In a word, how a run departs from its recipe."""
    return ", ".join(sorted({_kind_of(departure) for departure in row.departures}))


def _kind_of(departure: str) -> str:
    if departure.startswith("first weights from"):
        return "warm start"
    if not (length := _LENGTH.match(departure)):
        return "altered"
    used, full = (float(number.replace(",", "")) for number in length.groups())
    return "shortened" if used < full else "altered"


def remarks(row: Row) -> str:
    parts = [
        "Pareto" if row.pareto else "",
        f"median of {row.runs} runs, {percent_range(row.spread)}" if row.spread else "",
        f"in {len(row.paths)} folders" if len(row.paths) > max(row.runs, 1) else "",
        alteration(row),
        row.note,
    ]
    return "; ".join(filter(None, parts))


RANK = Column("Rank", lambda row: figure(row.rank))
MODEL = Column("Model", lambda row: Cell(row.name), numeric=False)
DATASET = Column("Data set", lambda row: Cell(row.dataset or ""), numeric=False)
ACCURACY = Column("Accuracy", lambda row: figure(row.accuracy, "{:.2%}".format))
INTERVAL = Column(
    "95% interval",
    lambda row: (
        Cell(percent_range(row.interval), row.interval[0]) if row.interval else figure(None)
    ),
)
BALANCED = Column("Balanced", lambda row: figure(row.balanced_accuracy, "{:.2%}".format))
PARAMETERS = Column("Parameters", lambda row: figure(row.parameters))
BANG = Column("Bang for buck", lambda row: figure(row.bang_for_buck, three_digits))
MACS = Column("MACs", lambda row: figure(row.macs or None))
BYTES = Column("Bytes", lambda row: figure(row.bytes))
LATENCY = Column("Latency", lambda row: figure(row.latency_ms, "{:.2f} ms".format))
NOTES = Column("Notes", lambda row: Cell(remarks(row)), numeric=False)
EXTRA_SCORES: dict[Metric, list[Column]] = {
    "accuracy-per-mac": [
        Column("Points per million MACs", lambda row: figure(row.accuracy_per_mac, three_digits))
    ],
    "netscore": [Column("NetScore", lambda row: figure(row.netscore, "{:.1f}".format))],
}


def table_of(rows: Iterable[Row], columns: Sequence[Column]) -> Table:
    return Table(
        [column.heading for column in columns],
        [column.numeric for column in columns],
        [[column.cell(row) for column in columns] for row in rows],
    )


def ranking_table(ranking: Ranking, by: Metric) -> Table:
    accuracies = [ACCURACY, INTERVAL, *[BALANCED] * ranking.imbalanced]
    scores = [PARAMETERS, BANG, *EXTRA_SCORES.get(by, [])]
    return table_of(ranking.rows, [RANK, MODEL, *accuracies, *scores, MACS, BYTES, LATENCY, NOTES])


def reported_table(board: Leaderboard) -> Table:
    scores = [PARAMETERS, BANG, *EXTRA_SCORES.get(board.by, [])]
    return table_of(board.reported, [MODEL, DATASET, ACCURACY, *scores, MACS, NOTES])


def unmeasured_table(board: Leaderboard) -> Table:
    return table_of(board.unmeasured, [MODEL, PARAMETERS, MACS])


def tier_table(ranking: Ranking) -> Table:
    headings = ["At least", "Smallest model", "Parameters"]
    if ranking.standard:
        headings += ["Trainable", f"Record on {ranking.standard} (trainable)", "Held by"]
    numeric = [True, False, True, True, True, False][: len(headings)]
    return Table(headings, numeric, [_tier_cells(tier)[: len(headings)] for tier in ranking.tiers])


def _tier_cells(tier: Tier) -> list[Cell]:
    row, record = tier.smallest, tier.record
    return [
        Cell(f"{tier.accuracy * 100:g}%", tier.accuracy),
        Cell(row.name if row else "none"),
        figure(row.parameters if row else None),
        figure(row.trainable if row else None),
        Cell(str(record), record.trainable) if record else figure(None),
        Cell(record.holder if record else ""),
    ]


def caption(ranking: Ranking) -> str:
    text = (
        f"{ranking.test_images:,} test images (fingerprint {ranking.test_fingerprint[:8]}); "
        f"the commonest class is {ranking.majority_share:.1%} of them."
    )
    if ranking.standard and ranking.standard != ranking.dataset:
        text += f" Published figures are for the original {ranking.standard}; a copy may differ."
    return text


def key(by: Metric) -> str:
    return (
        f"Ranked by {MEANINGS[by]}. Bang for buck is percentage points of accuracy per 1,000 "
        "parameters. MACs are the multiply-accumulates of one prediction. Latency is from each "
        "run's own machine. Pareto: every other model is larger or less accurate."
    )
