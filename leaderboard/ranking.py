"""One ranking: the models that were scored on one set of test images."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf
from operator import attrgetter
from typing import NamedTuple

from bangforbuck.engine.report.frontier import pareto
from bangforbuck.leaderboard.choices import Metric
from bangforbuck.leaderboard.records import RECORDS, Record, standard_name
from bangforbuck.leaderboard.rows import Row, Run, measured_rows

TIERS = (0.5, 0.6, 0.7, 0.75, 0.8, 0.85, 0.9, 0.95, 0.98, 0.99, 0.995)
GUESSES = "not clearly better than guessing"


class Tier(NamedTuple):
    accuracy: float
    smallest: Row | None
    record: Record | None


class Contender(NamedTuple):
    parameters: int
    accuracy: float
    row: Row


@dataclass(frozen=True)
class Ranking:
    dataset: str
    test_fingerprint: str
    test_images: int
    majority_share: float  # what always answering the commonest class scores
    imbalanced: bool
    standard: str | None  # the standard data set whose published records apply
    rows: list[Row]
    tiers: list[Tier]


def rank(runs: Sequence[Run], by: Metric, min_accuracy: float) -> Ranking:
    first, rows = runs[0].result, measured_rows(runs)
    contenders = []
    for row in rows:
        if row.accuracy and row.interval and row.interval[0] > first.test.majority_share:
            contenders.append(Contender(row.parameters, row.accuracy, row))
        else:
            row.note = "; ".join(filter(None, [GUESSES, row.note]))
    for contender in pareto(contenders):
        contender.row.pareto = True

    places: dict[tuple[float, ...], int] = {}  # so that a dead heat shares its rank
    shown = [each.row for each in contenders if each.accuracy >= min_accuracy]
    for place, row in enumerate(sorted(shown, key=lambda row: standing(row, by)), 1):
        if (key := standing(row, by))[0] != inf:
            row.rank = places.setdefault(key, place)
    rows = [row for row in rows if (row.accuracy or 0) >= min_accuracy]
    rows.sort(key=lambda row: (row.rank or inf, standing(row, by)))

    standard = next(filter(None, (standard_name(run.result) for run in runs)), None)
    tiers = _tiers(contenders, RECORDS[standard] if standard else [])
    return Ranking(
        dataset=first.data.name,
        test_fingerprint=first.data.test_fingerprint,
        test_images=first.test.total,
        majority_share=first.test.majority_share,
        imbalanced=first.data.imbalanced,
        standard=standard,
        rows=rows,
        tiers=[tier for tier in tiers if tier.accuracy >= min_accuracy],
    )


def standing(row: Row, by: Metric) -> tuple[float, ...]:
    """Lower is better. Ties go to the more accurate, then to the smaller."""
    figure: float | None = getattr(row, by.replace("-", "_"))
    first = inf if figure is None else figure if by == "parameters" else -figure
    return first, -(row.accuracy or 0), row.parameters


def _tiers(contenders: Sequence[Contender], records: Sequence[Record]) -> list[Tier]:
    """Every tier with a record, and of the others the highest that each model holds."""
    published = {record.accuracy: record for record in records}
    tiers: list[Tier] = []
    for accuracy in sorted({*TIERS, *published}, reverse=True):
        record = published.get(accuracy)
        size = attrgetter("row.trainable" if record else "parameters")
        reaching = [each for each in contenders if each.accuracy >= accuracy]
        best = min(reaching, key=lambda each: (size(each), -each.accuracy), default=None)
        if record or (best and not (tiers and tiers[-1].smallest is best.row)):
            tiers.append(Tier(accuracy, best.row if best else None, record))
    return tiers[::-1]
