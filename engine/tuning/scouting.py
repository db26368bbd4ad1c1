"""The default method's first part: short trials that each change one thing in the best design."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from dataclasses import replace as changed

from msgspec.structs import replace

from bangforbuck.engine.tuning.bench import Bench
from bangforbuck.engine.tuning.planning import (
    SHORT_EPOCHS,
    SMALL_DATA,
    epochs_in,
    ladder,
    order_for,
    short_seconds,
    usual_strength,
)
from bangforbuck.engine.tuning.space import (
    MOST_EXTRA,
    STRENGTHS,
    Design,
    Problem,
    fit,
    fit_somehow,
)
from bangforbuck.engine.tuning.trials import Order, Trial

SCOUT_SIZE = 10_000
FIRST_SIDE, FIRST_SIDE_OF_SMALL_DATA = 32, 48
# Of the time. Where a short trial sees few epochs, training is worth more than choosing.
SHARE, SHARE_IF_STARVED, STARVED_EPOCHS = 0.3, 0.1, 5
MARGIN = 0.25  # over the root of the validation images: the least fall in loss that counts
PATIENCE = 0.1  # of two equal losses, the one that took fewer steps has further to fall
ALL_FULL = 99
WORTH_REPEATING = {"more pixels", "fewer pixels", "deeper", "more augmenting", "lower rate"}


@dataclass(frozen=True)
class Lead:
    """A design without its widths, and how it leans from the usual strength of augmentation."""

    design: Design
    lean: int = 0

    def but(self, **changes: object) -> "Lead":
        return changed(self, design=replace(self.design, **changes))

    def leaning(self, more: int) -> "Lead":
        return changed(self, lean=self.lean + more)

    def augmented(self, bench: Bench, design: Design, epochs: float) -> Design:
        strength = usual_strength(bench, design, epochs) + self.lean
        return replace(design, strength=max(0, min(len(STRENGTHS) - 1, strength)))


Change = Callable[[Lead, Problem], Lead]


def _resized(by: int) -> Change:
    def change(lead: Lead, problem: Problem) -> Lead:
        sides = problem.sides
        return lead.but(side=sides[max(0, min(len(sides) - 1, sides.index(lead.design.side) + by))])

    return change


# The likeliest gains come first, since time may run out.
CHANGES: dict[str, Change] = {
    "full convolutions": lambda lead, _: lead.but(full=0 if lead.design.full else ALL_FULL),
    "more pixels": _resized(+1),
    "deeper": lambda lead, _: lead.but(extra=min(MOST_EXTRA, lead.design.extra + 2)),
    "more augmenting": lambda lead, _: lead.leaning(+1),
    "dense head": lambda lead, _: lead.but(head="map"),
    "lower rate": lambda lead, _: lead.but(rate=round(lead.design.rate * 0.4, 5)),
    "finer stem": lambda lead, _: lead.but(fine=True),
    "fewer pixels": _resized(-1),
    "mirroring": lambda lead, _: lead.but(mirror=not lead.design.mirror),
    "true colours": lambda lead, _: lead.but(recolour=False),
    "higher rate": lambda lead, _: lead.but(rate=round(lead.design.rate * 2, 5)),
    "5×5 filters": lambda lead, _: lead.but(kernel=5),
    "less augmenting": lambda lead, _: lead.leaning(-1),
    "silu": lambda lead, _: lead.but(activation="silu"),
    "even widths": lambda lead, _: lead.but(taper=1.5),
    "wide end": lambda lead, _: lead.but(taper=4.0),
}


def promise(trial: Trial) -> float:
    """Lower is better."""
    return float((trial.found.loss + 0.02) * trial.steps**PATIENCE)


class Scouts:
    def __init__(self, bench: Bench) -> None:
        self._bench, self._seconds, self._began = bench, short_seconds(bench), bench.left
        self._size = min(bench.goal.max_params or math.inf, max(SCOUT_SIZE, ladder(bench)[-1]))
        self._queue = list(CHANGES)
        self._leads: dict[Design, Lead] = {}
        self.starved = False

    def explore(self) -> list[Lead]:
        """The designs that were tried, the best first, with the symmetries of the data."""
        bench, lead = self._bench, self._first_guess()
        trials: list[Trial] = []
        while not trials:
            if not (orders := self._next_round(lead)):
                return []
            trials = bench.run([replace(order, find_symmetries=True) for order in orders])
        best, lead = trials[0], self._lead_of(trials[0])
        self.starved = best.history[-1].epoch < STARVED_EPOCHS
        symmetries = dict.fromkeys(min(trials, key=promise).found.symmetries, True)
        symmetries["turn"] = len(symmetries) == 3  # a quarter turn alone does not allow any angle
        if "mirror" in symmetries and "mirroring" in self._queue:
            self._queue.remove("mirroring")

        stop_at = self._began * (1 - (SHARE_IF_STARVED if self.starved else SHARE))
        while True:
            bar = promise(best) * (1 - MARGIN / math.sqrt(best.found.images))
            for winner in (trial for trial in trials if promise(trial) < bar):
                if change := CHANGES.get(purpose := winner.order.purpose):
                    lead, best = change(lead, bench.problem), min(best, winner, key=promise)
                    self._queue[:0] = [purpose] * (purpose in WORTH_REPEATING)
            if bench.left - self._seconds / 2 < stop_at or not (orders := self._next_round(lead)):
                break
            trials = bench.run(orders)
        ranked = sorted((trial for trial in bench.trials if trial.validation), key=promise)
        leads = [lead, *map(self._lead_of, ranked)]
        return list(dict.fromkeys(each.but(**symmetries) for each in leads))

    def _first_guess(self) -> Lead:
        problem = self._bench.problem
        wanted = FIRST_SIDE_OF_SMALL_DATA if problem.images < SMALL_DATA else FIRST_SIDE
        plain = Design(side=min(problem.sides, key=lambda side: abs(side - wanted)))
        fitting = fit_somehow(plain, problem, int(self._size), self._bench.goal)
        return Lead(replace(fitting or plain, widths=()))

    def _lead_of(self, trial: Trial) -> Lead:
        return self._leads.get(trial.design) or Lead(replace(trial.design, widths=()))

    def _next_round(self, lead: Lead) -> list[Order]:
        orders = [] if self._leads else self._orders(lead, "first guess")
        while self._queue and len(orders) < self._bench.lanes:
            purpose = self._queue.pop(0)
            orders += self._orders(CHANGES[purpose](lead, self._bench.problem), purpose)
        return orders

    def _orders(self, lead: Lead, purpose: str) -> list[Order]:
        """None, if the design breaks a limit or has been tried."""
        bench = self._bench
        design = fit(lead.design, bench.problem, int(self._size), bench.goal)
        if design is None:
            return []
        epochs = min(SHORT_EPOCHS, epochs_in(bench, self._seconds, design))
        design = lead.augmented(bench, design, epochs)
        if design in self._leads:
            return []
        self._leads[design] = lead
        return [order_for(bench, design, self._seconds, purpose, epochs=SHORT_EPOCHS)]
