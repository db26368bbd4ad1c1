import os
import shutil
import unicodedata

import pytest

from bangforbuck.engine.data import survey as surveying
from bangforbuck.engine.data.loading import describe, load_for_scoring
from bangforbuck.engine.data.reading import find_pictures
from bangforbuck.engine.errors import UserError
from tests.data.folders import fill, labels_of, paths_in, reasons, save


@pytest.mark.parametrize(
    "folders, classes",
    [
        (["10", "2", "1"], ("1", "2", "10")),
        (["bus", "train", "test tube"], ("bus", "test tube", "train")),
        (["zip/photos/cat", "zip/photos/Dog"], ("cat", "Dog")),
        ([f"{c}/{m}" for c in ("bus", "car", "train") for m in "ab"], ("bus", "car", "train")),
        (["steam train", "bullet train"], ("bullet train", "steam train")),
        (["valid/a", "valid/b", "invalid/a", "invalid/b"], ("invalid", "valid")),
        (["mask", "no_mask"], ("mask", "no_mask")),
        (["train/cat", "train/dog"], ("cat", "dog")),
        (["<b>x", "=1+1", "[red]y"], ("<b>x", "=1+1", "[red]y")),
    ],
)
def test_class_folders(tmp_path, folders, classes):
    survey = describe(fill(tmp_path, *folders))
    assert survey.classes == classes
    assert survey.drawn == ("val", "test")
    assert len(labels_of(survey)) == 4 * len(folders)


@pytest.mark.parametrize(
    "pattern, train, val, test",
    [
        ("{split}/{name}", "train", "val", "test"),
        ("{split}/{name}", "Training Set", "VALIDATION", "TestData"),
        ("a/b/{split}/{name}/album", "train2017", "dev", "testset"),
        ("{split}/{split}/{name}", "seg_train", "seg_valid", "seg_test"),
        ("{name}/{split}", "train", "val", "test"),
        ("{name}/{split}/album", "trn", "val", "tst"),
        ("{split}/{name}", "learn", "validation", "test"),
    ],
)
def test_given_splits_are_honoured(tmp_path, pattern, train, val, test):
    names = {"train": train, "val": val, "test": test}
    folders = {k: [pattern.format(split=v, name=name) for name in "xy"] for k, v in names.items()}
    survey = describe(fill(tmp_path, *(folder for pair in folders.values() for folder in pair)))
    assert (survey.classes, survey.drawn) == (("x", "y"), ())
    for split, pair in folders.items():
        assert paths_in(survey, split) == {f"{f}/{index}.png" for f in pair for index in range(4)}


def test_a_class_spelled_two_ways_is_one(tmp_path):
    decomposed = unicodedata.normalize("NFD", "café")
    survey = describe(fill(tmp_path, "train/café", "train/Tea", f"test/{decomposed}", "test/tea "))
    assert survey.classes == ("café", "Tea")
    assert survey.class_counts("test").tolist() == [4, 4]


@pytest.mark.parametrize("folder", ["test", "test/test", "test/images", "pred", "unlabeled"])
def test_unlabelled_pictures_are_reported(tmp_path, folder):
    survey = describe(fill(tmp_path, "train/a", "train/b", folder))
    assert (survey.classes, survey.drawn) == (("a", "b"), ("val", "test"))
    assert set(reasons(survey)) == {f"{folder}/{index}.png" for index in range(4)}


@pytest.mark.parametrize(
    "used, left, reason",
    [
        (["a", "b"], ["flowers/a", "flowers/b"], "flowers repeats the class folders"),
        (["train/a", "train/b"], ["train/more/a", "train/more/b"], "more repeats the class"),
        (["a", "b"], ["Unsorted"], "no label: it is in Unsorted"),
        (["a/images", "b/images"], ["a/masks", "b/lung masks"], "a mask or annotation"),
        (["images/a", "images/b"], ["segmentations/a", "segmentations/b"], "a mask or annotation"),
        (["dataset/a", "dataset/b"], ["figures"], "outside dataset"),
        (["x/x/train/a", "x/x/train/b", "x/x/valid/a"], ["test/test"], "outside x"),
        (["train/a", "train/b", "test/a"], ["copy/train/a", "copy/train/b"], "outside the train"),
    ],
)
def test_what_lies_beside_the_classes_is_no_class(tmp_path, used, left, reason):
    survey = describe(fill(tmp_path, *used, *left))
    assert survey.classes == ("a", "b")
    assert {path.rpartition("/")[0] for path in labels_of(survey)} == set(used)
    assert len(survey.skipped) == 4 * len(left)
    assert all(reason in skipped.reason for skipped in survey.skipped)


