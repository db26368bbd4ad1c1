"""What a method works with. A method is a function of a bench, and keeps no state elsewhere.

A resumed search calls the method afresh. The rounds that the journal holds come back as they ended,
with the same outlook between them, so the method makes the same decisions until it is up to date.
"""

from collections.abc import Sequence
from typing import Protocol

from bangforbuck.engine.tuning.goal import Goal
from bangforbuck.engine.tuning.journal import Journal, Outlook
from bangforbuck.engine.tuning.space import Problem, cost_of
from bangforbuck.engine.tuning.trials import Order, Trial

SHORTEST_ROUND = 1.0  # seconds


class Runner(Protocol):
    def outlook(self) -> Outlook: ...

    def run(self, trials: list[Trial]) -> None:
        """Bring each trial that is waiting to an end."""


class TimeIsUp(Exception):
    """Ends a method wherever it is."""


class Bench:
    def __init__(self, journal: Journal, problem: Problem, runner: Runner) -> None:
        self.problem = problem
        self.goal: Goal = journal.request.goal
        self.seed = journal.request.seed
        self.trials: list[Trial] = []  # that have ended
        self._journal, self._runner, self._round = journal, runner, 0
        self._look()

    @property
    def left(self) -> float:
        """The seconds that were left for trials when the last round ended."""
        return self._journal.outlooks[self._round].seconds

    @property
    def lanes(self) -> int:
        return self._journal.outlooks[self._round].lanes

    def run(self, orders: Sequence[Order]) -> list[Trial]:
        """Run a round, `lanes` at a time. Returns the trials that succeeded, in order."""
        rounds = self._journal.rounds
        if not orders:
            return []
        if self._round == len(rounds):
            if self.left < SHORTEST_ROUND and rounds:
                raise TimeIsUp
            numbered = enumerate(orders, len(self.trials) + 1)
            rounds.append([Trial(number=n, order=o, cost=cost_of(o.spec)) for n, o in numbered])
        trials = rounds[self._round]
        self._runner.run(trials)
        self.trials += trials
        self._round += 1
        self._look()
        return [trial for trial in trials if trial.validation]

    def _look(self) -> None:
        if self._round == len(self._journal.outlooks):
            self._journal.outlooks.append(self._runner.outlook())
