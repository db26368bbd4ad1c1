"""`engine tune`."""

from pathlib import Path
from typing import Annotated

import typer

import bangforbuck
from bangforbuck.cli.output import AsJson


def tune(
    data: Annotated[str, typer.Argument(help="A folder of images, or a built-in data set.")],
    out: Annotated[Path | None, typer.Option(help="A new folder. [default: under runs/]")] = None,
    time: Annotated[str, typer.Option(help="For the whole command, such as 90s or 5m.")] = "10m",
    as_json: AsJson = False,
) -> None:
    """Find the smallest accurate network for a folder of images."""
    raise bangforbuck.UserError("the search is not in this version; use `engine train`")
