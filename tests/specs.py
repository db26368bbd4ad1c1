"""Small specs, and models and data sets made in memory."""

import tomllib

import numpy as np
import torch

from bangforbuck.engine.data.loading import dataset_from_arrays
from bangforbuck.engine.spec_file import parse_spec, with_settings
from bangforbuck.kernels.backend import Backend
from tests.data.fixtures import learnable_picture

CPU = Backend("torch", torch.device("cpu"), torch.float32)

SMALL = """\
format = 1
classes = 3

layers = [
    { type = "conv", filters = 5, size = 3, norm = "batch", activation = "relu" },
    { type = "max_pool" },
    { type = "dropout", rate = 0.1 },
    { type = "dense", units = "classes" },
]

[input]
height = 12
width = 12

[augment]
shift = 0.1

[train]
epochs = 6
batch = 8
rate = 0.01
"""

# Every kind of layer, a shared block, a residual and two columns.
EVERYTHING = """\
classes = 3
layers = [
    { type = "conv", filters = 12, size = 3, padding = 1, norm = "batch", activation = "silu" },
    { type = "max_pool", name = "stem" },
    { type = "depthwise", size = 3, padding = "same", norm = "batch", activation = "prelu" },
    { type = "conv", name = "mix", filters = 12, size = 1, norm = "batch" },
    { type = "add", skip = "stem", activation = "gelu" },
    { type = "conv", share = "mix", filters = 12, size = 1, norm = "batch", name = "trunk" },
    { type = "conv", filters = 6, size = 2, padding = "same", groups = 2, norm = "layer" },
    { type = "lrn", alpha = 0.1 },
    { type = "max_pool", size = 3, stride = 2, round_up = true },
    { type = "local", filters = 5, size = 3, padding = 1, activation = "relu" },
    { type = "dense", name = "left", units = "classes" },
    { type = "average_pool", input = "trunk", size = 3, stride = 2, padding = 1 },
    { type = "global_pool" },
    { type = "batch_norm" },
    { type = "dense", name = "right", units = "classes" },
    { type = "average", columns = ["left", "right"] },
]
[input]
height = 12
width = 12
[augment]
mirror = true
rotate = 10
[train]
batch = 8
"""


def spec_of(text, *settings):
    return with_settings(parse_spec(tomllib.loads(text)), settings)


def write_spec(folder, text=SMALL):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "model.toml").write_text(text, encoding="utf-8")
    return folder


def small_dataset(size=(12, 12), counts=(20, 20, 20)):
    labels = np.repeat(np.arange(len(counts)), counts)
    images = [learnable_picture(label, seed) for seed, label in enumerate(labels)]
    return dataset_from_arrays(images, labels, size)
