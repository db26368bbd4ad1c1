"""A leaderboard's rows: measured runs with their seeds merged, and figures that sources report."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import partial
from math import log10, sqrt
from statistics import median
from typing import Literal, NamedTuple

from msgspec import Struct

from bangforbuck.engine.counts import count
from bangforbuck.engine.graph import Graph
from bangforbuck.engine.result import Result
from bangforbuck.leaderboard.finding import Found

# Other data is no other recipe, and a row names its data anyway.
FOLLOWING_THE_DATA = ("data = ", "classes = ", "input.channels = ")


class Row(Struct, kw_only=True):
    """Accuracies are fractions. Whatever was not measured is None."""

    rank: int | None = None
    name: str
    kind: Literal["measured", "reported", "unmeasured"]
    dataset: str | None
    accuracy: float | None = None  # the median over seeds
    interval: tuple[float, float] | None = None  # at 95%, from the size of the test set
    parameters: int
    bang_for_buck: float | None = None  # percentage points per 1,000 parameters
    accuracy_per_mac: float | None = None  # percentage points per million multiply-accumulates
    netscore: float | None = None
    trainable: int
    macs: int  # of one prediction: all its crops and columns
    bytes: int | None = None
    latency_ms: float | None = None
    hardware: str | None = None  # that the latency was measured on
    balanced_accuracy: float | None = None
    pareto: bool = False
    runs: int = 0
    spread: tuple[float, float] | None = None  # the lowest and highest accuracy of several runs
    departures: tuple[str, ...] = ()  # from the recipe in the spec that it was trained from
    note: str = ""
    test_fingerprint: str | None = None
    paths: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.accuracy is None:
            return
        points = 100 * self.accuracy
        self.bang_for_buck = points / (self.parameters / 1e3)
        if self.macs:
            self.accuracy_per_mac = points / (self.macs / 1e6)
        if self.macs and points:
            self.netscore = 20 * log10(points**2 / sqrt(self.parameters / 1e6 * self.macs / 1e9))


class Run(NamedTuple):
    name: str
    in_zoo: bool
    result: Result


def measured_rows(runs: Iterable[Run]) -> list[Row]:
    """For runs that were scored on the same images."""
    families: dict[Hashable, list[Run]] = defaultdict(list)
    for run in runs:
        families[_family(run)].append(run)
    return [_merged(family) for family in families.values()]


def unmeasured_rows(models: Iterable[Found]) -> Iterator[Row]:
    for name, _, result, spec in models:
        if not spec:
            continue
        counts = count(Graph(spec))
        row = partial(
            Row,
            parameters=counts.parameters,
            trainable=counts.trainable,
            macs=counts.macs_per_prediction,
            paths=(name,),
        )
        if figure := spec.source.reported:
            yield row(
                name=f"{name} (reported)",
                kind="reported",
                dataset=figure.dataset,
                accuracy=figure.accuracy,
                note=figure.note,
            )
        if not result:
            yield row(name=name, kind="unmeasured", dataset=spec.train.data or None)


def _family(run: Run) -> Hashable:
    """Equal for runs that differ only in seed. The zoo's own stay apart, to be compared with."""
    result, training = run.result, run.result.training
    recipe = (training.recipe, training.steps) if training else _outcome(result)
    return run.in_zoo, result.data.fingerprint, result.parameters, result.macs, recipe


def _outcome(result: Result) -> Hashable:
    """Equal for copies of a folder and for exact repeats, which are no further evidence."""
    return result.training and result.training.seed, result.test.correct, result.test.loss


def _merged(family: Sequence[Run]) -> Row:
    name, _, first = family[0]
    tests = list({_outcome(run.result): run.result.test for run in family}.values())
    accuracies = [test.accuracy for test in tests]
    low, high = (median(test.interval[side] for test in tests) for side in (0, 1))
    departures = first.training.departures if first.training else []
    return Row(
        name=name,
        kind="measured",
        dataset=first.data.name,
        accuracy=median(accuracies),
        interval=(low, high),
        parameters=first.parameters,
        trainable=first.trainable,
        macs=first.macs,
        bytes=first.bytes,
        latency_ms=first.latency_ms,
        hardware=first.machine.hardware,
        balanced_accuracy=median(test.balanced_accuracy for test in tests),
        runs=len(tests),
        spread=(min(accuracies), max(accuracies)) if len(tests) > 1 else None,
        departures=tuple(line for line in departures if not line.startswith(FOLLOWING_THE_DATA)),
        note="" if first.training else "trained elsewhere",
        test_fingerprint=first.data.test_fingerprint,
        paths=tuple(run.name for run in family),
    )
