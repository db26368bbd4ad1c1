"""The default method: scout for a design, train it wide, then prune it down a ladder of sizes.

Each size starts from the one above, so all the time that was spent on it is passed down.
"""

import math
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import islice

from msgspec.structs import replace

from bangforbuck.engine.tuning.bench import Bench
from bangforbuck.engine.tuning.choice import SAME_SIZE, choose, reaches, score_error
from bangforbuck.engine.tuning.goal import Goal
from bangforbuck.engine.tuning.leads import CHANGES, Lead
from bangforbuck.engine.tuning.planning import (
    LADDER,
    LONG_EPOCHS,
    NO_LIMITS,
    batch_of,
    epochs_in,
    ladder,
    order_for,
    short_seconds,
)
from bangforbuck.engine.tuning.scouting import Scouts
from bangforbuck.engine.tuning.space import (
    MOST_EXTRA,
    cost_of,
    spec_of,
)
from bangforbuck.engine.tuning.trials import Order, Trial

# Under a limit: each size over the largest allowed, and its share of the time.
APPROACH = ((4.0, 0.33), (2.0, 0.14), (1.0, 0.47), (0.4, 0.06))
TOP_WEIGHT = 2.5  # the largest size's time, over each other's
KEPT_FOR_REFINING, EPOCHS_FOR_REFINING = 0.25, 200  # of the time, where it allows so many
STEPS_FOR_DEPTH = (6_000, 20_000, 60_000)  # from which two more blocks repay their time
RIVAL_LOSS = 1.1  # times the best, within which another parent keeps its lane
CLOSE_SIZES = 1.3  # between which nothing more is tried
STALE_ROUNDS = 3
SAME_SIZE_RATE = 0.5
# A finer stem takes twice the time, so scouts pass it over; but it costs no parameters.
VARIATIONS = (
    *("more augmenting", "finer stem", "lower rate", "deeper", "less augmenting", "5×5 filters"),
    *("silu", "higher rate", "even widths", "wide end", "true colours", "dense head"),
)
Idea = tuple[str, Lead, Trial | None]  # a purpose, a design, and the trial to start from


def search(bench: Bench) -> None:
    if leads := Scouts(bench).explore():
        descent = _Descent(bench, leads)
        descent.descend()
        descent.refine()


