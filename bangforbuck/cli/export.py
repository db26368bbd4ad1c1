"""`engine export`."""

from pathlib import Path
from typing import Annotated

import msgspec
import typer

import bangforbuck
from bangforbuck.cli.output import AsJson, print_json, say
from bangforbuck.cli.scores import print_score
from bangforbuck.cli.shared import BackendOption, DataOption, DeviceOption, ModelArgument
from bangforbuck.engine.export.report import Export


def export(
    model: ModelArgument,
    out: Annotated[Path, typer.Option(help="A new file, ending in .onnx or .c.")],
    int8: Annotated[
        bool, typer.Option("--int8", help="Quantise, calibrating on training images.")
    ] = False,
    data: DataOption = None,
    backend: BackendOption = "auto",
    device: DeviceOption = "auto",
    as_json: AsJson = False,
) -> None:
    """Write a model as ONNX or C, and check that it predicts as the engine does."""
    found = bangforbuck.load(model, backend=backend, device=device).export(
        out, int8=int8, data=data
    )
    if not as_json:
        _print(found)
        return
    scores = {"accuracy_before": found.before, "accuracy_after": found.after}
    headline = {name: score.accuracy for name, score in scores.items() if score}
    print_json(msgspec.to_builtins(found, enc_hook=str) | headline)


def _print(found: Export) -> None:
    say(f"Wrote {found.path} ({found.bytes:,} bytes, {found.parameters:,} parameters)")
    say(f"Beside it: {', '.join(path.name for path in found.beside)}")
    images = f"images of {found.compared_on}" if found.compared_on else "generated pictures"
    say(
        f"Agreement with the engine: {found.agreement:.2%} of {found.compared:,} {images}, by "
        f"{found.ran_by}; probabilities differ by at most {found.largest_difference:.2g}"
    )
    if found.before and found.after:
        print_score("Test accuracy before int8", found.before, imbalanced=False)
        print_score("Test accuracy after int8", found.after, imbalanced=False)
    if found.ram_bytes is None:
        return
    if found.flash_bytes == found.weight_bytes:
        say(f"Flash: {found.flash_bytes:,} bytes of weights, plus code; `cc` and `size` weigh that")
    else:
        say(f"Flash: {found.flash_bytes:,} bytes, with the code as this machine compiles it")
    say(f"RAM: {found.ram_bytes:,} bytes, static, besides the caller's picture")
