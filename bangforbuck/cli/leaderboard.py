"""`engine leaderboard`."""

from pathlib import Path
from typing import Annotated

import typer

from bangforbuck.cli.output import AsJson, note
from bangforbuck.leaderboard.choices import Format, Metric


def leaderboard(
    paths: Annotated[
        list[Path] | None,
        typer.Argument(help="Folders to look for models in. Without any: the zoo and ./runs."),
    ] = None,
    by: Annotated[Metric, typer.Option(help="What to rank by.")] = "bang-for-buck",
    min_accuracy: Annotated[
        float, typer.Option(help="Leave out models below this fraction, such as 0.9.")
    ] = 0.0,
    form: Annotated[Format, typer.Option("--format", help="How to print it.")] = "table",
    as_json: AsJson = False,
) -> None:
    """Rank models by accuracy per parameter."""
    from bangforbuck.leaderboard.board import leaderboard

    board = leaderboard(*(paths or ()), by=by, min_accuracy=min_accuracy)
    print(board.render("json" if as_json else form), end="")
    for path, reason in board.skipped.items():
        note(f"skipped {path}: {reason}")
