"""The list of commands, and turning every expected failure into one line."""

import io
import sys
from typing import Annotated

import typer

from bangforbuck.cli import inference, show, training
from bangforbuck.cli.output import note, say
from bangforbuck.engine.errors import UserError

app = typer.Typer(add_completion=False, no_args_is_help=True, rich_markup_mode=None)
for command in (
    training.train,
    training.resume,
    inference.predict,
    show.show,
):
    app.command()(command)
app.command("eval")(inference.evaluate)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        say(f"bangforbuck {version('bangforbuck')}")
        raise typer.Exit


@app.callback()
def engine(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Train, shrink and rank small image classifiers."""


def run(arguments: list[str]) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a console may lack a name's letters
    try:
        typer.main.get_command(app).main(arguments, "engine")
    except SystemExit as end:
        return int(end.code or 0)
    except (UserError, OSError) as error:
        note(f"error: {_explain(error)}")
        return 1
    return 0


def _explain(error: Exception) -> str:
    if not isinstance(error, OSError) or not error.strerror:
        return str(error)
    remedy = "check the path and its permissions"
    if "space" in error.strerror or "quota" in error.strerror or "too large" in error.strerror:
        remedy = "free some space; `engine resume` goes on from a run's last checkpoint"
    return f"{error.filename or 'a file'}: {error.strerror}; {remedy}"
