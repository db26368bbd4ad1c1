"""The command line of the prediction script, which `script` joins to the sources it imports."""

import argparse
import json
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from bangforbuck.engine.data.pictures import UnreadablePicture, read_picture
from bangforbuck.engine.export.runtime import OnnxModel, open_session


def predict(model: OnnxModel, paths: Iterable[Path]) -> Iterator[dict[str, Any]]:
    for path in paths:
        try:
            pixels = read_picture(path, model.size, model.channels, model.levels)
        except UnreadablePicture as error:
            yield {"path": str(path), "error": str(error)}
            continue
        probabilities = model(pixels[np.newaxis])[0]
        label, confidence = model.labels[probabilities.argmax()], float(probabilities.max())
        yield {"path": str(path), "label": label, "confidence": confidence}


def files_in(paths: Iterable[Path]) -> Iterator[Path]:
    for path in paths:
        if path.is_dir():
            yield from files_in(each for each in sorted(path.iterdir()) if each.name[0] != ".")
        else:
            yield path


def main(exported: Path) -> int:
    parser = argparse.ArgumentParser(description="Name the class of each image.")
    parser.add_argument("paths", nargs="+", type=Path, help="image files, and folders of them")
    parser.add_argument("--model", type=Path, default=exported, help="the exported ONNX file")
    parser.add_argument("--json", action="store_true", help="print one JSON document")
    arguments = parser.parse_args()
    if not arguments.model.is_file():
        parser.error(f"there is no file {arguments.model}; give its place with --model")
    found = list(predict(OnnxModel(open_session(arguments.model)), files_in(arguments.paths)))
    if arguments.json:
        print(json.dumps(found, indent=2))
    for each in found:
        if "error" in each:
            print(_plain(f"error: {each['path']}: {each['error']}"), file=sys.stderr)
        elif not arguments.json:
            print(
                _plain(each["path"]), _plain(each["label"]), f"{each['confidence']:.4f}", sep="\t"
            )
    return int(any("error" in each for each in found))


def _plain(text: str) -> str:
    """A name must not drive the terminal, or break its line in two."""
    return text if text.isprintable() else ascii(text)[1:-1]
