"""Random search and Optuna's TPE over the default method's space, to measure it against.

Both take the ladder's sizes in turn for half of the time, and then train the best of each further.
"""

import math
import random
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from bangforbuck.engine.tuning.bench import Bench
from bangforbuck.engine.tuning.planning import SHORT_EPOCHS, ladder, order_for, short_seconds
from bangforbuck.engine.tuning.space import STRENGTHS, Design, Problem, fit_somehow
from bangforbuck.engine.tuning.trials import Trial

SAMPLING_SHARE = 0.5
STARTUP_TRIALS = 6  # that TPE draws at random; its usual 10 would be half of a short search
MOST_ROUNDS = 2000


class Draw(Protocol):
    """The part of Optuna's trial that describes a space."""

    def suggest_categorical(self, name: str, choices: Sequence[Any]) -> Any: ...
    def suggest_int(self, name: str, low: int, high: int) -> int: ...
    def suggest_float(self, name: str, low: float, high: float, *, log: bool) -> float: ...


class RandomDraw:
    def __init__(self, seed: int) -> None:
        self._random = random.Random(seed)

    def suggest_categorical(self, name: str, choices: Sequence[Any]) -> Any:
        return self._random.choice(choices)

    def suggest_int(self, name: str, low: int, high: int) -> int:
        return self._random.randint(low, high)

    def suggest_float(self, name: str, low: float, high: float, *, log: bool) -> float:
        return math.exp(self._random.uniform(math.log(low), math.log(high)))


def draw_design(draw: Draw, problem: Problem) -> Design:
    def either(name: str) -> bool:
        return bool(draw.suggest_categorical(name, (False, True)))

    sides = problem.sides
    symmetries = draw.suggest_categorical("symmetries", (0, 1, 2, 3))
    return Design(
        side=sides[draw.suggest_int("side", 0, len(sides) - 1)],
        fine=either("fine"),
        funnel=either("funnel"),
        extra=draw.suggest_int("extra", 0, 4),
        full=draw.suggest_int("full", 0, 4),
        kernel=draw.suggest_categorical("kernel", (3, 5)),
        taper=round(draw.suggest_float("taper", 1.5, 4, log=True), 2),
        activation=draw.suggest_categorical("activation", ("relu", "silu")),
        head=draw.suggest_categorical("head", ("mean", "map")),
        strength=draw.suggest_int("strength", 0, len(STRENGTHS) - 1),
        recolour=either("recolour"),
        mirror=symmetries > 0,
        flip=symmetries > 1,
        turn=symmetries > 2,
        rate=round(draw.suggest_float("rate", 0.01, 0.12, log=True), 5),
    )


def search_at_random(bench: Bench) -> None:
    draw = RandomDraw(bench.seed)
    _sample(bench, lambda: draw, lambda draw, size, trial: None)


def search_by_tpe(bench: Bench) -> None:
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    sampler = optuna.samplers.TPESampler(n_startup_trials=STARTUP_TRIALS, seed=bench.seed % 2**32)
    study = optuna.create_study(directions=["maximize", "minimize"], sampler=sampler)

    def tell(draw: optuna.Trial, size: int, trial: Trial | None) -> None:
        study.tell(draw, [trial.found.score if trial else 0.0, size])

    _sample(bench, study.ask, tell)


def _sample[T](
    bench: Bench, ask: Callable[[], T], tell: Callable[[T, int, Trial | None], None]
) -> None:
    seconds, stop_at = short_seconds(bench), bench.left * (1 - SAMPLING_SHARE)
    goal, sizes = bench.goal, ladder(bench)
    if goal.limits and not goal.min_accuracy:
        sizes = [min(sizes[0], goal.max_params or sizes[0])]
    best: dict[int, Trial] = {}
    for number in range(MOST_ROUNDS):
        if bench.trials and bench.left - seconds / 2 < stop_at:
            break
        asked = []
        for lane in range(bench.lanes):
            size = sizes[(number * bench.lanes + lane) % len(sizes)]
            draw: Any = ask()
            design = fit_somehow(draw_design(draw, bench.problem), bench.problem, size, goal)
            asked.append((draw, size, design))
        trials = bench.run(
            [order_for(bench, d, seconds, "sample", epochs=SHORT_EPOCHS) for _, _, d in asked if d]
        )
        by_design = {trial.order.design: trial for trial in trials}
        for draw, size, design in asked:
            tell(draw, size, trial := by_design.get(design))
            if trial and (size not in best or trial.found.score > best[size].found.score):
                best[size] = trial
    seconds = bench.left / max(1, math.ceil(len(best) / bench.lanes))
    bench.run([order_for(bench, t.design, seconds, "longer run", t) for t in best.values()])
