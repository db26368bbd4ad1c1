"""`engine bench`."""

from pathlib import Path
from typing import Annotated

import typer

from bangforbuck.cli.output import AsJson, note, print_json, print_table, say
from bangforbuck.cli.shared import BackendOption, DeviceOption, PrecisionOption
from bangforbuck.engine.bench.plan import Case, Clock, CompileMode, Plan
from bangforbuck.engine.bench.rows import ENGINE, Row, saving, three_digits, with_spread
from bangforbuck.engine.options import Hardware
from bangforbuck.zoo import find_model

USUAL_MODELS = ["zoo/blog_cifar", "zoo/asl_linguist"]


def bench(
    models: Annotated[
        list[str] | None,
        typer.Argument(help=f"Model folders, or zoo/NAME. [default: {' '.join(USUAL_MODELS)}]"),
    ] = None,
    cases: Annotated[
        list[Case] | None,
        typer.Option("--case", help="What to time; may be repeated. [default: step, inference]"),
    ] = None,
    compile: Annotated[
        CompileMode, typer.Option(help="The peer's torch.compile mode. Auto is off on a CPU.")
    ] = "auto",
    seconds: Annotated[float, typer.Option(help="Of samples, for each row.")] = Plan().seconds,
    steps: Annotated[int | None, typer.Option(help="The length of a whole job.")] = None,
    data: Annotated[
        Path | None, typer.Option(help="Images for the folder case. [default: synthetic]")
    ] = None,
    clock: Annotated[Clock, typer.Option(help="CPU time suits a busy machine.")] = "wall",
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Change the specs: train.batch=256."),
    ] = None,
    out: Annotated[Path | None, typer.Option(help="A new file for the rows as they come.")] = None,
    backend: BackendOption = "auto",
    device: DeviceOption = "auto",
    precision: PrecisionOption = "auto",
    as_json: AsJson = False,
) -> None:
    """Time the engine against the fastest PyTorch here. The status is 1 if the engine failed."""
    folders = [find_model(model) for model in models or USUAL_MODELS]
    plan = Plan(
        cases=tuple(dict.fromkeys(cases or Plan().cases)),
        hardware=Hardware(backend=backend, device=device, precision=precision),
        compile=compile, clock=clock, seconds=seconds, steps=steps, data=data,
        settings=tuple(settings or ()),
    )  # fmt: skip
    from bangforbuck.engine.bench.suite import benchmark

    coming = benchmark(folders, plan)
    rows = []
    for row in saving(coming, out) if out else coming:
        rows.append(row)
        note(f"{row.model}, {row.case}: {_ratio(row) or 'no comparison'}")
        for name, reason in row.failures.items():
            note(f"  {name} failed: {reason}")
    if as_json:
        print_json(rows)
    elif rows:
        _print_rows(rows)
    if any(row.engine_ms is None for row in rows):
        raise typer.Exit(1)


def _ratio(row: Row) -> str:
    return f"{row.speedup:.2f}×" if row.speedup else ""


def _print_rows(rows: list[Row]) -> None:
    columns = {
        "Model": [row.model for row in rows],
        "Case": [row.case for row in rows],
        "Engine": [with_spread(row.timings.get(ENGINE)) or "failed" for row in rows],
        "Peer": [with_spread(row.timings.get(row.peer or "")) for row in rows],
        "Speed-up": [_ratio(row) for row in rows],
        "Plain eager": [three_digits(row.eager_ms) for row in rows],
        "Compiled": [three_digits(row.compiled_ms) for row in rows],
        "Limit": [three_digits(row.limit_ms) for row in rows],
        "Fastest peer": [row.peer or "" for row in rows],
    }
    shown = {title: cells for title, cells in columns.items() if any(cells)}
    align = "".join("l" if title in ("Model", "Case", "Fastest peer") else "r" for title in shown)
    print_table(list(shown), zip(*shown.values(), strict=True), align)
    machine = rows[0].machine
    say()
    say(f"Milliseconds of {rows[0].clock} time: medians ± half the interquartile range.")
    say(
        f"{machine.hardware}, CPU threads: {machine.threads}, the {machine.backend} backend, "
        f"training in {machine.precision}, torch {machine.versions.get('torch')}."
    )
