"""The fewest parameters published for each accuracy on the standard data sets."""

import re
from typing import NamedTuple

from bangforbuck.engine.result import Result

LIST = "github.com/brohrer/parameter_efficiency_leaderboard"
STANDARD_CLASSES, STANDARD_TEST_IMAGES = 10, 10_000
_NAME = re.compile(r"(mnist|fashionmnist|cifar10)(png|jpe?g|images|idx|(batches)?(bin|py))?")


class Record(NamedTuple):
    accuracy: float
    trainable: int  # as the holders count: trainable parameters, with batch norm not folded
    holder: str
    qualifier: str = ""

    def __str__(self) -> str:
        return f"{self.qualifier} {self.trainable:,}".lstrip()


RECORDS = {
    "mnist": [Record(0.99, 697, "github.com/JoshWarn/Parameter-Efficient-MNIST")],
    "fashion-mnist": [Record(0.90, 1_890, LIST)],
    "cifar10": [
        Record(0.80, 25_214, LIST),
        Record(0.85, 78_000, "ResNet-8, MLPerf Tiny's reference", "about"),
        Record(0.91, 40_000, "ThriftyNet", "under"),
        Record(0.944, 97_530, "github.com/xvel/cifar10-tiniest"),
    ],
}


def standard_name(result: Result) -> str | None:
    """The standard data set that this one is, or by its name and test split is a copy of."""
    data = result.data
    named = _parse(data.name)
    sized = (data.classes, result.test.total) == (STANDARD_CLASSES, STANDARD_TEST_IMAGES)
    if not named or not sized or "test" in data.drawn:
        return None
    return named[1].replace("fashion", "fashion-")


def labelled(dataset: str) -> str:
    named = _parse(dataset)
    return f"{dataset} (lossy copy)" if named and named[2] in ("jpg", "jpeg") else dataset


def _parse(dataset: str) -> re.Match[str] | None:
    return _NAME.fullmatch(re.sub(r"[-_. ]", "", dataset.lower()))
