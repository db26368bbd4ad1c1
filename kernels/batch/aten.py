"""Batch assembly on torch."""

import torch
from torch import Tensor

from bangforbuck.kernels.batch.script import Assembly, Batch, Images, Script, View
from bangforbuck.kernels.tensors import Control, channels_first, with_channels

BILINEAR = ZEROS = 0


def assemble(images: Images, script: Script, assembly: Assembly) -> Batch:
    step = int(script.cursor)
    indices, views, controls = script.indices[step], script.views[step], script.controls[step]
    # Whole rows at a time: broadcasting over three channels would not be vectorised.
    rows = images.pixels.index_select(0, indices).flatten(2).to(images.mean.dtype)
    if assembly.recolour:
        rows.mul_(views[:, View.GAIN, None, None]).add_(views[:, View.OFFSET, None, None])
    rows.sub_(images.mean.flatten(1)).mul_(images.scale.repeat(images.mean.shape[1]))
    x = rows.view(len(rows), *images.mean.shape)
    if assembly.resample:
        x = _warp(x, views, assembly)
    else:
        x = channels_first(x if assembly.still else _crop(x, views, assembly))
    if assembly.cutout:
        x.masked_fill_(_boxes(views, assembly), 0)
    if assembly.mixup:
        x.lerp_(x.flip(0), float(controls[Control.MIX]))
    x = x.permute(0, 2, 3, 1)
    x = torch.empty(x.shape, dtype=assembly.dtype, device=x.device).copy_(x)
    labels = images.labels.index_select(0, indices)
    return Batch(with_channels(x, assembly.padded_channels), labels, controls)


def _crop(x: Tensor, views: Tensor, assembly: Assembly) -> Tensor:
    """Whole rows, and then the columns within them, which is several times faster than a warp."""
    batch, height, width, channels = x.shape

    def sources(step: View, origin: View, count: int, side: int) -> Tensor:
        places = views[:, step, None] * torch.arange(count, device=x.device)
        return places.add_(views[:, origin, None]).clamp_(0, side - 1).long()

    rows = sources(View.YY, View.Y0, assembly.height, height)
    rows += torch.arange(0, batch * height, height, device=x.device)[:, None]
    lines = x.view(batch * height, -1).index_select(0, rows.flatten())
    columns = sources(View.XX, View.X0, assembly.width, width)[:, :, None] * channels
    columns = (columns + torch.arange(channels, device=x.device)).view(batch, 1, -1)
    lines = lines.view(batch, assembly.height, -1).gather(2, columns.expand(-1, rows.shape[1], -1))
    return lines.view(batch, assembly.height, assembly.width, channels)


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
    grid = grid.permute(0, 2, 3, 1)
    return torch.grid_sampler_2d(channels_first(x), grid, BILINEAR, ZEROS, False)


def _boxes(views: Tensor, assembly: Assembly) -> Tensor:
    left, top, right, bottom = views[:, View.LEFT :, None, None, None].unbind(1)
    xs = torch.arange(assembly.width, device=views.device)
    ys = torch.arange(assembly.height, device=views.device)[:, None]
    return ((left <= xs) & (xs < right)) & ((top <= ys) & (ys < bottom))
