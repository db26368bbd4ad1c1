"""Train, shrink and rank small image classifiers. Names load on first use, to import quickly."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from bangforbuck.classifier import Classifier as Classifier
    from bangforbuck.classifier import Prediction as Prediction
    from bangforbuck.classifier import load as load
    from bangforbuck.engine.errors import UserError as UserError
    from bangforbuck.leaderboard.board import leaderboard as leaderboard
    from bangforbuck.runs import resume as resume
    from bangforbuck.runs import train as train
    from bangforbuck.search import tune as tune

_HOMES = {
    "Classifier": "classifier",
    "Prediction": "classifier",
    "UserError": "engine.errors",
    "load": "classifier",
    "resume": "runs",
    "train": "runs",
    "tune": "search",
}


def __getattr__(name: str) -> object:
    if name == "leaderboard":  # a package that can be called
        return import_module(f"{__name__}.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted([*_HOMES, "leaderboard"])
