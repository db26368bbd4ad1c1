"""Train on a folder of bursts, and compare the reported accuracy with that on unseen objects.

    python -m benchmarks.bursts [DATA] [--objects 600] [--frames 8] [--steps 600]

Pictures of DATA stand for objects. Each is shot several times, as by a hand-held camera. One run
draws its own splits. The other gets splits that were made by shuffling files.
"""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image
from tabulate import tabulate

import bangforbuck
from bangforbuck.engine.data.loading import load_dataset

SIDE = 16  # of the network's input, so that a run takes seconds
UNSEEN_OBJECTS = 3000


def shoot(subject: Image.Image, frames: int, random: np.random.Generator) -> Iterator[Image.Image]:
    """Shifted by up to 4%, turned by up to 3°, exposed differently, and noisy."""
    for _ in range(frames):
        x, y = 6 + random.uniform(-2, 2, 2)
        turned = subject.rotate(random.uniform(-3, 3), Image.Resampling.BILINEAR)
        frame = np.asarray(turned.resize((48, 48), box=(x, y, x + 52, y + 52)))
        exposed = frame * random.uniform(0.95, 1.05) + random.normal(0, 3, frame.shape)
        yield Image.fromarray(exposed.clip(0, 255).astype(np.uint8))


def write_folders(root: Path, data: str, objects: int, frames: int) -> None:
    dataset, random = load_dataset(data, (32, 32), channels=3), np.random.default_rng(0)
    for number, row in enumerate(dataset.splits["train"][: objects + UNSEEN_OBJECTS]):
        subject = Image.fromarray(dataset.pixels[row]).resize((64, 64))
        seen = number < objects
        for index, frame in enumerate(shoot(subject, frames if seen else 1, random)):
            split = random.choice(["train", "val", "test"], p=[0.7, 0.15, 0.15])
            for name in ("drawn", f"shuffled/{split}") if seen else ("unseen",):
                folder = root / name / str(dataset.labels[row])
                folder.mkdir(parents=True, exist_ok=True)
                frame.save(folder / f"{number * frames + index}.jpg", quality=90)


def main() -> None:
    parser = argparse.ArgumentParser(description="Train on a folder of bursts.")
    parser.add_argument("data", nargs="?", default="cifar10")
    parser.add_argument("--objects", type=int, default=600)
    parser.add_argument("--frames", type=int, default=8)
    parser.add_argument("--steps", type=int, default=600)
    options = parser.parse_args()
    settings = [f"input.height={SIDE}", f"input.width={SIDE}"]
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        write_folders(root, options.data, options.objects, options.frames)
        for name in ("drawn", "shuffled"):
            out = root / f"{name} run"
            model = bangforbuck.train(
                "zoo/digits", root / name, out=out, steps=options.steps, settings=settings
            )
            unseen = model.evaluate(root / "unseen").score
            rows.append((name, model.result.test.accuracy, unseen.accuracy))
    print(tabulate(rows, ["Splits", "Reported", "On unseen objects"], floatfmt=".1%"))


if __name__ == "__main__":
    main()
