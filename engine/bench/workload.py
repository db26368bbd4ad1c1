"""A model with fresh weights, and random data of the shape that it takes."""

import numpy as np

from bangforbuck.engine.data.dataset import Dataset
from bangforbuck.engine.model import Model
from bangforbuck.engine.spec import Spec
from bangforbuck.engine.training.preparation import fresh_model

USUAL_BYTES = 2**24
FEWEST_IMAGES = 60
TEST_SHARE = 1 / 6  # as in CIFAR-10
MISLABELLED = 0.2


def random_dataset(spec: Spec, images: int, seed: int = 0) -> Dataset:
    """Noise with a tint for each class, and some wrong labels, so that gradients never vanish."""
    rng, frame = np.random.default_rng(seed), spec.input
    images = max(images, FEWEST_IMAGES)
    labels = np.arange(images) % spec.classes
    tints = rng.integers(1, 129, (spec.classes, 1, 1, frame.channels), np.uint8)
    pixels = rng.integers(0, 128, (images, *frame.size, frame.channels), np.uint8)
    pixels += tints[labels]
    wrong = rng.random(images) < MISLABELLED
    labels[wrong] = rng.permutation(labels[wrong])
    given = images - round(images * TEST_SHARE)
    rows = np.arange(images)
    train, val, test = np.split(rows, [max(1, round(given * (1 - spec.train.val))), given])
    return Dataset(
        name="random",
        classes=tuple(f"class{label}" for label in range(spec.classes)),
        labels=labels,
        paths=[""] * images,
        digests=rows.astype(np.uint64),
        groups=rows,
        splits={"train": train, "val": val, "test": test},
        drawn=(),
        skipped=(),
        fingerprint="random",
        test_fingerprint="random",
        pixels=pixels,
    )


def images_in(spec: Spec, size: int) -> int:
    """How many fit into `size` bytes."""
    return size // (spec.input.height * spec.input.width * spec.input.channels)


def workload(spec: Spec, images: int | None = None) -> tuple[Model, Dataset]:
    dataset = random_dataset(spec, images or images_in(spec, USUAL_BYTES))
    return fresh_model(spec, dataset, seed=0), dataset
