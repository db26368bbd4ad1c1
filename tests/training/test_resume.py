"""Interrupting a run in every way, and going on with it."""

import errno
import os
import shutil
import signal
import time
from pathlib import Path

import numpy as np
import pytest

import bangforbuck
from bangforbuck.engine.observer import Observer
from bangforbuck.engine.training import fitting
from bangforbuck.engine.training import run as run_module
from bangforbuck.engine.training.checkpoint import load_checkpoint
from tests.commands import engine, engine_process, finish, start_engine

SETTINGS = ["train.keep=best", "train.average=0.2", "train.schedule=plateau", "train.patience=1"]


def arguments(small, data, out, steps=60):
    settings = [word for setting in SETTINGS for word in ("--set", setting)]
    return "train", small, "--data", data, "--out", out, "--steps", steps, *settings, "--json"


def assert_same_run(first, second):
    first, second = bangforbuck.load(first), bangforbuck.load(second)
    np.testing.assert_equal(first.model.arrays(), second.model.arrays())
    assert first.result.training.history == second.result.training.history
    assert first.result.test == second.result.test


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory, small, photos):
    return engine(*arguments(small, photos, tmp_path_factory.mktemp("unbroken"))).json["path"]


def stop_part_way(small, data, out="stopped"):
    class Interrupter(Observer):
        def validated(self, point):
            if point.step == 30:
                signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        bangforbuck.train(small, data, out=out, steps=60, settings=SETTINGS, progress=Interrupter())
    assert load_checkpoint(Path(out))[0].progress.step == 30
    return Path(out)


def test_after_ctrl_c_it_ends_as_an_unbroken_run(small, photos, unbroken):
    folder = stop_part_way(small, photos)
    assert "engine resume" in engine("eval", folder).error
    assert "engine resume" in engine(*arguments(small, photos, folder)).error
    resumed = engine("resume", folder, "--json").json
    assert_same_run(folder, unbroken)
    assert not (folder / "checkpoint.safetensors").exists()
    assert engine("resume", folder, "--json").json == resumed


@pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")
def test_sigterm_and_kill_lose_nothing_and_no_other_run_gets_in(small, photos):
    def start_and_wait(*words):
        process = start_engine(*words)
        while "epoch " not in (line := process.stderr.readline()) or "step" not in line:
            assert line, "the run ended before it could be stopped"
        return process

    folder, steps = Path("stopped"), 1500
    process = start_and_wait(*arguments(small, photos, folder, steps))
    process.terminate()
    outcome = finish(process)
    assert outcome.status != 0
    assert "engine resume stopped" in outcome.err
    assert "Traceback" not in outcome.err
    assert 0 < load_checkpoint(folder)[0].progress.step < steps

    process = start_and_wait("resume", folder)
    process.send_signal(signal.SIGSTOP)
    try:
        assert "another run is using" in engine("resume", folder).error
    finally:
        process.kill()
    assert finish(process).status == -signal.SIGKILL
    assert engine("resume", folder).status == 0
    assert_same_run(folder, engine(*arguments(small, photos, "whole", steps)).json["path"])


def test_checkpoints_come_by_the_clock(small, photos, unbroken, monkeypatch):
    class Crash(Observer):
        def training(self, step, total):
            clock[0] += 20
            steps.append(step)
            if step > 20:
                raise SystemExit

    clock, steps = [time.monotonic()], []
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(run_module.time, "monotonic", lambda: clock[0])
        bangforbuck.train(small, photos, out="run", steps=60, settings=SETTINGS, progress=Crash())
    assert load_checkpoint(Path("run"))[0].progress.step >= steps[-3]
    engine("resume", "run")
    assert_same_run("run", unbroken)


@pytest.mark.parametrize("victim", ["checkpoint", "weights", "result"])
def test_a_full_disk_damages_nothing(small, photos, unbroken, monkeypatch, victim):
    folder, write = stop_part_way(small, photos), Path.write_bytes

    def fill_up(path, content):
        if victim not in path.name:
            return write(path, content)
        write(path, content[: len(content) // 2])
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", fill_up)
        assert "free some space" in engine("resume", folder).error
    assert not (folder / "result.json").exists()
    assert engine("resume", folder).status == 0
    assert_same_run(folder, unbroken)


def test_the_run_and_its_data_may_move(tmp_path, small, photos, unbroken):
    data = shutil.copytree(photos, tmp_path / "here")
    folder = stop_part_way(small, data).rename("elsewhere")
    moved = data.rename(tmp_path / "there")
    (moved / "cat" / "0.png").rename(moved / "cat" / "renamed.png")
    assert "here" in engine("resume", folder).error
    assert engine("resume", folder, "--data", moved).status == 0
    assert_same_run(folder, unbroken)
    assert engine("eval", folder).status == 0


def test_changed_data_or_a_changed_spec_is_refused(tmp_path, small, photos):
    data = shutil.copytree(photos, tmp_path / "data")
    folder = stop_part_way(small, data)
    (data / "cat" / "0.png").rename(data / "dog" / "was-a-cat.png")
    assert "not those that the run began with" in engine("resume", folder).error
    spec = folder / "model.toml"
    spec.write_text(spec.read_text().replace("rate = 0.01", "rate = 0.02"))
    assert "has changed" in engine("resume", folder, "--data", photos).error


def test_another_backend_can_finish_a_run(small, photos, unbroken):
    pytest.importorskip("triton")

    class Interrupter(Observer):
        def validated(self, point):
            signal.raise_signal(signal.SIGINT)

    options = {"steps": 4, "precision": "fp32", "settings": ["train.optimizer=sgd"]}
    whole = bangforbuck.train(small, photos, progress=False, **options)
    with pytest.raises(KeyboardInterrupt):
        bangforbuck.train(small, photos, out="run", progress=Interrupter(), **options)
    assert 0 < load_checkpoint(Path("run"))[0].progress.step < 4
    resumed = engine_process(
        "resume", "run", "--backend", "triton", "--json", env={"TRITON_INTERPRET": "1"}
    )
    assert resumed.json["backend"] == "triton"
    for name, array in bangforbuck.load("run").model.weights.items():
        np.testing.assert_allclose(array, whole.model.weights[name], atol=1e-5, err_msg=name)


def test_a_resume_that_fails_keeps_the_checkpoint(small, photos, unbroken, monkeypatch):
    folder = stop_part_way(small, photos)
    with monkeypatch.context() as patch:
        patch.setattr(fitting, "EXPLOSION", 0)
        assert "diverged" in engine("resume", folder).error
    assert engine("resume", folder).status == 0
    assert_same_run(folder, unbroken)


def test_a_time_that_reading_used_up_gives_no_untrained_model(small, photos):
    error = engine("train", small, "--data", photos, "--time", "0.01s", "--out", "run").error
    assert "--time leaves nothing" in error
    assert not Path("run").exists()
