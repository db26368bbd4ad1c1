import json

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import helper, numpy_helper, parser

import bangforbuck
from bangforbuck import UserError
from bangforbuck.engine.export.preprocessing import read_labels, read_numbers, read_size
from bangforbuck.engine.result import read_result
from tests.commands import engine

STATED = {"labels": "dog,bird,cat", "white": 1, "mean": 0, "std": 1, "colours": "rgb"}
LINEAR = "f = Flatten(x)\ny = MatMul(f, w)"


def write(path, x, body, metadata=None, **shapes):
    """A graph from `x` to `y` in ONNX's text form, with random weights of the given shapes."""
    header = '<ir_version: 8, opset_import: ["": 17]>'
    proto = parser.parse_model(f"{header} net ({x} x) => (float[?, ?] y) {{ {body} }}")
    rng = np.random.default_rng(0)
    weights = {name: rng.uniform(0.01, 0.1, shape).astype("f") for name, shape in shapes.items()}
    proto.graph.initializer.extend(numpy_helper.from_array(w, name) for name, w in weights.items())
    helper.set_model_props(proto, metadata or {})
    onnx.save(proto, path)
    return weights


def softmax(logits):
    powers = np.exp(logits - logits.max(1, keepdims=True))
    return powers / powers.sum(1, keepdims=True)


MEAN, STD = np.array([0.4, 0.5, 0.6]), np.array([0.2, 0.3, 0.4])
SCALED = STATED | {"mean": "0.4, 0.5, 0.6", "std": STD}


def scaled(pixels):
    return (pixels / 255 - MEAN) / STD


@pytest.mark.parametrize(
    ("x", "options", "prepare"),
    [
        ("float[N, 3, 5, 6]", SCALED, lambda p: scaled(p).transpose(0, 3, 1, 2)),
        ("float[2, 5, 6, 3]", SCALED | {"colours": "bgr"}, lambda p: scaled(p[..., ::-1])),
        ("float[1, H, W, 3]", STATED | {"size": "5x6", "white": 255, "std": 64}, lambda p: p / 64),
        ("float[N, 90]", SCALED | {"size": (5, 6), "layout": "nhwc"}, scaled),
        ("uint8[N, 5, 6, 3]", {"labels": ["a", "b", "c"], "colours": "rgb"}, lambda p: p),
    ],
)
@pytest.mark.parametrize("last", ["Identity", "Softmax"])
def test_stated_preprocessing_is_applied(tmp_path, x, options, prepare, last):
    body = f"c = Cast<to = 1>(x)\nf = Flatten(c)\nz = MatMul(f, w)\ny = {last}(z)"
    weights = write(tmp_path / "a.onnx", x, body, w=(90, 3))
    pixels = np.random.default_rng(1).integers(0, 256, (5, 5, 6, 3), dtype=np.uint8)
    model = bangforbuck.load(tmp_path / "a.onnx", **options)
    expected = softmax(prepare(pixels).reshape(5, -1) @ weights["w"])
    np.testing.assert_allclose(model.probabilities(pixels), expected, atol=1e-4)
    assert model.parameters == 270


