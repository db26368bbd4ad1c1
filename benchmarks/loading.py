"""Time loading folders of JPEGs, beside a plain Pillow loop.

    python -m benchmarks.loading [--thumbnails 60000 600000] [--photos 500] [--no-peer]

Each figure comes from a fresh process, start-up included. CPU seconds count its workers too, and
memory is the peak of the largest process. The files are synthetic, lie in the page cache, and are
deleted afterwards. Needs Linux or macOS.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image
from tabulate import tabulate

PILLOW_LOOP = """
import sys, pathlib, numpy, PIL.Image
paths = sorted(pathlib.Path(sys.argv[1]).glob("*/*.jpg"))
pixels = numpy.empty((len(paths), 32, 32, 3), numpy.uint8)
for row, path in enumerate(paths):
    pixels[row] = PIL.Image.open(path).convert("RGB").resize((32, 32))
"""
LOAD = """
import sys
from bangforbuck.engine.data.loading import load_dataset
load_dataset(sys.argv[1], (32, 32))
"""
CHECK = """
import contextlib, io, sys
from bangforbuck.cli import main
with contextlib.redirect_stdout(io.StringIO()):
    sys.exit(main(["check", sys.argv[1]]))
"""
CASES = {"first engine check": CHECK, "then a load at 32×32": LOAD}
DISTINCT_PHOTOS = 50  # the rest are copies, which take as long to decode


def write_folder(root: Path, count: int, width: int, height: int) -> None:
    random = np.random.default_rng(0)
    grain = random.integers(0, 24, (height, width, 3), dtype=np.uint8)  # for realistic file sizes
    for label in range(10):
        (root / str(label)).mkdir(parents=True)
    distinct, at_once = (count, 1000) if width <= 32 else (DISTINCT_PHOTOS, 1)
    for index in range(count):
        path = f"{root}/{index % 10}/{index}.jpg"
        if index >= distinct:
            shutil.copy(f"{root}/{index % 10}/{index % distinct}.jpg", path)
            continue
        if index % at_once == 0:
            coarse = Image.fromarray(random.integers(0, 232, (6 * at_once, 6, 3), dtype=np.uint8))
            smooth = coarse.resize((width, height * at_once), Image.Resampling.BILINEAR)
            stack = np.asarray(smooth).reshape(at_once, height, width, 3) + grain
        Image.fromarray(stack[index % at_once]).save(path, quality=85)


def measure(program: str, data: Path, cache: Path) -> tuple[float, float, float]:
    """Return wall seconds, CPU seconds and peak megabytes."""
    started = time.perf_counter()
    environment = os.environ | {"BANGFORBUCK_CACHE": str(cache)}
    process = subprocess.Popen([sys.executable, "-c", program, data], env=environment)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("The measured program failed.")
    megabytes = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    return time.perf_counter() - started, usage.ru_utime + usage.ru_stime, megabytes


def main() -> None:
    parser = argparse.ArgumentParser(description="Time loading folders of JPEGs.")
    parser.add_argument("--thumbnails", type=int, nargs="*", default=[60_000, 600_000])
    parser.add_argument("--photos", type=int, nargs="*", default=[500])
    parser.add_argument("--no-peer", action="store_true", help="Leave out the Pillow loop.")
    options = parser.parse_args()
    cases = CASES if options.no_peer else {"Pillow loop": PILLOW_LOOP} | CASES
    folders = [(count, 32, 32) for count in options.thumbnails]
    folders += [(count, 4000, 3000) for count in options.photos]
    for count, width, height in folders:
        with tempfile.TemporaryDirectory() as scratch:
            data, cache = Path(scratch, "data"), Path(scratch, "cache")
            # A child's peak memory starts from its parent's, so this process must stay small.
            with ProcessPoolExecutor(1) as pool:
                pool.submit(write_folder, data, count, width, height).result()
            rows = [(case, *measure(program, data, cache)) for case, program in cases.items()]
        headers = [f"{count:,} at {height}×{width}", "Wall (s)", "CPU (s)", "Memory (MB)"]
        print(tabulate(rows, headers, floatfmt=".1f"), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
