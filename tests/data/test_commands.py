"""One awkward folder, through every command that reads pictures."""

import os
import shutil
import sys

import pytest

from tests.commands import engine
from tests.data.fixtures import write_class_folder


@pytest.mark.skipif(sys.platform != "linux", reason="needs names that are not UTF-8")
def test_names_that_are_not_text_go_through_every_command(tmp_path):
    data, run = tmp_path / os.fsdecode(b"donn\xe9es"), tmp_path / "run"
    write_class_folder(data, [os.fsdecode(b"caf\xe8"), os.fsdecode(b"caf\xe9"), "tea"], each=12)
    (data / "tea" / os.fsdecode(b"vid\xe9o.mp4")).touch()
    checked = engine("check", data, "--json").json
    assert checked["classes"] == ["caf\\xe8", "caf\\xe9", "tea"]
    assert engine("check", data).status == 0

    options = "--data", data, "--json"
    trained = engine("train", "zoo/digits", "--steps", 5, "--out", run, *options).json
    scored = engine("eval", run, *options).json
    assert (scored["accuracy"], scored["total"]) == (trained["accuracy"], checked["splits"]["test"])
    shutil.rmtree(data / "tea")
    predicted = engine("predict", run, data, "--json").json
    assert len(predicted) == 24
    assert {each["label"] for each in predicted} <= set(checked["classes"])
