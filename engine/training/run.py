"""A run on disk. Starting one writes its first checkpoint; from there on it is a resumed run."""

import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from shlex import quote

import msgspec
import numpy as np

from bangforbuck.engine.backends import choose_backend, on_backend
from bangforbuck.engine.counts import count
from bangforbuck.engine.data.dataset import Dataset
from bangforbuck.engine.data.summary import brief
from bangforbuck.engine.description import describe_recipe
from bangforbuck.engine.errors import UserError
from bangforbuck.engine.files import write_whole
from bangforbuck.engine.folder import (
    CHECKPOINT,
    LOCK,
    RESULT,
    SPEC,
    SPLITS,
    locked,
    new_folder,
    refuse_occupied,
)
from bangforbuck.engine.machine import describe_machine
from bangforbuck.engine.metrics import is_imbalanced
from bangforbuck.engine.observer import Observer
from bangforbuck.engine.options import Data, Options
from bangforbuck.engine.result import Result, Training, read_result
from bangforbuck.engine.seen import INHERITED, read_splits, split_digests, write_splits
from bangforbuck.engine.spec_file import as_toml, read_spec
from bangforbuck.engine.training.checkpoint import RunState, load_checkpoint, save_checkpoint
from bangforbuck.engine.training.fitting import Diverged, Fit, Progress
from bangforbuck.engine.training.outcome import conclude, recipe_hash
from bangforbuck.engine.training.pacing import steps_until
from bangforbuck.engine.training.preparation import (
    data_of,
    load_for,
    location_of,
    prepare,
    without_seen_tests,
)
from bangforbuck.engine.training.sampling import steps_per_epoch, total_steps
from bangforbuck.engine.training.stopping import stop_requests
from bangforbuck.kernels.backend import Backend

CHECKPOINT_SECONDS = 15.0
BURST_SECONDS = 0.25  # of steps between looks at the clock, the loss and stop requests


def train(
    source: Path,
    data: Data | None,
    out: Path | None,
    init: Path | None,
    options: Options,
    command: str,
    observer: Observer,
    started: float,
) -> tuple[Path, Result]:
    """Train the spec in the folder `source`. `started` is when the time allowed began."""
    base, name = read_spec(source / SPEC), source.resolve().name
    choose_backend(options.hardware)  # so that mistakes show before the data is read
    if out:
        refuse_occupied(out)
    prepared = prepare(base, source, data, init, options, observer)
    for line in brief(prepared.dataset):
        observer.tell(line)
    model, dataset, departures = prepared.model, prepared.dataset, prepared.departures
    if options.seconds:
        deadline = started + options.seconds
        steps = on_backend(
            options.hardware,
            lambda backend: steps_until(deadline, prepared.model, dataset, backend),
            observer.tell,
        )
        model = replace(model, spec=model.spec.with_recipe(steps=steps))
    steps = total_steps(model.spec, dataset)
    if steps != (full := total_steps(model.spec.with_recipe(steps=base.train.steps), dataset)):
        departures.append(f"the schedule fitted into {steps:,} steps, not {full:,}")
    run = RunState(
        name=name,
        command=command,
        seed=options.seed,
        hardware=options.hardware,
        departures=departures,
        spec=model.spec,
        weights=model.header(),
        progress=Progress(),
    )
    with new_folder(out, name) as folder:
        try:
            write_whole(folder / SPEC, as_toml(model.spec))
            write_splits(folder, dataset, prepared.inherited)
            save_checkpoint(folder, run, model)
        except BaseException:
            _discard(folder)
            raise
        try:
            return folder, _run_to_end(folder, run, dataset, observer)
        except UserError as error:
            if isinstance(error, Diverged) or not run.progress.step:
                _discard(folder)  # nothing in it is worth going on from
            raise


