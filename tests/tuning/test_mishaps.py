"""Stops, failures and mistakes."""

import os
import shutil
import signal
from concurrent.futures import Future

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bangforbuck
from bangforbuck.engine.tuning import dispatch
from bangforbuck.engine.tuning.journal import read_journal
from bangforbuck.engine.tuning.worker import Failed
from bangforbuck.search import _amount
from tests.commands import engine, finish, start_python
from tests.data.fixtures import write_class_folder
from tests.tuning.crews import Pretender

SMALL = ("--time", "60s", "--max-params", 500)


def course_of(folder):
    return [(t.order, t.status, t.steps) for t in read_journal(folder).trials]


def interrupted_at(pretender, number):
    def work(jobs):
        if any(job.number == number for job in jobs):
            signal.raise_signal(signal.SIGINT)
            return []
        return pretender(jobs)

    return work


@pytest.mark.parametrize("method", ["default", "tpe"])
def test_a_stopped_search_keeps_its_best_and_goes_on_alike(method, photos, tmp_path, employ, clock):
    pretender, options = Pretender(clock, 1), (*SMALL, "--method", method)
    employ(pretender)
    whole = engine("tune", photos, "--out", tmp_path / "whole", *options, "--json").json
    employ(interrupted_at(pretender, 8))
    stopped = engine("tune", photos, "--out", tmp_path / "cut", *options)
    assert stopped.status == 130
    assert "engine resume" in stopped.err
    assert engine("eval", tmp_path / "cut").status == 0
    assert "engine resume" in engine("tune", photos, "--out", tmp_path / "cut").error

    employ(pretender)
    clock.now += 1000
    pretender.jobs.clear()
    resumed = engine("resume", tmp_path / "cut", "--json").json
    assert pretender.jobs[0].number == 8
    assert (resumed["trials"], resumed["parameters"]) == (whole["trials"], whole["parameters"])
    assert [o.design for o, *_ in course_of(tmp_path / "cut")] == [
        o.design for o, *_ in course_of(tmp_path / "whole")
    ]


def test_resuming_needs_the_same_images(photos, tmp_path, employ, clock):
    data = shutil.copytree(photos, tmp_path / "photos")
    employ(interrupted_at(pretender := Pretender(clock, 1), 2))
    engine("tune", data, "--out", tmp_path / "out", *SMALL)
    employ(pretender)
    (data / "cat" / "0.png").unlink()
    assert "not those that the search began with" in engine("resume", tmp_path / "out").error
    assert engine("resume", tmp_path / "out", "--data", photos).status == 0
    assert engine("eval", tmp_path / "out").status == 0


def test_failed_trials_are_logged_and_the_search_goes_on(photos, tmp_path, employ, clock):
    pretender = Pretender(clock, 1)
    failures = {1: "diverged", 3: "out of memory", 4: "crashed"}

    def work(jobs):
        if any(job.number == 5 for job in jobs):
            raise ChildProcessError("killed")
        return [
            Failed(job.number, failures[job.number], "=boom") if job.number in failures else news
            for job, news in zip(jobs, pretender(jobs), strict=True)
        ]

    crew = employ(work)
    assert engine("tune", photos, "--out", tmp_path, *SMALL, "--json").json["failed"] == 4
    statuses = [status for _, status, _ in course_of(tmp_path)]
    assert statuses[:6] == ["diverged", "done", "out of memory", "crashed", "lost", "done"]
    assert crew.posts[0].stops == 3
    assert "'=boom" in (tmp_path / "trials.csv").read_text()


def test_a_lost_workers_trial_goes_on_elsewhere_from_its_checkpoint(
    photos, tmp_path, employ, clock
):
    pretender, turns = Pretender(clock, 2), []

    def doomed(jobs):
        if turns:
            raise ChildProcessError("gone")
        turns.extend(jobs)
        return [pretender.save(job, 0.5) for job in jobs]

    employ(doomed, pretender)
    outcome = engine("tune", photos, "--out", tmp_path, *SMALL, "--json")
    assert outcome.json["failed"] == 0
    again = next(job for job in pretender.jobs if job.number == turns[0].number)
    assert (again.checkpoint.course.step, again.seconds) == (7, turns[0].seconds - 0.5)
    assert read_journal(tmp_path).outlooks[-1].lanes == 1


