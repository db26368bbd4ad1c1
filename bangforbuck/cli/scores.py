"""A score in words."""

from bangforbuck.cli.output import say
from bangforbuck.engine.result import Score


def print_score(title: str, score: Score, imbalanced: bool) -> None:
    low, high = score.interval
    say(
        f"{title}: {score.accuracy:.2%} ({score.correct:,} of {score.total:,}; "
        f"95% interval {low:.1%} to {high:.1%})"
    )
    if imbalanced:
        say(
            f"Balanced accuracy: {score.balanced_accuracy:.2%}; "
            f"the worst class's recall is {score.worst_recall:.1%}"
        )
