"""Real training, on a clock that counts steps."""

import csv
from dataclasses import replace

import numpy as np
import pytest

import bangforbuck
from bangforbuck.engine.data.loading import load_dataset
from bangforbuck.engine.observer import Observer
from bangforbuck.engine.options import Hardware
from bangforbuck.engine.training.preparation import fresh_model
from bangforbuck.engine.training.trainer import Trainer
from bangforbuck.engine.tuning import pnp, timed
from bangforbuck.engine.tuning.material import Material
from bangforbuck.engine.tuning.space import Design, Problem, spec_of
from bangforbuck.engine.tuning.worker import Failed, Finished, Job, Saved, Worker
from bangforbuck.kernels.backend import KernelFault
from tests.commands import engine
from tests.data.fixtures import learnable_picture, write_class_folder

PROBLEM = Problem(size=(12, 12), channels=3, classes=3, images=84)
SPEC = spec_of(Design(side=12, widths=(4, 6, 8, 8)), PROBLEM).with_recipe(
    batch=16, rate=0.03, steps=10_000, schedule="linear"
)


@pytest.fixture
def job(photos):
    dataset = load_dataset(photos, (12, 12))

    def job(number=1, spec=SPEC, seconds=6, **options):
        return Job(number, fresh_model(spec, dataset, 0), lambda: dataset, 0, seconds, **options)

    return job


def news_of(worker, jobs):
    news = worker.turn(jobs)
    while sum(isinstance(each, Finished | Failed) for each in news) < len(jobs):
        news += worker.turn([])
    return news


def test_a_trial_ends_on_time_with_its_rate_run_down(job, real_worker, clock):
    (done,) = news_of(real_worker, [job()])
    assert 5.8 <= clock.now <= 6
    assert done.course.history[-1].rate < 0.001
    assert done.validation.accuracy > 0.9


def test_it_ends_on_time_when_the_machine_slows_down(job, real_worker, clock, monkeypatch):
    advance = Trainer.advance

    def slowing(trainer, steps):
        clock.now += 0.2 * steps * (trainer.step > 20)
        advance(trainer, steps)

    monkeypatch.setattr(Trainer, "advance", slowing)
    news_of(real_worker, [job(seconds=9)])
    assert clock.now == pytest.approx(9, abs=0.4)


def test_trials_that_share_a_device_take_turns(job, real_worker, clock):
    news = news_of(real_worker, [job(number) for number in (1, 2, 3)])
    assert clock.now == pytest.approx(6, abs=0.6)
    assert [each.course.step for each in news] == pytest.approx([20] * 3, abs=3)


def test_compiling_takes_no_training_from_any_trial(job, real_worker, clock, monkeypatch):
    set_up = Trainer.__init__

    def slowly(trainer, *arguments):
        clock.now += 16
        set_up(trainer, *arguments)

    monkeypatch.setattr(Trainer, "__init__", slowly)
    news = news_of(real_worker, [job(number, spare=100) for number in (1, 2)])
    news = [each for each in news if isinstance(each, Finished)]
    assert [each.course.step for each in news] == pytest.approx([30] * 2, abs=3)
    assert [each.course.seconds for each in news] == pytest.approx([6] * 2, abs=0.6)


@pytest.mark.parametrize("late", ["training", "judging"])
def test_a_late_fault_keeps_the_steps_and_the_deadline(job, clock, monkeypatch, late):
    faults, run_step, judge = [KernelFault("conv", "is wrong")], Trainer.run_step, timed.judge

    def faulty(work, due):
        def run(*arguments):
            if faults and due():
                raise faults.pop()
            return work(*arguments)

        return run

    if late == "training":
        monkeypatch.setattr(Trainer, "run_step", faulty(run_step, lambda: clock.now > 4))
    else:
        monkeypatch.setattr(timed, "judge", faulty(judge, lambda: True))
    _, done = news_of(Worker(Hardware(device="cpu"), 1), [job()])
    assert (clock.now, done.course.step) == (pytest.approx(6, abs=0.3), pytest.approx(59, abs=3))


def test_a_search_stops_if_its_pictures_change(tmp_path):
    folder = write_class_folder(tmp_path / "photos", each=12, size=(24, 24))
    material = Material(folder, 0.15, Observer())
    (folder / "cat/0.png").unlink()
    load_dataset(folder, (8, 8))
    with pytest.raises(bangforbuck.UserError, match="changed during the search"):
        material.whole((12, 12))


