import pytest

import bangforbuck
from bangforbuck.engine.result import read_result
from bangforbuck.engine.spec_file import read_spec
from bangforbuck.zoo import entries
from tests.commands import engine
from tests.data.fixtures import picture, write_class_folder

MEASURED = [name for name, folder in entries().items() if (folder / "result.json").exists()]
SHIPPED_BYTES = 2_000_000


def shown(name):
    return engine("show", f"zoo/{name}", "--json").json


def outputs(name):
    return [tuple(layer["output"]) for layer in shown(name)["layers"]]


def test_the_blog_network_has_its_published_size():
    assert (shown("blog_cifar")["parameters"], shown("blog_cifar")["macs"]) == (149_066, 5_648_000)
    assert [output[0] for output in outputs("blog_cifar")] == [20, 10, 6, 3, 1, 1, 1]


def test_the_sign_network_has_its_published_size():
    assert shown("asl_linguist")["trainable"] == 331_421


def test_alexnet_has_its_published_size():
    assert shown("alexnet")["parameters"] == 60_965_224
    assert {(55, 55, 96), (27, 27, 96), (6, 6, 256)} <= set(outputs("alexnet"))


def test_show_lists_the_zoo_from_any_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    listed = {row["name"]: row for row in engine("show", "--json").json}
    assert list(listed) == [f"zoo/{name}" for name in entries()]
    assert listed["zoo/alexnet"]["accuracy"] is None
    text = engine("show", "zoo/alexnet").out
    assert all(part in text for part in ("not measured", "Krizhevsky", "Assumptions", "--data"))


@pytest.mark.parametrize("name", entries())
def test_a_reported_figure_has_its_source_and_assumptions(name):
    source = shown(name)["spec"]["source"]
    assert source["title"]
    assert "reported" not in source or source["assumptions"]


@pytest.mark.parametrize("name", MEASURED)
def test_small_measured_entries_predict_as_installed(name, tmp_path):
    folder = entries()[name]
    result = read_result(folder)
    assert "/" not in result.command.replace("zoo/", "")
    assert (folder / "weights.safetensors").exists() == (result.bytes < SHIPPED_BYTES)
    picture(0).save(tmp_path / "photo.jpg")
    outcome = engine("predict", f"zoo/{name}", tmp_path / "photo.jpg", "--json")
    if result.bytes < SHIPPED_BYTES:
        assert outcome.json[0]["label"] in bangforbuck.load(folder).classes
    else:
        assert "engine train" in outcome.error


def test_the_shipped_digits_score_as_recorded():
    found = engine("eval", "zoo/digits", "--json").json
    recorded = read_result(entries()["digits"]).test
    assert (found["correct"], found["total"]) == (recorded.correct, recorded.total)
    assert found["loss"] == pytest.approx(recorded.loss, rel=1e-4)


def test_entries_of_one_data_set_share_their_test_images():
    records = [read_result(entries()[name]).data for name in MEASURED]
    tests = {(record.name, record.test_fingerprint) for record in records}
    assert len(tests) == len({record.name for record in records})


@pytest.mark.full
@pytest.mark.parametrize("name", entries())
def test_every_entry_learns_a_small_folder(name, tmp_path):
    data = write_class_folder(tmp_path / "photos", each=30, size=(64, 64))
    small_batches = "--steps", 120, "--set", "train.batch=8", "--set", "train.validate_every=1e3"
    recipe = read_spec(entries()[name] / "model.toml").train
    if recipe.optimizer == "sgd":  # whose rate must shrink with the batch
        small_batches += "--set", f"train.rate={recipe.rate * 8 / recipe.batch}"
    run = engine(
        "train", f"zoo/{name}", "--data", data, "--out", tmp_path / "run", *small_batches, "--json"
    ).json
    assert run["accuracy"] > 0.8
    assert engine("eval", run["path"], "--json").json["accuracy"] == run["accuracy"]