@pytest.mark.parametrize("training", [["a", "b"], ["data/a", "data/b"]])
def test_a_test_folder_beside_the_classes_is_the_test_split(tmp_path, training):
    survey = describe(fill(tmp_path, *training, "test/a", "test/b"))
    assert (survey.classes, survey.drawn, survey.skipped) == (("a", "b"), ("val",), [])
    assert {path.rpartition("/")[0] for path in paths_in(survey, "test")} == {"test/a", "test/b"}


def test_masks_beside_their_pictures_are_reported(tmp_path):
    save(fill(tmp_path, "a", "b"), "a/0_mask.png", "a/0_mask_1.png", "b/gas_mask.png")
    assert reasons(describe(tmp_path)) == dict.fromkeys(
        ["a/0_mask.png", "a/0_mask_1.png"], "a mask of a/0.png"
    )


def test_two_copies_of_a_data_set_are_not_two_classes(tmp_path):
    shutil.copytree(fill(tmp_path / "one", "a", "b"), tmp_path / "two/one")
    with pytest.raises(UserError, match="Most pictures are in more than one class"):
        describe(tmp_path)


def test_runs_and_environments_inside_the_data_are_no_classes(tmp_path):
    fill(tmp_path, "a", "b", "runs/first", "venv/lib")
    (tmp_path / "runs/first/checkpoint.safetensors").touch()
    (tmp_path / "venv/pyvenv.cfg").touch()
    survey = describe(tmp_path)
    assert (survey.classes, survey.skipped) == (("a", "b"), [])


def test_every_file_is_used_reported_or_clutter(tmp_path):
    fill(tmp_path, "a", "b", "a/.ipynb_checkpoints", "__MACOSX/a", "a/@eaDir")
    save(tmp_path, "a/no_suffix", "a/really_webp.JPG", "b/odd.name", "cover.jpg", format="WEBP")
    junk = [".DS_Store", "a/._0.png", "a/Thumbs.db", "README", "logs/run.log", "logs/scores.csv"]
    bad = ["a/page.jpg", "b/clip.mp4", "videos/clip.mp4", "c/all_broken.png", "b/shot.NEF"]
    for path in junk + bad:
        (tmp_path / path).parent.mkdir(exist_ok=True)
        (tmp_path / path).write_text("text")
    survey = describe(tmp_path)
    assert survey.classes == ("a", "b")
    assert len(labels_of(survey)) == 11
    assert set(reasons(survey)) == {*bad, "cover.jpg"}


@pytest.mark.skipif(os.name != "posix", reason="needs links, pipes and raw file names")
def test_links_pipes_and_undecodable_names(tmp_path):
    root = fill(tmp_path / "data", "a")
    (root / "b").symlink_to(fill(tmp_path, "elsewhere") / "elsewhere")
    (root / "c").symlink_to(tmp_path / "elsewhere")
    (root / "latest").symlink_to("a")
    (root / "a/loop").symlink_to(tmp_path)
    (root / "a/gone.png").symlink_to(tmp_path / "gone")
    (root / "a/self.png").symlink_to(root / "a/self.png")
    os.mkfifo(root / "a/pipe.png")
    save(root, os.fsdecode(b"a/caf\xe9.png"))
    survey = describe(root)
    assert len(labels_of(survey)) == 9
    assert reasons(survey) == {
        "a/gone.png": "a broken link",
        "a/self.png": "a broken link",
        "a/loop": "a link back to a folder above it",
        "a/pipe.png": "not a regular file",
        "c": "a link to the same folder as b",
        "latest": "a link to the same folder as a",
    }


