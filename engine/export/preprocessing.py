"""What a user states about an ONNX file that does not describe itself. It imports no numpy."""

import json
import math
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from bangforbuck.engine.errors import UserError

Layout = Literal["nchw", "nhwc"]
Colours = Literal["rgb", "bgr"]
Numbers = str | float | Sequence[float]


@dataclass(frozen=True, kw_only=True)
class Preprocessing:
    """The file's input is (pixel · white / 255 − mean) / std. Text is as on the command line."""

    labels: str | Path | Sequence[str] | None = None  # in the order of the outputs, or their file
    white: float | None = None  # a white pixel before `mean` and `std`: 1 or 255, as a rule
    mean: Numbers | None = None  # one, or one for each channel, in the order of `colours`
    std: Numbers | None = None
    colours: Colours | None = None
    size: str | tuple[int, int] | None = None  # height and width, if the file leaves them open
    layout: Layout | None = None  # if its input's shape allows both

    @property
    def says_anything(self) -> bool:
        return any(value is not None for value in vars(self).values())


def read_labels(given: str | Path | Sequence[str]) -> list[str]:
    """From a list, names between commas, or a file with a JSON list or one name a line."""
    # Unlike Path.exists, this takes a list of names that is too long to be a path.
    if isinstance(given, str | Path) and os.path.lexists(path := Path(given).expanduser()):
        try:
            text = path.read_text(encoding="utf-8-sig")
            is_json = path.suffix.lower() == ".json" or re.match(r'\s*\[\s*["\d]', text)
            found = json.loads(text) if is_json else [x for x in text.splitlines() if x.strip()]
        except (ValueError, RecursionError) as error:
            raise UserError(f"{path} is not UTF-8 text or valid JSON ({error}); mend it") from None
        return as_labels(found, str(path))
    if isinstance(given, Path) or (isinstance(given, str) and "," not in given):
        raise UserError(f"there is no file {given}; give --labels a file, or names between commas")
    return as_labels(given.split(",") if isinstance(given, str) else list(given), "--labels")


def as_labels(found: object, source: str) -> list[str]:
    if not isinstance(found, list) or not all(isinstance(x, str | int) for x in found):
        raise UserError(f"{source} is not a list of names; list them in the order of the outputs")
    labels = [str(label).strip() for label in found]
    if not all(label and "\0" not in label for label in labels):
        raise UserError(f"{source} has an empty name, or is not UTF-8 text; name every output")
    return labels


def read_numbers(given: Numbers, option: str, channels: int) -> list[float]:
    parts = given.strip("[]() ").split(",") if isinstance(given, str) else given
    try:
        numbers = [float(part) for part in (parts if hasattr(parts, "__iter__") else [parts])]
    except ValueError:
        numbers = []
    if len(numbers) not in (1, channels) or not all(map(math.isfinite, numbers)):
        each = f", or {channels} between commas" if channels > 1 else ""
        raise UserError(f"{option} cannot be {given}; give one number such as 0.5{each}")
    return numbers


def read_size(given: str | tuple[int, int]) -> tuple[int, int]:
    text = given if isinstance(given, str) else "x".join(map(str, given))
    match = re.fullmatch(r"\s*([1-9]\d{0,3})\s*(?:[x×,]\s*([1-9]\d{0,3})\s*)?", text.lower())
    if not match:
        raise UserError(f"--size cannot be {given}; give height and width, such as 224x224")
    return int(match[1]), int(match[2] or match[1])
