"""Plug and Play, the search of Neary and Allan (ICAART 2019).

Convolutional layers are added one at a time and then dense ones, each tuned before the next, for as
long as accuracy rises. Trials are chosen on validation data, where the paper uses training data.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from statistics import StatisticsError, correlation

from msgspec import Struct

from bangforbuck.engine.errors import UserError
from bangforbuck.engine.graph import Graph
from bangforbuck.engine.layers.base import Layer
from bangforbuck.engine.layers.filters import Conv, Dense
from bangforbuck.engine.layers.pooling import MaxPool
from bangforbuck.engine.spec import Recipe, Spec
from bangforbuck.engine.tuning.bench import Bench
from bangforbuck.engine.tuning.goal import Goal
from bangforbuck.engine.tuning.space import Problem, cost_of, most_steps, refuse_limits
from bangforbuck.engine.tuning.trials import Order, Trial

VAL_SHARE = 0.25
LARGEST_SIDE = 64
SEARCH_SHARE = 0.7  # of the time; the winner's longer run has the rest
EXPECTED_ROUNDS, EXPECTED_TRIALS = 20, 40
TRIAL_EPOCHS, FINAL_EPOCHS = 20, 100  # at most
SIZE_AGENTS, OTHER_AGENTS = 5, 3
WIDTH_STEP = 32
MOST_PARAMETERS = 20_000_000


@dataclass(frozen=True)
class Stage:
    size: int = 3
    filters: int = WIDTH_STEP
    pool: bool = False
    norm: bool = False


@dataclass(frozen=True)
class Net:
    stages: tuple[Stage, ...] = (Stage(),)
    dense: tuple[int, ...] = (WIDTH_STEP,)

    def with_last_stage(self, stage: Stage) -> "Net":
        return replace(self, stages=(*self.stages[:-1], stage))

    def with_last_dense(self, units: int) -> "Net":
        return replace(self, dense=(*self.dense[:-1], units))


class Progress(Struct):
    """A row of the paper's progression table."""

    trial: int
    filter_sizes: list[int]
    filters: list[int]
    dense: list[int]
    accuracy: float


def progression(trials: Iterable[Trial]) -> list[Progress]:
    """Each trial that was the most accurate so far."""
    rows: list[Progress] = []
    for trial in trials:
        if trial.validation and (not rows or trial.found.accuracy > rows[-1].accuracy):
            spec = trial.order.spec
            convs = [layer for layer in spec.layers if isinstance(layer, Conv)]
            hidden = [int(layer.units) for layer in spec.layers[:-1] if isinstance(layer, Dense)]
            sizes, filters = [conv.size for conv in convs], [int(conv.filters) for conv in convs]
            dense = [*hidden, spec.classes]
            rows.append(Progress(trial.number, sizes, filters, dense, trial.found.accuracy))
    return rows


def spec_of(net: Net, problem: Problem, epochs: int = TRIAL_EPOCHS) -> Spec:
    layers: list[Layer] = []
    for stage in net.stages:
        layers.append(
            Conv(
                filters=stage.filters,
                size=stage.size,
                padding="same",
                norm="layer" if stage.norm else "none",
                activation="prelu",
            )
        )
        layers += [MaxPool()] * stage.pool
    layers += [Dense(units=units, activation="prelu") for units in net.dense]
    recipe = Recipe(
        val=VAL_SHARE, init="xavier", optimizer="adam", schedule="cyclic", cycles=2, factor=0.5
    )
    return Spec(
        classes=problem.classes,
        layers=(*layers, Dense(units="classes")),
        input=problem.input(min(LARGEST_SIDE, max(problem.size))),
        train=recipe,
    ).with_recipe(steps=most_steps(problem, epochs, recipe.batch))


def check_goal(problem: Problem, goal: Goal) -> None:
    if not goal.allows(cost := cost_of(spec_of(Net(), problem))):
        refuse_limits(cost, goal, "pnp's first")


