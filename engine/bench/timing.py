"""Timing several ways of doing the same work, in turns, so that a busy moment hits them alike."""

import gc
import os
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np

from bangforbuck.engine.bench.rows import Timing

Work = Callable[[int], object]  # does the thing so many times
Entrants = Mapping[str, Callable[[], Work]]  # each builds its work, which is not timed
FEWEST_ROUNDS = 3
PLANNED_ROUNDS = 10


def cpu_time() -> float:
    """Of this process's threads, and of the children that have ended."""
    spent = os.times()
    return time.process_time() + spent.children_user + spent.children_system


def repeating(action: Callable[[], object]) -> Work:
    def work(times: int) -> None:
        for _ in range(times):
            action()

    return work


def reason_for(error: Exception) -> str:
    lines = str(error).strip().splitlines() or [""]
    return f"{type(error).__name__}: {lines[0][:300]}"


@dataclass
class _Lane:
    work: Work
    repeats: int = 1
    samples: list[float] = field(default_factory=list)


@dataclass(frozen=True)
class Stopwatch:
    now: Callable[[], float]
    wait: Callable[[], None]  # for the device to finish
    seconds: float

    def race(
        self, entrants: Entrants, long: bool = False
    ) -> tuple[dict[str, Timing], dict[str, str]]:
        """Timings, and why the others have none. `long` work has no warm-up and may run once."""
        lanes: dict[str, _Lane] = {}
        failures: dict[str, str] = {}
        gc.collect()  # so that no entrant pays for an earlier race's garbage
        for name, build in entrants.items():
            try:
                work = build()
                if not long:
                    self._time(work, 1)
                lanes[name] = _Lane(work)
            except Exception as error:
                failures[name] = reason_for(error)
        shortest = 0 if long else self.seconds / (PLANNED_ROUNDS * len(entrants))
        rounds, deadline = 0, self.now() + self.seconds
        while lanes and (rounds < (1 if long else FEWEST_ROUNDS) or self.now() < deadline):
            for name in list(lanes)[:: -1 if rounds % 2 else 1]:
                try:
                    self._sample(lanes[name], shortest)
                except Exception as error:
                    failures[name] = reason_for(error)
                    del lanes[name]
            rounds += 1
        return {name: summarise(lane.samples) for name, lane in lanes.items()}, failures

    def _sample(self, lane: _Lane, shortest: float) -> None:
        while (elapsed := self._time(lane.work, lane.repeats)) < shortest:
            lane.repeats *= 2
        lane.samples.append(elapsed / lane.repeats)

    def _time(self, work: Work, repeats: int) -> float:
        self.wait()
        started = self.now()
        work(repeats)
        self.wait()
        return self.now() - started


def summarise(seconds: list[float]) -> Timing:
    low, median, high = np.quantile(seconds, [0.25, 0.5, 0.75]).tolist()
    spread = round((high - low) / median, 4) if len(seconds) > 1 else None
    return Timing(float(f"{median * 1000:.5g}"), spread, len(seconds))
