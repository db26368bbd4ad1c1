"""`engine eval` and `engine predict`."""

from pathlib import Path
from typing import Annotated

import msgspec
import typer

import bangforbuck
from bangforbuck.cli.output import AsJson, note, print_json, print_table, say
from bangforbuck.cli.scores import print_score
from bangforbuck.cli.shared import BackendOption, DataOption, DeviceOption, ModelArgument
from bangforbuck.engine.errors import UserError

NOTICEABLE = 0.005  # a gap between plain and balanced accuracy


def evaluate(
    model: ModelArgument,
    data: DataOption = None,
    backend: BackendOption = "auto",
    device: DeviceOption = "auto",
    as_json: AsJson = False,
) -> None:
    """Score a model on the test split, or on every image that it has not seen."""
    found = bangforbuck.load(model, backend=backend, device=device).evaluate(data)
    if as_json:
        document = msgspec.to_builtins(found)
        print_json(document.pop("score") | document)
        return
    score = found.score
    uneven = abs(score.accuracy - score.balanced_accuracy) > NOTICEABLE
    print_score(f"Accuracy on {found.dataset}", score, uneven)
    if found.seen:
        say(f"Left out {found.seen:,} images that the model was trained or validated on")
    for name, images in found.unknown_classes.items():
        say(f"Left out {images:,} images of {name}, a class that the model does not have")
    if found.skipped:
        say(f"Skipped {len(found.skipped):,} files; `engine check` gives the reasons")


def predict(
    model: ModelArgument,
    paths: Annotated[list[Path], typer.Argument(help="Image files, and folders of them.")],
    backend: BackendOption = "auto",
    device: DeviceOption = "auto",
    as_json: AsJson = False,
) -> None:
    """Name the class of each image. The status is 1 if any could not be read."""
    predictions = bangforbuck.load(model, backend=backend, device=device).predict(paths)
    if not predictions:
        raise UserError(f"there are no images in {paths[0]}; give image files, or their folder")
    failures = [each for each in predictions if each.error]
    if as_json:
        print_json(
            [
                {"path": each.path, "error": each.error}
                if each.error
                else {"path": each.path, "label": each.label, "confidence": each.confidence}
                for each in predictions
            ]
        )
    elif rows := [(p.path, p.label, f"{p.confidence:.1%}") for p in predictions if not p.error]:
        print_table(("Image", "Label", "Confidence"), rows, "llr")
    for failure in failures:
        note(f"error: {failure.path}: {failure.error}")
    if failures:
        raise typer.Exit(1)
