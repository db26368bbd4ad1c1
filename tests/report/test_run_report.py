import base64
import csv
import io
import os
from dataclasses import replace

import msgspec
import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.metrics import confusion_matrix, precision_recall_fscore_support

import bangforbuck
from bangforbuck.engine.model import load_model
from bangforbuck.engine.report.confusion import MATRIX_CLASSES, Confusion
from bangforbuck.engine.report.curves import curves
from bangforbuck.engine.report.pictures import first_filters, training_images
from bangforbuck.engine.result import Point, read_result
from bangforbuck.engine.training.feed import Feed
from bangforbuck.engine.training.outcome import conclude
from bangforbuck.kernels.backend import Backend
from tests.commands import engine
from tests.data.fixtures import write_class_folder
from tests.report.pages import HOSTILE, assert_self_contained, in_browser, parse

CLASSES = ("=1+1", "猫", HOSTILE if os.name == "posix" else "a&amp;b")
SPEC = """
format = 1
layers = [
    { type = "conv", filters = 5, size = 3, stride = 2, activation = "relu" },
    { type = "dense", units = "classes" },
]
input = { height = 12, width = 12, crop = 8, views = "nine" }
augment = { mirror = true, rotate = 20, cutout = 0.3, brightness = 0.1 }
train = { batch = 32, epochs = 3, rate = 1e-4, test = 0.3 }
"""


@pytest.fixture(scope="module")
def spec(tmp_path_factory):
    folder = tmp_path_factory.mktemp("spec")
    (folder / "model.toml").write_text(SPEC)
    return folder


@pytest.fixture(scope="module")
def first_batch():
    return []


@pytest.fixture(scope="module")
def run(spec, first_batch, tmp_path_factory):
    """Barely trained, so that it makes mistakes."""
    root = tmp_path_factory.mktemp("report")
    data = write_class_folder(root / "data", CLASSES, each=30, size=(12, 12))
    for picture in list(data.glob("*/*.png")):
        picture.rename(picture.with_name(f"{picture.parent.name}{picture.name}"))
    real_batch = Feed.batch

    def batch(feed):
        made = real_batch(feed)
        first_batch.append((feed._dataset, made.x.clone(), made.labels.clone()))
        return made

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Feed, "batch", batch)
        options = "--backend", "torch", "--device", "cpu", "--precision", "fp32", "--seed", 3
        outcome = engine("train", spec, "--data", data, "--out", root / "run", *options)
    assert outcome.status == 0, outcome.err
    return root / "run"


def report_of(folder):
    return parse((folder / "report.html").read_text())


def predictions_of(folder):
    with (folder / "predictions.csv").open(encoding="utf-8-sig", newline="") as file:
        lines = list(csv.DictReader(file))
    assert not any(cell.startswith("=") for line in lines for cell in line.values())
    return [{key: cell.removeprefix("'") for key, cell in line.items()} for line in lines]


def picture_in(element):
    encoded = next(element.all("img")).attributes["src"].partition(",")[2]
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(encoded))))


def test_predictions_are_what_predict_says_and_add_up_to_the_score(run):
    lines, test = predictions_of(run), read_result(run).test
    assert (len(lines), sum(int(line["correct"]) for line in lines)) == (test.total, test.correct)
    assert all(line["path"].startswith(f"{line['label']}/") for line in lines)
    paths = [run.parent / "data" / line["path"] for line in lines]
    said = engine("predict", run, *paths, "--json").json
    assert [each["label"] for each in said] == [line["predicted"] for line in lines]
    confidences = [float(line["confidence"]) for line in lines]
    assert [each["confidence"] for each in said] == pytest.approx(confidences, abs=1e-4)
    assert (run / "predictions.csv").read_bytes().startswith(b"\xef\xbb\xbf")


def test_the_matrix_and_class_scores_agree_with_scikit_learn(run):
    page, lines = report_of(run), predictions_of(run)
    matrix = page.part("confusion").rows()
    headings = next(page.part("confusion").all("tbody")).all("th")
    names = [heading.attributes["title"] for heading in headings]
    assert sorted(names) == sorted(CLASSES)
    truth, said = ([line[key] for line in lines] for key in ("label", "predicted"))
    counts = [[int(cell or 0) for cell in row[1:]] for row in matrix]
    assert counts == confusion_matrix(truth, said, labels=names).tolist()
    *shares, images = precision_recall_fscore_support(
        truth, said, labels=names, average=None, zero_division=np.nan
    )
    expected = [
        [name, str(count), *("–" if np.isnan(share) else f"{share:.1%}" for share in three)]
        for name, count, *three in zip(names, images, *shares, strict=True)
    ]
    assert page.part("classes").rows() == expected


def test_the_centre_crop_stands_beside_the_nine(run):
    result, rows = read_result(run), report_of(run).part("scores").rows()
    assert [row[0] for row in rows[:2]] == ["Test, nine crops", "Test, centre crop"]
    for row, score in zip(rows, (result.test, result.centre_crop, result.val), strict=False):
        interval = "{:.2%} to {:.2%}".format(*score.interval)
        assert row[2:5] == [f"{score.accuracy:.2%}", interval, f"{1 - score.accuracy:.2%}"]


