"""Dropout whose mask is a hash of the step, the layer and the place, so both backends agree."""

import torch
from torch import Tensor

from bangforbuck.kernels.backend import Operation
from bangforbuck.kernels.tensors import Control, Gradients, Output, with_channels

# Odd, and under 2**31 so that torch's signed 64-bit products cannot overflow.
MULTIPLIERS = (0x21F0AAAD, 0x735A2D97)
LOW_32 = 0xFFFFFFFF


def on_torch(x: Tensor, channels: int, rate: float, salt: int, controls: Tensor) -> Output:
    """`salt` tells one layer's masks from another's."""
    places = torch.arange(x.numel() // x.shape[-1] * channels, device=x.device)
    bits = places
    for key, multiplier in zip((int(controls[Control.SEED]), salt), MULTIPLIERS, strict=True):
        bits = (bits * MULTIPLIERS[0] + key) & LOW_32
        bits = ((bits ^ (bits >> 16)) * multiplier) & LOW_32
        bits ^= bits >> 15
    kept = (bits >> 8 >= round(rate * 2**24)).view(*x.shape[:-1], channels)
    scale = with_channels(kept.to(x.dtype) / (1 - rate), x.shape[-1])
    return Output(x * scale, lambda dy, want_dx: Gradients(dy * scale))


dropout = Operation("dropout", on_torch)
