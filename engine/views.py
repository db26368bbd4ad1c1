"""Putting images and the ways to view them where batch assembly reads them."""

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from bangforbuck.engine.normalisation import Normalisation
from bangforbuck.kernels.backend import Backend
from bangforbuck.kernels.batch.script import Images, Script, View
from bangforbuck.kernels.tensors import Control

Views = NDArray[np.float32]  # (..., len(View))


def crop_views(top: ArrayLike, left: ArrayLike, mirrored: ArrayLike, width: int) -> Views:
    views = np.zeros((*np.shape(top), len(View)), np.float32)
    views[..., View.XX] = np.where(mirrored, -1, 1)
    views[..., View.X0] = np.add(left, np.where(mirrored, width - 1, 0))
    views[..., View.YY] = views[..., View.GAIN] = 1
    views[..., View.Y0] = top
    return views


def resident_images(
    pixels: torch.Tensor, labels: torch.Tensor, normalisation: Normalisation, backend: Backend
) -> Images:
    wide = torch.promote_types(backend.dtype, torch.float32)
    mean = torch.tensor(normalisation.mean, dtype=wide, device=backend.device)
    return Images(
        pixels.to(backend.device),
        labels.to(torch.int32).to(backend.device),
        mean.expand(pixels.shape[1:]).contiguous(),
        torch.tensor(normalisation.scale, dtype=wide, device=backend.device),
    )


def blank_script(steps: int, batch: int, backend: Backend) -> Script:
    return Script(
        indices=torch.zeros(steps, batch, dtype=torch.int32, device=backend.device),
        views=torch.zeros(steps, batch, len(View), device=backend.device),
        controls=torch.zeros(steps, len(Control), device=backend.control_device),
        cursor=torch.zeros(1, dtype=torch.int32, device=backend.control_device),
    )
