"""Scoring a finished model once, and writing its folder."""

import hashlib
import time
from datetime import date
from pathlib import Path
from statistics import median

import msgspec

from bangforbuck.engine.counts import count
from bangforbuck.engine.data.dataset import Dataset, Indices
from bangforbuck.engine.folder import WEIGHTS
from bangforbuck.engine.machine import describe_machine
from bangforbuck.engine.metrics import is_imbalanced, score
from bangforbuck.engine.model import Model
from bangforbuck.engine.predictor import Predictor
from bangforbuck.engine.report.run import write_report
from bangforbuck.engine.result import DataRecord, Result, Score, Training, write_result
from bangforbuck.engine.spec import Spec
from bangforbuck.kernels.backend import Backend

TRAIN_SAMPLE = 10_000
LATENCY_SECONDS = 0.05


def images_scored(spec: Spec, dataset: Dataset) -> int:
    train, val, test = (len(dataset.splits[split]) for split in ("train", "val", "test"))
    return min(train, TRAIN_SAMPLE) + val + test * (1 if spec.input.views == "centre" else 2)


def recipe_hash(spec: Spec, departures: list[str]) -> str:
    """Equal for runs that differ only in seed, wherever their data lies."""
    essence = (spec.layers, spec.input, spec.with_recipe(data="").train, spec.augment, departures)
    return hashlib.sha256(msgspec.json.encode(essence)).hexdigest()[:16]


def record_data(dataset: Dataset) -> DataRecord:
    return DataRecord(
        name=dataset.name,
        fingerprint=dataset.fingerprint,
        test_fingerprint=dataset.test_fingerprint,
        classes=len(dataset.classes),
        splits={split: len(rows) for split, rows in dataset.splits.items()},
        drawn=dataset.drawn,
        imbalanced=is_imbalanced(dataset),
    )


def conclude(
    folder: Path,
    model: Model,
    dataset: Dataset,
    backend: Backend,
    name: str,
    command: str,
    training: Training,
) -> Result:
    """result.json comes last, so a folder that has one is whole."""
    predictor, splits = Predictor(model, backend), dataset.splits

    def scored(rows: Indices, by: Predictor = predictor) -> Score | None:
        return score(by(dataset.pixels, rows), dataset.labels[rows]) if len(rows) else None

    probabilities = predictor(dataset.pixels, splits["test"])
    centre_crop = None
    if model.spec.input.views != "centre":
        centre_crop = scored(splits["test"], Predictor(model, backend, views="centre"))
    model.save_weights(folder)
    counts = count(model.graph)
    result = Result(
        name=name,
        command=command,
        date=date.today().isoformat(),
        data=record_data(dataset),
        test=score(probabilities, dataset.labels[splits["test"]]),
        centre_crop=centre_crop,
        val=scored(splits["val"]),
        train=scored(splits["train"][:TRAIN_SAMPLE]),  # in order of content, which is random
        parameters=counts.parameters,
        trainable=counts.trainable,
        macs=counts.macs_per_prediction,
        bytes=(folder / WEIGHTS).stat().st_size,
        latency_ms=_latency_ms(predictor, dataset),
        machine=describe_machine(backend),
        training=training,
    )
    write_report(folder, result, model, dataset, probabilities)
    write_result(folder, result)
    return result


def _latency_ms(predictor: Predictor, dataset: Dataset) -> float | None:
    """The median time from one image's pixels to its probabilities, after a first call."""
    times: list[float] = []
    while len(times) < 2 or sum(times[1:]) < LATENCY_SECONDS:
        started = time.perf_counter()
        predictor(dataset.pixels, dataset.splits["train"][:1])
        times.append(time.perf_counter() - started)
    return round(median(times[1:]) * 1000, 4)
