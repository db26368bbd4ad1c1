"""The Python API for searching."""

from __future__ import annotations

import re
from functools import cached_property
from pathlib import Path
from time import monotonic

from bangforbuck.arguments import command_line, seconds_in
from bangforbuck.classifier import Classifier
from bangforbuck.engine.errors import UserError
from bangforbuck.engine.observer import Observer
from bangforbuck.engine.options import BackendName, Data, Hardware, Precision
from bangforbuck.engine.tuning.findings import Findings, gather
from bangforbuck.engine.tuning.goal import Goal, Method, Request
from bangforbuck.engine.tuning.journal import JOURNAL, read_journal
from bangforbuck.progress import reporting

_AMOUNT = re.compile(
    r"([1-9]\d{0,2}(?:,\d{3}){1,5}|\d[\d_]{0,20}(?:\.\d*)?|\.\d+)\s*([kmg]?)(i?b)?"
)


class Tuned(Classifier):
    """The model that a search chose."""

    @cached_property
    def findings(self) -> Findings:
        return gather(self.path, read_journal(self.path))


def tune(
    data: Data,
    *,
    out: str | Path | None = None,
    time: str | float = "10m",
    max_params: int | str | None = None,
    max_macs: int | str | None = None,
    max_ram: int | str | None = None,
    min_accuracy: float | str | None = None,
    method: Method = "default",
    seed: int = 0,
    workers: int | None = None,
    ray: str | None = None,
    backend: BackendName = "auto",
    device: str = "auto",
    precision: Precision = "auto",
    progress: bool | Observer = True,
) -> Tuned:
    """Find the smallest accurate network, and write it into a new folder.

    `data` is a folder, a built-in name, or a pair of images and labels. A number for `time` is
    seconds. Limits are numbers, or texts like "3k" and "64KB"; an accuracy is 0.95 or "95%".
    """
    started = monotonic()
    goal = Goal(
        max_params=_amount("--max-params", max_params),
        max_macs=_amount("--max-macs", max_macs),
        max_ram=_amount("--max-ram", max_ram, in_bytes=True),
        min_accuracy=_share(min_accuracy),
    )
    request = Request(
        seconds=seconds_in(time), goal=goal, method=method, seed=seed, workers=workers, ray=ray,
        hardware=Hardware(backend=backend, device=device, precision=precision),
    )  # fmt: skip
    command = command_line(
        "tune", data, time=time if isinstance(time, str) else f"{time:g}s",
        max_params=goal.max_params, max_macs=goal.max_macs, max_ram=goal.max_ram,
        min_accuracy=goal.min_accuracy, method=None if method == "default" else method,
        seed=seed or None, workers=workers, backend=backend, device=device, precision=precision,
    )  # fmt: skip
    from bangforbuck.engine.tuning import run

    with reporting(progress) as observer:
        destination = Path(out).expanduser() if out else None
        folder = run.start(data, destination, request, command, observer, started)
    return Tuned(folder, None if ray else request.hardware)


def is_search(folder: str | Path) -> bool:
    return (Path(folder).expanduser() / JOURNAL).is_file()


def resume_search(
    folder: str | Path,
    data: Data | None = None,
    *,
    backend: BackendName | None = None,
    device: str | None = None,
    precision: Precision | None = None,
    progress: bool | Observer = True,
) -> Tuned:
    """Spend the rest of a stopped search's time. Give `data` if it has moved."""
    started = monotonic()
    if not is_search(folder):
        raise UserError(f"{folder} holds no search to resume; start one with `engine tune`")
    from bangforbuck.engine.tuning import run

    chosen = {"backend": backend, "device": device, "precision": precision}
    changes = {name: value for name, value in chosen.items() if value}
    with reporting(progress) as observer:
        run.resume(Path(folder).expanduser(), data, changes, observer, started)
    return Tuned(Path(folder).expanduser())


def _amount(option: str, given: int | str | None, in_bytes: bool = False) -> int | None:
    """A device's memory is counted in 1,024s, and all else in thousands."""
    if not isinstance(given, str):
        return None if given is None else int(given)
    found = _AMOUNT.fullmatch(given.strip().lower())
    # A point needs a unit after it, since 3.000 is three thousand in much of the world.
    if not found or (found[3] and not in_bytes) or ("." in given and not found[2]):
        example = "65536 or 64KB" if in_bytes else "3000, 3k or 1.5M"
        raise UserError(f"{option} cannot be {given!r}; write it like {example}")
    power = " kmg".index(found[2] or " ")
    return int(
        round(float(re.sub("[,_]", "", found[1])) * (1024 if in_bytes else 1000) ** power, 3)
    )


def _share(given: float | str | None) -> float | None:
    if not isinstance(given, str):
        return given
    text = given.strip()
    try:
        return round(float(text[:-1]) / 100, 12) if text.endswith("%") else float(text)
    except ValueError:
        raise UserError(f"--min-accuracy cannot be {given!r}; write it like 0.95 or 95%") from None
