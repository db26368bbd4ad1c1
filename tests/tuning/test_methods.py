"""What each method decides, given workers that only pretend to train."""

import csv
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

import bangforbuck
from bangforbuck.engine.layers.filters import Conv, Dense
from bangforbuck.engine.tuning.journal import read_journal
from bangforbuck.engine.tuning.pnp import best_number
from bangforbuck.engine.tuning.space import cost_of
from tests.commands import engine
from tests.tuning.crews import saturating


def tune(photos, tmp_path, **options):
    return bangforbuck.tune(photos, out=tmp_path / "out", progress=False, **options)


def rising(spec):
    return min(0.99, 0.3 + 0.05 * math.log(cost_of(spec).parameters))


def test_the_default_finds_the_smallest_size_that_loses_nothing(photos, tmp_path, pretend, clock):
    pretend()
    tuned = tune(photos, tmp_path, time=300)
    assert 1_900 <= tuned.result.parameters < 2_500
    assert clock.now <= 300


def test_it_stops_sooner_when_nothing_improves(photos, tmp_path, pretend, clock):
    pretend(speed=500)
    tune(photos, tmp_path, time="1h", max_params=500)
    assert clock.now < 300


@pytest.mark.parametrize(
    ("method", "lanes"), [("default", 1), ("default", 5), ("pnp", 1), ("random", 2), ("tpe", 1)]
)
def test_every_method_uses_its_time_and_no_more(method, lanes, photos, tmp_path, pretend, clock):
    pretender = pretend(lanes)

    def ever_better(spec):
        return 0.5 + len(pretender.jobs) / 200 - cost_of(spec).parameters / 1e7

    pretender.accuracy = ever_better
    tuned = tune(photos, tmp_path, time=40, method=method)
    assert 36 <= clock.now + 0.3 * len(tuned.findings.frontier) + 1 <= 40.5
    assert tuned.findings.trials > 3
    assert all(len(dataset.splits["test"]) == 0 for dataset in pretender.crew.shared)


@pytest.mark.parametrize(
    ("option", "text", "limit", "count"),
    [
        ("--max-params", "1.5k", 1_500, "parameters"),
        ("--max-macs", "60,000", 60_000, "macs"),
        ("--max-ram", "2KB", 2_048, "peak_activations"),
    ],
)
def test_limits_are_filled_and_never_exceeded(
    option, text, limit, count, photos, tmp_path, pretend
):
    pretend(accuracy=rising)
    found = engine("tune", photos, "--out", tmp_path, "--time", "1m", option, text, "--json").json
    counts = [engine("show", model["path"], "--json").json[count] for model in found["frontier"]]
    assert 0.85 * limit < max(counts) <= limit
    assert found["path"] == found["frontier"][-1]["path"] == str(tmp_path)
    with (tmp_path / "trials.csv").open(newline="") as log:
        assert {row["within_limits"] for row in csv.DictReader(log)} == {"True", "False"}


def test_a_least_accuracy_gives_the_smallest_that_has_it(photos, tmp_path, pretend):
    pretend()
    tuned = tune(photos, tmp_path, time=300, min_accuracy="85%")
    needed = 2000 / math.exp(1.2)
    assert tuned.findings.reached
    assert needed <= tuned.result.parameters < 1.4 * needed


def test_an_accuracy_out_of_reach_is_said_plainly(photos, tmp_path, pretend):
    pretend()
    outcome = engine("tune", photos, "--out", tmp_path, "--time", "30s", "--min-accuracy", "0.99")
    assert "No model reached 99.00%. This is the best, with 97.00%" in outcome.out
    assert "No model reached" in (tmp_path / "report.html").read_text()
    assert engine("resume", tmp_path, "--json").json["reached"] is False


def test_scouts_keep_the_changes_that_help(photos, tmp_path, pretend):
    def accuracy(spec):
        liked = spec.layers[-2].type != "global_pool", spec.train.rate < 0.02
        return saturating(spec) - 0.3 + 0.1 * sum(liked) - 0.2 * spec.augment.mirror

    pretend(accuracy=accuracy, speed=200)
    tune(photos, tmp_path, time=200, max_params=2_000)
    last = read_journal(tmp_path / "out").trials[-1].design
    assert (last.head, last.mirror) == ("map", False)
    assert last.rate < 0.015


def test_long_trials_use_the_symmetries_that_were_found(photos, tmp_path, pretend):
    pretender = pretend(symmetries=("mirror", "turn"))
    tune(photos, tmp_path, time=60, max_params=500)
    augment = pretender.jobs[-1].model.spec.augment
    assert (augment.mirror, augment.flip, augment.rotate < 90) == (True, False, True)


@given(st.integers(1, 300), st.sampled_from([(3, 1, 5), (32, 32, 3)]))
def test_pnp_finds_a_peak_without_bounds_in_few_trials(peak, setting):
    (start, step, agents), rounds = setting, []

    def accuracies(values):
        rounds.append(values)
        return [-abs(math.log(value / step / peak)) for value in values]

    assert best_number(accuracies, start, step, agents) == peak * step
    assert start in rounds[0]
    assert len(rounds[0]) == agents
    assert len(rounds) <= 4 * math.log2(peak) + 2


def test_pnp_builds_the_best_network_layer_by_layer(photos, tmp_path, pretend):
    def accuracy(spec):
        convs = [layer for layer in spec.layers if isinstance(layer, Conv)]
        dense = [layer.units for layer in spec.layers[:-1] if isinstance(layer, Dense)]
        pools = sum(layer.type == "max_pool" for layer in spec.layers)
        flaws = sum(abs(c.size - 4) + abs(c.filters - 64) / 32 + (c.norm != "none") for c in convs)
        flaws += 2 * abs(len(convs) - 2) + len(convs) - pools
        flaws += abs(dense[0] - 96) / 32 + 3 * (len(dense) - 1)
        return 0.99 - 0.02 * flaws

    pretender = pretend(5, accuracy=accuracy, speed=10_000)
    outcome = engine("tune", photos, "--out", tmp_path, "--method", "pnp", "--json").json
    best = outcome["progression"][-1]
    assert (best["filter_sizes"], best["filters"], best["dense"]) == ([4, 4], [64, 64], [96, 3])
    first_round = read_journal(tmp_path).rounds[0]
    assert [trial.order.spec.layers[0].size for trial in first_round] == [1, 2, 3, 4, 5]
    assert [job.find_rate for job in pretender.jobs] == [True] * (outcome["trials"] - 1) + [False]
    assert outcome["data"]["splits"]["val"] == 30
    assert "Filter sizes" in engine("resume", tmp_path).out


def test_scouts_are_compared_under_the_same_augmentation(photos, tmp_path, pretend):
    """The first one is planned for a guessed speed, which here is far too high."""
    pretender = pretend(lanes=1, speed=1, accuracy=lambda spec: 0.97 - spec.augment.rotate / 100)
    tune(photos, tmp_path, time=300)
    first, baseline, funnel = (job.model.spec for job in pretender.jobs[:3])
    assert first.layers == baseline.layers != funnel.layers
    assert first.augment != baseline.augment == funnel.augment
