"""Finding model folders, and reading as little of each as a ranking needs."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from math import isclose
from pathlib import Path
from shlex import quote
from typing import NamedTuple

from bangforbuck.engine.errors import UserError
from bangforbuck.engine.folder import CHECKPOINT, RESULT, RUNS, SPEC, WEIGHTS
from bangforbuck.engine.result import Result, read_result
from bangforbuck.engine.spec import Spec
from bangforbuck.engine.spec_file import read_spec
from bangforbuck.engine.tuning.journal import JOURNAL
from bangforbuck.zoo import ZOO, find_model

LARGEST_COUNT = 2**63


class Found(NamedTuple):
    name: str  # the path that other commands take
    in_zoo: bool
    result: Result | None
    spec: Spec | None  # of zoo entries and untrained folders; a run's may be an altered one


@dataclass
class Findings:
    models: list[Found] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)  # folders, with the reason


def find_models(paths: Sequence[str | Path]) -> Findings:
    """Under each path, or without any, in the zoo and in ./runs."""
    roots = [_resolve(Path(path).expanduser()) for path in paths]
    findings, visited = Findings(), set[tuple[int, int]]()
    for root in roots or [ZOO, *filter(Path.is_dir, [RUNS])]:
        for folder, files in _walk(root, visited, findings.skipped):
            name = f"zoo/{folder.name}" if folder.parent == ZOO else folder.as_posix()
            try:
                if found := _read(folder, name, files):
                    findings.models.append(found)
            except UserError as error:
                findings.skipped[name] = str(error)
            except OSError as error:
                findings.skipped[name] = f"{error.filename}: {error.strerror}"
    if not findings.models and not findings.skipped:
        places = " or ".join(map(str, roots))
        raise UserError(f"there is no model folder in {places}; `engine train` makes one")
    return findings


def _resolve(path: Path) -> Path:
    if path.name == RESULT and path.is_file():
        return path.parent
    if path.is_dir():
        return path
    if path.suffix == ".onnx":
        raise UserError(f"{path} has no score yet; run `engine eval {path} --data DATA --out DIR`")
    return ZOO if path == Path("zoo") else find_model(path)


def _walk(
    root: Path, visited: set[tuple[int, int]], skipped: dict[str, str]
) -> Iterator[tuple[Path, set[str]]]:
    """Each folder once, however it is linked, and before those inside it."""
    waiting = [root]
    while waiting:
        folder = waiting.pop()
        try:
            status = folder.stat()
            if (identity := (status.st_dev, status.st_ino)) in visited:
                continue
            visited.add(identity)
            with os.scandir(folder) as listing:
                is_folder = {entry.name: entry.is_dir() for entry in listing}
        except OSError as error:
            skipped[folder.as_posix()] = str(error.strerror)
            continue
        yield folder, set(is_folder)
        inner = (name for name in is_folder if is_folder[name] and not name.startswith("."))
        waiting += [folder / name for name in sorted(inner, reverse=True)]


def _read(folder: Path, name: str, files: set[str]) -> Found | None:
    if RESULT not in files:
        if CHECKPOINT in files or JOURNAL in files:
            raise UserError(
                f"it is unfinished; if it has stopped, run `engine resume {quote(name)}`"
            )
        if SPEC not in files:
            return None
    in_zoo = folder.absolute().parent.name == ZOO.name
    result = read_result(folder) if RESULT in files else None
    if result and not _possible(result):
        raise UserError(f"{RESULT} holds impossible figures; copy it afresh, or train again")
    # Large zoo entries come without weights, so only weights that are there can be wrong.
    if result and WEIGHTS in files and (folder / WEIGHTS).stat().st_size != result.bytes:
        raise UserError(
            f"{WEIGHTS} is not the file that was scored; copy it afresh, or train again"
        )
    spec = read_spec(folder / SPEC) if SPEC in files and (in_zoo or not result) else None
    return Found(name, in_zoo, result, spec)


def _possible(result: Result) -> bool:
    test = result.test
    return (
        0 < result.parameters < LARGEST_COUNT
        and 0 <= result.macs < LARGEST_COUNT
        and 0 <= test.correct <= test.total > 0
        and isclose(test.accuracy, test.correct / test.total, abs_tol=1e-4)
        and 0 <= test.interval[0] <= test.interval[1] <= 1
    )
