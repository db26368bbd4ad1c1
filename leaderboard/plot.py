"""A ranking's plot, with published figures beside the measured ones."""

from collections.abc import Iterable

from markupsafe import Markup

from bangforbuck.engine.report.chart import GREY, ORANGE, Style
from bangforbuck.engine.report.frontier import Dot, frontier_plot
from bangforbuck.leaderboard.ranking import Ranking
from bangforbuck.leaderboard.rows import Row

REPORTED = Style("reported", GREY, "ring", radius=3.5)
RECORD = Style("published record", ORANGE, "diamond", radius=5.5)


def ranking_plot(
    ranking: Ranking, reported: Iterable[Row], width: int = 1100, height: int = 400
) -> Markup:
    """Nothing, where no model has a rank."""
    dots = [
        Dot(row.name.removeprefix("zoo/"), row.parameters, row.accuracy, row.interval)
        for row in ranking.rows
        if row.rank and row.accuracy
    ]
    if not dots:
        return Markup()
    quoted = [
        Dot(
            f"record at {record.accuracy * 100:g}%",
            record.trainable,
            record.accuracy,
            quoted=RECORD,
        )
        for _, _, record in ranking.tiers
        if record
    ] + [
        Dot(row.paths[0].removeprefix("zoo/"), row.parameters, row.accuracy, quoted=REPORTED)
        for row in reported
        if row.dataset == ranking.standard and row.accuracy
    ]
    title = f"Test accuracy on {ranking.dataset}"
    if quoted and ranking.standard != ranking.dataset:
        title += f" (published figures: on {ranking.standard})"
    return frontier_plot(dots + quoted, title, width, height)
