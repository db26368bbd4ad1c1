import numpy as np
import pytest
from PIL import Image
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial.distance import cdist

from bangforbuck.engine.data.likeness import spanning_links
from bangforbuck.engine.data.loading import dataset_from_arrays, describe, load_for_scoring
from bangforbuck.engine.data.splitting import draw_splits
from bangforbuck.engine.data.summary import brief
from tests.data.fixtures import picture
from tests.data.folders import fill


def scene(seed):
    return picture(seed, (64, 64))


def on_a_plain_table(seed):
    table = Image.new("RGB", (64, 64), (200, 200, 195))
    table.paste(picture(seed, (22, 22)), (21, 21))
    return table


def burst(image, frames, seed):
    """As from a hand-held camera: shifted by up to 4%, turned, exposed differently, and noisy."""
    random = np.random.default_rng(seed)
    for _ in range(frames):
        x, y = 6 + random.uniform(-2, 2, 2)
        turned = image.rotate(random.uniform(-3, 3), Image.Resampling.BILINEAR)
        frame = np.asarray(turned.resize((32, 32), box=(x, y, x + 52, y + 52)))
        exposed = frame * random.uniform(0.95, 1.05) + random.normal(0, 3, frame.shape)
        yield exposed.clip(0, 255).astype(np.uint8)


def bursts(subject, objects, frames):
    """Labels are arbitrary, so nothing carries over to a new object: true accuracy is a third."""
    images = np.stack([f for seed in objects for f in burst(subject(seed), frames, seed)])
    return images, np.repeat(objects, frames) % 3


def nearest_neighbour_accuracy(known, known_labels, images, labels):
    distances = cdist(*(x[:, ::2, ::2].reshape(len(x), -1) for x in (images, known)))
    return (known_labels[distances.argmin(axis=1)] == labels).mean()


@pytest.mark.parametrize("subject", [scene, on_a_plain_table])
def test_accuracy_on_bursts_holds_on_unseen_objects(subject):
    images, labels = bursts(subject, np.arange(240), 6)
    dataset = dataset_from_arrays(images, labels, (8, 8), val=0, test=0.3)
    train, test = dataset.splits["train"], dataset.splits["test"]
    known = images[train], labels[train]
    reported = nearest_neighbour_accuracy(*known, images[test], labels[test])
    unseen = nearest_neighbour_accuracy(*known, *bursts(subject, np.arange(240, 540), 1))
    _, leaky = draw_splits(labels, dataset.digests, np.arange(len(labels)), 0, 0.3)
    inflated = nearest_neighbour_accuracy(
        images[~leaky], labels[~leaky], images[leaky], labels[leaky]
    )
    print(f"{reported=:.3f} {unseen=:.3f} {inflated=:.3f}")
    assert not set(train // 6) & set(test // 6)
    assert np.bincount(dataset.groups).max() == 6
    assert reported < unseen + 0.1
    assert inflated > unseen + 0.3


def test_a_burst_longer_than_a_leaf_is_one_group():
    images, labels = bursts(scene, np.arange(9), 300)
    groups = dataset_from_arrays(images, labels, (8, 8)).groups.reshape(9, 300)
    assert (groups == groups[:, :1]).all()
    assert len(np.unique(groups)) == 9


def test_one_mislabelled_frame_does_not_break_a_burst():
    images, labels = bursts(scene, np.arange(30), 6)
    labels[0] = 1
    assert len(set(dataset_from_arrays(images, labels, (8, 8)).groups[:6])) == 1


def test_mirrored_and_turned_copies_stay_with_their_original(tmp_path):
    fill(tmp_path, "a", "b", each=30)
    for path in list(tmp_path.glob("*/*.png")):
        with Image.open(path) as image:
            for turn in ("FLIP_LEFT_RIGHT", "ROTATE_90", "ROTATE_180"):
                turned = image.transpose(Image.Transpose[turn])
                turned.save(path.with_suffix(f".{turn}.jpg"), quality=90)
    survey = describe(tmp_path)
    originals = [path.partition(".")[0] for path in survey.paths]
    assert len(set(zip(originals, survey.groups, strict=True))) <= 62
    assert np.bincount(survey.groups).max() == 4


def test_look_alike_digits_are_not_lumped():
    survey = describe("digits")
    sizes = np.bincount(survey.groups)
    assert sizes.max() <= 5
    assert sizes[sizes > 1].sum() < 0.01 * len(survey.groups)


def test_a_class_that_is_one_scene_is_split_and_named():
    dataset = dataset_from_arrays(*bursts(scene, np.arange(3), 40), (8, 8))
    assert dataset.class_counts("test").min() >= 4
    assert "Most images of 0, 1, 2 look like one scene" in "\n".join(brief(dataset))


def test_bursts_across_given_splits_are_kept_and_reported(tmp_path):
    fill(tmp_path, "train/a", "train/b", "test/a", each=8)
    for split, frame in zip(("train", "test"), burst(scene(0), 2, 0), strict=True):
        Image.fromarray(frame).save(tmp_path / split / "a/frame.png")
    dataset = load_for_scoring(tmp_path, (8, 8), 3)
    assert (dataset.shared_scenes, len(dataset.skipped)) == (1, 0)
    train, test = (set(dataset.groups[dataset.splits[split]]) for split in ("train", "test"))
    assert not train & test


@pytest.mark.parametrize("count, slack", [(1, 0), (2, 0), (200, 1e-6), (1500, 0.01)])
def test_links_come_close_to_the_minimum_spanning_tree(count, slack):
    points = np.random.default_rng(0).integers(-300, 300, (count, 8)).astype(np.int16)
    links = spanning_links(points)
    assert len(links) == count - 1
    shortest = minimum_spanning_tree(cdist(points, points)).sum() / 1024
    assert links["distance"].sum() == pytest.approx(shortest, rel=slack or 1e-6)
