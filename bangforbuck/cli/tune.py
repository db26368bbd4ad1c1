"""`engine tune`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from bangforbuck.cli.output import AsJson, print_json, print_table, say
from bangforbuck.cli.scores import print_score
from bangforbuck.cli.shared import BackendOption, DeviceOption, PrecisionOption
from bangforbuck.cli.training import result_document
from bangforbuck.engine.folder import REPORT
from bangforbuck.engine.tuning.goal import Method

if TYPE_CHECKING:
    from bangforbuck.search import Tuned


def tune(
    data: Annotated[str, typer.Argument(help="A folder of images, or a built-in data set.")],
    out: Annotated[Path | None, typer.Option(help="A new folder. [default: under runs/]")] = None,
    time: Annotated[str, typer.Option(help="For the whole command, such as 90s or 5m.")] = "10m",
    max_params: Annotated[
        str | None, typer.Option(metavar="N", help="The most parameters, such as 3000 or 3k.")
    ] = None,
    max_macs: Annotated[
        str | None, typer.Option(metavar="N", help="The most multiply-accumulates, such as 2M.")
    ] = None,
    max_ram: Annotated[
        str | None, typer.Option(metavar="BYTES", help="The peak of int8 activations, like 64KB.")
    ] = None,
    min_accuracy: Annotated[
        str | None, typer.Option(metavar="A", help="Take the smallest with this: 0.95 or 95%.")
    ] = None,
    method: Annotated[Method, typer.Option(help="pnp is Neary and Allan's search.")] = "default",
    seed: Annotated[int, typer.Option(help="Of the weights, batches and augmentation.")] = 0,
    workers: Annotated[
        int | None, typer.Option(help="Trials at a time. [default: 1 a core, 4 a GPU]")
    ] = None,
    ray: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run the trials on this Ray cluster.")
    ] = None,
    backend: BackendOption = "auto",
    device: DeviceOption = "auto",
    precision: PrecisionOption = "auto",
    as_json: AsJson = False,
) -> None:
    """Find the smallest accurate network for a folder of images.

    With limits, it is the most accurate within them. With none, it is the smallest within half a
    point of the best.
    """
    from bangforbuck import search

    tuned = search.tune(
        data, out=out, time=time, max_params=max_params, max_macs=max_macs, max_ram=max_ram,
        min_accuracy=min_accuracy, method=method, seed=seed, workers=workers, ray=ray,
        backend=backend, device=device, precision=precision,
    )  # fmt: skip
    print_search(tuned, as_json)


def print_search(tuned: Tuned, as_json: bool) -> None:
    findings, result = tuned.findings, tuned.result
    chosen, imbalanced = findings.chosen, result.data.imbalanced
    if as_json:
        search = {name: getattr(findings, name) for name in findings.__struct_fields__}
        print_json({**result_document(tuned.path, result), "ram": chosen.ram, **search})
        return
    if findings.progression:
        print_table(
            ["Trial", "Filter sizes", "Filters", "Dense", "Validation"],
            [
                [row.trial, row.filter_sizes, row.filters, row.dense, f"{row.accuracy:.2%}"]
                for row in findings.progression
            ],
            "rlllr",
        )
        say()
    balanced = " (balanced)" * imbalanced
    print_table(
        ["", "Parameters", "MACs", "RAM", "Validation", "Score", f"Test{balanced}", "Folder"],
        [
            [
                "chosen" * point.chosen,
                *(f"{count:,}" for count in (point.parameters, point.macs, point.ram)),
                *(f"{share:.2%}" for share in (point.val_accuracy, point.val_score)),
                f"{point.balanced_accuracy if imbalanced else point.accuracy:.2%}",
                point.path,
            ]
            for point in findings.frontier
        ],
        "lrrrrrrl",
    )
    say()
    print_score(f"Test accuracy on {result.data.name}", result.test, imbalanced)
    if wanted := findings.request.goal.min_accuracy:
        if not findings.reached:
            say(
                f"No model reached {wanted:.2%}. This is the best, with {chosen.val_accuracy:.2%} "
                "on validation data; try more --time, more images or wider limits."
            )
        elif (chosen.balanced_accuracy if imbalanced else chosen.accuracy) < wanted:
            say(f"It reached {wanted:.2%} on validation data, but not on the test images.")
    failed = f" ({findings.failed:,} failed)" if findings.failed else ""
    say(
        f"{chosen.parameters:,} parameters, from {findings.trials:,} trials{failed} in "
        f"{findings.seconds:,.0f} seconds, saved in {tuned.path}; see {tuned.path / REPORT}"
    )
