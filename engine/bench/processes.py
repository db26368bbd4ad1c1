"""Cases that are timed as whole processes, from the start of Python to its end."""

import os
import subprocess
import sys
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

import msgspec
from PIL import Image

from bangforbuck.engine.bench.judge import Judge
from bangforbuck.engine.bench.rows import ENGINE, Row
from bangforbuck.engine.bench.styles import Style, plain, usual_best
from bangforbuck.engine.bench.timing import repeating
from bangforbuck.engine.bench.training import CPU_STEPS, images_for
from bangforbuck.engine.bench.workload import random_dataset
from bangforbuck.engine.folder import SPEC
from bangforbuck.engine.spec import Spec
from bangforbuck.engine.spec_file import as_toml

USUAL_SCRIPT = "ImageFolder and DataLoader"
GPU_STEPS = 2000
CACHES = ("BANGFORBUCK_CACHE", "TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR")


def folder_job(judge: Judge, name: str, spec: Spec) -> Iterator[Row]:
    """`engine train` on a folder that it has never read, against the script of a tutorial."""
    hardware, steps = judge.hardware, judge.plan.steps or (GPU_STEPS if judge.on_gpu else CPU_STEPS)
    with TemporaryDirectory() as scratch:
        model = _model_folder(spec.with_recipe(steps=steps), Path(scratch))
        data = judge.plan.data or _write_images(
            spec, images_for(spec, steps), Path(scratch, "data")
        )

        def engine() -> None:
            fresh = Path(mkdtemp(dir=scratch))
            _python(
                "bangforbuck.cli", "train", model, "--data", data, "--out", fresh / "run",
                "--backend", hardware.backend, "--device", hardware.device,
                "--precision", hardware.precision,
                environment={"BANGFORBUCK_CACHE": str(fresh / "cache")},
            )  # fmt: skip

        script = partial(_python, f"{__package__}.usual_script", model, data, hardware.device)
        entrants = {ENGINE: partial(repeating, engine), USUAL_SCRIPT: partial(repeating, script)}
        images = data.resolve().name if judge.plan.data else "random JPEGs"
        yield judge.race(name, f"whole job from {images}, {steps:,} steps", entrants, long=True)


def startup(judge: Judge, name: str, spec: Spec) -> Iterator[Row]:
    """Up to the end of the first step. Cold less warm is the time that compiling takes."""
    best = usual_best(judge.backend)
    styles = [best, *([replace(best, compile=judge.compile_mode)] if judge.compile_mode else [])]
    sides: dict[str, Style | None] = {ENGINE: None}
    sides |= {style.name: style for style in [*styles, plain(judge.backend)]}
    with TemporaryDirectory() as scratch:
        model, caches = _model_folder(spec, Path(scratch)), dict[str, str]()

        def start(side: str, cold: bool) -> None:
            if cold:
                caches[side] = mkdtemp(dir=scratch)
            request = msgspec.json.encode((judge.hardware, sides[side])).decode()
            environment = {cache: str(Path(caches[side], cache)) for cache in CACHES}
            _python(f"{__package__}.first_step", model, request, environment=environment)

        for cold in (True, False):
            entrants = {side: partial(repeating, partial(start, side, cold)) for side in sides}
            case = f"start-up and first step, {'empty' if cold else 'warm'} caches"
            yield judge.race(name, case, entrants, long=True)


def _python(module: str, *arguments: object, environment: Mapping[str, str] | None = None) -> None:
    ended = subprocess.run(
        [sys.executable, "-m", module, *map(str, arguments)],
        env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), **(environment or {})},
        capture_output=True,
        text=True,
        errors="replace",
    )
    if ended.returncode:
        raise ChildProcessError((ended.stderr.strip() or str(ended.returncode)).splitlines()[-1])


def _model_folder(spec: Spec, parent: Path) -> Path:
    (folder := parent / "model").mkdir()
    (folder / SPEC).write_bytes(as_toml(spec))
    return folder


def _write_images(spec: Spec, count: int, root: Path) -> Path:
    dataset = random_dataset(spec, max(count, 6 * spec.classes))
    for split, rows in dataset.splits.items():
        for row in rows:
            folder = root / split.replace("val", "train") / dataset.classes[dataset.labels[row]]
            folder.mkdir(parents=True, exist_ok=True)
            pixels = dataset.pixels[row]
            Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels).save(
                folder / f"{row}.jpg"
            )
    return root
