import json
import shutil

import pytest
import typer
from typer.testing import CliRunner

from bangforbuck.cli.check import check
from bangforbuck.engine.data.loading import describe
from bangforbuck.engine.data.summary import brief
from tests.data.fixtures import picture
from tests.data.folders import fill


@pytest.fixture
def folder(tmp_path):
    root = fill(tmp_path / "pets", "[red]cat", each=38)
    fill(root, "dog", each=3)
    picture(0, (100, 200)).save(root / "[red]cat/big.png")
    shutil.copy(root / "dog/0.png", root / "[red]cat/a dog.png")
    (root / "dog/empty.png").touch()
    return root


def run(*arguments):
    app = typer.Typer()
    app.command()(check)
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def test_json(folder):
    report = json.loads(run(folder, "--json"))
    assert report["classes"] == ["[red]cat", "dog"]
    assert report["used"] == 43
    assert report["splits"] == {"train": 29, "val": 7, "test": 7}
    assert report["counts"]["dog"] == {"train": 1, "val": 1, "test": 1}
    assert report["skipped"] == [{"path": "dog/empty.png", "reason": "empty file"}]
    assert report["sizes"] == {"smallest": [40, 48], "median": [40, 48], "largest": [100, 200]}
    assert (report["imbalance"], report["duplicates"]) == (28, 1)
    assert report["conflicts"] == [["[red]cat/a dog.png", "dog/0.png"]]


def test_text_holds_the_brief_and_the_tables(folder):
    lines = run(folder).splitlines()
    *overview, skipped = brief(describe(folder))
    assert lines[: len(overview)] == overview
    assert overview[0] == "pets: 43 colour images in 2 classes, 40×48 to 100×200, median 40×48"
    assert "Imbalance 28:1 in training: [red]cat has 28 images and dog has 1." in overview
    assert skipped.startswith("Skipped 1 file, such as dog/empty.png (empty file).")
    assert ["[red]cat", "28", "6", "6"] in [line.split() for line in lines]
    assert lines[-1].split() == ["dog/empty.png", "empty", "file"]
