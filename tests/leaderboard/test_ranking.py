import shutil
from math import log10

import pytest

import bangforbuck
from bangforbuck.leaderboard.tables import remarks
from bangforbuck.zoo import ZOO
from tests.commands import engine
from tests.leaderboard.results import write_run


def listed(*arguments):
    return engine("leaderboard", *arguments, "--format", "json").json


def ranks(*arguments):
    return [(row["rank"], row["name"].removeprefix("runs/")) for row in listed("runs", *arguments)]


@pytest.fixture
def field(runs):
    write_run(runs / "tiny", 600, 100, macs=90_000_000)
    write_run(runs / "lean", 900, 1_000, macs=20_000)
    write_run(runs / "bloated", 850, 5_000, macs=10_000)
    write_run(runs / "best", 990, 100_000, macs=1_000_000)
    write_run(runs / "guesser", 115, 10, macs=10)


@pytest.mark.parametrize(
    ("options", "order"),
    [
        ((), "tiny lean bloated best"),
        (("--by", "bang-for-buck"), "tiny lean bloated best"),
        (("--by", "accuracy"), "best lean bloated tiny"),
        (("--by", "parameters"), "tiny lean bloated best"),
        (("--by", "accuracy-per-mac"), "bloated lean best tiny"),
        (("--by", "netscore"), "lean bloated tiny best"),
    ],
)
def test_each_order_leaves_a_guesser_unranked(field, options, order):
    assert ranks(*options) == [*enumerate(order.split(), 1), (None, "guesser")]


def test_scores_have_their_published_units(runs):
    write_run(runs / "blog", 799, 149_066, macs=50_832_000)
    (row,) = listed(runs)
    assert round(row["bang_for_buck"], 3) == 0.536
    assert row["accuracy_per_mac"] == pytest.approx(79.9 / 50.832)
    assert row["netscore"] == pytest.approx(20 * log10(79.9**2 / (0.149066 * 0.050832) ** 0.5))


def test_the_frontier_and_tiers_leave_out_the_dominated_and_the_guesser(field):
    (ranking,) = bangforbuck.leaderboard("runs").rankings
    assert [row.name for row in ranking.rows if row.pareto] == [
        "runs/tiny",
        "runs/lean",
        "runs/best",
    ]
    tiers = [(tier.accuracy, tier.smallest.name) for tier in ranking.tiers]
    assert tiers == [(0.6, "runs/tiny"), (0.9, "runs/lean"), (0.99, "runs/best")]


def test_min_accuracy_filters(field):
    assert ranks("--min-accuracy", 0.9) == [(1, "lean"), (2, "best")]
    assert ranks("--min-accuracy", 1) == []


@pytest.mark.parametrize("typed", ["90", "-1", "nan"])
def test_min_accuracy_is_a_fraction(typed):
    assert "write 90% as 0.9" in engine("leaderboard", f"--min-accuracy={typed}").error


def test_guessing_is_judged_by_the_commonest_class(runs):
    write_run(runs / "lucky", 910, majority=0.9)
    write_run(runs / "real", 930, majority=0.9)
    write_run(runs / "hopeless", 0, majority=0.9)
    assert ranks() == [(1, "real"), (None, "lucky"), (None, "hopeless")]
    assert "Balanced" in engine("leaderboard", runs).out


def test_a_dead_heat_shares_a_rank(runs):
    for name, correct in {"a": 900, "b": 900, "c": 800}.items():
        write_run(runs / name, correct)
    assert ranks() == [(1, "a"), (1, "b"), (3, "c")]


def test_rankings_follow_the_test_images_and_not_the_name(runs):
    write_run(runs / "original", 900, data="cifar10", images="a")
    write_run(runs / "renamed", 800, data="my-copy", images="a")
    write_run(runs / "lossy", 700, data="cifar10", images="b")
    assert sorted(ranks()) == [(1, "lossy"), (1, "original"), (2, "renamed")]


