"""`engine train` and `engine resume`."""

from pathlib import Path
from typing import Annotated

import msgspec
import typer

import bangforbuck
from bangforbuck.cli.output import AsJson, print_json, say
from bangforbuck.cli.scores import print_score
from bangforbuck.cli.shared import (
    BACKEND,
    DEVICE,
    PRECISION,
    BackendOption,
    DataOption,
    DeviceOption,
    ModelArgument,
    PrecisionOption,
)
from bangforbuck.engine.folder import REPORT
from bangforbuck.engine.options import BackendName, Precision
from bangforbuck.engine.result import Result


def train(
    model: ModelArgument,
    data: DataOption = None,
    out: Annotated[Path | None, typer.Option(help="A new folder. [default: under runs/]")] = None,
    epochs: Annotated[float | None, typer.Option(help="Fit the schedule into these.")] = None,
    steps: Annotated[int | None, typer.Option(help="Or into these.")] = None,
    time: Annotated[str | None, typer.Option(help="Or into a time, such as 90s or 5m.")] = None,
    seed: Annotated[int, typer.Option(help="Of the weights, batches and augmentation.")] = 0,
    backend: BackendOption = "auto",
    device: DeviceOption = "auto",
    precision: PrecisionOption = "auto",
    init: Annotated[str | None, typer.Option(help="Start from this model's weights.")] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Change the spec: train.rate=0.01."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Train a model from fresh weights, into a new folder."""
    trained = bangforbuck.train(
        model, data, out=out, epochs=epochs, steps=steps, time=time, seed=seed, backend=backend,
        device=device, precision=precision, init=init, settings=settings or (),
    )  # fmt: skip
    print_result(trained.path, trained.result, as_json)


def resume(
    folder: Annotated[Path, typer.Argument(help="The folder of a run that was interrupted.")],
    data: DataOption = None,
    backend: Annotated[BackendName | None, BACKEND] = None,
    device: Annotated[str | None, DEVICE] = None,
    precision: Annotated[Precision | None, PRECISION] = None,
    as_json: AsJson = False,
) -> None:
    """Finish an interrupted run or search. Give --data if the images have moved."""
    from bangforbuck.cli.tune import print_search
    from bangforbuck.search import Tuned

    trained = bangforbuck.resume(folder, data, backend=backend, device=device, precision=precision)
    if isinstance(trained, Tuned):
        print_search(trained, as_json)
    else:
        print_result(trained.path, trained.result, as_json)


def result_document(path: Path, result: Result) -> dict[str, object]:
    headline = {
        "path": str(path),
        "accuracy": result.test.accuracy,
        "balanced_accuracy": result.test.balanced_accuracy,
        "loss": result.training.loss if result.training else None,
        "backend": result.machine.backend,
    }
    return {**headline, **msgspec.to_builtins(result)}


def print_result(path: Path, result: Result, as_json: bool) -> None:
    if as_json:
        print_json(result_document(path, result))
        return
    print_score(f"Test accuracy on {result.data.name}", result.test, result.data.imbalanced)
    others = {"training": result.train, "validation": result.val, "centre crop": result.centre_crop}
    say(", ".join(f"{name} {score.accuracy:.2%}" for name, score in others.items() if score))
    say(f"{result.parameters:,} parameters, saved in {path}; see {path / REPORT}")
