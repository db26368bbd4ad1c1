"""The list of commands, and turning every expected failure into one line."""

import io
import sys
from importlib import import_module
from typing import Annotated

import typer

from bangforbuck.cli.output import note, say
from bangforbuck.engine.errors import UserError

COMMANDS = {  # the module in this package, and its function
    "train": ("training", "train"),
    "resume": ("training", "resume"),
    "tune": ("tune", "tune"),
    "leaderboard": ("leaderboard", "leaderboard"),
    "eval": ("inference", "evaluate"),
    "predict": ("inference", "predict"),
    "check": ("check", "check"),
    "show": ("show", "show"),
    "export": ("export", "export"),
    "doctor": ("doctor", "doctor"),
    "bench": ("bench", "bench"),
}


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        say(f"bangforbuck {version('bangforbuck')}")
        raise typer.Exit


def engine(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Train, shrink and rank small image classifiers."""


def _app_for(arguments: list[str]) -> typer.Typer:
    """Only the command that is asked for is imported, so no other can slow it down."""
    app = typer.Typer(
        callback=engine, add_completion=False, no_args_is_help=True, rich_markup_mode=None
    )
    for name in [name for name in arguments[:1] if name in COMMANDS] or COMMANDS:
        module, function = COMMANDS[name]
        app.command(name)(getattr(import_module(f"bangforbuck.cli.{module}"), function))
    return app


def run(arguments: list[str]) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a console may lack a name's letters
    try:
        typer.main.get_command(_app_for(arguments)).main(arguments, "engine")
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
