"""Compare the methods of `engine tune` at equal time, by test accuracy within four sizes.

    python -m benchmarks.tuning [DATA...] [--methods M...] [--seeds 0 1] [--time 3m] [--at-once 2]

Each search runs without limits on one core of its own, with the images already decoded. Its choice
within a size is its largest frontier model that fits, which validation data alone decides. Rows are
added to results/tuning.jsonl as they come, and the table is made from all the rows there.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from queue import SimpleQueue
from statistics import mean
from typing import Any

from tabulate import tabulate

SIZES = (1_000, 3_000, 10_000, 30_000)
METHODS = ("default", "pnp", "random", "tpe")
ROWS = Path(__file__).with_name("results") / "tuning.jsonl"
Row = dict[str, Any]


def search(data: str, method: str, seed: int, duration: str, core: int, out: Path) -> Row:
    command = ["taskset", "-c", str(core), sys.executable, "-m", "bangforbuck.cli", "tune", data]
    command += ["--time", duration, "--method", method, "--seed", str(seed), "--device", "cpu"]
    started = time.monotonic()
    output = subprocess.check_output([*command, "--out", str(out), "--json"])
    seconds, found = time.monotonic() - started, json.loads(output)
    return {
        "data": found["data"]["name"],
        "method": method,
        "seed": seed,
        "time": duration,
        "seconds": round(seconds, 1),
        "trials": found["trials"],
        "frontier": [
            {key: model[key] for key in ("parameters", "val_accuracy", "accuracy")}
            for model in found["frontier"]
        ],
        "date": found["date"],
        "machine": found["machine"],
    }


def choice(row: Row, size: float) -> Row | None:
    return next((m for m in reversed(row["frontier"]) if m["parameters"] <= size), None)


def table(rows: list[Row]) -> str:
    """Means over seeds. A method with no model within a size, on any one seed, has a dash there."""
    groups: dict[tuple[str, str, str], list[Row]] = {}
    for row in sorted(rows, key=lambda row: (row["data"], METHODS.index(row["method"]))):
        groups.setdefault((row["data"], row["time"], row["method"]), []).append(row)
    lines = []
    for (data, duration, method), runs in groups.items():
        cells = []
        for size in (*SIZES, float("inf")):
            models = [model for run in runs if (model := choice(run, size))]
            whole = len(models) == len(runs)
            cells.append(f"{mean(model['accuracy'] for model in models):.2%}" if whole else "–")
        cells[-1] += f" ({mean(model['parameters'] for model in models):,.0f})"
        lines.append([data, method, f"{len(runs)} × {duration}", *cells])
    sizes = [f"≤ {size:,}" for size in SIZES]
    return tabulate(lines, ["Data", "Method", "Runs", *sizes, "Any size"], "github")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", nargs="*")
    parser.add_argument("--methods", nargs="+", default=METHODS, choices=METHODS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--time", default="3m")
    parser.add_argument("--at-once", type=int, default=1, help="searches, each on its own core")
    parser.add_argument("--rows", type=Path, default=ROWS)
    parser.add_argument("--keep", type=Path, help="a folder for the searches' outputs")
    options = parser.parse_args()
    cores: SimpleQueue[int] = SimpleQueue()
    for core in sorted(os.sched_getaffinity(0))[: options.at_once]:
        cores.put(core)

    def measure(data: str, method: str, seed: int) -> None:
        core = cores.get()
        try:
            with tempfile.TemporaryDirectory() as scratch:
                out = (options.keep or Path(scratch)) / f"{Path(data).name}-{method}-{seed}"
                row = search(data, method, seed, options.time, core, out)
        finally:
            cores.put(core)
        with options.rows.open("a", encoding="utf-8") as file:
            file.write(json.dumps(row) + "\n")

    for data in options.data:
        check = [sys.executable, "-m", "bangforbuck.cli", "check", data]
        subprocess.run(check, check=True, stdout=subprocess.DEVNULL)
    with ThreadPoolExecutor(options.at_once) as pool:
        runs = [
            pool.submit(measure, data, method, seed)
            for seed in options.seeds
            for data in options.data
            for method in options.methods
        ]
    for run in runs:
        run.result()
    print(table([json.loads(line) for line in options.rows.read_text("utf-8").splitlines()]))


if __name__ == "__main__":
    main()
