"""`engine eval` and `engine predict`."""

from pathlib import Path
from typing import Annotated

import msgspec
import typer

import bangforbuck
from bangforbuck.cli.output import AsJson, note, print_json, print_table, say
from bangforbuck.cli.scores import print_score
from bangforbuck.cli.shared import BackendOption, DataOption, DeviceOption
from bangforbuck.engine.errors import UserError
from bangforbuck.engine.export.preprocessing import Colours, Layout

NOTICEABLE = 0.005  # a gap between plain and balanced accuracy

ModelArgument = Annotated[str, typer.Argument(help="A model folder, zoo/NAME or an ONNX file.")]
FOREIGN = "For an ONNX file from elsewhere:"
Labels = Annotated[
    str | None,
    typer.Option(help=f"{FOREIGN} its classes in order, as A,B,C or a file of one a line."),
]
White = Annotated[
    float | None,
    typer.Option(help="1 or 255. Its input is (pixel * white / 255 - mean) / std."),
]
Mean = Annotated[str | None, typer.Option(help="One number, or one a channel: 0.49,0.48,0.45.")]
Std = Annotated[str | None, typer.Option(help="Likewise.")]
ColourOrder = Annotated[Colours | None, typer.Option(help="The order of its channels.")]
ImageSize = Annotated[str | None, typer.Option(help="HEIGHTxWIDTH, if it leaves them open.")]
AxisOrder = Annotated[Layout | None, typer.Option(help="If its input's shape fits both.")]


def evaluate(
    model: ModelArgument,
    data: DataOption = None,
    out: Annotated[
        Path | None, typer.Option(help="A new folder, to put an ONNX file on the leaderboard.")
    ] = None,
    backend: BackendOption = "auto",
    device: DeviceOption = "auto",
    labels: Labels = None,
    white: White = None,
    mean: Mean = None,
    std: Std = None,
    colours: ColourOrder = None,
    size: ImageSize = None,
    layout: AxisOrder = None,
    as_json: AsJson = False,
) -> None:
    """Score a model on the test split, or on every image that it has not seen."""
    classifier = bangforbuck.load(
        model, backend=backend, device=device, labels=labels, white=white, mean=mean, std=std,
        colours=colours, size=size, layout=layout,
    )  # fmt: skip
    found = classifier.evaluate(data, out=out)
    if as_json:
        document = msgspec.to_builtins(found)
        print_json(document.pop("score") | document | ({"path": out} if out else {}))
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
    say(f"{found.parameters:,} parameters" + (f", saved in {out}" if out else ""))


def predict(
    model: ModelArgument,
    paths: Annotated[list[Path], typer.Argument(help="Image files, and folders of them.")],
    backend: BackendOption = "auto",
    device: DeviceOption = "auto",
    labels: Labels = None,
    white: White = None,
    mean: Mean = None,
    std: Std = None,
    colours: ColourOrder = None,
    size: ImageSize = None,
    layout: AxisOrder = None,
    as_json: AsJson = False,
) -> None:
    """Name the class of each image. The status is 1 if any could not be read."""
    classifier = bangforbuck.load(
        model, backend=backend, device=device, labels=labels, white=white, mean=mean, std=std,
        colours=colours, size=size, layout=layout,
    )  # fmt: skip
    predictions = classifier.predict(paths)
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