def test_mistakes_come_most_confident_first_with_their_own_pictures(run):
    wrong = [line for line in predictions_of(run) if line["correct"] == "0"]
    wrong.sort(key=lambda line: -float(line["confidence"]))
    figures = list(report_of(run).part("mistakes").all("figure"))
    assert len(figures) == min(len(wrong), 24) > 1
    for figure, line in zip(figures, wrong, strict=False):
        assert next(figure.all("small")).text == line["path"]
        original = Image.open(run.parent / "data" / line["path"])
        assert np.array_equal(picture_in(figure), original)


def test_training_images_are_those_that_the_first_step_was_fed(run, first_batch):
    (dataset, x, labels), model = first_batch[0], load_model(run)
    shown, shown_labels = training_images(model, dataset, seed=3)
    fed = x[: len(shown)].numpy() / model.normalisation.scale + model.normalisation.mean
    assert np.abs(shown - fed.clip(0, 255)).max() < 0.51
    assert shown_labels.tolist() == labels[: len(shown)].tolist()
    assert np.array_equal(picture_in(report_of(run).part("seen")), shown[0])


def test_filters_show_their_weights(run):
    model, section = load_model(run), report_of(run).part("filters")
    weight = model.weights["conv1.weight"][0]
    assert len(list(section.all("img"))) == 5
    assert picture_in(section) / 127.5 - 1 == pytest.approx(weight / abs(weight).max(), abs=0.005)


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        ('{ type = "local", filters = 4, size = 3 }', (4, 3, 3, 3)),
        ('{ type = "depthwise", size = 5 }', (3, 5, 5, 1)),
        ('{ type = "max_pool" }, { type = "dense", units = 200 }', (96, 4, 4, 3)),
    ],
)
def test_any_first_layer_has_pictures(layer, shape, run, tmp_path):
    (tmp_path / "model.toml").write_text(SPEC.replace(SPEC.splitlines()[3], f"{layer},"))
    bangforbuck.train(tmp_path, run.parent / "data", out=tmp_path / "run", steps=1, progress=False)
    assert first_filters(load_model(tmp_path / "run"))[0].shape == shape


def test_a_browser_shows_every_picture_and_runs_no_name(run, tmp_path):
    page = (run / "report.html").read_text()
    assert_self_contained(parse(page))
    script = """return {
        title: document.title,
        broken: [...document.images].filter(image => !image.naturalWidth).length,
        curves: document.querySelectorAll("#curves svg polyline").length,
        names: [...document.querySelectorAll("#classes td.name")].map(cell => cell.textContent),
        overflows: document.documentElement.scrollWidth > innerWidth,
    }"""
    shown = in_browser(page, script, tmp_path)
    assert sorted(shown.pop("names")) == sorted(CLASSES)
    title = f"{read_result(run).name} on data"
    assert shown == {"title": title, "broken": 0, "curves": 5, "overflows": False}


def test_two_classes_of_grey_arrays_without_validation(spec, tmp_path):
    images = np.random.default_rng(0).integers(0, 256, (40, 12, 12), np.uint8)
    labels, out = np.arange(40) % 2, tmp_path / "run"
    settings = ["train.val=0", "augment.mixup=1"]
    bangforbuck.train(spec, (images, labels), out=out, steps=1, settings=settings, progress=False)
    page, lines = report_of(out), predictions_of(out)
    assert "Validation" not in page.part("scores").text
    assert len(list(page.part("curves").all("polyline"))) == 3
    assert picture_in(page.part("seen")).shape == (8, 8)
    assert [line["label"] for line in lines] == [str(labels[int(line["path"])]) for line in lines]
    assert (out / "predictions.csv").read_bytes().startswith(b"path,")


def test_undecodable_names_are_spelled_out(run, first_batch, tmp_path):
    dataset, result = first_batch[0][0], read_result(run)
    dataset = replace(dataset, paths=["caf\udce9\x1b.png"] * len(dataset.paths))
    backend = Backend("torch", torch.device("cpu"), torch.float32)
    conclude(tmp_path, load_model(run), dataset, backend, "name", "command", result.training)
    assert r"caf\udce9\x1b.png" in report_of(tmp_path).part("mistakes").text
    assert predictions_of(tmp_path)[0]["path"].startswith(r"caf\udce9")


def test_of_very_many_classes_the_matrix_shows_the_most_confused():
    classes = [f"class {number}" for number in range(60_000)]
    labels = np.array([*range(60_000), 59_000, 59_000, 41])
    guesses = np.array([*range(60_000), 700, 700, 59_000])
    confusion = Confusion(classes, labels, guesses)
    matrix = confusion.matrix()
    assert len(matrix) == MATRIX_CLASSES
    assert [row.name for row in matrix[-3:]] == ["class 41", "class 700", "class 59000"]
    assert [row.counts[-3:] for row in matrix[-3:]] == [[1, 0, 1], [0, 1, 0], [0, 2, 1]]
    assert confusion.commonest_mistakes() == [
        ("class 59000", "class 700", 2),
        ("class 41", "class 59000", 1),
    ]
    assert confusion.scores()[700] == ("class 700", 1, 1 / 3, 1, 0.5)


def test_a_long_history_is_thinned_but_for_the_kept_step(run):
    history = [
        Point(step=step, epoch=step, rate=0.1, train_loss=1, train_accuracy=1, val_loss=1 / step)
        for step in range(1, 20_001)
    ]
    training = msgspec.structs.replace(read_result(run).training, history=history, kept_step=1234)
    loss = curves(training, imbalanced=False)[0]
    assert len(loss) < 20_000
    assert "step 1,234 were saved" in loss
