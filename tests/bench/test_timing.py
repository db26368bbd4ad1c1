"""The stopwatch, on a clock that only the work moves."""

from itertools import cycle, groupby

import pytest

from bangforbuck.engine.bench.judge import Judge
from bangforbuck.engine.bench.plan import Plan
from bangforbuck.engine.bench.rows import ENGINE, PLAIN, Timing, three_digits
from bangforbuck.engine.bench.timing import Stopwatch, summarise


class Device:
    """Work is only queued until someone waits for it."""

    def __init__(self):
        self.time, self.queued, self.log = 0.0, 0.0, []

    def wait(self):
        self.time, self.queued = self.time + self.queued, 0.0

    def entrant(self, name, *seconds, first=0.0):
        costs = cycle(seconds)

        def work(times):
            self.queued += times * next(costs) + first * (name not in self.log)
            self.log.append(name)

        return lambda: work

    def race(self, entrants, seconds=1.0, long=False):
        return Stopwatch(lambda: self.time, self.wait, seconds).race(entrants, long)


def test_it_times_queued_work_in_turns_without_the_first_call():
    device = Device()
    entrants = {"a": device.entrant("a", 1e-4, first=9), "b": device.entrant("b", 3e-3, first=9)}
    timings, failures = device.race(entrants)
    assert (timings["a"].ms, timings["b"].ms, failures) == (0.1, 3, {})
    assert timings["a"].samples == timings["b"].samples >= 5
    assert len(list(groupby(device.log))) > timings["a"].samples


def test_slow_work_gets_three_rounds_and_long_work_one():
    device = Device()
    assert device.race({"a": device.entrant("a", 5, 5, 60)})[0]["a"] == Timing(5000, 5.5, 3)
    assert device.race({"b": device.entrant("b", 5)}, long=True)[0]["b"] == Timing(5000, None, 1)
    assert device.log.count("b") == 1


def test_an_entrant_that_fails_leaves_the_others():
    device, lives = Device(), [1, 1]
    entrants = {
        "unbuilt": lambda: 1 / 0,
        "dies": lambda: lambda times: device.entrant("dies", lives.pop())()(times),
        "sound": device.entrant("sound", 0.1),
    }
    timings, failures = device.race(entrants)
    assert list(timings) == ["sound"]
    assert failures == {
        "unbuilt": "ZeroDivisionError: division by zero",
        "dies": "IndexError: pop from empty list",
    }


def test_the_peer_is_the_fastest_of_the_others():
    times = {ENGINE: 2, PLAIN: 9, "tuned": 3, "torch.compile, channels-last": 4}
    row = Judge(Plan()).row("m", "c", {k: summarise([ms / 1000]) for k, ms in times.items()}, {})
    assert (row.peer, row.speedup, row.eager_ms, row.compiled_ms) == ("tuned", 1.5, 9, 4)


@pytest.mark.parametrize(
    ("value", "text"), [(0.00123, "0.00123"), (5, "5.00"), (99.96, "100"), (12345.6, "12,346")]
)
def test_figures_have_three_digits(value, text):
    assert three_digits(value) == text
