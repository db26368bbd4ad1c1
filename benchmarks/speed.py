"""Measure the CPU figures of docs/speed.md, save their rows, and write its tables from them.

    OMP_NUM_THREADS=1 python -m benchmarks.speed [PART...]

A new row replaces the saved one for the same case, so the parts can be measured one at a time.
The part `page` measures nothing.
"""

import argparse
import re
import subprocess
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
from tabulate import tabulate

from bangforbuck.engine.bench.rows import COMPILED, ENGINE, Row, three_digits, with_spread
from bangforbuck.engine.files import write_whole
from bangforbuck.zoo import entries
from benchmarks import commands
from benchmarks.commands import ROOT, CommandRow

PAGE = ROOT / "docs/speed.md"
BENCH_ROWS = ROOT / "benchmarks/results/bench.jsonl"
COMMAND_ROWS = ROOT / "benchmarks/results/commands.jsonl"
GENERATED = re.compile(r"(?<=<!-- figures -->\n).*(?=<!-- end of figures -->)", re.DOTALL)
PARTS = ["step", "inference", "candidates", "folder", "startup", "commands"]
ORDER = ["training", "8 candidates", "inference", "whole", "start-up"]
HEADLINE = "blog_cifar"
LARGE = {"alexnet", "mcdnn"}  # a full batch takes a core 5 seconds or more
FOLDER_STEPS = 1000


def saved[T: (Row, CommandRow)](path: Path, kind: type[T]) -> list[T]:
    return msgspec.json.Decoder(kind).decode_lines(path.read_bytes()) if path.exists() else []


def save[T: (Row, CommandRow)](
    path: Path, kind: type[T], rows: Iterable[T], key: Callable[[T], object]
) -> None:
    merged = {key(row): row for row in [*saved(path, kind), *rows]}
    path.parent.mkdir(exist_ok=True)
    write_whole(path, msgspec.json.Encoder().encode_lines(merged.values()))


def bench(part: str, models: Sequence[str], options: argparse.Namespace) -> None:
    arguments = ["--case", part, "--device", "cpu", "--clock", options.clock]
    arguments += ["--seconds", str(options.seconds)]
    if part in ("step", "startup"):
        arguments += ["--compile", options.compile]
    if part == "folder":
        arguments += ["--steps", str(FOLDER_STEPS)]
    for large in sorted({model in LARGE for model in models}):
        named = [f"zoo/{model}" for model in models if (model in LARGE) == large]
        command = [sys.executable, "-m", "bangforbuck.cli", "bench", *named, *arguments]
        with TemporaryDirectory() as scratch:
            out = Path(scratch, "rows")
            command += ["--out", str(out), *["--set", "train.batch=16"] * large]
            try:
                subprocess.run(command, cwd=ROOT, check=True)
            finally:  # what was measured before an interruption is kept
                save(BENCH_ROWS, Row, saved(out, Row), lambda row: (row.model, row.case))


def _against_pytorch(row: Row) -> list[str]:
    peers = [t for name, t in row.timings.items() if name != ENGINE and COMPILED not in name]
    best = min(peers, key=lambda timing: timing.ms)
    return [
        row.model,
        row.case,
        with_spread(row.timings[ENGINE]),
        with_spread(best),
        f"{best.ms / row.timings[ENGINE].ms:.2f}×",
        three_digits(row.eager_ms),
        three_digits(row.compiled_ms),
    ]


def _table(headers: list[str], rows: Iterable[list[str]], texts: int) -> str:
    sides = ["left"] * texts + ["right"] * (len(headers) - texts)
    return tabulate(rows, headers, "pipe", disable_numparse=True, colalign=sides)


def _listed(values: Iterable[object]) -> str:
    return " and ".join(sorted(set(map(str, values))))


def figures() -> str:
    rows, costs = saved(BENCH_ROWS, Row), saved(COMMAND_ROWS, CommandRow)
    rows.sort(key=lambda row: ([not row.case.startswith(each) for each in ORDER], row.model))
    costs.sort(key=lambda cost: [cost.case != each.title for each in commands.COMMANDS])
    machines = [row.machine for row in rows]
    clocks = [{"cpu": "CPU time", "wall": "wall time"}[row.clock] for row in (*rows, *costs)]
    setting = (
        f"Hardware: {_listed(each.hardware for each in machines)}. "
        f"Threads: {_listed(each.threads for each in machines)}. "
        f"Training in {_listed(each.precision for each in machines)}, "
        f"on torch {_listed(each.versions['torch'] for each in machines)}. "
        f"Clock: {_listed(clocks)}. Date: {_listed(row.date for row in (*rows, *costs))}."
    )
    headers = ["Model", "Case", "Engine (ms)", "Fastest eager (ms)", "Speed-up"]
    headers += ["Plain eager (ms)", "`torch.compile` (ms)"]
    by_command = [
        [cost.case, commands.cell(cost.command) or "failed", commands.cell(cost.api)]
        for cost in costs
    ]
    tables = [_table(headers, map(_against_pytorch, rows), texts=2)]
    tables += [_table(["Command", "Command line", "Python API"], by_command, 1)] if costs else []
    return "\n\n".join([setting, *tables]) + "\n"


def page() -> str:
    return GENERATED.sub(lambda _: figures(), PAGE.read_text(encoding="utf-8"))


def main() -> None:
    parser = argparse.ArgumentParser(description="Measure the figures of docs/speed.md.")
    parser.add_argument("parts", nargs="*", default=PARTS, help=", ".join([*PARTS, "page"]))
    parser.add_argument("--models", nargs="+", default=list(entries()), help="for the step")
    parser.add_argument("--commands", nargs="+", default=[], help="words of their titles")
    parser.add_argument("--compile", choices=["off", "default"], default="default")
    parser.add_argument("--seconds", type=float, default=3)
    commands.add_options(parser)
    options = parser.parse_args()
    if unknown := set(options.parts) - {*PARTS, "page"}:
        parser.error(f"there is no part {unknown.pop()}; choose among {', '.join(PARTS)} and page")
    for part in options.parts:
        if part == "commands":
            for row in commands.measure(options.commands, options.inputs, options.clock):
                print(row.case, commands.cell(row.command), row.failure, flush=True)
                save(COMMAND_ROWS, CommandRow, [row], lambda row: row.case)
        elif part != "page":
            bench(part, options.models if part == "step" else [HEADLINE], options)
        write_whole(PAGE, page().encode())


if __name__ == "__main__":
    main()