def best_number(
    accuracies: Callable[[Sequence[int]], list[float]], start: int, step: int, agents: int
) -> int:
    """Probe around `start`, follow the correlation until accuracy falls, then search by halves."""
    first = max(1, start // step - agents // 2)
    probes = range(first, first + agents)
    known = dict(zip(probes, accuracies([n * step for n in probes]), strict=True))

    def at(multiple: int) -> float:
        if multiple not in known:
            known[multiple] = accuracies([multiple * step])[0]
        return known[multiple]

    direction = 0
    with suppress(StatisticsError):  # equal accuracies give no direction
        direction = 1 if correlation(list(known), list(known.values())) > 0 else -1
    if direction:
        near = probes[-1] if direction > 0 else probes[0]
        while at(far := near * 2 if direction > 0 else max(1, near // 2)) > at(near):
            near = far
    while True:  # halve the wider of the gaps on either side of the best
        best = max(sorted(known), key=at)
        below = max((n for n in known if n < best), default=best)
        above = min((n for n in known if n > best), default=best)
        other = max((below, above), key=lambda n: abs(n - best))
        if abs(other - best) <= 1:
            return best * step
        at((best + other) // 2)


class _SearchTimeUsed(Exception):
    pass


class _Agents:
    def __init__(self, bench: Bench) -> None:
        self._bench = bench
        self._stop_at = bench.left * (1 - SEARCH_SHARE)
        rounds = max(EXPECTED_ROUNDS, EXPECTED_TRIALS / bench.lanes)
        self._seconds = max(1.0, bench.left * SEARCH_SHARE / rounds)
        self.trials: dict[Net, Trial | None] = {}

    def accuracies(self, nets: Sequence[Net], purpose: str) -> list[float]:
        """Train at once all that are new. One that fails, or breaks a limit, scores 0."""
        bench = self._bench
        new = [net for net in nets if net not in self.trials]
        self.trials |= dict.fromkeys(new)
        specs = {spec: net for net in new if self._fits(spec := spec_of(net, bench.problem))}
        if specs and bench.trials and bench.left <= self._stop_at:
            raise _SearchTimeUsed
        orders = [
            Order(purpose=purpose, spec=spec, seconds=self._seconds, find_rate=True)
            for spec in specs
        ]
        self.trials |= {specs[t.order.spec]: t for t in bench.run(orders) if t.order.spec in specs}
        return [trial.found.accuracy if (trial := self.trials[net]) else 0.0 for net in nets]

    def best(self, nets: Sequence[Net], purpose: str) -> Net:
        """The first of equals."""
        found = self.accuracies(nets, purpose)
        return nets[found.index(max(found))]

    def tuned(
        self, vary: Callable[[int], Net], purpose: str, start: int, step: int, agents: int
    ) -> Net:
        def accuracies(values: Sequence[int]) -> list[float]:
            return self.accuracies([vary(value) for value in values], purpose)

        return vary(best_number(accuracies, start, step, agents))

    def _fits(self, spec: Spec) -> bool:
        try:
            cost, nodes = cost_of(spec), Graph(spec).nodes.values()
        except UserError:  # pooled away to nothing, or past the engine's limits
            return False
        overhangs = any(
            isinstance(node.layer, Conv) and node.layer.size > max(Stage.size, *node.input[:2])
            for node in nodes
        )
        return (
            self._bench.goal.allows(cost) and cost.parameters <= MOST_PARAMETERS and not overhangs
        )


def _tune_stage(agents: _Agents, net: Net) -> Net:
    def varied(**changes: int) -> Net:
        return net.with_last_stage(replace(net.stages[-1], **changes))  # type: ignore[arg-type]

    net = agents.tuned(lambda n: varied(size=n), "filter size", Stage.size, 1, SIZE_AGENTS)
    net = agents.tuned(
        lambda n: varied(filters=n), "filter count", WIDTH_STEP, WIDTH_STEP, OTHER_AGENTS
    )
    variants = [varied(pool=pool, norm=norm) for norm in (False, True) for pool in (False, True)]
    return agents.best(variants, "pool and norm")


def _tune_dense(agents: _Agents, net: Net) -> Net:
    return agents.tuned(net.with_last_dense, "dense width", WIDTH_STEP, WIDTH_STEP, OTHER_AGENTS)


def _add_layers(
    agents: _Agents, net: Net, tune: Callable[[_Agents, Net], Net], deepen: Callable[[Net], Net]
) -> Net:
    net = tune(agents, net)
    while (better := agents.best([net, tune(agents, deepen(net))], "depth")) != net:
        net = better
    return net


def search(bench: Bench) -> None:
    agents = _Agents(bench)
    with suppress(_SearchTimeUsed):
        net = _add_layers(
            agents, Net(), _tune_stage, lambda net: replace(net, stages=(*net.stages, Stage()))
        )
        _add_layers(
            agents, net, _tune_dense, lambda net: replace(net, dense=(*net.dense, WIDTH_STEP))
        )
    if trained := [(net, trial) for net, trial in agents.trials.items() if trial]:
        net, trial = max(trained, key=lambda pair: pair[1].found.accuracy)
        spec = spec_of(net, bench.problem, FINAL_EPOCHS)
        spec = spec.with_recipe(rate=trial.rate, min_rate=trial.min_rate)
        bench.run([Order(purpose="longer run", spec=spec, seconds=bench.left, parent=trial.number)])
