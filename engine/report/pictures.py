"""The report's pictures: filters, and training images as batch assembly makes them."""

import base64
import io

import numpy as np
import torch
from PIL import Image

from bangforbuck.engine.data.dataset import Dataset, Indices, Pixels
from bangforbuck.engine.layers.filters import Filters
from bangforbuck.engine.model import Model
from bangforbuck.engine.training.augmentation import assembly_for, draw_mixes, draw_views
from bangforbuck.engine.training.sampling import Sampler
from bangforbuck.engine.views import blank_script, resident_images
from bangforbuck.kernels.backend import Backend
from bangforbuck.kernels.batch import assemble
from bangforbuck.kernels.tensors import Control

LARGEST_SIDE = 128
MOST_FILTERS = 96
TRAINING_IMAGES = 24


def data_uris(images: Pixels) -> list[str]:
    uris = []
    for pixels in images:
        image, file = (
            Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels),
            io.BytesIO(),
        )
        image.thumbnail((LARGEST_SIDE, LARGEST_SIDE))
        image.save(file, "PNG", compress_level=1)
        uris.append(f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}")
    return uris


def first_filters(model: Model) -> tuple[Pixels, int]:
    """The first few, each scaled so that zero is middle grey, and how many there are."""
    nodes = [node for node in model.graph.nodes.values() if isinstance(node.layer, Filters)]
    if not nodes:
        return np.zeros((0, 1, 1, 1), np.uint8), 0
    weight = model.weights[f"{nodes[0].owner}.weight"]
    if weight.ndim > 4:  # a locally connected layer has a set at each position
        weight = weight[weight.shape[0] // 2, weight.shape[1] // 2]
    shown = weight[:MOST_FILTERS]
    if shown.shape[3] != 3:
        shown = shown.mean(3, keepdims=True)
    reach = np.abs(shown).max((1, 2, 3), keepdims=True).clip(min=1e-30)
    return (127.5 + 127.5 * shown / reach).round().astype(np.uint8), len(weight)


def training_images(model: Model, dataset: Dataset, seed: int) -> tuple[Pixels, Indices]:
    """The first that the run drew, scaled back to pixels, and their labels."""
    spec, backend = model.spec, Backend("torch", torch.device("cpu"), torch.float32)
    rows, view_numbers = Sampler(spec, dataset, seed).take(0, TRAINING_IMAGES)
    labels = dataset.labels[rows]
    pixels = torch.from_numpy(dataset.pixels[rows])
    images = resident_images(pixels, torch.from_numpy(labels), model.normalisation, backend)
    script = blank_script(1, len(rows), backend)
    script.indices[0] = torch.arange(len(rows))
    script.views[0] = torch.from_numpy(draw_views(spec, seed, 0, view_numbers))
    script.controls[0, Control.MIX] = draw_mixes(spec.augment.mixup, seed, 0, 1).item()
    assembly = assembly_for(spec, spec.input.channels, backend.dtype)
    x = backend.run(assemble, images, script, assembly).x
    shown = x / images.scale + images.mean.mean((0, 1))
    return shown.round().clamp(0, 255).to(torch.uint8).numpy(), labels
