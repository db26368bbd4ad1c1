import hashlib
import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from bangforbuck.engine.data.loading import dataset_from_arrays, describe, load_dataset
from bangforbuck.engine.data.splitting import draw_splits
from bangforbuck.engine.errors import UserError
from tests.data.fixtures import picture, write_idx
from tests.data.folders import fill, paths_in, reasons


def content(survey):
    return {split: survey.digests[rows].tolist() for split, rows in survey.splits.items()}


def draw(labels, groups=None, val=0.15, test=0.15):
    digests = np.random.default_rng(0).integers(0, 2**63, len(labels)).astype(np.uint64)
    groups = np.arange(len(labels)) if groups is None else np.array(groups)
    return draw_splits(np.array(labels), digests, groups, val, test)


def test_digits_keeps_the_identity_that_saved_models_record():
    survey = describe("digits")
    assert (survey.fingerprint, survey.test_fingerprint) == ("7e7b055173e6afc7", "97cbcfeec2c9467d")


def test_files_keep_the_identity_that_saved_models_record(tmp_path):
    """Failing here means that earlier models no longer know their data, or get other inputs."""
    for index in range(24):
        noise = b"".join(hashlib.sha256(b"%d %d" % (index, at)).digest() for at in range(2100))
        values = np.frombuffer(noise, np.uint8).reshape(140, 160, 3)
        forms = [values, values[:20, :30], values[:28, :28, 0], values[:9, :9, 0] * np.uint16(16)]
        folder = tmp_path / ("Café", "tea", "猫")[index % 3]
        folder.mkdir(exist_ok=True)
        Image.fromarray(forms[index % 4]).save(folder / f"{index:02}.png")
    dataset = load_dataset(tmp_path, (12, 16))
    found = {
        "digests": [f"{digest:016x}" for digest in dataset.digests[:4]],
        "fingerprints": [dataset.fingerprint, dataset.test_fingerprint],
        "held out": [dataset.splits["val"].tolist(), dataset.splits["test"].tolist()],
        "pixels": hashlib.sha256(dataset.pixels.tobytes()).hexdigest()[:16],
    }
    assert found == {
        "digests": ["05d9f61f905205cb", "5f58e8c3832a03c2", "6e4ca9afb132a3e7", "103d59a825e39cbc"],
        "fingerprints": ["739bd9e40f52461c", "73b94a7f761a99b1"],
        "held out": [[11, 4, 18], [0, 19, 14]],
        "pixels": "f4cd5c64a630503f",
    }


def test_the_same_pictures_are_the_same_data_in_any_form(tmp_path):
    images = np.stack([picture(seed, (28, 28)).convert("L") for seed in range(40)])
    labels = np.arange(40, dtype=np.uint8) % 2
    for index, (image, label) in enumerate(zip(images, labels, strict=True)):
        (tmp_path / f"png/{label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).convert("RGB").save(tmp_path / f"png/{label}/{index * 7 % 41}.png")
    (tmp_path / "idx").mkdir()
    write_idx(tmp_path / "idx/train-images-idx3-ubyte.gz", images)
    write_idx(tmp_path / "idx/train-labels-idx1-ubyte", labels)
    arrays = dataset_from_arrays(images[::-1], labels[::-1], (8, 8))
    for other in (load_dataset(tmp_path / "png", (140, 16)), describe(tmp_path / "idx")):
        assert content(other) == content(arrays)
        assert other.fingerprint == arrays.fingerprint
        assert other.test_fingerprint == arrays.test_fingerprint
    assert dataset_from_arrays(images, 1 - labels, (8, 8)).fingerprint != arrays.fingerprint
    images[0, 0, 0] ^= 1
    assert dataset_from_arrays(images, labels, (8, 8)).fingerprint != arrays.fingerprint


def test_shares_hold_in_every_class():
    labels = np.repeat([0, 1, 2], [1000, 100, 10])
    val, test = draw(labels, val=0.2, test=0.1)
    assert np.bincount(labels[val]).tolist() == [200, 20, 2]
    assert np.bincount(labels[test]).tolist() == [100, 10, 1]


def test_new_files_move_few_old_ones():
    labels = np.arange(1100) % 2
    before, after = np.stack(draw(labels[:1000])), np.stack(draw(labels))
    assert (before != after[:, :1000]).any(axis=0).sum() < 20


@pytest.mark.parametrize(
    "labels, sizes", [([0, 0, 1, 1], (1, 1)), ([0, 0, 0, 1, 1, 1], (2, 2)), ([0, 1], (0, 0))]
)
def test_tiny_classes_fill_what_they_can(labels, sizes):
    assert tuple(mask.sum() for mask in draw(labels)) == sizes


@settings(derandomize=True, deadline=None, max_examples=200)
@given(
    st.lists(st.tuples(st.integers(0, 3), st.integers(0, 15)), min_size=1, max_size=50),
    st.floats(0, 0.45),
    st.floats(0, 0.45),
)
def test_any_draw_keeps_groups_whole_and_every_class_in_training(rows, val, test):
    labels, groups = np.array(rows).T
    in_val, in_test = draw(labels, groups, val, test)
    assert not (in_val & in_test).any()
    assert set(labels[~in_val & ~in_test]) == set(labels)
    assert all(not set(groups[mask]) & set(groups[~mask]) for mask in (in_val, in_test))
    without_val, same_test = draw(labels, groups, 0, test)
    assert not without_val.any()
    assert np.array_equal(same_test, in_test)


def test_a_given_test_split_stays_whole_and_its_copies_leave_training(tmp_path):
    fill(tmp_path, "train/a", "train/b", each=10)
    fill(tmp_path, "test/a", "test/b")
    shutil.copy(tmp_path / "test/a/0.png", tmp_path / "train/b/same.png")
    shutil.copy(tmp_path / "test/a/0.png", tmp_path / "test/a/twin.png")
    with Image.open(tmp_path / "test/a/1.png") as original:
        original.save(tmp_path / "train/a/saved_again.jpg", quality=80)
        original.resize((200, 150)).save(tmp_path / "train/a/resized.png")
    survey = describe(tmp_path, val=0.2)
    assert [len(rows) for rows in survey.splits.values()] == [16, 4, 9]
    assert reasons(survey) == {
        "train/a/resized.png": "a copy of the test image test/a/1.png",
        "train/a/saved_again.jpg": "a copy of the test image test/a/1.png",
        "train/b/same.png": "a copy of the test image test/a/twin.png",
    }
    assert "test/a/0.png" in paths_in(survey, "test")


@pytest.mark.parametrize("val, test", [(-0.1, 0.1), (0.5, 0.5), (float("nan"), 0)])
def test_impossible_shares_are_refused(val, test):
    with pytest.raises(UserError, match="cannot be drawn"):
        describe("digits", val=val, test=test)


@pytest.mark.parametrize(
    "count, labels, cause",
    [(2, [0], "2 images but 1 labels"), (2, np.eye(2), "one-hot"), (0, [], "no images")],
)
def test_arrays_that_do_not_fit_are_refused(count, labels, cause):
    with pytest.raises(UserError, match=cause):
        dataset_from_arrays(np.zeros((count, 8, 8), np.uint8), labels, (8, 8))
