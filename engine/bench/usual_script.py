"""Training on a folder as tutorials do it. It needs torchvision, which the product does not.

It takes the spec's steps, validations and crops. It scores the test images once, which is less
than `engine train` does.
"""

import sys
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from torch.nn import functional
from torch.utils.data import DataLoader, Subset
from torchvision import datasets, transforms

from bangforbuck.engine.folder import SPEC
from bangforbuck.engine.graph import Graph
from bangforbuck.engine.initial import initial_weights
from bangforbuck.engine.spec import Spec
from bangforbuck.engine.spec_file import read_spec
from bangforbuck.engine.torch_module import TorchNetwork
from bangforbuck.engine.training.fitting import validation_steps
from bangforbuck.engine.training.schedule import Schedule

MOST_WORKERS = 8


def pipeline(spec: Spec, training: bool) -> Any:
    frame, augment = spec.input, spec.augment
    stages = [transforms.Resize(frame.size)]
    if frame.channels == 1:
        stages.append(transforms.Grayscale())
    if training:
        if frame.crop:
            stages.append(transforms.RandomCrop(frame.crop))
        if augment.mirror:
            stages.append(transforms.RandomHorizontalFlip())
        if augment.flip:
            stages.append(transforms.RandomVerticalFlip())
        if augment.rotate or augment.shift or augment.zoom or augment.shear:
            zoom, shear = (1 - augment.zoom, 1 + augment.zoom), 45 * augment.shear or None
            stages.append(transforms.RandomAffine(augment.rotate, [augment.shift] * 2, zoom, shear))
        if augment.brightness or augment.contrast:
            stages.append(transforms.ColorJitter(augment.brightness, augment.contrast))
    spread = 0.25 if frame.divide == "std" else float(frame.divide) / 255
    return transforms.Compose([*stages, transforms.ToTensor(), transforms.Normalize(0.5, spread)])


def loaders(spec: Spec, root: Path) -> tuple[list[DataLoader[Any]], int]:
    """For training, validation and test; and the number of classes."""
    given = (root / "train").is_dir() and (root / "test").is_dir()
    source = root / "train" if given else root
    shown, scored = (datasets.ImageFolder(source, pipeline(spec, each)) for each in (True, False))
    rows = torch.randperm(len(shown)).tolist()
    val, test = (
        round(spec.train.val * len(rows)),
        0 if given else round(spec.train.test * len(rows)),
    )
    parts = [
        Subset(shown, rows[val + test :]),
        Subset(scored, rows[:val]),
        datasets.ImageFolder(root / "test", scored.transform)
        if given
        else Subset(scored, rows[val : val + test]),
    ]
    workers = min(torch.get_num_threads() - 1, MOST_WORKERS)
    made = [
        DataLoader(
            part,
            spec.train.batch,
            shuffle=not place,
            drop_last=not place and len(part) > spec.train.batch,
            num_workers=workers,
            persistent_workers=workers > 0,
        )
        for place, part in enumerate(parts)
    ]
    return made, len(shown.classes)


def endless(loader: DataLoader[Any]) -> Iterator[Any]:
    while True:
        yield from loader


@torch.no_grad()
def accuracy(network: TorchNetwork, spec: Spec, loader: DataLoader[Any], device: str) -> float:
    network.eval()
    (height, width, _), right, seen = spec.input.seen, 0, 0
    for images, labels in loader:
        images, votes = images.to(device), []
        for top, left, mirrored in spec.input.crops():
            crop = images[:, :, top : top + height, left : left + width]
            votes.append(network(crop.flip(3) if mirrored else crop).softmax(1))
        right += int((torch.stack(votes).sum(0).argmax(1).cpu() == labels).sum())
        seen += len(labels)
    return right / max(seen, 1)


def main(folder: str, data: str, device: str) -> None:
    torch.manual_seed(0)
    spec = read_spec(Path(folder, SPEC))
    (train, val, test), classes = loaders(spec, Path(data))
    graph, recipe = Graph(spec.adapted(spec.input.channels, classes)), spec.train
    network = TorchNetwork(graph, initial_weights(graph, 0)).to(device)
    optimizer: torch.optim.Optimizer
    if recipe.optimizer == "sgd":
        optimizer = torch.optim.SGD(network.parameters(), momentum=recipe.momentum)
    else:
        optimizer = torch.optim.AdamW(network.parameters(), weight_decay=recipe.decay)
    total, done = recipe.steps or 1, 0
    steps = zip(Schedule(recipe, total).rates(0, total).tolist(), endless(train), strict=False)
    for stop in validation_steps(spec, len(val.dataset), total):  # type: ignore[arg-type]
        network.train()
        for rate, (images, labels) in islice(steps, stop - done):
            optimizer.param_groups[0]["lr"] = rate
            optimizer.zero_grad()
            losses = [
                functional.cross_entropy(
                    logits, labels.to(device), label_smoothing=recipe.smoothing
                )
                for logits in network.columns(images.to(device))
            ]
            torch.autograd.backward(losses)
            optimizer.step()
        done = stop
        print(f"step {done}: validation {accuracy(network, spec, val, device):.4f}")
    print(f"test {accuracy(network, spec, test, device):.4f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
