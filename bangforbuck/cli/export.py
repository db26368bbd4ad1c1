"""`engine export`."""

from pathlib import Path
from typing import Annotated

import typer

import bangforbuck
from bangforbuck.cli.output import AsJson, print_json
from bangforbuck.cli.shared import DataOption, ModelArgument


def export(
    model: ModelArgument,
    out: Annotated[Path, typer.Option(help="A new file, ending in .onnx or .c.")],
    int8: Annotated[bool, typer.Option("--int8", help="Quantise, by training images.")] = False,
    data: DataOption = None,
    as_json: AsJson = False,
) -> None:
    """Write a model as ONNX or C, and check that it predicts as the engine does."""
    print_json(bangforbuck.load(model).export(out, int8=int8, data=data))