def test_seeds_form_one_row_and_a_repeat_is_no_further_run(runs):
    for name, seed, correct in [("a", 0, 800), ("b", 1, 950), ("c", 2, 820), ("d", 1, 950)]:
        write_run(runs / name, correct, recipe="same", seed=seed)
    write_run(runs / "other", 700)
    merged, other = bangforbuck.leaderboard(runs).rows
    assert (merged.accuracy, merged.spread, merged.runs) == (0.82, (0.8, 0.95), 3)
    assert merged.paths == ("runs/a", "runs/b", "runs/c", "runs/d")
    assert remarks(merged) == "Pareto; median of 3 runs, 80.00–95.00%; in 4 folders"
    assert (other.runs, other.spread) == (1, None)


def test_real_runs_merge_by_seed_and_their_changes_are_marked(runs):
    variants = [
        ("--steps", 3),
        ("--steps", 3, "--seed", 1),
        ("--steps", 3, "--set", "train.rate=0.02"),
        ("--set", "train.epochs=0.2"),
    ]
    for options in variants:
        assert engine("train", "zoo/digits", *options).status == 0
    rows = {row.name: row for row in bangforbuck.leaderboard().rows}
    assert "zoo/digits" in rows
    assert rows["runs/digits"].paths == ("runs/digits", "runs/digits-2")
    marks = {
        name: [word for word in ("altered", "shortened") if word in remarks(row)]
        for name, row in rows.items()
        if name.startswith("runs/")
    }
    assert marks == {
        "runs/digits": ["shortened"],
        "runs/digits-3": ["altered", "shortened"],
        "runs/digits-4": ["shortened"],
    }


@pytest.mark.parametrize(
    ("departure", "marks"),
    [
        ("the schedule fitted into 20,000 steps, not 9,000", "Pareto; altered"),
        ("the schedule fitted into 9,000 steps, not 20,000", "Pareto; shortened"),
        ("first weights from pets", "Pareto; warm start"),
        ("data = pets, not cifar10", "Pareto"),
        ("classes = 10, not 29", "Pareto"),
    ],
)
def test_marks(runs, departure, marks):
    write_run(runs / "run", departures=[departure])
    assert remarks(bangforbuck.leaderboard(runs).rows[0]) == marks


def test_a_source_s_figure_is_never_measured_and_an_untrained_entry_has_no_score(runs):
    (runs / "blog").mkdir(parents=True)
    shutil.copy(ZOO / "blog_cifar/model.toml", runs / "blog")
    reported, unmeasured = listed(runs)
    assert (reported["name"], reported["kind"]) == ("runs/blog (reported)", "reported")
    assert (reported["rank"], round(reported["bang_for_buck"], 3)) == (None, 0.536)
    assert reported["macs"] == 9 * 5_648_000
    assert [unmeasured[key] for key in ("rank", "accuracy", "bang_for_buck")] == [None] * 3


def test_models_trained_elsewhere_compete_and_never_merge(runs):
    write_run(runs / "ours", 900)
    write_run(runs / "theirs", 950, trained_here=False)
    write_run(runs / "uncounted", 940, trained_here=False, macs=0)
    assert ranks() == [(1, "theirs"), (2, "uncounted"), (3, "ours")]
    assert ranks("--by", "netscore")[-1] == (None, "uncounted")


def test_a_record_is_compared_by_trainable_parameters(runs):
    standard = {"total": 10_000, "data": "mnist-png"}
    write_run(runs / "folded", 9910, 600, trainable=800, **standard)
    write_run(runs / "plain", 9900, 700, trainable=700, **standard)
    below, tier = bangforbuck.leaderboard(runs).rankings[0].tiers
    assert (below.accuracy, below.smallest.name, below.record) == (0.98, "runs/folded", None)
    assert (tier.accuracy, tier.smallest.name, tier.record.trainable) == (0.99, "runs/plain", 697)


@pytest.mark.parametrize(
    ("data", "changes", "standard"),
    [
        ("cifar10-jpeg", {}, "cifar10"),
        ("FashionMNIST", {}, "fashion-mnist"),
        ("kmnist", {}, None),
        ("cifar100", {}, None),
        ("mnist", {"total": 1000}, None),
        ("mnist", {"drawn": ("test",)}, None),
    ],
)
def test_records_apply_only_to_the_standard_test_sets(runs, data, changes, standard):
    write_run(runs / "run", data=data, **{"total": 10_000} | changes)
    assert bangforbuck.leaderboard(runs).rankings[0].standard == standard
