"""Keeping the device supplied with the script of the coming steps, and with their images."""

import warnings
from weakref import WeakValueDictionary

import numpy as np
import torch
from numpy.typing import NDArray

from bangforbuck.engine.data.dataset import Dataset, Pixels
from bangforbuck.engine.normalisation import Normalisation
from bangforbuck.engine.spec import Spec
from bangforbuck.engine.training.augmentation import assembly_for, draw_mixes, draw_views, uniform
from bangforbuck.engine.training.sampling import Sampler
from bangforbuck.engine.training.schedule import Schedule
from bangforbuck.engine.views import blank_script, resident_images
from bangforbuck.kernels.backend import Backend
from bangforbuck.kernels.batch import assemble
from bangforbuck.kernels.batch.script import Batch
from bangforbuck.kernels.tensors import Control

SCRIPT_IMAGES = 2**15  # drawn at a time
STAGING_BYTES = 2**28  # of the images that are held at a time, where not all of them fit

# Trainers of one array share its copy. Each holds the array too, so its id cannot be reused.
_resident: WeakValueDictionary[tuple[int, torch.device], torch.Tensor] = WeakValueDictionary()


def fits_on_device(pixel_bytes: int, device: torch.device) -> bool:
    """A CPU reads a memory map in place. A GPU keeps half of what is free for the network."""
    if device.type == "cuda":
        return pixel_bytes < torch.cuda.mem_get_info(device)[0] / 2
    return device.type == "cpu" or pixel_bytes < 4 * STAGING_BYTES


def _on_device(pixels: Pixels, device: torch.device) -> torch.Tensor | None:
    copy = _resident.get((id(pixels), device))
    if copy is None and fits_on_device(pixels.nbytes, device):
        with warnings.catch_warnings(action="ignore"):  # a map may be read-only; we only read it
            copy = _resident[id(pixels), device] = torch.from_numpy(pixels).to(device)
    return copy


class Feed:
    def __init__(
        self,
        spec: Spec,
        dataset: Dataset,
        normalisation: Normalisation,
        schedule: Schedule,
        backend: Backend,
        seed: int,
    ) -> None:
        self._spec, self._dataset, self._schedule = spec, dataset, schedule
        self._backend, self._seed = backend, seed
        self._sampler = Sampler(spec, dataset, seed)
        batch = spec.train.batch
        self.capacity = max(1, SCRIPT_IMAGES // batch)  # steps
        pixels, labels = _on_device(dataset.pixels, backend.device), torch.tensor(dataset.labels)
        self._streams = pixels is None
        if pixels is None:
            image = dataset.pixels[0]
            self.capacity = min(self.capacity, STAGING_BYTES // (batch * image.size) + 1)
            labels = torch.zeros(self.capacity * batch)
            pixels = torch.zeros(len(labels), *image.shape, dtype=torch.uint8)
        self._images = resident_images(pixels, labels, normalisation, backend)
        self._assembly = assembly_for(spec, backend.padded(spec.input.channels), backend.dtype)
        self.script = blank_script(self.capacity, batch, backend)

    def load(self, start: int, steps: int) -> None:
        """Draw the script of at most `capacity` steps, and put the cursor on the first."""
        batch = self._spec.train.batch
        rows, view_numbers = self._sampler.take(start * batch, steps * batch)
        if self._streams:
            _upload(self._images.pixels, self._dataset.pixels[rows])
            _upload(self._images.labels, self._dataset.labels[rows].astype(np.int32))
            rows = np.arange(len(rows))
        views = draw_views(self._spec, self._seed, start * batch, view_numbers)
        _upload(self.script.indices, rows.astype(np.int32).reshape(steps, batch))
        _upload(self.script.views, views.reshape(steps, batch, -1))
        _upload(self.script.controls, self._controls(start, steps))
        self.script.cursor.zero_()

    def batch(self) -> Batch:
        return self._backend.run(assemble, self._images, self.script, self._assembly)

    def _controls(self, start: int, steps: int) -> NDArray[np.float32]:
        numbers = np.arange(start, start + steps) + 1
        horizon = max(1, self._spec.train.average * self._schedule.total_steps)
        controls = np.empty((steps, len(Control)), np.float32)
        controls[:, Control.STEP] = numbers
        controls[:, Control.RATE] = self._schedule.rates(start, steps)
        controls[:, Control.MIX] = draw_mixes(self._spec.augment.mixup, self._seed, start, steps)
        controls[:, Control.AVERAGE] = 1 / numbers.clip(max=horizon)  # a plain mean at first
        controls[:, Control.SEED] = np.floor(uniform(self._seed, "dropout", start, steps) * 2**24)
        return controls


def _upload(target: torch.Tensor, values: NDArray[np.generic]) -> None:
    source = torch.from_numpy(values)
    if target.is_cuda:  # from pinned memory, the host draws the next script while this one runs
        source = source.pin_memory()
    target[: len(values)].copy_(source, non_blocking=target.is_cuda)
