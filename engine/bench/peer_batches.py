"""The peer's resident data and augmentation. One seed gives it the engine's batches."""

import torch
from torch import Tensor
from torch.nn import functional

from bangforbuck.engine.data.dataset import Dataset
from bangforbuck.engine.model import Model
from bangforbuck.engine.spec import Augment
from bangforbuck.engine.training.augmentation import assembly_for, draw_views
from bangforbuck.engine.training.sampling import Sampler
from bangforbuck.kernels.batch.script import View


class PeerBatches:
    def __init__(self, model: Model, dataset: Dataset, device: torch.device, seed: int) -> None:
        self._spec = spec = model.spec
        self._seed, self._sampler = seed, Sampler(spec, dataset, seed)
        self._effects = assembly_for(spec, spec.input.channels, torch.float32)
        self._moves = bool(spec.input.crop) or spec.augment != Augment()
        self._pixels = torch.from_numpy(dataset.pixels).to(device)
        self._labels = torch.from_numpy(dataset.labels).to(device)
        self._mean, self._scale = whole_image_scaling(model, device)
        height, width, _ = spec.input.seen
        self._ys = torch.arange(height, device=device)[:, None].expand(height, width)
        self._xs = torch.arange(width, device=device).expand(height, width)
        ones = torch.ones(height, width, device=device)
        self._places = torch.stack([self._xs.float(), self._ys.float(), ones]).flatten(1)

    def draw(self, start: int, steps: int) -> tuple[Tensor, Tensor]:
        """On the host: each step's rows, and its views with places scaled from -1 to 1."""
        frame, batch = self._spec.input, self._spec.train.batch
        rows, numbers = self._sampler.take(start * batch, steps * batch)
        views = draw_views(self._spec, self._seed, start * batch, numbers)
        for first, side in ((View.XX, frame.width), (View.YX, frame.height)):
            views[:, first : first + 3] *= 2 / side
            views[:, first + 2] += 1 / side - 1
        return torch.from_numpy(rows).view(steps, -1), torch.from_numpy(views).view(
            steps, batch, -1
        )

    def make(self, rows: Tensor, views: Tensor, mixes: Tensor) -> tuple[Tensor, Tensor]:
        """Several steps' images, as one batch of maps, and their labels."""
        effects, views = self._effects, views.flatten(0, 1)
        x = self._pixels.index_select(0, rows.flatten()).float()
        if effects.recolour:
            x = x * views[:, View.GAIN, None, None, None] + views[:, View.OFFSET, None, None, None]
        x = x.sub_(self._mean).mul_(self._scale).permute(0, 3, 1, 2)
        if self._moves:
            grid = views[:, :6].reshape(-1, 3) @ self._places
            grid = grid.view(len(x), 2, *self._xs.shape).permute(0, 2, 3, 1)
            mode = "bilinear" if effects.resample else "nearest"
            x = functional.grid_sample(x, grid, mode, "border", align_corners=False)
        if effects.cutout:
            left, top, right, bottom = views[:, -4:, None, None, None].unbind(1)
            inside = (left <= self._xs) & (self._xs < right) & (top <= self._ys)
            x = x.masked_fill(inside & (self._ys < bottom), 0)
        if effects.mixup:
            x = torch.unflatten(x, 0, rows.shape)
            x = x.lerp(x.flip(1), mixes.to(x.device).view(-1, 1, 1, 1, 1)).flatten(0, 1)
        return x, self._labels[rows]


def whole_image_scaling(model: Model, device: torch.device) -> tuple[Tensor, Tensor]:
    """The mean and scale at every pixel, because broadcasting over three channels is slow."""
    frame, scaling = model.spec.input, model.normalisation
    mean, scale = (
        torch.from_numpy(values).expand(*frame.size, frame.channels).contiguous().to(device)
        for values in (scaling.mean, scaling.scale)
    )
    return mean, scale
