"""Dropout whose mask is a hash of the step, the layer and the place, so both backends agree."""

from typing import NamedTuple

import torch
from torch import Tensor

from bangforbuck.kernels.indexing import Cover, cover_of, place_tile
from bangforbuck.kernels.language import Pointer, tl
from bangforbuck.kernels.launching import empty, kernel
from bangforbuck.kernels.operation import Operation
from bangforbuck.kernels.samples import Draw, Sample
from bangforbuck.kernels.tensors import Control, Gradients, Output, with_channels

# Odd, and under 2**31 so that torch's signed 64-bit products cannot overflow.
MULTIPLIERS = (0x21F0AAAD, 0x735A2D97)
LOW_32 = 0xFFFFFFFF
FIRST, SECOND = tl.constexpr(MULTIPLIERS[0]), tl.constexpr(MULTIPLIERS[1])
SEED = tl.constexpr(Control.SEED.value)


def on_torch(x: Tensor, channels: int, rate: float, salt: int, controls: Tensor) -> Output:
    """`salt` tells one layer's masks from another's."""
    places = torch.arange(x.numel() // x.shape[-1] * channels, device=x.device)
    first, second = MULTIPLIERS
    bits = (places * first + (salt * second + int(controls[Control.SEED]))) & LOW_32
    bits = ((bits ^ (bits >> 16)) * first) & LOW_32
    bits = ((bits ^ (bits >> 15)) * second) & LOW_32
    kept = (bits >> 8 >= round(rate * 2**24)).view(*x.shape[:-1], channels)
    scale = with_channels(kept.to(x.dtype) / (1 - rate), x.shape[-1])
    return Output(x * scale, lambda dy, want_dx: Gradients(dy * scale))


class Mask(NamedTuple):
    controls: Pointer
    salt: int
    channels: int
    threshold: int
    scale: float


@kernel("dropout")
def apply_mask(x_ptr: tl.tensor, y_ptr: tl.tensor, mask: Mask, cover: Cover) -> None:
    pixel, channel, offsets, exists = place_tile(cover)
    key = tl.cast(mask.salt, tl.uint32) * SECOND + tl.load(mask.controls + SEED).to(tl.uint32)
    bits = (pixel * mask.channels + channel).to(tl.uint32) * FIRST + key
    bits = (bits ^ (bits >> 16)) * FIRST
    bits = (bits ^ (bits >> 15)) * SECOND
    kept = (bits >> 8).to(tl.int32) >= mask.threshold
    x = tl.load(x_ptr + offsets, exists, other=0.0).to(tl.float32)
    y = tl.where(kept & (channel < mask.channels), x * mask.scale, 0.0)
    tl.store(y_ptr + offsets, y, exists)


def on_triton(x: Tensor, channels: int, rate: float, salt: int, controls: Tensor) -> Output:
    mask, cover = Mask(controls, salt, channels, round(rate * 2**24), 1 / (1 - rate)), cover_of(x)

    def masked(values: Tensor) -> Tensor:
        result = empty(values.shape, values)
        apply_mask.launch(cover.grid, values, result, mask, cover)
        return result

    return Output(masked(x), lambda dy, want_dx: Gradients(masked(dy)))


def sample(
    draw: Draw, x: Tensor, channels: int, rate: float, salt: int, controls: Tensor
) -> Sample:
    x = draw.maps_like(x)
    return Sample((x, x.shape[-1] - 3, 0.3, 2, draw.controls()))


dropout = Operation("dropout", on_torch, on_triton, sample)