NORM = {"g": 4, "b": 4, "m": 4, "v": 4}
END = "p = GlobalAveragePool(e)\nf = Flatten(p)\ny = MatMul(f, head)"  # 12 parameters
GRAPHS = {
    "folds back": ("c = Conv(x, w)\ne = BatchNormalization(c, g, b, m, v)", NORM, 108 + 4),
    "folds into a bias": (
        "c = Conv(x, w, k)\ne = BatchNormalization(c, g, b, m, v)", NORM | {"k": 4}, 108 + 4,
    ),
    "folds forwards": (
        "c = Conv(x, w)\nr = Relu(c)\nn = BatchNormalization(r, g, b, m, v)\ne = Conv(n, u)",
        NORM | {"u": (4, 4, 1, 1)}, 108 + 16 + 4,
    ),
    "cannot fold through padding": (
        "c = Conv(x, w)\nr = Relu(c)\nn = BatchNormalization(r, g, b, m, v)\n"
        "e = Conv<pads = [1, 1, 1, 1]>(n, u)",
        NORM | {"u": (4, 4, 1, 1)}, 108 + 8 + 16,
    ),
    "shared and unused": (
        "c = Conv(x, w)\nd = Conv(c, u)\nsame = Identity(u)\ne = Conv(d, same)",
        {"u": (4, 4, 1, 1), "unused": 99}, 108 + 16,
    ),
    "input normalisation": (
        "s = Sub(x, mean)\nd = Div(s, std)\ne = Conv(d, w)",
        {"mean": (3, 5, 6), "std": (3, 1, 1)}, 108,
    ),
    "constant nodes, but no scalars or shapes": (
        "c = Conv(x, w)\nk = Constant<value = float[4, 1, 1] {1, 2, 3, 4}>()\nd = Mul(c, k)\n"
        "h = Constant<value = float {0.5}>()\nj = Mul(d, h)\n"
        "to = Constant<value = int64[4] {0, 4, 1, -1}>()\ne = Reshape(j, to)",
        {}, 108 + 4,
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", GRAPHS)
def test_parameters_are_counted_from_the_graph(tmp_path, name):
    body, shapes, expected = GRAPHS[name]
    shapes = shapes | {"w": (4, 3, 3, 3), "head": (4, 3)}
    write(tmp_path / "a.onnx", "float[N, 3, 5, 6]", f"{body}\n{END}", {"parameters": "1"}, **shapes)
    assert bangforbuck.load(tmp_path / "a.onnx", **STATED).parameters == expected + 12


def test_a_layer_cannot_pass_for_input_normalisation(tmp_path):
    body = "f = Flatten(x)\nm = Mul(f, w)\nz = ReduceMean<axes = [2], keepdims = 0>(m)\n"
    write(tmp_path / "a.onnx", "float[1, 3, 5, 6]", body + "y = Transpose(z)", w=(3, 1, 90))
    assert bangforbuck.load(tmp_path / "a.onnx", **STATED).parameters == 270


def test_a_file_from_elsewhere_joins_the_leaderboard(trained, tmp_path):
    file, out, labels = tmp_path / "a.onnx", tmp_path / "rival", tmp_path / "labels.txt"
    weights = write(file, "float[N, 3, 5, 6]", LINEAR, w=(90, 3))
    proto = onnx.load(file)
    onnx.save(proto, file, save_as_external_data=True, location="weights", size_threshold=0)
    labels.write_text("Dog\r\nbird\r\ncat\r\n\r\n", encoding="utf-8-sig")
    command = ["eval", file, "--data", trained.data, "--out", out, "--json"]
    error = engine(*command).error
    assert all(f"--{option}" in error for option in STATED) and not out.exists()

    options = [f"--{name}={value}" for name, value in (STATED | {"labels": labels}).items()]
    found = engine(*command, *options).json
    file.unlink(), (tmp_path / "weights").unlink()
    predictions = engine("predict", out, trained.data, "--json").json
    right = sum(f"/{each['label'].lower()}/" in each["path"] for each in predictions)
    result = read_result(out)
    assert (found["correct"], found["total"]) == (right, 90) == (result.test.correct, 90)
    assert result.parameters == result.macs == weights["w"].size
    assert bangforbuck.load(out).parameters == result.parameters
    (row,) = engine("leaderboard", out, "--format", "json").json
    assert (row["name"].endswith("rival"), row["accuracy"]) == (True, right / 90)


@pytest.mark.parametrize(
    ("x", "changes", "cause"),
    [
        ("float[N, 3, 5, 6]", {"std": None}, "give --std S,"),
        ("float[N, 3, 5, 6]", {"std": 0}, "above 0"),
        ("float[N, 3, 5, 6]", {"mean": "1,2"}, "--mean cannot be"),
        ("float[N, 3, 5, 6]", {"labels": "a,b"}, "3 scores an image, for 2 labels"),
        ("float[N, 3, 5, 6]", {"labels": "a,b,A"}, "two of its labels"),
        ("float[N, 3, 5, 6]", {"labels": "absent.txt"}, "no file absent.txt"),
        ("float[N, 3, 5, 6]", {"size": "6x5"}, "check --size"),
        ("float[N, 3, 5, 6]", {"layout": "nhwc"}, "check --layout"),
        ("float[N, 3, 10, 3]", {}, "two layouts"),
        ("float[N, 3, H, W]", {}, "give --size"),
        ("float[N, 3, H, W]", {"size": "7"}, "cannot run"),
        ("float[N, 2, 5, 9]", {}, "1 or 3 channels"),
        ("float[N, 90]", {"size": "5x6"}, "give --layout"),
    ],
)
def test_nothing_is_guessed(tmp_path, x, changes, cause):
    write(tmp_path / "a.onnx", x, LINEAR, w=(90, 3))
    with pytest.raises(UserError, match=cause):
        bangforbuck.load(tmp_path / "a.onnx", **STATED | changes)


def test_labels_in_the_metadata_are_used(tmp_path):
    write(tmp_path / "a.onnx", "float[N, 9, 10]", LINEAR, {"labels": '[7, "é", "c"]'}, w=(90, 3))
    model = bangforbuck.load(tmp_path / "a.onnx", white=1, mean=0, std=1)
    assert (model.classes, model.size, model.channels) == (("7", "é", "c"), (9, 10), 1)


def test_weights_inside_a_branch_are_refused_and_not_missed(tmp_path):
    branch = "g () => (float[?, 3] z) { z = MatMul(f, w) }"
    body = "f = Flatten(x)\nyes = Constant<value = bool {1}>()\n"
    body += f"y = If<then_branch = {branch}, else_branch = {branch}>(yes)"
    write(tmp_path / "a.onnx", "float[N, 3, 5, 6]", body, w=(90, 3))
    with pytest.raises(UserError, match="cannot be counted"):
        _ = bangforbuck.load(tmp_path / "a.onnx", **STATED).parameters


def test_labels_files_as_people_save_them(tmp_path):
    path, names = tmp_path / "labels.txt", ["tench, Tinca tinca", "[blank]", "猫"]
    for text in ("\n".join(names), "\ufeff" + " \r\n".join(names) + "\r\n", json.dumps(names)):
        path.write_bytes(text.encode())
        assert read_labels(path) == names
    for encoding in ("utf-16", "utf-16-le", "cp1252"):
        path.write_bytes("café\nthé".encode(encoding))
        with pytest.raises(UserError, match="UTF-8"):
            read_labels(path)


@given(st.text("0123456789x×,.-e n[]", max_size=10))
def test_any_text_is_read_or_refused(text):
    for read in (read_size, lambda text: read_numbers(text, "--mean", 3)):
        try:
            assert np.isfinite(read(text)).all()
        except UserError as error:
            assert "cannot be" in str(error)
