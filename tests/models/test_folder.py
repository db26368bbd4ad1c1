"""A saved model that has been damaged, edited, or written by a later release."""

import shutil

import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from bangforbuck.zoo import entries
from tests.commands import engine


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(entries()["digits"], tmp_path / "model")


@pytest.mark.parametrize("name", ["weights.safetensors", "splits.safetensors"])
@pytest.mark.parametrize(
    "damage",
    [
        lambda content: b"",
        lambda content: content[:-100],
        lambda content: content[:-9] + bytes([content[-9] ^ 1]) + content[-8:],
        lambda content: b"version https://git-lfs.github.com/spec/v1\n",
    ],
    ids=["empty", "cut", "one bit", "text"],
)
def test_damage_is_named(folder, name, damage):
    path = folder / name
    path.write_bytes(damage(path.read_bytes()))
    assert f"{path} is damaged" in engine("eval", folder).error


def test_newer_weights_ask_for_an_upgrade(folder):
    path = folder / "weights.safetensors"
    with safe_open(path, "numpy") as file:
        metadata = file.metadata()
    arrays = {name: array.copy() for name, array in load_file(path).items()}
    save_file(arrays, path, metadata | {"format": "2"})
    assert "upgrade" in engine("eval", folder).error


def test_a_newer_result_asks_for_an_upgrade(folder):
    (folder / "result.json").write_text('{"format": 2}')
    assert "upgrade" in engine("show", folder).error


def test_weights_refuse_edited_layers_but_not_an_edited_recipe(folder):
    spec = folder / "model.toml"
    text = spec.read_text(encoding="utf-8")
    spec.write_text(text.replace("rate = 0.01", "rate = 0.5"), encoding="utf-8")
    assert engine("eval", folder, "--json").json["accuracy"] > 0.97
    spec.write_text(text.replace('"relu"', '"silu"'), encoding="utf-8")
    assert "not those that its weights were trained with" in engine("eval", folder).error
