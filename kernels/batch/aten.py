"""Batch assembly on torch."""

import torch
from torch import Tensor

from bangforbuck.kernels.batch.script import Assembly, Batch, Images, Script, View
from bangforbuck.kernels.tensors import Control, channels_first, with_channels

BILINEAR, NEAREST = 0, 1
ZEROS = 0


def assemble(images: Images, script: Script, assembly: Assembly) -> Batch:
    step = int(script.cursor)
    indices, views, controls = script.indices[step], script.views[step], script.controls[step]
    # Whole rows at a time: broadcasting over three channels would not be vectorised.
    rows = images.pixels.index_select(0, indices).flatten(2).to(images.mean.dtype)
    if assembly.recolour:
        rows.mul_(views[:, View.GAIN, None, None]).add_(views[:, View.OFFSET, None, None])
    rows.sub_(images.mean.flatten(1)).mul_(images.scale.repeat(images.mean.shape[1]))
    x = rows.view(len(rows), *images.mean.shape)
    x = channels_first(x) if assembly.still else _warp(x, views, assembly)
    if assembly.cutout:
        x.masked_fill_(_boxes(views, assembly), 0)
    if assembly.mixup:
        x.lerp_(x.flip(0), float(controls[Control.MIX]))
    x = x.permute(0, 2, 3, 1)
    x = torch.empty(x.shape, dtype=assembly.dtype, device=x.device).copy_(x)
    labels = images.labels.index_select(0, indices)
    return Batch(with_channels(x, assembly.padded_channels), labels, controls)


def _warp(x: Tensor, views: Tensor, assembly: Assembly) -> Tensor:
    batch, height, width, _ = x.shape
    ys, xs = torch.meshgrid(
        torch.arange(assembly.height, dtype=x.dtype, device=x.device),
        torch.arange(assembly.width, dtype=x.dtype, device=x.device),
        indexing="ij",
    )
    places = torch.stack([xs, ys, torch.ones_like(xs)]).flatten(1)
    # grid_sampler wants places from -1 to 1.
    affine = views[:, : View.GAIN].view(batch, 2, 3).to(x.dtype) * 2
    affine[:, :, 2] += 1
    affine /= x.new_tensor([[width], [height]])
    affine[:, :, 2] -= 1
    grid = (affine.view(-1, 3) @ places).view(batch, 2, *xs.shape)
    for axis, side in zip(grid.unbind(1), (width, height), strict=True):
        axis.clamp_(1 / side - 1, 1 - 1 / side)  # Apple GPUs lack border padding before torch 2.13
    mode = BILINEAR if assembly.resample else NEAREST
    return torch.grid_sampler_2d(channels_first(x), grid.permute(0, 2, 3, 1), mode, ZEROS, False)


def _boxes(views: Tensor, assembly: Assembly) -> Tensor:
    left, top, right, bottom = views[:, View.LEFT :, None, None, None].unbind(1)
    xs = torch.arange(assembly.width, device=views.device)
    ys = torch.arange(assembly.height, device=views.device)[:, None]
    return ((left <= xs) & (xs < right)) & ((top <= ys) & (ys < bottom))