@pytest.mark.parametrize(
    "folders, cause",
    [
        ([], "no images"),
        (["cat"], "fewer than two classes"),
        (["."], "images, but no class folders and no labels file"),
        (["train", "test"], "images, but no class folders and no labels file"),
        (["train/cat", "train/dog", "test/cats"], "no training images of cats"),
        (["train/cat", "train/dog", "extra"], "train could be a split, or a class beside extra"),
        (["train/a", "train/b", "prueba/a", "prueba/b"], "train could be a split, or a class"),
        (["learn/a", "learn/b", "test/a", "test/b"], "test could be a split, or a class"),
        (
            [f"{v}/{s}/{c}" for v in ("v1", "v2") for s in ("train", "test") for c in "ab"],
            "v1 and v2 are each a data set",
        ),
        (["a", "b/" * 33], "more than 32 folders deep"),
    ],
)
def test_refusals_name_the_cause(tmp_path, folders, cause):
    with pytest.raises(UserError, match=cause):
        describe(fill(tmp_path, *folders))


def test_what_is_no_folder_is_refused(tmp_path):
    with pytest.raises(UserError, match="one of digits, mnist"):
        describe(tmp_path / "missing")
    with pytest.raises(UserError, match="is a file"):
        describe(save(tmp_path, "a.png") / "a.png")


def test_too_many_classes_are_refused_before_decoding(tmp_path, monkeypatch):
    monkeypatch.setattr(surveying, "MAX_CLASSES", 2)
    with pytest.raises(UserError, match="3 classes, and the limit is 2"):
        describe(fill(tmp_path, "a", "b", "c"), progress=lambda *_: pytest.fail("decoded"))


@pytest.mark.parametrize(
    "folders, scored",
    [
        (["cat"], ["cat"]),
        (["cat", "dog"], ["cat", "dog"]),
        (["train/cat", "val/cat"], ["val/cat"]),
        (["train/cat", "val/cat", "test/cat", "test/owl"], ["test/cat", "test/owl"]),
    ],
)
def test_scoring_draws_nothing(tmp_path, folders, scored):
    dataset = load_for_scoring(fill(tmp_path, *folders), (8, 8), 3)
    assert dataset.drawn == ()
    assert paths_in(dataset, "test") == {f"{f}/{index}.png" for f in scored for index in range(4)}


def test_finding_pictures_keeps_natural_order_and_bad_files(tmp_path):
    save(tmp_path, "d/10.png", "d/9.png", "d/sub/1.png", "d/.hidden.png", "one.png")
    (tmp_path / "d/9b.mp4").write_text("film")
    (tmp_path / "d/notes.txt").write_text("notes")
    found = find_pictures([tmp_path / "one.png", tmp_path / "d", tmp_path / "gone.png"])
    expected = ["one.png", "d/9.png", "d/9b.mp4", "d/10.png", "d/sub/1.png", "gone.png"]
    assert found == [tmp_path / path for path in expected]


@pytest.mark.parametrize("split", ["val", "test"])
def test_a_stray_picture_does_not_make_a_class_of_a_split(tmp_path, split):
    fill(tmp_path, "cat", "dog", f"{split}/cat", f"{split}/dog")
    survey = describe(save(tmp_path, f"{split}/stray.png"))
    assert survey.classes == ("cat", "dog")
    assert len(paths_in(survey, split)) == 8
    assert set(reasons(survey)) == {f"{split}/stray.png"}


def test_an_odd_subfolder_leaves_splits_inside_classes_as_given(tmp_path):
    fill(tmp_path, "cat/train", "cat/test", "dog/train", "dog/test", "dog/extra")
    expected = {f"{label}/test/{n}.png" for label in ("cat", "dog") for n in range(4)}
    assert paths_in(describe(tmp_path), "test") == expected


def test_one_album_is_not_the_test_split_of_every_class(tmp_path):
    fill(tmp_path, "cat", "dog", each=12)
    assert "test" in describe(save(tmp_path, "cat/test shots/1.png")).drawn