def test_a_long_trial_goes_on_from_its_checkpoint(job, real_worker):
    saved, whole = news_of(real_worker, [job(seconds=12)])
    assert isinstance(saved, Saved)
    left = 12 - saved.checkpoint.course.seconds
    (resumed,) = news_of(real_worker, [job(seconds=left, checkpoint=saved.checkpoint)])
    assert resumed.course.step == pytest.approx(whole.course.step, abs=1)
    for name, array in whole.weights.items():
        np.testing.assert_allclose(resumed.weights[name], array, rtol=0.05, atol=0.02)


def test_a_failure_ends_only_its_own_trial(job, real_worker):
    def failing(error):
        def data():
            raise error

        return replace(job(spec=spec_of(Design(side=8, widths=(4, 4, 4)), PROBLEM)), data=data)

    wild = pnp.spec_of(pnp.Net(), PROBLEM).with_recipe(optimizer="sgd", rate=1e6, batch=4)
    jobs = [job(1, wild), failing(MemoryError()), failing(KeyError("x")), job(4, seconds=1)]
    news = news_of(real_worker, [replace(each, number=n) for n, each in enumerate(jobs, 1)])
    statuses = {each.number: getattr(each, "status", "done") for each in news}
    assert statuses == {1: "diverged", 2: "out of memory", 3: "crashed", 4: "done"}


def test_a_faulty_kernel_sends_trials_to_torch(job, clock, monkeypatch):
    faults, run_step = [KernelFault("conv", "gave wrong values")], Trainer.run_step

    def faulty(trainer):
        if faults:
            raise faults.pop()
        run_step(trainer)

    monkeypatch.setattr(Trainer, "run_step", faulty)
    told, done = news_of(Worker(Hardware(device="cpu"), 1), [job(seconds=1)])
    assert "torch backend" in told
    assert isinstance(done, Finished)


def test_the_range_test_finds_a_rate_that_learns(job, real_worker):
    spec = pnp.spec_of(pnp.Net((pnp.Stage(filters=8, pool=True),)), PROBLEM)
    spec = spec.with_recipe(rate=10, batch=16, steps=40)
    *_, done = news_of(real_worker, [job(spec=spec, seconds=30, find_rate=True)])
    assert 1e-4 < done.course.rate < 0.1
    assert done.course.min_rate == pytest.approx(done.course.rate / 10)
    assert done.validation.accuracy > 0.9


def test_a_search_gives_folders_that_every_command_takes(photos, tmp_path, employ, real_worker):
    employ(real_worker.turn)
    out = tmp_path / "out"
    outcome = engine("tune", photos, "--out", out, "--time", "40s", "--max-params", 600, "--json")
    found = outcome.json
    assert found["accuracy"] > 0.9
    assert "Best so far" in outcome.err
    for model in found["frontier"]:
        assert engine("eval", model["path"], "--json").json["accuracy"] == model["accuracy"]
        assert engine("show", model["path"], "--json").json["parameters"] == model["parameters"]
    assert engine("predict", out, photos / "cat" / "0.png", "--json").json[0]["label"] == "cat"
    assert len(engine("leaderboard", out, "--json").json) == len(found["frontier"])
    assert engine("train", out, "--steps", 2, "--out", tmp_path / "again").status == 0
    with (out / "trials.csv").open(newline="") as log:
        assert len(list(csv.DictReader(log))) == found["trials"]
    assert "Pareto frontier" in (out / "report.html").read_text()
    assert not [path.name for path in out.rglob(".*")]


def test_arrays_can_be_searched_and_rare_classes_count(tmp_path, employ, real_worker):
    employ(real_worker.turn)
    labels = [0] * 80 + [1] * 14
    images = [learnable_picture(label, seed, (12, 12)) for seed, label in enumerate(labels)]
    tuned = bangforbuck.tune(
        (images, labels), out=tmp_path, time=20, max_params=300, progress=False
    )
    assert tuned.result.test.worst_recall > 0.9
    assert tuned.findings.chosen.val_accuracy == tuned.result.val.balanced_accuracy
    assert "the worst class's recall is" in engine("resume", tmp_path).out
