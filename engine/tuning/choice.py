"""Which trials are worth keeping, and which one answers the user's goal."""

import math
from collections.abc import Iterable

from bangforbuck.engine.tuning.goal import Goal
from bangforbuck.engine.tuning.trials import Trial

TOLERANCE = 0.005  # of the best score, within which the smaller model wins
SIZE_PRIOR = 0.5  # the standard errors of score that e times the parameters are presumed to gain
SAME_SIZE = 0.9  # a model must be smaller than this share of a better one to be worth keeping


def eligible(trials: Iterable[Trial], goal: Goal) -> list[Trial]:
    return [trial for trial in trials if trial.validation and goal.allows(trial.cost)]


def frontier(trials: Iterable[Trial], goal: Goal) -> list[Trial]:
    """From the smallest up. Each scores better than the one before, and is clearly larger."""
    front: list[Trial] = []
    for trial in sorted(eligible(trials, goal), key=lambda t: (-t.found.score, t.cost.parameters)):
        if not front or trial.cost.parameters < SAME_SIZE * front[-1].cost.parameters:
            front.append(trial)
    return front[::-1]


def score_error(trial: Trial) -> float:
    """The standard error, which even a perfect score has."""
    score, images = trial.found.score, trial.found.images
    return math.sqrt(max(score * (1 - score), 1 / images) / images)


def reaches(trial: Trial, accuracy: float, errors: float = 0) -> bool:
    """Whether it has `accuracy`, with that many standard errors to spare."""
    found = trial.found
    error = math.sqrt(found.accuracy * (1 - found.accuracy) / found.images)
    return found.accuracy - errors * error >= accuracy - 1e-9


def choose(trials: Iterable[Trial], goal: Goal) -> Trial | None:
    trials = eligible(trials, goal)
    front = frontier(trials, goal)
    if not front:
        return None
    if goal.min_accuracy:
        # The smallest to pass a mark has often passed it by luck, so a margin is preferred.
        for pool, errors in ((front, 1), (front, 0), (trials, 0)):
            if passing := [trial for trial in pool if reaches(trial, goal.min_accuracy, errors)]:
                return min(passing, key=lambda trial: trial.cost.parameters)
    if goal.min_accuracy or goal.limits:
        return _likeliest_best(trials, front[-1])
    return next(trial for trial in front if trial.found.score >= front[-1].found.score - TOLERANCE)


def _likeliest_best(trials: list[Trial], leader: Trial) -> Trial:
    """On few images a much smaller model can lead by luck, and then loses on new ones."""
    error = score_error(leader)
    larger = [t for t in trials if SAME_SIZE * t.cost.parameters > leader.cost.parameters]
    return max(
        [leader, *larger],
        key=lambda t: t.found.score + SIZE_PRIOR * error * math.log(t.cost.parameters),
    )


def kept(trials: list[Trial], goal: Goal) -> list[Trial]:
    """The models that a search hands over: the frontier and the choice."""
    front, chosen = frontier(trials, goal), choose(trials, goal)
    others = [trial for trial in front if trial is not chosen]
    return sorted([*others, chosen], key=lambda trial: trial.cost.parameters) if chosen else []
