"""SGD with momentum, Adam and AdamW over one flat buffer, with weight averaging."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from bangforbuck.kernels.backend import Operation
from bangforbuck.kernels.tensors import Control

ADAM_EPSILON = 1e-8


@dataclass(frozen=True)
class Group:
    """A stretch of the buffer that is treated alike. Its ends are multiples of 8."""

    start: int
    stop: int
    rate_scale: float
    decay: float


@dataclass(frozen=True)
class Optimizer:
    """The rules are those of torch.optim. Numbers past the last group are only averaged."""

    rule: Literal["sgd", "adam", "adamw"]
    momentum: float  # Adam's first beta
    beta2: float
    groups: tuple[Group, ...]  # adjoining, from 0
    values: Tensor
    operands: Tensor  # `values` itself in fp32; otherwise a copy that each update refreshes
    grads: Tensor
    velocity: Tensor
    variance: Tensor | None  # Adam's
    average: Tensor | None


def on_torch(optimizer: Optimizer, controls: Tensor, cursor: Tensor) -> None:
    """Take one step, and move the script's int32 `cursor` on by one."""
    settings = controls.tolist()
    steps = [controls[Control.STEP].to(optimizer.values.device)]
    for group in optimizer.groups:
        part = slice(group.start, group.stop)
        values, grads = [optimizer.values[part]], [optimizer.grads[part]]
        velocity = [optimizer.velocity[part]]
        rate = settings[Control.RATE] * group.rate_scale
        if optimizer.variance is None:
            torch._fused_sgd_(
                values, grads, velocity if optimizer.momentum else [], lr=rate,
                weight_decay=group.decay, momentum=optimizer.momentum, dampening=0.0,
                nesterov=False, maximize=False, is_first_step=False,
            )  # fmt: skip
        else:
            (torch._fused_adamw_ if optimizer.rule == "adamw" else torch._fused_adam_)(
                values, grads, velocity, [optimizer.variance[part]], [], steps, lr=rate,
                weight_decay=group.decay, beta1=optimizer.momentum, beta2=optimizer.beta2,
                eps=ADAM_EPSILON, amsgrad=False, maximize=False,
            )  # fmt: skip
    if optimizer.operands.dtype != optimizer.values.dtype:
        optimizer.operands.copy_(optimizer.values)
    if optimizer.average is not None:
        optimizer.average.lerp_(optimizer.values, settings[Control.AVERAGE])
    cursor.add_(1)


update = Operation("optimizer", on_torch)
