"""The manual's examples run as they are written."""

import re
import runpy
import shlex
import subprocess
import sys

import pytest
from PIL import Image

from tests.commands import ROOT, engine
from tests.data.fixtures import learnable_picture, write_class_folder
from tests.export.test_foreign import write


def blocks(page, language):
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    found = re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    assert found
    return found


@pytest.fixture
def workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_class_folder(tmp_path / "images", size=(16, 16))
    write_class_folder(tmp_path / "new-images", each=2, seed=1)
    Image.fromarray(learnable_picture(1, 99)).save("photo.jpg")
    return tmp_path


def test_the_python_page(workplace):
    names = {}
    for block in blocks("python.md", "python"):
        exec(block.replace('time="5m"', 'time="4s"'), names)
    assert names["model"].result.test.accuracy > 0.8
    assert names["answer"].label == str(names["digits"].target[700])
    assert names["small"].parameters <= 3000
    assert len(names["board"].rankings) == 2
    assert names["network"][0].weight.grad.abs().sum() > 0


def test_the_export_page(workplace, trained):
    (workplace / "runs").mkdir()
    (workplace / "runs/mine").symlink_to(trained.folder)
    (workplace / "labels.txt").write_text("bird\ncat\ndog\n")
    write(
        workplace / "theirs.onnx", "float[N, 3, 4, 4]", "f = Flatten(x) y = MatMul(f, w)", w=(48, 3)
    )
    (program,) = blocks("export.md", "c")
    (workplace / "main.c").write_text(program)
    printed = []
    for line in "".join(blocks("export.md", "sh")).replace("\\\n", "").splitlines():
        command, *arguments = shlex.split(line, comments=True)
        if command == "engine":
            run = engine(*arguments)
            assert run.status == 0, run.err
        elif command != "pip":
            command = sys.executable if command == "python" else command
            printed += subprocess.check_output([command, *arguments], text=True).split()
    assert printed[:2] == ["photo.jpg", "cat"] and printed[-1] in trained.model.classes
    names = {}
    exec(*blocks("export.md", "python"), names)
    assert names["probabilities"].shape == (5, len(names["labels"]))


def test_the_training_loop_reaches_its_accuracy():
    assert runpy.run_path(ROOT / "examples/own_training_loop.py")["accuracy"] > 0.95
