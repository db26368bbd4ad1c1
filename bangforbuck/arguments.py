"""Lengths of time as people type them, and the command that repeats a call."""

import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from bangforbuck.engine.errors import UserError

_AMOUNT = re.compile(
    r"(\d+\.?\d*|\.\d+)\s*(?:(h)(?:ours?|rs?)?|(m)(?:in(?:ute)?s?)?|(s)(?:ec(?:ond)?s?)?)\s*"
)
_SECONDS = {"h": 3600, "m": 60, "s": 1}


def seconds_in(duration: str | float) -> float:
    """A number is seconds. Text needs its unit, since a bare 5 may mean seconds or minutes."""
    if not isinstance(duration, str):
        return float(duration)
    text = duration.strip().lower()
    if not text or _AMOUNT.sub("", text):
        raise UserError(f"{duration!r} is not a length of time; write it like 90s, 5m or 1h30m")
    return sum(float(number) * _SECONDS["".join(unit)] for number, *unit in _AMOUNT.findall(text))


def command_line(verb: str, subject: object, **options: object) -> str:
    """Options that are None or "auto" are left out, and a list repeats its option."""
    words = ["engine", verb, _word(subject)]
    for name, given in options.items():
        for value in given if isinstance(given, list) else [given]:
            if value is not None and _word(value) != "auto":
                words += [f"--{name.replace('_', '-')}", _word(value)]
    return shlex.join(words).encode(errors="replace").decode()


def _word(value: object) -> str:
    if isinstance(value, float):
        return f"{value:g}"
    is_arrays = isinstance(value, Sequence) and not isinstance(value, str | Path)
    return "ARRAYS" if is_arrays else str(value)
