"""A ranking's plot, with published figures beside the measured ones."""

from collections.abc import Iterable

from markupsafe import Markup

from bangforbuck.engine.report.chart import GREY, ORANGE, Style
from bangforbuck.engine.report.frontier import Dot, frontier_plot
from bangforbuck.leaderboard.ranking import Ranking
from bangforbuck.leaderboard.records import labelled
from bangforbuck.leaderboard.rows import Row


def ranking_plot(
    ranking: Ranking, reported: Iterable[Row], width: int = 1100, height: int = 400
) -> Markup:
    """Nothing, where no model has a rank."""
    dots = [
        Dot(row.name, row.parameters, row.accuracy, row.interval)
        for row in ranking.rows
        if row.rank and row.accuracy
    ]
    if not dots:
        return Markup()
    # The legend names the original, since the ranking may be of a copy.
    source = Style(f"reported on {ranking.standard}", GREY, "ring", radius=3.5)
    holder = Style(f"record on {ranking.standard}", ORANGE, "diamond", radius=5.5)
    quoted = [
        Dot(
            f"record at {record.accuracy * 100:g}%",
            record.trainable,
            record.accuracy,
            quoted=holder,
        )
        for _, _, record in ranking.tiers
        if record
    ] + [
        Dot(row.paths[0], row.parameters, row.accuracy, quoted=source)
        for row in reported
        if row.dataset == ranking.standard and row.accuracy
    ]
    title = f"Test accuracy on {labelled(ranking.dataset)}"
    return frontier_plot(dots + quoted, title, width, height)
