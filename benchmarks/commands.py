"""Time every command, through the command line and the Python API, with its peak memory.

    python -m benchmarks.commands [WORD...] [--inputs DIR] [--clock cpu]

A command is timed as a whole process. A call of the API is timed alone, in a process that has made
the same call on a small input, so imports are left out. Both start with an empty cache. The inputs
are synthetic and lie in the page cache. Memory is the peak of the largest process. For Linux and
macOS.
"""

import argparse
import csv
import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory, mkdtemp

from msgspec import Struct

from bangforbuck.engine.bench.rows import three_digits

ROOT = Path(__file__).resolve().parents[1]
FOLDERS = {  # images, width, height
    "few": (200, 32, 32),
    "files": (10_000, 32, 32),
    "thumbnails": (60_000, 32, 32),
    "photos": (500, 4000, 3000),
}
SMALL = {"files": "few", "thumbnails": "few", "photos": "few", "runs": "model"}
RUNS = 1000
QUICK_SECONDS, QUICK_SAMPLES = 1.5, 3  # what ends this soon is repeated
API_PROGRAM = """
import os, sys, time
import bangforbuck
from bangforbuck.engine.data.loading import describe
from bangforbuck.zoo.summary import summarise
def now():
    return time.perf_counter() if {wall} else time.process_time() + sum(os.times()[2:4])
{warm_up}
os.environ["BANGFORBUCK_CACHE"] += "-again"
started = now()
{call}
print(now() - started)
"""


@dataclass(frozen=True)
class Command:
    """Names in braces are paths: the inputs, and `out`, which is new each time."""

    title: str
    words: str
    call: str = ""


COMMANDS = [
    Command("--help", "--help"),
    Command("show", "show zoo/blog_cifar", "summarise('zoo/blog_cifar')"),
    Command("leaderboard, the zoo", "leaderboard", "bangforbuck.leaderboard()"),
    Command("leaderboard, 1,000 runs", "leaderboard {runs}", "bangforbuck.leaderboard({runs})"),
    Command("doctor", "doctor"),
    Command("check, 60,000 small files", "check {thumbnails}", "describe({thumbnails})"),
    Command("check, 500 photos of 12 megapixels", "check {photos}", "describe({photos})"),
    Command(
        "train zoo/digits",
        "train zoo/digits --out {out}",
        "bangforbuck.train('zoo/digits', out={out}, steps={steps}, progress=False)",
    ),
    Command("tune digits, 2 minutes", "tune digits --time 2m --out {out}"),
    Command("predict, 1 file", "predict {model} {one}", "bangforbuck.load({model}).predict({one})"),
    Command(
        "predict, 10,000 files",
        "predict {model} {files}",
        "bangforbuck.load({model}).predict({files})",
    ),
    Command(
        "eval, 10,000 files",
        "eval {model} --data {files}",
        "bangforbuck.load({model}).evaluate({files}, progress=False)",
    ),
    *(
        Command(
            f"export, {title}",
            f"export {{model}} --out {{out}}{suffix}" + " --int8" * int8,
            f"bangforbuck.load({{model}}).export({{out}} + '{suffix}', int8={int8})",
        )
        for title, suffix, int8 in [("ONNX", ".onnx", False), ("int8 C", ".c", True)]
    ),
]


class Cost(Struct):
    seconds: float  # the median
    megabytes: int
    samples: int
    not_training: float | None = None  # the share of a search's workers' time


class CommandRow(Struct, kw_only=True):
    case: str
    command: Cost | None
    api: Cost | None
    failure: str = ""
    clock: str
    date: str


def python(arguments: Sequence[object], cache: Path, clock: str) -> tuple[float, int, str]:
    """Seconds, peak megabytes and output. A child's peak starts at ours, so we import little."""
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"BANGFORBUCK_CACHE": str(cache), "PYTHONPATH": path}
    out, err = cache.with_suffix(".out"), cache.with_suffix(".err")
    with out.open("wb") as stdout, err.open("wb") as stderr:
        started, command = time.perf_counter(), [sys.executable, *map(str, arguments)]
        process = subprocess.Popen(
            command, cwd=cache.parent, env=environment, stdout=stdout, stderr=stderr
        )
        _, process.returncode, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - started if clock == "wall" else usage.ru_utime + usage.ru_stime
    if process.returncode:
        raise ChildProcessError((err.read_text().strip() or "it was killed").splitlines()[-1])
    megabytes = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
    return seconds, round(megabytes), out.read_text()