def test_a_worker_that_hangs_cannot_break_the_promise(
    photos, tmp_path, pretend, clock, monkeypatch
):
    post = pretend(1).crew.posts[0]
    answer, wait = post.turn, dispatch.wait
    post.turn = lambda jobs: Future() if jobs and jobs[0].number == 3 else answer(jobs)

    def waiting(turns, seconds, when):
        clock.now += 0 if any(turn.done() for turn in turns) else seconds
        wait(turns, 0, when)

    monkeypatch.setattr(dispatch, "wait", waiting)
    assert engine("tune", photos, "--out", tmp_path, *SMALL, "--json").json["failed"] == 1
    assert clock.now < 66


def test_a_search_in_which_every_trial_fails_says_why(photos, tmp_path, employ):
    employ(lambda jobs: [Failed(job.number, "out of memory", "no room") for job in jobs])
    assert "out of memory, no room" in engine("tune", photos, "--out", tmp_path, *SMALL).error


def test_the_shortest_time_still_gives_a_model(photos, tmp_path, pretend):
    pretend()
    assert engine("tune", photos, "--out", tmp_path, "--time", "0.1s", "--json").json["trials"] == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--time 5", "not a length of time"),
        ("--time 0s", "cannot last"),
        ("--max-params 0", "above 0"),
        ("--max-params 3.000", "write it like 3000"),
        ("--max-params 3KB", "write it like 3000"),
        ("--max-ram lots", "64KB"),
        ("--min-accuracy 95", "0.95 or 95%"),
        ("--min-accuracy nan", "0.95 or 95%"),
        ("--workers 0", "--workers"),
        ("--max-params 20", "the smallest network for this data has"),
        ("--max-params 3000 --method pnp", "pnp's first network"),
    ],
)
def test_mistakes_are_refused_before_anything_is_written(
    options, message, photos, tmp_path, pretend
):
    pretend()
    assert message in engine("tune", photos, "--out", tmp_path / "out", *options.split()).error
    assert not (tmp_path / "out").exists()


def test_too_few_images_and_occupied_folders_are_refused(photos, tmp_path, pretend):
    pretend()
    few = write_class_folder(tmp_path / "few", each=1)
    assert "too few images" in engine("tune", few, "--out", tmp_path / "out").error
    assert "nothing is overwritten" in engine("tune", photos, "--out", few).error


@given(st.integers(1, 10**9))
def test_amounts_are_read_as_people_type_them(number):
    for text in (f"{number}", f" {number:,} ", f"{number:_}", f"{number / 1000:.3f}K"):
        assert _amount("--max-params", text) == number
    assert _amount("--max-ram", f"{number} KiB", in_bytes=True) == number * 1024


@given(st.text())
def test_any_other_text_is_refused_in_words(text):
    try:
        assert _amount("--max-params", text) >= 0
    except bangforbuck.UserError as error:
        assert "write it like" in str(error)


def start_search(*arguments, **options):
    """A real one, whose trials end by their step count and are brief."""
    program = (
        "from bangforbuck.engine.tuning import space; space.LEAST_STEPS = 1\n"
        "from bangforbuck.cli import main; raise SystemExit(main())"
    )
    limits = "--time", "10h", "--max-params", 250, "--device", "cpu"
    return start_python("-c", program, "tune", *arguments, *limits, **options)


def lines_until(process, text):
    said = ""
    while text not in said:
        line = process.stderr.readline()
        assert line, f"it ended without {text!r}:\n{said}"
        said += line


@pytest.mark.skipif(os.name != "posix", reason="finds the worker by the process table")
def test_real_processes_survive_a_killed_worker_and_a_killed_search(photos, tmp_path, pretend):
    process = start_search(photos, "--out", tmp_path, "--workers", 1)
    try:
        lines_until(process, "Best so far")
        search = psutil.Process(process.pid)
        (worker,) = (c for c in search.children() if "popen_loky" in " ".join(c.cmdline()))
        worker.kill()
        lines_until(process, "Lost worker")
        children = search.children()
    finally:
        process.kill()
    finish(process)
    assert all(child.status() == "zombie" for child in psutil.wait_procs(children, 120)[1])
    assert engine("eval", tmp_path, "--json").json["accuracy"] > 0.5
    first = course_of(tmp_path)[0]
    pretend(1, speed=1000)
    assert engine("resume", tmp_path, "--json").json["trials"] > 2
    assert course_of(tmp_path)[0] == first
