"""`engine check`."""

import sys
from typing import Annotated

import typer

from bangforbuck.cli.output import AsJson, print_json, print_table, say

Data = Annotated[
    str, typer.Argument(help="A folder of images, or digits, mnist, fashion-mnist or cifar10.")
]


def check(data: Data, as_json: AsJson = False) -> None:
    """Show what training would see in a data set, and every file that it would skip."""
    from rich.console import Console
    from rich.progress import Progress

    from bangforbuck.engine.data.loading import describe
    from bangforbuck.engine.data.summary import overview, summarise

    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not sys.stderr.isatty()) as bar:
        task = bar.add_task("Reading images", total=None)
        survey = describe(
            data, progress=lambda done, total: bar.update(task, completed=done, total=total)
        )
    summary = summarise(survey)
    if as_json:
        print_json(summary)
        return
    for line in overview(summary):
        say(line)
    say()
    rows = [[name, *map("{:,}".format, row.values())] for name, row in summary.counts.items()]
    print_table(["Class", *summary.splits], rows, "lrrr")
    if summary.conflicts:
        say()
        print_table(
            ["One picture, several labels"], [[", ".join(c)] for c in summary.conflicts], "l"
        )
    if summary.skipped:
        say()
        print_table(["Skipped", "Reason"], [[s.path, s.reason] for s in summary.skipped], "ll")
