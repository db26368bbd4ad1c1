"""Class probabilities for images, in fp32 on any backend, so that every device agrees."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch

from bangforbuck.engine.cuda_graphs import can_capture, captured
from bangforbuck.engine.data.dataset import Indices, Pixels
from bangforbuck.engine.metrics import Probabilities
from bangforbuck.engine.model import Model
from bangforbuck.engine.network import Network
from bangforbuck.engine.tensor import Tape, Tensor
from bangforbuck.engine.views import blank_script, crop_views, resident_images
from bangforbuck.kernels.backend import Backend
from bangforbuck.kernels.batch import assemble
from bangforbuck.kernels.batch.script import Assembly, Script
from bangforbuck.kernels.language import power_of_two

# Numbers in a batch's largest map: a CPU is fastest within its cache, a GPU when it is full.
CPU_BATCH_NUMBERS = 2**21
GPU_BATCH_NUMBERS = 2**26
MOST_IMAGES = 4096


@dataclass
class _Station:
    """What a CUDA graph for one size of batch reads."""

    pixels: torch.Tensor
    script: Script
    replay: Callable[[], torch.Tensor] | None = None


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
        self._latest_script: Script | None = None
        self._stations: dict[int, _Station] = {}
        self._pool = torch.cuda.graph_pool_handle() if can_capture(backend) else None

    @property
    def passes(self) -> int:
        return len(self._views)

    @torch.inference_mode()
    def __call__(self, pixels: Pixels, rows: Indices | None = None) -> Probabilities:
        rows = np.arange(len(pixels)) if rows is None else rows
        found = np.empty((len(rows), len(self.model.classes)), np.float32)
        coming = pixels[rows[: self.batch]]
        for start in range(0, len(rows), self.batch):
            stop = start + len(coming)
            queued = self._of_batch(torch.from_numpy(coming))
            coming = pixels[rows[stop : stop + self.batch]]  # while a GPU works
            found[start:stop] = queued.cpu().numpy()
        return found

    def _of_batch(self, pixels: torch.Tensor) -> torch.Tensor:
        if self._pool is not None:
            return self._replayed(pixels)
        script = self._latest_script
        if script is None or script.indices.numel() != len(pixels) * self.passes:
            script = self._latest_script = self._script_for(len(pixels))
        return self._probabilities(pixels.to(self.backend.device), script)

    def _replayed(self, pixels: torch.Tensor) -> torch.Tensor:
        """Sizes are rounded up, so that a few graphs serve them all. Each is made on second use."""
        size, device = min(power_of_two(len(pixels)), self.batch), self.backend.device
        if not (station := self._stations.get(size)):
            room = torch.zeros(size, *pixels.shape[1:], dtype=torch.uint8, device=device)
            station = _Station(room, self._script_for(size))
        station.pixels[: len(pixels)].copy_(pixels)
        work = partial(self._probabilities, station.pixels, station.script)
        if size in self._stations and not station.replay:
            station.replay = captured(work, torch.cuda.Stream(device), self._pool)  # type: ignore[no-untyped-call]
        found = (station.replay or work)()
        self._stations[size] = station
        return found[: len(pixels)]

    def _probabilities(self, pixels: torch.Tensor, script: Script) -> torch.Tensor:
        count, backend = len(pixels), self.backend
        x = backend.run(assemble, replace(self._images, pixels=pixels), script, self._assembly).x
        columns = self.network(Tape(backend), Tensor(x, self.model.spec.input.channels))
        passes, rows, across = self._picks
        logits = [
            torch.unflatten(column.read(), 0, (count, self.passes))[:, passes, rows, across]
            for column in columns
        ]
        return torch.cat(logits, 1).softmax(2).mean(1)

    def _script_for(self, count: int) -> Script:
        script = blank_script(1, count * self.passes, self.backend)
        script.indices.view(count, -1).copy_(torch.arange(count)[:, None])
        script.views.view(count, self.passes, -1).copy_(self._views)
        return script
