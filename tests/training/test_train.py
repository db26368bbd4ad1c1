"""`engine train`, and what `eval` and `predict` make of its folder."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import bangforbuck
from bangforbuck.engine.training import pacing
from bangforbuck.engine.training.trainer import Trainer
from tests.commands import engine
from tests.data.fixtures import learnable_picture, write_class_folder


def test_the_quick_start_reaches_97_percent():
    run = engine("train", "zoo/digits", "--json").json
    assert run["accuracy"] >= 0.97
    assert (run["path"], run["training"]["departures"]) == (str(Path("runs/digits")), [])
    assert engine("eval", run["path"], "--json").json["accuracy"] == run["accuracy"]


def test_the_blog_network_downloads_its_own_data_once(cifar_server):
    outcome = engine("train", "zoo/blog_cifar", "--steps", 4, "--json")
    run = outcome.json
    assert (run["parameters"], run["data"]["name"]) == (149_066, "cifar10")
    assert run["data"]["splits"] == {"train": 160, "val": 40, "test": 40}
    assert run["training"]["departures"] == ["the schedule fitted into 4 steps, not 382"]
    assert "mirroring" in outcome.err
    assert engine("eval", run["path"], "--json").json["correct"] == run["test"]["correct"]
    assert cifar_server.requests == ["/cifar-10-binary.tar.gz"]


def test_without_a_network_it_says_what_to_fetch(cifar_server):
    cifar_server.stop()
    assert "cifar-10-binary.tar.gz" in engine("train", "zoo/blog_cifar").error
    assert not Path("runs").exists()


@pytest.mark.parametrize("keep", ["last", "best"])
def test_eval_and_predict_reproduce_the_reported_score(tmp_path, small, keep):
    data = tmp_path / "split"
    write_class_folder(data / "train", each=12)
    write_class_folder(data / "test", each=30, seed=1)
    settings = "--set", f"train.keep={keep}", "--set", "train.rate=0.0005"
    run = engine("train", small, "--data", data, *settings, "--json").json
    assert 0.34 < run["accuracy"] < 1  # so that other weights would score otherwise
    scored = engine("eval", run["path"], "--json").json
    assert {key: scored[key] for key in run["test"]} == run["test"]
    answers = engine("predict", run["path"], data / "test", "--json").json
    assert (
        sum(Path(row["path"]).parent.name == row["label"] for row in answers) == scored["correct"]
    )
    if keep == "best":
        best = max(point["val_accuracy"] for point in run["training"]["history"])
        assert run["val"]["accuracy"] == best


def test_test_images_choose_nothing(tmp_path, small):
    weights = []
    for seed in (1, 2):
        data = tmp_path / f"data{seed}"
        write_class_folder(data / "train")
        write_class_folder(data / "test", each=5, seed=seed)
        trained = bangforbuck.train(small, data, settings=["train.keep=best"], progress=False)
        weights.append(trained.model.arrays())
    np.testing.assert_equal(*weights)


def test_eval_leaves_out_seen_images_and_matches_classes_by_name(tmp_path, small, photos):
    run = engine("train", small, "--data", photos, "--json").json
    mixed = write_class_folder(tmp_path / "mixed", each=4, seed=5)
    shutil.rmtree(mixed / "bird")
    fresh = engine("eval", run["path"], "--data", mixed, "--json").json
    assert (fresh["total"], fresh["seen"]) == (8, 0)
    assert fresh["accuracy"] > 0.8
    shutil.copytree(photos / "cat", mixed / "cat" / "old")
    found = engine("eval", run["path"], "--data", mixed, "--json").json
    assert (found["total"], found["seen"]) == (8 + 3, 17)


def test_channels_and_classes_follow_the_data_and_are_recorded(tmp_path, small):
    data = write_class_folder(tmp_path / "scans", classes=("a", "b"), size=(20, 50))
    for path in data.glob("*/*.png"):
        Image.open(path).convert("L").save(path)
    run = engine("train", small, "--data", data, "--set", "train.rate=0.02", "--json").json
    assert set(run["training"]["departures"]) == {
        "classes = 2, not 3",
        "input.channels = 1, not 3",
        "train.rate = 0.02, not 0.01",
    }
    assert engine("show", run["path"], "--json").json["parameters"] == run["parameters"] == 302


def test_nothing_is_overwritten(tmp_path, small, photos):
    arguments = "train", small, "--data", photos, "--steps", 2
    paths = [engine(*arguments, "--json").json["path"] for _ in range(2)]
    assert paths == [str(Path("runs/small")), str(Path("runs/small-2"))]
    before = Path(paths[0], "weights.safetensors").read_bytes()
    assert "nothing is overwritten" in engine(*arguments, "--seed", 1, "--out", paths[0]).error
    assert Path(paths[0], "weights.safetensors").read_bytes() == before


def test_training_starts_afresh_unless_given_init(small, photos):
    first = engine("train", small, "--data", photos, "--json").json
    barely = "--steps", 1, "--set", "train.rate=1e-6", "--json"
    assert engine("train", first["path"], *barely).json["test"]["loss"] > 0.8
    assert engine("train", first["path"], "--init", first["path"], *barely).json["accuracy"] > 0.8
    other = "train", "zoo/digits", "--data", photos, "--init", first["path"]
    assert "same layers" in engine(*other).error


def test_images_that_the_first_weights_saw_are_not_scored(tmp_path, small, photos):
    first = engine("train", small, "--data", photos, "--json").json
    data = tmp_path / "later"
    write_class_folder(data / "train", seed=1)
    shutil.copytree(photos, data / "test")
    run = engine("train", small, "--data", data, "--init", first["path"], "--json").json
    assert run["test"]["total"] == first["test"]["total"] < 60


def test_time_becomes_a_recorded_number_of_steps(small, photos, monkeypatch):
    monkeypatch.setattr(pacing, "_seconds_a_step", lambda *_: 100.0)
    run = engine("train", small, "--data", photos, "--time", "1h", "--json").json
    assert run["training"]["steps"] in (34, 35)
    assert run["training"]["history"][-1]["rate"] < 1e-4  # the schedule ran to its end


@pytest.mark.parametrize("rate", [1e3, 1e6])
def test_a_diverging_run_stops_and_leaves_no_result(small, photos, rate):
    settings = "--set", f"train.rate={rate}", "--set", "train.optimizer=sgd"
    error = engine("train", small, "--data", photos, *settings).error
    assert "diverged" in error
    assert f"--set train.rate={rate / 10:g}" in error
    assert not list(Path("runs").iterdir())


def test_running_out_of_memory_says_what_to_lower(small, photos, monkeypatch):
    def exhaust(*_):
        raise torch.OutOfMemoryError("CUDA out of memory")

    monkeypatch.setattr(Trainer, "run_step", exhaust)
    assert "train.batch" in engine("train", small, "--data", photos).error


def test_a_class_of_two_and_a_leftover_image_train(tmp_path, small):
    data = write_class_folder(tmp_path / "few", classes=("a", "b"), each=11)
    for path in sorted((data / "b").iterdir())[2:]:
        path.unlink()
    train = engine("check", data, "--json").json["splits"]["train"]
    run = engine("train", small, "--data", data, "--set", f"train.batch={train - 1}", "--json").json
    assert run["data"]["classes"] == 2
    assert run["train"]["worst_recall"] > 0.5


def test_a_class_a_hundred_times_rarer_is_learned(tmp_path, small):
    data = tmp_path / "skewed"
    for label, (name, count) in enumerate({"sound": 1000, "cracked": 10}.items()):
        (data / name).mkdir(parents=True)
        for seed in range(count):
            Image.fromarray(learnable_picture(label, seed, (12, 12))).save(
                data / name / f"{seed}.png"
            )
    outcome = engine("train", small, "--data", data, "--epochs", 1)
    assert "Balanced accuracy" in outcome.out
    assert bangforbuck.load("runs/small").result.test.worst_recall > 0.95


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["zoo/blog_cifr"], "did you mean zoo/blog_cifar"),
        (["zoo/alexnet"], "--data"),
        (["zoo/digits", "--data", "nowhere"], "nowhere"),
        (["zoo/digits", "--steps", 5, "--epochs", 1], "only one"),
        (["zoo/digits", "--epochs", 0], "above 0"),
        (["zoo/digits", "--epochs", 1e9], "over the limit"),
        (["zoo/digits", "--device", "cuda:99"], "engine doctor"),
        (["zoo/digits", "--set", "train.rte=1"], "did you mean 'rate'"),
    ],
)
def test_a_mistake_gives_one_line_and_no_folder(arguments, cause):
    assert cause in engine("train", *arguments).error
    assert not Path("runs").exists()