def resume(
    folder: Path, data: Data | None, hardware: Mapping[str, str], observer: Observer
) -> Result:
    """`hardware` holds only the choices that are to differ from the run's own."""
    if not (folder / CHECKPOINT).exists():
        if (folder / RESULT).exists():
            observer.tell(f"{folder} had already finished.")
            return read_result(folder)
        raise UserError(f"{folder} holds no run to resume; start one with `engine train`")
    with locked(folder):
        run, _, _ = load_checkpoint(folder)
        location = run.spec.train.data
        if read_spec(folder / SPEC).with_recipe(data=location) != run.spec:
            raise UserError(
                f"{folder / SPEC} has changed since the run began; undo the change, or start "
                f"afresh with `engine train {folder}`"
            )
        data = data_of(read_spec(folder / SPEC), folder) if data is None else data
        recorded, fingerprint = read_splits(folder)
        dataset = load_for(run.spec, data, observer, run.spec.input.channels)
        dataset = without_seen_tests(dataset, recorded[INHERITED])
        same_splits = all(np.array_equal(recorded[k], v) for k, v in split_digests(dataset).items())
        if dataset.fingerprint != fingerprint or not same_splits:
            raise UserError(
                f"the images, labels or splits in {dataset.name} are not those that the run began "
                "with; give the original --data, or start a new run"
            )
        run.spec = run.spec.with_recipe(data=location_of(data))
        write_whole(folder / SPEC, as_toml(run.spec))
        run.hardware = msgspec.structs.replace(run.hardware, **hardware)
        return _run_to_end(folder, run, dataset, observer)


def _run_to_end(folder: Path, run: RunState, dataset: Dataset, observer: Observer) -> Result:
    def work(backend: Backend) -> Result:
        saved, model, state = load_checkpoint(folder)
        run.progress, run.seconds = saved.progress, saved.seconds
        fit = Fit(model, dataset, backend, run.seed)
        if run.progress.step:
            fit.restore(state, run.progress)
        run.progress = fit.progress
        del state
        _announce(folder, run, fit, observer)
        _fit_with_checkpoints(folder, run, fit, observer)
        training = Training(
            seed=run.seed,
            steps=fit.total,
            epochs=fit.total / steps_per_epoch(run.spec, dataset),
            kept_step=fit.kept_step,
            loss=run.progress.history[-1].train_loss,
            seconds=round(run.seconds, 2),
            recipe=recipe_hash(run.spec, run.departures),
            departures=run.departures,
            history=run.progress.history,
        )
        return conclude(folder, fit.model(), dataset, backend, run.name, run.command, training)

    result = on_backend(run.hardware, work, observer.tell)
    (folder / CHECKPOINT).unlink()
    return result


def _fit_with_checkpoints(folder: Path, run: RunState, fit: Fit, observer: Observer) -> None:
    burst, saved_at = 1, time.monotonic()
    with stop_requests() as stop:
        while not fit.done:
            began, before = time.monotonic(), fit.progress.step
            point = fit.advance(burst)
            now = time.monotonic()
            run.seconds += now - began
            observer.training(fit.progress.step, fit.total)
            if point:
                observer.validated(point)
            else:
                speed = (fit.progress.step - before) / max(now - began, 1e-6)
                burst = max(1, min(4 * burst, int(speed * BURST_SECONDS)))
            if stop.is_set() or fit.done or now - saved_at > CHECKPOINT_SECONDS:
                save_checkpoint(folder, run, fit.start, fit.state())
                saved_at = time.monotonic()
            if stop.is_set():
                observer.tell(f"Stopped and saved. To go on: engine resume {quote(str(folder))}")
                raise KeyboardInterrupt


def _announce(folder: Path, run: RunState, fit: Fit, observer: Observer) -> None:
    machine, counts = describe_machine(fit.trainer.backend), count(fit.start.graph)
    lines = {
        "Network": f"{run.name}: {counts.parameters:,} parameters, "
        f"{counts.macs:,} multiply-accumulates",
        **describe_recipe(run.spec),
        "Steps": f"{fit.total:,}, seed {run.seed}"
        + (f", going on from {run.progress.step:,}" if run.progress.step else ""),
        "Departures": "; ".join(run.departures) or "none",
        "Backend": f"{machine.backend} on {machine.device} in {machine.precision}",
        "Folder": str(folder),
    }
    if run.spec.train.balance and is_imbalanced(fit.dataset):
        lines["Augmentation"] += "; every class is shown equally often"
    for title, line in lines.items():
        observer.tell(f"{title:<13} {line}")


def _discard(folder: Path) -> None:
    for name in (CHECKPOINT, SPLITS, SPEC):
        (folder / name).unlink(missing_ok=True)
    with suppress(OSError):
        (folder / LOCK).unlink()
        folder.rmdir()
