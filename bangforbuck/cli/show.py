"""`engine show`."""

from typing import Annotated

import msgspec
import typer

from bangforbuck.cli.output import AsJson, print_json, print_table, say


def show(
    model: Annotated[
        str | None, typer.Argument(help="A model folder, or zoo/NAME. Without one, list the zoo.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Print a model's layers, size, recipe, source and measured result."""
    from bangforbuck.engine.description import describe_recipe
    from bangforbuck.zoo.summary import summarise

    if model is None:
        _list_zoo(as_json)
        return
    summary = summarise(model)
    spec, counts, result = summary.spec, summary.counts, summary.result
    if as_json:
        about = {"name": summary.name, "trained": summary.trained, "result": result, "spec": spec}
        print_json(msgspec.structs.asdict(counts) | about)
        return
    say(f"{summary.name}: {spec.description}".removesuffix(": "))
    say()
    rows = [
        (row.name, row.type, row.output, f"{row.parameters:,}", f"{row.macs:,}")
        for row in counts.layers
    ]
    headers = ("Layer", "Type", "Output", "Parameters", "Multiply-accumulates")
    print_table(headers, [("input", "", spec.input.seen, "", ""), *rows], "llrrr")
    say()
    lines = {
        "Parameters": f"{counts.parameters:,} ({counts.trainable:,} trainable)",
        "Cost": f"{counts.macs:,} multiply-accumulates"
        + (
            f" a crop, {counts.macs_per_prediction:,} for all"
            if spec.input.views != "centre"
            else ""
        ),
        "Memory": f"{counts.peak_activations:,} bytes of int8 activations at the peak",
        "Data": spec.train.data or "none named; give --data",
        **describe_recipe(spec),
        "Source": " ".join(filter(None, (spec.source.title, spec.source.url))),
        "Reported": summary.reported,
        "Measured": summary.measured,
        "Departures": "; ".join(result.training.departures) if result and result.training else "",
        "Weights": "included" if summary.trained else f"none; `{summary.command}` makes them",
    }
    for title, line in lines.items():
        if line:
            say(f"{title:<13} {line}")
    for number, assumption in enumerate(spec.source.assumptions):
        say(f"{'' if number else 'Assumptions':<13} - {assumption}")


def _list_zoo(as_json: bool) -> None:
    from bangforbuck.zoo import entries
    from bangforbuck.zoo.summary import summarise

    summaries = [summarise(folder) for folder in entries().values()]
    if as_json:
        print_json(
            [
                {
                    "name": f"zoo/{each.name}",
                    "description": each.spec.description,
                    "parameters": each.counts.parameters,
                    "reported": each.spec.source.reported,
                    "accuracy": each.result.test.accuracy if each.result else None,
                    "dataset": each.result.data.name if each.result else None,
                    "trained": each.trained,
                }
                for each in summaries
            ]
        )
        return
    rows = [
        (
            f"zoo/{each.name}",
            f"{each.counts.parameters:,}",
            each.reported.partition(" (")[0],
            each.measured.partition(" (")[0],
            "yes" if each.trained else "no",
        )
        for each in summaries
    ]
    print_table(("Model", "Parameters", "Reported", "Measured", "Weights"), rows, "lrlll")
