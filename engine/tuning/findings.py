"""What a finished search found, read from its folder."""

from pathlib import Path

from msgspec import Struct

from bangforbuck.engine.result import Result, read_result
from bangforbuck.engine.tuning.choice import choose, kept, reaches
from bangforbuck.engine.tuning.goal import Request
from bangforbuck.engine.tuning.journal import Journal
from bangforbuck.engine.tuning.log import sketch
from bangforbuck.engine.tuning.pnp import Progress, progression
from bangforbuck.engine.tuning.trials import Trial

FRONTIER = "frontier"


class Point(Struct, kw_only=True):
    """A model on the frontier."""

    path: Path
    chosen: bool
    trial: int
    network: str
    parameters: int
    macs: int
    ram: int
    val_accuracy: float  # balanced, if the data is imbalanced
    val_score: float
    accuracy: float  # this and the next two are of the test images
    balanced_accuracy: float
    worst_recall: float


class Findings(Struct, kw_only=True):
    request: Request
    frontier: list[Point]  # from the smallest up
    trials: int
    failed: int
    seconds: float
    reached: bool | None  # the accuracy that was asked for, on validation data
    progression: list[Progress]  # of the method pnp

    @property
    def chosen(self) -> Point:
        return next(point for point in self.frontier if point.chosen)


def folder_of(trial: Trial, search: Path, journal: Journal) -> Path:
    chosen = trial is choose(journal.trials, journal.request.goal)
    return search if chosen else search / FRONTIER / str(trial.cost.parameters)


def gather(search: Path, journal: Journal, results: dict[int, Result] | None = None) -> Findings:
    """`results`, by trial, stand in for files that are not yet in place."""
    trials, goal, points = journal.trials, journal.request.goal, []
    for trial in kept(trials, goal):
        path = folder_of(trial, search, journal)
        if not path.exists():
            continue  # the user has taken it away
        test = (results[trial.number] if results else read_result(path)).test
        points.append(
            Point(
                path=path,
                chosen=path == search,
                trial=trial.number,
                network=sketch(trial.order.spec),
                parameters=trial.cost.parameters,
                macs=trial.cost.macs,
                ram=trial.cost.ram,
                val_accuracy=trial.found.accuracy,
                val_score=trial.found.score,
                accuracy=test.accuracy,
                balanced_accuracy=test.balanced_accuracy,
                worst_recall=test.worst_recall,
            )
        )
    chosen = choose(trials, goal)
    assert chosen
    return Findings(
        request=journal.request,
        frontier=points,
        trials=len(trials),
        failed=sum(not trial.validation for trial in trials),
        seconds=journal.seconds,
        reached=reaches(chosen, goal.min_accuracy) if goal.min_accuracy else None,
        progression=progression(trials) if journal.request.method == "pnp" else [],
    )
