import ast
import json
import shutil
import sys
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from bangforbuck.engine.data.loading import load_dataset
from bangforbuck.engine.export import exporting, quantising
from bangforbuck.engine.result import read_result
from tests.commands import engine, finish, start_python
from tests.data.fixtures import learnable_picture, write_class_folder
from tests.export.models import random_model

# Run a script as if only its stated dependencies were installed.
WITHOUT = """
import runpy, sys
sys.modules.update(dict.fromkeys(sys.argv[1].split()))
sys.argv = sys.argv[2:]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def test_export_reports_agreement_on_the_test_images(trained, tmp_path):
    out = tmp_path / "new folder/a.onnx"
    found = engine("export", trained.folder, "--out", out, "--json").json
    assert (found["path"], found["bytes"], found["agreement"]) == (str(out), out.stat().st_size, 1)
    assert found["compared"] == trained.model.result.test.total
    assert {path.name for path in out.parent.iterdir()} == {
        *("a.onnx", "a_predict.py", "a.splits.safetensors")
    }
    assert str(trained.data.parent).encode() not in out.read_bytes()


def test_an_export_scores_as_its_source_does(trained, tmp_path):
    out, source = tmp_path / "entry", trained.model.result
    found = engine("eval", trained.onnx, "--data", trained.data, "--out", out, "--json").json
    of_folder = engine("eval", trained.folder, "--json").json
    for key in ("correct", "total", "seen", "parameters", "test_fingerprint"):
        assert found[key] == of_folder[key]
    entry = read_result(out)
    assert (entry.test.accuracy, entry.parameters) == (source.test.accuracy, source.parameters)
    assert entry.test.loss == pytest.approx(source.test.loss, abs=1e-5)
    assert (entry.macs, entry.trainable) == (source.macs, source.trainable)
    assert entry.data.test_fingerprint == source.data.test_fingerprint
    ranked = engine("leaderboard", trained.folder, out, "--format", "json").json
    assert [row["rank"] is not None for row in ranked] == [True, True]
    assert ranked[0]["bang_for_buck"] == ranked[1]["bang_for_buck"]
    assert "exists" in engine("eval", trained.onnx, "--data", trained.data, "--out", out).error


def test_seen_images_are_never_scored(trained, tmp_path):
    mixed = shutil.copytree(trained.data, tmp_path / "mixed")
    write_class_folder(tmp_path / "fresh", classes=["bird"], each=1, seed=1)
    shutil.copy(tmp_path / "fresh/bird/0.png", mixed / "bird/new.png")
    test = trained.model.result.test
    found = engine("eval", trained.onnx, "--data", mixed, "--json").json
    assert (found["total"], found["seen"]) == (test.total + 1, 90 - test.total)
    assert found["test_fingerprint"] != trained.model.result.data.test_fingerprint

    alone = shutil.copy(trained.onnx, tmp_path / "alone.onnx")
    found = engine("eval", alone, "--data", trained.data, "--json").json
    assert (found["correct"], found["total"]) == (test.correct, test.total)
    assert found["test_fingerprint"] == trained.model.result.data.test_fingerprint
    assert "alone.splits.safetensors is missing" in engine("eval", alone, "--data", mixed).error


def test_script_agrees_on_large_rotated_photos_without_the_engine(trained, tmp_path):
    photos = tmp_path / "photos"
    (photos / "inner").mkdir(parents=True)
    for orientation in range(1, 9):
        upright = Image.fromarray(learnable_picture(orientation % 3, orientation))
        undo = [None, None, 0, 3, 1, 5, 2, 6, 4][orientation]  # of Image.Transpose
        photo = upright.resize((1600, 900))
        photo = photo if undo is None else photo.transpose(undo)
        exif = Image.Exif()
        exif[0x0112] = orientation
        photo.save(photos / f"{orientation}.jpg", exif=exif)
    upright.convert("P").resize((90, 700)).save(photos / "inner/palette.webp")
    (photos / "inner/torn.jpg").write_bytes((photos / "1.jpg").read_bytes()[:900])

    for name in ("net.onnx", "net_predict.py"):
        shutil.copy(trained.onnx.with_name(name), tmp_path)
    ast.parse((tmp_path / "net_predict.py").read_bytes(), feature_version=(3, 11))  # as it says
    absent = "bangforbuck torch onnx pillow_heif"
    run = finish(start_python("-c", WITHOUT, absent, tmp_path / "net_predict.py", photos, "--json"))
    expected = json.loads(engine("predict", trained.folder, photos, "--json").out)
    assert run.status == 1 and "torn.jpg" in run.error
    assert json.loads(run.out) == [pytest.approx(each, abs=1e-5) for each in expected]
    assert [each["label"] for each in expected[:8]] == (["cat", "dog", "bird"] * 3)[:8]


def test_predict_and_eval_of_an_onnx_file_need_no_torch(trained, tmp_path):
    script = tmp_path / "both.py"
    script.write_text(
        "import sys\nfrom bangforbuck.cli import main\nfile, data, out = sys.argv[1:]\n"
        "assert main(['predict', file, data]) == 0\n"
        "assert main(['eval', file, '--data', data, '--out', out]) == 0\n"
    )
    arguments = (script, trained.onnx, trained.data, tmp_path / "out")
    run = finish(start_python("-c", WITHOUT, "torch triton", *arguments))
    assert run.status == 0, run.err
    assert "Accuracy on data" in run.out


@pytest.mark.parametrize("kind", ["folder", "onnx"])
def test_one_bad_file_does_not_stop_the_rest(trained, tmp_path, kind):
    (tmp_path / "empty.png").touch()
    paths = [tmp_path / "empty.png", trained.data / "cat", tmp_path / "absent.png"]
    run = engine("predict", getattr(trained, kind), *paths, "--json")
    first, *cats, last = json.loads(run.out)
    assert run.status == 1
    assert (first["error"], last["error"]) == ("empty file", "No such file or directory")
    assert [each["label"] for each in cats] == ["cat"] * 30


def test_int8_calibrates_on_training_images_alone(trained, tmp_path, monkeypatch):
    shown, quantise = [], quantising.quantise

    def spy(proto, pixels, **options):
        shown.extend(image.tobytes() for image in pixels)
        return quantise(proto, pixels, **options)

    monkeypatch.setattr(quantising, "quantise", spy)
    out, source = tmp_path / "small.onnx", trained.model.result
    found = engine("export", trained.folder, "--out", out, "--int8", "--json").json
    data = load_dataset(trained.data, (12, 16), test=0.3)
    assert sorted(shown) == sorted(image.tobytes() for image in data.pixels[data.splits["train"]])
    scored = engine("eval", out, "--data", trained.data, "--json").json
    assert found["accuracy_before"] == source.test.accuracy
    assert found["accuracy_after"] == scored["accuracy"] > 0.9
    assert scored["parameters"] == source.parameters

    unsplit = write_class_folder(tmp_path / "other", each=3, seed=1)
    run = engine(
        "export", trained.folder, "--out", tmp_path / "b.onnx", "--int8", "--data", unsplit
    )
    assert "no training images" in run.error


def test_c_is_compiled_run_and_weighed(trained, tmp_path, monkeypatch):
    run = engine("export", trained.folder, "--out", tmp_path / "net.c")
    assert "100.00% of 27 images of data, by cc" in run.out
    assert "Flash: " in run.out and "RAM: " in run.out
    assert "malloc" not in (tmp_path / "net.c").read_text() and (tmp_path / "net.h").exists()

    small = engine("export", trained.folder, "--out", tmp_path / "small.c", "--int8", "--json").json
    assert small["agreement"] == 1
    normalising_tables = 3 * 256
    assert 1 < (small["weight_bytes"] - normalising_tables) / small["parameters"] < 2
    assert small["flash_bytes"] > small["weight_bytes"]

    monkeypatch.setenv("CC", "no-such-compiler")
    run = engine("export", trained.folder, "--out", tmp_path / "unchecked.c")
    assert "by onnxruntime" in run.out and "bytes of weights, plus code" in run.out


def test_a_model_whose_data_is_gone_is_checked_on_generated_pictures(trained, tmp_path):
    folder = shutil.copytree(trained.folder, tmp_path / "moved")
    spec = folder / "model.toml"
    spec.write_text(spec.read_text().replace(str(trained.data), "gone"))
    assert "generated pictures" in engine("export", folder, "--out", tmp_path / "a.onnx").out
    assert "no folder" in engine("export", folder, "--out", tmp_path / "b.onnx", "--int8").error


@pytest.mark.parametrize(
    ("out", "existing"),
    [("a.onnx", "a.onnx"), ("a.onnx", "a_predict.py"), ("a.c", "a.c"), ("a.c", "a.h")],
)
def test_nothing_is_overwritten(trained, tmp_path, out, existing):
    (tmp_path / existing).write_text("mine")
    assert f"{existing} exists" in engine("export", trained.folder, "--out", tmp_path / out).error
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(existing, "mine")]


def test_an_export_that_disagrees_is_not_written(trained, tmp_path, monkeypatch):
    wrong = replace(random_model(trained.model.model.spec), classes=trained.model.classes)
    convert = exporting.to_onnx
    monkeypatch.setattr(exporting, "to_onnx", lambda _: convert(wrong))
    assert "differ from" in engine("export", trained.folder, "--out", tmp_path / "a.onnx").error
    assert not list(tmp_path.iterdir())


def test_a_full_disk_leaves_no_part_of_an_export(trained, tmp_path, monkeypatch):
    def write(path, content):
        if path.suffix == ".py":
            raise OSError(28, "No space left on device")
        path.write_bytes(content)

    monkeypatch.setattr(exporting, "write_whole", write)
    assert "No space" in engine("export", trained.folder, "--out", tmp_path / "a.onnx").error
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("module", "out", "extra"), [("onnxruntime", "a.onnx", "onnx"), ("emx_onnx_cgen", "a.c", "c")]
)
def test_a_missing_extra_is_named(trained, tmp_path, monkeypatch, module, out, extra):
    monkeypatch.setitem(sys.modules, module, None)
    run = engine("export", trained.folder, "--out", tmp_path / out)
    assert f'pip install "bangforbuck[{extra}]"' in run.error and len(run.err.splitlines()) == 1


def test_mistakes_get_one_line(trained, tmp_path):
    onnx, folder, torn = trained.onnx, trained.folder, tmp_path / "torn.onnx"
    torn.write_bytes(onnx.read_bytes()[:999])
    (tmp_path / "empty.onnx").touch()
    (tmp_path / "noise.onnx").write_bytes(np.random.default_rng(0).bytes(999))
    for cause, *arguments in [
        (".onnx or .c", "export", folder, "--out", tmp_path / "a.tflite"),
        ("no trained weights", "export", trained.spec, "--out", tmp_path / "a.onnx"),
        ("already exported", "export", onnx, "--out", tmp_path / "a.c"),
        ("plainer name", "export", folder, "--out", tmp_path / 'a"b.c'),
        ("give --data", "eval", onnx),
        ("leave out the options", "eval", onnx, "--mean", "0"),
        ("not an ONNX file", "eval", folder, "--mean", "0"),
        ("--out is for ONNX", "eval", folder, "--out", tmp_path / "out"),
        ("on the CPU", "predict", onnx, trained.data, "--backend", "triton"),
        ("no file", "predict", tmp_path / "absent.onnx", trained.data),
        *(("cannot run", "predict", path, trained.data) for path in tmp_path.glob("*.onnx")),
    ]:
        assert cause in engine(*arguments).error
