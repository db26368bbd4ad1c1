"""The whole leaderboard: a ranking for each set of test images, and what cannot be ranked."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

from bangforbuck.engine.errors import UserError
from bangforbuck.leaderboard.choices import Format, Metric
from bangforbuck.leaderboard.finding import find_models
from bangforbuck.leaderboard.ranking import Ranking, rank, standing
from bangforbuck.leaderboard.rows import Row, Run, unmeasured_rows


@dataclass(frozen=True)
class Leaderboard:
    by: Metric
    rankings: list[Ranking]
    reported: list[Row]  # sources' own figures, which were not measured here
    unmeasured: list[Row]
    skipped: dict[str, str]  # damaged and unfinished folders, with the reason

    @property
    def rows(self) -> list[Row]:
        measured = [row for ranking in self.rankings for row in ranking.rows]
        return [*measured, *self.reported, *self.unmeasured]

    def render(self, form: Format = "table") -> str:
        from bangforbuck.leaderboard.formats import FORMATS

        _require_choice("format", form, get_args(Format))
        return FORMATS[form](self)

    def __str__(self) -> str:
        return self.render()


def leaderboard(
    *paths: str | Path, by: Metric = "bang-for-buck", min_accuracy: float = 0.0
) -> Leaderboard:
    """Rank the models under `paths`, or without any, those of the zoo and of ./runs."""
    _require_choice("order", by, get_args(Metric))
    if not 0 <= min_accuracy <= 1:
        raise UserError(f"an accuracy of {min_accuracy:g} is no fraction; write 90% as 0.9")
    findings = find_models(paths)
    groups: dict[str, list[Run]] = defaultdict(list)
    for name, in_zoo, result, _ in findings.models:
        if result:
            groups[result.data.test_fingerprint].append(Run(name, in_zoo, result))
    rankings = [rank(runs, by, min_accuracy) for runs in sorted(groups.values(), key=_place)]
    others = [
        row for row in unmeasured_rows(findings.models) if (row.accuracy or 0) >= min_accuracy
    ]
    reported = [row for row in others if row.kind == "reported"]
    return Leaderboard(
        by,
        [ranking for ranking in rankings if ranking.rows],
        sorted(reported, key=lambda row: (str(row.dataset).lower(), standing(row, by))),
        [row for row in others if row.kind == "unmeasured"],
        findings.skipped,
    )


def _place(runs: list[Run]) -> tuple[bool, str]:
    """The user's own data comes first."""
    return all(run.in_zoo for run in runs), runs[0].result.data.name.lower()


def _require_choice(subject: str, given: str, choices: tuple[str, ...]) -> None:
    if given not in choices:
        raise UserError(f"there is no {subject} {given!r}; use one of {', '.join(choices)}")
