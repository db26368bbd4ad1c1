"""The default method's first part: short trials that each change one thing in the best design."""

import math

from msgspec.structs import replace

from bangforbuck.engine.tuning.bench import Bench
from bangforbuck.engine.tuning.leads import CHANGES, Lead
from bangforbuck.engine.tuning.planning import (
    SHORT_EPOCHS,
    SMALL_DATA,
    epochs_in,
    ladder,
    order_for,
    short_seconds,
)
from bangforbuck.engine.tuning.space import (
    Design,
    fit_somehow,
)
from bangforbuck.engine.tuning.trials import Order, Trial

SCOUT_SIZE = 10_000
FIRST_SIDE, FIRST_SIDE_OF_SMALL_DATA = 32, 48
# Of the time. Where a short trial sees few epochs, training is worth more than choosing.
SHARE, SHARE_IF_STARVED, STARVED_EPOCHS = 0.3, 0.1, 15
FEW_SCOUTS = 3  # that even a starved search affords, since the first changes gain the most
MARGIN = 0.25  # over the root of the validation images: the least fall in loss that counts
SURE_ACCURACY = 0.9  # from which a model's verdict on mirroring needs no trial to confirm it
BASELINE = "baseline"
PATIENCE = 0.15  # of two equal losses, the one that took fewer steps has further to fall


def promise(trial: Trial) -> float:
    """Lower is better."""
    return float((trial.found.loss + 0.02) * trial.steps**PATIENCE)


def _handicapped(trial: Trial) -> float:
    change = CHANGES.get(trial.order.purpose)
    return promise(trial) / (1 - (change.handicap if change else 0))


class Scouts:
    def __init__(self, bench: Bench) -> None:
        self._bench, self._seconds, self._began = bench, short_seconds(bench), bench.left
        size = max(SCOUT_SIZE, ladder(bench)[-1])
        self._size = min(bench.goal.max_params or size, size)
        self._queue = list(CHANGES)
        self._epochs = 0.0  # that every scout is augmented for, so that their losses compare
        self._leads: dict[Design, Lead] = {}
        self._tried: set[Lead] = set()  # as shaped, since a small size undoes some changes

    def explore(self) -> list[Lead]:
        """The designs that were tried, the best first, with the symmetries of the data."""
        bench, lead = self._bench, self._first_guess()
        trials: list[Trial] = []
        while not trials:
            first = [] if self._leads else self._orders(lead, "first guess")
            if not (orders := self._next_round(lead, first)):
                return []
            trials = bench.run([replace(order, find_symmetries=True) for order in orders])
        best, lead = trials[0], self._lead_of(trials[0])
        starved = best.history[-1].epoch < STARVED_EPOCHS
        symmetries = dict.fromkeys(min(trials, key=promise).found.symmetries, True)
        symmetries["turn"] = len(symmetries) == 3  # a quarter turn alone does not allow any angle
        settled = "mirror" in symmetries or best.found.accuracy > SURE_ACCURACY
        if settled and "mirroring" in self._queue:
            self._queue.remove("mirroring")

        self._epochs = min(SHORT_EPOCHS, best.history[-1].epoch)
        while True:
            bar = promise(best) * (1 - MARGIN / math.sqrt(best.found.images))
            for trial in trials:
                change = CHANGES.get(trial.order.purpose)
                if change and _handicapped(trial) < bar:
                    lead, best = change.make(lead, bench.problem), min(best, trial, key=promise)
                    self._queue[:0] = [trial.order.purpose] * change.repeats
            share = SHARE_IF_STARVED if starved and len(bench.trials) >= FEW_SCOUTS else SHARE
            if bench.left - self._seconds / 2 < self._began * (1 - share):
                break
            if not (orders := self._next_round(lead, self._baseline(lead, best))):
                break
            trials = bench.run(orders)
            best = next((trial for trial in trials if trial.order.purpose == BASELINE), best)
        ranked = sorted((trial for trial in bench.trials if trial.validation), key=_handicapped)
        leads = [lead, *map(self._lead_of, ranked)]
        return list(dict.fromkeys(each.but(**symmetries) for each in leads))

    def _first_guess(self) -> Lead:
        problem = self._bench.problem
        wanted = FIRST_SIDE_OF_SMALL_DATA if problem.images < SMALL_DATA else FIRST_SIDE
        plain = Design(side=min(problem.sides, key=lambda side: abs(side - wanted)))
        fitting = fit_somehow(plain, problem, self._size, self._bench.goal)
        return Lead(replace(fitting or plain, widths=()))

    def _lead_of(self, trial: Trial) -> Lead:
        return self._leads.get(trial.design) or Lead(replace(trial.design, widths=()))

    def _baseline(self, lead: Lead, best: Trial) -> list[Order]:
        """The first round was augmented for a guessed speed, and may be no yardstick for others."""
        fair = self._lead_of(best).augmented(self._bench, best.design, self._epochs)
        if fair == best.design:
            return []
        self._tried.clear()
        return self._orders(lead, BASELINE)

    def _next_round(self, lead: Lead, orders: list[Order]) -> list[Order]:
        while self._queue and len(orders) < self._bench.lanes:
            purpose = self._queue.pop(0)
            orders += self._orders(CHANGES[purpose].make(lead, self._bench.problem), purpose)
        return orders

    def _orders(self, lead: Lead, purpose: str) -> list[Order]:
        """None, if the design breaks a limit or has been tried."""
        bench = self._bench
        design = lead.shaped(bench.problem, self._size, bench.goal)
        if design is None or Lead(design, lead.lean) in self._tried:
            return []
        self._tried.add(Lead(design, lead.lean))
        epochs = self._epochs or min(SHORT_EPOCHS, epochs_in(bench, self._seconds, design))
        design = lead.augmented(bench, design, epochs)
        if design in self._leads:
            return []
        self._leads[design] = lead
        return [order_for(bench, design, self._seconds, purpose, epochs=SHORT_EPOCHS)]