class Inputs(dict[str, Path]):
    """Each is made when it is first asked for, unless the folder has it from an earlier time."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def __missing__(self, name: str) -> Path:
        path = self._folder / name
        if name == "one":
            return self["few"] / "0/0.jpg"
        if not path.exists():
            with TemporaryDirectory(dir=self._folder) as scratch:
                self._make(name, Path(scratch, name))
                Path(scratch, name).rename(path)
        return path

    def _make(self, name: str, path: Path) -> None:
        cache = path.with_name("cache")
        if name in FOLDERS:
            program = "import pathlib, sys, benchmarks.loading as b; "
            program += f"b.write_folder(pathlib.Path(sys.argv[1]), *{FOLDERS[name]})"
            python(["-c", program, path], cache, "wall")
        elif name == "model":
            train = ["train", "zoo/blog_cifar", "--steps", 20, "--data", self["few"], "--out", path]
            python(["-m", "bangforbuck.cli", *train], cache, "wall")
        else:
            result = json.loads((self["model"] / "result.json").read_bytes())
            for number in range(RUNS):
                (run := path / f"run{number}").mkdir(parents=True)
                shutil.copy(self["model"] / "model.toml", run)
                result["parameters"] += 1
                result["training"]["recipe"] = result["name"] = f"recipe{number}"
                (run / "result.json").write_text(json.dumps(result))


def cost_of(command: Command, inputs: Inputs, clock: str, api: bool) -> Cost:
    names = [name for name in (*FOLDERS, "model", "runs", "one") if f"{{{name}}}" in command.words]
    samples: list[tuple[float, int]] = []
    with TemporaryDirectory() as scratch:
        while not samples or (len(samples) < QUICK_SAMPLES and samples[0][0] < QUICK_SECONDS):
            fresh = Path(mkdtemp(dir=scratch))
            paths = {name: inputs[name] for name in names} | {"out": fresh / "made"}
            started = time.perf_counter()
            if api:
                small = {name: inputs[SMALL.get(name, name)] for name in names}
                warm_up = _call(command, small | {"out": fresh / "first"}, steps=2)
                call = _call(command, paths, steps=None)
                program = API_PROGRAM.format(wall=clock == "wall", warm_up=warm_up, call=call)
                whole, megabytes, printed = python(["-c", program], fresh / "cache", clock)
                samples.append((float(printed.split()[-1]), megabytes))
                if whole > QUICK_SECONDS:
                    break
            else:
                words = [word.format(**paths) for word in command.words.split()]
                samples.append(
                    python(["-m", "bangforbuck.cli", *words], fresh / "cache", clock)[:2]
                )
        idle = _share_outside_trials(fresh / "made/trials.csv", time.perf_counter() - started)
    seconds, peaks = zip(*samples, strict=True)
    return Cost(float(f"{median(seconds):.4g}"), max(peaks), len(samples), idle)


def _share_outside_trials(log: Path, wall_seconds: float) -> float | None:
    if not log.exists():
        return None
    trials = list(csv.DictReader(log.read_text().splitlines()))
    workers = {trial["worker"] for trial in trials} - {""}
    return round(1 - sum(float(t["seconds"]) for t in trials) / (len(workers) * wall_seconds), 3)


def _call(command: Command, paths: dict[str, Path], steps: int | None) -> str:
    return command.call.format(steps=steps, **{k: repr(str(path)) for k, path in paths.items()})


def measure(words: Sequence[str], folder: Path | None, clock: str) -> Iterator[CommandRow]:
    """The commands whose titles hold any of the words; without any, all."""
    with TemporaryDirectory() as scratch:
        (folder := (folder or Path(scratch)).resolve()).mkdir(parents=True, exist_ok=True)
        inputs = Inputs(folder)
        for command in COMMANDS:
            if words and not any(word in command.title for word in words):
                continue
            today = date.today().isoformat()
            row = CommandRow(case=command.title, command=None, api=None, clock=clock, date=today)
            try:
                row.command = cost_of(command, inputs, clock, api=False)
                row.api = cost_of(command, inputs, clock, api=True) if command.call else None
            except ChildProcessError as error:
                row.failure = str(error)
            yield row


def cell(cost: Cost | None) -> str:
    if cost is None:
        return ""
    idle = "" if cost.not_training is None else f", {cost.not_training:.0%} outside trials"
    return f"{three_digits(cost.seconds)} s, {cost.megabytes:,} MB{idle}"


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--inputs", type=Path, help="keep the generated inputs here, to use again")
    parser.add_argument("--clock", choices=["wall", "cpu"], default="wall")


def main() -> None:
    parser = argparse.ArgumentParser(description="Time every command, and its call in Python.")
    parser.add_argument("words", nargs="*", help="only the commands with one of these in the title")
    add_options(parser)
    options = parser.parse_args()
    print(f"{'':<36} {'Command line':>20} {'Python API':>20}")
    for row in measure(options.words, options.inputs, options.clock):
        print(
            f"{row.case:<36} {cell(row.command):>20} {cell(row.api):>20} {row.failure}", flush=True
        )


if __name__ == "__main__":
    main()
