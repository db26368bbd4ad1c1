"""What operations take and give. Maps are contiguous (batch, height, width, padded channels)."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import torch
from torch import Tensor


@dataclass(eq=False)
class Weight:
    value: Tensor  # the fp32 master
    operand: Tensor  # the same numbers in the backend's dtype
    grad: Tensor  # fp32
    has_grad: bool = False  # while False the next gradient overwrites, so no step needs a fill

    def claim_grad(self) -> bool:
        """Announce a gradient. True if it must be added to the one that is there."""
        accumulate, self.has_grad = self.has_grad, True
        return accumulate

    def receive(self, grad: Tensor) -> None:
        grad = grad.reshape(self.grad.shape)
        if self.claim_grad():
            self.grad.add_(grad)
        else:
            self.grad.copy_(grad)


class Gradients(NamedTuple):
    x: Tensor | None  # may be None if it was not wanted
    residual: Tensor | None = None


class Output(NamedTuple):
    """`backward(dy, want_dx)` also gives each weight its gradient. It never writes to `dy`."""

    y: Tensor
    backward: Callable[[Tensor, bool], Gradients]


class Control(IntEnum):
    """Places in the fp32 vector of all that changes from step to step."""

    STEP = 0  # counted from 1
    RATE = 1
    MIX = 2  # the share of each image that comes from its partner, in the reversed batch
    AVERAGE = 3  # how far the averaged weights move towards the present ones
    SEED = 4  # a whole number under 2**24, for dropout


def channels_first(x: Tensor) -> Tensor:
    """A view in the order that ATen expects, which it recognises as channels-last memory."""
    return x.permute(0, 3, 1, 2)


def channels_last(x: Tensor) -> Tensor:
    return x.permute(0, 2, 3, 1).contiguous()


def with_channels(x: Tensor, channels: int) -> Tensor:
    """Strip or add channel padding."""
    extra = channels - x.shape[-1]
    return torch.constant_pad_nd(x, (0, extra)) if extra else x
