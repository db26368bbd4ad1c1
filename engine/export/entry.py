"""The folder that puts an ONNX file on the leaderboard."""

import timeit
from datetime import date
from pathlib import Path
from statistics import median

import onnxruntime

from bangforbuck.engine.data.dataset import Dataset, Pixels
from bangforbuck.engine.evaluation import Evaluation
from bangforbuck.engine.export.metadata import ENTRY_FILE, splits_beside
from bangforbuck.engine.export.opening import OnnxFile
from bangforbuck.engine.export.runtime import OnnxModel, open_session
from bangforbuck.engine.files import write_whole
from bangforbuck.engine.folder import new_folder
from bangforbuck.engine.machine import processor, versions
from bangforbuck.engine.metrics import IMBALANCED_FROM
from bangforbuck.engine.result import DataRecord, Machine, Result, write_result

LATENCY_RUNS = 9


def write_entry(
    out: Path, file: OnnxFile, dataset: Dataset, found: Evaluation, command: str
) -> None:
    """The copy of the model states the preprocessing that was given, so it needs no options."""
    content, record = file.proto.SerializeToString(), splits_beside(file.path)
    counts = [count for count in dataset.class_counts("test") if count]
    result = Result(
        name=out.resolve().name,
        command=command,
        date=date.today().isoformat(),
        data=DataRecord(
            name=dataset.name,
            fingerprint=dataset.fingerprint,
            test_fingerprint=found.test_fingerprint,
            classes=len(dataset.classes),
            splits={"test": found.score.total},
            drawn=(),
            imbalanced=bool(max(counts) >= IMBALANCED_FROM * min(counts)),
        ),
        test=found.score,
        parameters=found.parameters,
        trainable=file.origin.trainable if file.origin else found.parameters,
        macs=file.counts.macs,
        bytes=len(content),
        latency_ms=_latency_ms(content, dataset.pixels[:1]),
        machine=Machine(
            backend="onnxruntime",
            device="cpu",
            precision=file.precision,
            hardware=processor(),
            threads=1,
            versions=versions() | {"onnxruntime": onnxruntime.__version__},
        ),
    )
    with new_folder(out, out.name):
        write_whole(out / ENTRY_FILE, content)
        if file.origin and record.exists():
            write_whole(splits_beside(out / ENTRY_FILE), record.read_bytes())
        write_result(out, result)


def _latency_ms(content: bytes, pixels: Pixels) -> float | None:
    model = OnnxModel(open_session(content, threads=1))
    if (model.fixed_batch or 1) > 1:  # it cannot make one prediction by itself
        return None
    times = timeit.repeat(lambda: model(pixels), number=1, repeat=1 + LATENCY_RUNS)
    return round(median(times[1:]) * 1000, 4)
