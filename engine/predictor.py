"""Class probabilities for images, in fp32 on any backend, so that every device agrees."""

from dataclasses import replace

import numpy as np
import torch

from bangforbuck.engine.data.dataset import Indices, Pixels
from bangforbuck.engine.metrics import Probabilities
from bangforbuck.engine.model import Model
from bangforbuck.engine.network import Network
from bangforbuck.engine.tensor import Tape, Tensor
from bangforbuck.engine.views import blank_script, crop_views, resident_images
from bangforbuck.kernels.backend import Backend
from bangforbuck.kernels.batch import assemble
from bangforbuck.kernels.batch.script import Assembly, Script

# Numbers in a batch's largest map: a CPU is fastest within its cache, a GPU when it is full.
CPU_BATCH_NUMBERS = 2**21
GPU_BATCH_NUMBERS = 2**26
MOST_IMAGES = 4096


class Predictor:
    def __init__(
        self, model: Model, backend: Backend, views: str | None = None, one_pass: bool = True
    ) -> None:
        """Where the geometry allows, one pass over the image gives every crop's output."""
        self.model = model
        self.backend = backend = replace(backend, dtype=torch.float32)
        self.network = Network(model.graph, backend, model.weights)
        frame, stride = model.spec.input, model.graph.total_stride()
        crops, (height, width, channels) = frame.crops(views), frame.seen
        picks = [(index, 0, 0) for index in range(len(crops))]  # pass, row, column
        aligned = stride and not any(top % stride or left % stride for top, left, _ in crops)
        if one_pass and stride and aligned and len(crops) > 1:
            mirrorings = sorted({mirrored for _, _, mirrored in crops})
            margin = frame.margin[1]
            picks = [
                (int(mirrored), top, margin - left if mirrored else left)
                for top, left, mirrored in crops
            ]
            picks = [(index, top // stride, left // stride) for index, top, left in picks]
            crops, (height, width) = [(0, 0, mirrored) for mirrored in mirrorings], frame.size
        self._picks = torch.tensor(picks, device=backend.device).unbind(1)
        top, left, mirrored = zip(*crops, strict=True)
        self._views = torch.from_numpy(crop_views(top, left, mirrored, width))
        still = crops == [(0, 0, False)] and (height, width) == frame.size
        self._assembly = Assembly(
            height, width, backend.padded(channels), backend.dtype, still=still
        )
        largest = max(max(n.input.size, n.output.size) for n in model.graph.nodes.values())
        growth = self.passes * height * width / (frame.seen.height * frame.seen.width)
        budget = CPU_BATCH_NUMBERS if backend.device.type == "cpu" else GPU_BATCH_NUMBERS
        self.batch = min(MOST_IMAGES, max(8, int(budget / (largest * growth))))
        no_pixels = torch.zeros(0, *frame.size, channels, dtype=torch.uint8)
        self._images = resident_images(
            no_pixels, torch.zeros(MOST_IMAGES), model.normalisation, backend
        )
        self._script: Script | None = None

    @property
    def passes(self) -> int:
        return len(self._views)

    @torch.inference_mode()
    def __call__(self, pixels: Pixels, rows: Indices | None = None) -> Probabilities:
        rows = np.arange(len(pixels)) if rows is None else rows
        found = np.empty((len(rows), len(self.model.classes)), np.float32)
        for start in range(0, len(rows), self.batch):
            part = slice(start, start + self.batch)
            found[part] = self._of_batch(torch.from_numpy(pixels[rows[part]])).cpu().numpy()
        return found

    def _of_batch(self, pixels: torch.Tensor) -> torch.Tensor:
        count, backend = len(pixels), self.backend
        images = replace(self._images, pixels=pixels.to(backend.device))
        x = backend.run(assemble, images, self._script_for(count), self._assembly).x
        columns = self.network(Tape(backend), Tensor(x, self.model.spec.input.channels))
        passes, rows, across = self._picks
        logits = [
            torch.unflatten(column.read(), 0, (count, self.passes))[:, passes, rows, across]
            for column in columns
        ]
        return torch.cat(logits, 1).softmax(2).mean(1)

    def _script_for(self, count: int) -> Script:
        if self._script is None or self._script.indices.numel() != count * self.passes:
            self._script = blank_script(1, count * self.passes, self.backend)
            self._script.indices.view(count, -1).copy_(torch.arange(count)[:, None])
            self._script.views.view(count, self.passes, -1).copy_(self._views)
        return self._script
