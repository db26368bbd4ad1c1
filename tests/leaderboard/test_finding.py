import json

import pytest

import bangforbuck
from bangforbuck.zoo import entries
from tests.commands import engine, finish, start_python
from tests.leaderboard.results import write_run


def names(*paths):
    return [row["name"] for row in engine("leaderboard", *paths, "--json").json]


def test_without_paths_it_lists_the_zoo_and_own_runs_first(runs):
    zoo = {f"zoo/{name}" for name in entries()}
    assert zoo <= set(names())
    write_run(runs / "mine", data="zebras")
    assert names()[0] == "runs/mine"
    assert zoo <= set(names())
    assert engine("leaderboard").out.index("runs/mine") > engine("leaderboard").out.rindex("zoo/")


def test_paths_name_the_zoo_from_anywhere(runs):
    assert set(names("zoo/blog_cifar")) == {"zoo/blog_cifar", "zoo/blog_cifar (reported)"}
    assert names("zoo") == names()


def test_a_search_lists_its_frontier_and_its_chosen_model_once(runs):
    write_run(runs / "search/frontier/small", 800, 100)
    write_run(runs / "search/.trials/7", 850, 500)
    write_run(runs / "search", 900, 1000)
    rows = bangforbuck.leaderboard(runs).rows
    assert [row.paths for row in rows] == [("runs/search/frontier/small",), ("runs/search",)]
    assert [row.runs for row in rows] == [1, 1]


def test_links_and_overlapping_paths_count_a_folder_once(runs):
    run = write_run(runs / "run")
    (run / "loop").symlink_to(runs.resolve())
    (runs / "twin").symlink_to(run.resolve())
    (runs / "dangling").symlink_to("nowhere")
    board = bangforbuck.leaderboard(runs, run, run / "result.json", runs.resolve())
    assert ([row.paths for row in board.rows], board.skipped) == ([("runs/run",)], {})


def edited(**changes):
    return lambda text: json.dumps(json.loads(text) | changes)


@pytest.mark.parametrize(
    ("file", "damage", "reason"),
    [
        ("result.json", lambda text: text[:100], "damaged"),
        ("result.json", lambda text: "", "damaged"),
        ("result.json", edited(format=99), "upgrade"),
        ("result.json", edited(parameters=0), "impossible"),
        ("result.json", edited(parameters=10**400), "impossible"),
        ("result.json", edited(macs=-1), "impossible"),
        (
            "result.json",
            lambda text: text.replace('"accuracy": 0.9', '"accuracy": 1'),
            "impossible",
        ),
        ("weights.safetensors", lambda text: "cut short", "not the file that was scored"),
    ],
)
def test_a_damaged_folder_is_named_and_skipped(runs, file, damage, reason):
    write_run(runs / "good")
    bad = write_run(runs / "bad")
    (bad / file).write_text(damage((bad / "result.json").read_text()))
    outcome = engine("leaderboard", runs, "--json")
    assert [row["name"] for row in outcome.json] == ["runs/good"]
    assert outcome.err.startswith("skipped runs/bad: ")
    assert reason in outcome.err


def test_unfinished_runs_and_broken_specs_say_what_they_are(runs):
    files = "stopped/checkpoint.safetensors", "search/search.json", "typo/model.toml"
    for file in files:
        (runs / file).parent.mkdir(parents=True, exist_ok=True)
        (runs / file).write_text("layers = [")
    board = bangforbuck.leaderboard(runs)
    assert board.rows == []
    assert "`engine resume runs/stopped`" in board.skipped["runs/stopped"]
    assert "`engine resume runs/search`" in board.skipped["runs/search"]
    assert "not valid TOML" in board.skipped["runs/typo"]


def test_mistaken_paths_are_refused(runs):
    runs.mkdir()
    assert "no model folder in runs" in engine("leaderboard", runs).error
    assert "did you mean zoo/digits" in engine("leaderboard", "zoo/digit").error
    assert "engine eval net.onnx" in engine("leaderboard", "net.onnx").error


def test_the_python_api_refuses_unknown_choices():
    with pytest.raises(bangforbuck.UserError, match="netscore"):
        bangforbuck.leaderboard(by="size")
    with pytest.raises(bangforbuck.UserError, match="markdown"):
        bangforbuck.leaderboard().render("pdf")


def test_it_is_callable_however_it_is_imported_and_needs_no_heavy_library(runs):
    script = """
import sys
import bangforbuck
assert bangforbuck.leaderboard().rows
import bangforbuck.leaderboard.board
from bangforbuck import leaderboard
assert leaderboard(by="accuracy").by == "accuracy"
from bangforbuck.cli import main
assert main(["leaderboard"]) == main(["leaderboard", "--format", "html"]) == 0
assert not {"torch", "numpy", "matplotlib"} & set(sys.modules)
"""
    outcome = finish(start_python("-c", script))
    assert outcome.status == 0, outcome.err
