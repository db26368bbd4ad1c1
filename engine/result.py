"""result.json: what a run measured, and how. It imports neither torch nor numpy."""

from pathlib import Path

import msgspec
from msgspec import Struct

from bangforbuck.engine.files import write_whole
from bangforbuck.engine.folder import RESULT
from bangforbuck.engine.versions import read_versioned

FORMAT = 1


class Score(Struct, kw_only=True):
    accuracy: float
    correct: int
    total: int
    interval: tuple[float, float]  # Wilson's, at 95%
    balanced_accuracy: float  # the mean recall of the classes that are present
    worst_recall: float
    majority_share: float  # what always answering the commonest class would score
    loss: float


class Point(Struct, kw_only=True):
    """One validation, with the means over the training steps since the one before."""

    step: int
    epoch: float
    rate: float
    train_loss: float
    train_accuracy: float
    val_loss: float | None = None
    val_accuracy: float | None = None  # balanced, if the data is imbalanced


class DataRecord(Struct, kw_only=True):
    name: str
    fingerprint: str
    test_fingerprint: str
    classes: int
    splits: dict[str, int]
    drawn: tuple[str, ...]
    imbalanced: bool


class Training(Struct, kw_only=True):
    seed: int
    steps: int
    epochs: float
    kept_step: int  # whose weights were saved and scored
    loss: float  # the mean training loss since the last validation but one
    seconds: float
    recipe: str  # a hash, equal for runs that differ only in seed
    departures: list[str]  # from the spec that the run started from
    history: list[Point]


class Machine(Struct, kw_only=True):
    backend: str
    device: str
    precision: str
    hardware: str
    threads: int
    versions: dict[str, str]


class Result(Struct, kw_only=True):
    format: int = FORMAT
    name: str
    command: str
    date: str
    data: DataRecord
    test: Score
    centre_crop: Score | None = None  # of the test images, where a prediction has several crops
    val: Score | None = None
    train: Score | None = None  # of at most 10,000 training images, without augmentation
    parameters: int
    trainable: int
    macs: int  # of one prediction: all its crops and columns
    bytes: int  # of the weights file
    latency_ms: float | None = None  # of one prediction, on `machine`
    machine: Machine
    training: Training | None = None  # a model that was trained elsewhere has none


def read_result(folder: Path) -> Result:
    return read_versioned(folder / RESULT, Result, FORMAT, "copy it afresh, or train again")


def write_result(folder: Path, result: Result) -> None:
    write_whole(folder / RESULT, msgspec.json.format(msgspec.json.encode(result), indent=1) + b"\n")