class _Descent:
    def __init__(self, bench: Bench, leads: list[Lead]) -> None:
        self._bench, self._goal, self._leads = bench, bench.goal, leads
        self._by_trial: dict[int, Lead] = {}
        self._ladder = ladder(bench)
        self._short = short_seconds(bench)

    def descend(self) -> None:
        bench, goal, top = self._bench, self._goal, self._ladder[0]
        allowed, began = self._largest_allowed(), bench.left
        if allowed < top and not goal.min_accuracy:
            wanted = [(round(allowed * over), share) for over, share in APPROACH]
            rungs, kept = [(size, share) for size, share in wanted if size <= 1.5 * top], 0.0
        else:
            sizes = {
                min(top, 3 * allowed),
                allowed,
                *(s for s in self._ladder if 1.5 * s < allowed),
            }
            rungs = [(s, TOP_WEIGHT if s == max(sizes) else 1) for s in sorted(sizes, reverse=True)]
            first = next(trial for trial in bench.trials if trial.validation)
            ample = epochs_in(bench, bench.left, first.design) > EPOCHS_FOR_REFINING
            kept = bench.left * KEPT_FOR_REFINING * ample
        parents: list[Trial] = []
        for place, (size, weight) in enumerate(rungs):
            seconds = (bench.left - kept) * weight / sum(weight for _, weight in rungs[place:])
            if size < allowed and not kept:  # time that others left is better spent on refining
                seconds = min(seconds, began * weight / sum(weight for _, weight in rungs))
            ideas = self._children(parents) if parents else self._founders(size, seconds)
            limits = NO_LIMITS if size > allowed else goal
            parents = self._round(ideas, size, limits, seconds) or parents

    def _largest_allowed(self) -> int:
        size = min(self._ladder[0], self._goal.max_params or self._ladder[0])
        design = self._leads[0].shaped(self._bench.problem, size, self._goal)
        fitted = cost_of(spec_of(design, self._bench.problem)).parameters if design else size
        return size if fitted > 0.9 * size else fitted  # another limit may bind first

    def refine(self) -> None:
        """Go on for as long as the choice gets better or smaller."""
        bench, stale = self._bench, 0
        while stale < STALE_ROUNDS and bench.left > self._short / 2:
            before = choose(bench.trials, self._goal)
            if before is None:
                return
            seconds = bench.left if bench.left < 5 * self._short else bench.left / 3
            ideas = self._children([before])
            if size := self._smaller_size(before):
                self._round(ideas, size, self._goal, min(seconds, 4 * self._short))
            else:
                fresh = islice(ideas, stale * bench.lanes, None)
                self._round(fresh, _size_of(before), self._goal, seconds)
                after = choose(bench.trials, self._goal)
                stale = 0 if after and _improves(after, before) else stale + 1

    def _smaller_size(self, chosen: Trial) -> int | None:
        """A size that might do as well: halfway to the largest that did not."""
        goal, size = self._goal, chosen.cost.parameters
        wants_the_best = (
            not reaches(chosen, goal.min_accuracy) if goal.min_accuracy else goal.limits
        )
        if wants_the_best:
            return None
        tried = [trial.cost.parameters for trial in self._bench.trials if trial.order.parent]
        below = max((each for each in tried if each < SAME_SIZE * size), default=size / 6)
        target = round(math.sqrt(size * below))
        design = self._lead_of(chosen).shaped(self._bench.problem, target, goal)
        gets = cost_of(spec_of(design, self._bench.problem)).parameters if design else 0
        return target if size / below > CLOSE_SIZES and gets > below else None

    def _founders(self, size: int, seconds: float) -> Iterator[Idea]:
        """Short trials cannot show what depth gains in a long one, so it is added here."""
        bench, lead = self._bench, self._leads[0]
        if design := lead.shaped(bench.problem, size, NO_LIMITS):
            epochs = min(LONG_EPOCHS, epochs_in(bench, seconds, design))
            steps = epochs * bench.problem.images / batch_of(bench)
            extra = min(MOST_EXTRA, 2 * bisect_right(STEPS_FOR_DEPTH, steps))
            if extra > lead.design.extra:
                yield "wide and deep", lead.but(extra=extra, full=min(1, lead.design.full)), None
        for lead in self._leads:
            yield "wide", lead, None

    def _children(self, parents: Sequence[Trial]) -> Iterator[Idea]:
        best, *others = sorted(parents, key=lambda trial: trial.found.loss)
        rivals = [other for other in others if other.found.loss < RIVAL_LOSS * best.found.loss]
        for parent in (best, *rivals[: self._bench.lanes // 2]):
            yield "", self._lead_of(parent), parent
        for name in VARIATIONS:
            yield name, CHANGES[name].make(self._lead_of(best), self._bench.problem), best

    def _round(
        self,
        ideas: Iterator[Idea],
        size: int,
        limits: Goal,
        seconds: float,
    ) -> list[Trial]:
        bench, leads = self._bench, dict[Order, Lead]()
        tried = set()
        for purpose, lead, parent in ideas:
            if len(leads) == bench.lanes:
                break
            if (design := lead.shaped(bench.problem, size, limits)) is None:
                continue
            epochs = min(LONG_EPOCHS, epochs_in(bench, seconds, design))
            design = lead.augmented(bench, design, epochs + self._epochs_behind(parent))
            unpruned = parent and size >= parent.cost.parameters
            if unpruned:
                design = replace(design, rate=design.rate * SAME_SIZE_RATE)
            if (design, parent) not in tried:
                tried.add((design, parent))
                purpose = purpose or ("longer" if unpruned else "pruned")
                leads[order_for(bench, design, seconds, purpose, parent)] = lead
        trials = bench.run(list(leads))
        self._by_trial |= {t.number: leads[t.order] for t in trials if t.order in leads}
        return trials

    def _lead_of(self, trial: Trial) -> Lead:
        """A scout lacks the symmetries that were found after it began."""
        found = self._leads[0].design
        symmetries = {name: getattr(found, name) for name in ("mirror", "flip", "turn")}
        scout = Lead(replace(trial.design, widths=(), **symmetries))
        return self._by_trial.get(trial.number, scout)

    def _epochs_behind(self, trial: Trial | None) -> float:
        """Half of what its forebears trained for, since pruning makes a network forget."""
        if trial is None:
            return 0
        parent = self._bench.trials[trial.order.parent - 1] if trial.order.parent else None
        return (trial.history[-1].epoch + self._epochs_behind(parent)) / 2


def _size_of(trial: Trial) -> int:
    """The round size that it was fitted to, if it is close to one."""
    size = trial.cost.parameters
    return next((rung for rung in LADDER if 0.9 * rung < size <= rung), size)


def _improves(after: Trial, before: Trial) -> bool:
    return after.found.score - before.found.score > score_error(before) / 10
