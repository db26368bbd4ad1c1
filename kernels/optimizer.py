"""SGD with momentum, Adam, AdamW and Muon over one flat buffer, with weight averaging."""

import math
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from bangforbuck.kernels import muon, tiles
from bangforbuck.kernels.language import Pointer, cdiv, jit, tl
from bangforbuck.kernels.launching import kernel
from bangforbuck.kernels.operation import Operation
from bangforbuck.kernels.samples import Draw, Sample
from bangforbuck.kernels.tensors import Control

ADAM_EPSILON = 1e-8
EPSILON = tl.constexpr(ADAM_EPSILON)
STEP, RATE = tl.constexpr(Control.STEP.value), tl.constexpr(Control.RATE.value)
AVERAGE = tl.constexpr(Control.AVERAGE.value)
GROUPS_AT_ONCE = 4  # the kernel takes a multiple of this, so one binary serves most recipes


@dataclass(frozen=True)
class Group:
    """A stretch of the buffer that is treated alike. Its ends are multiples of 8."""

    start: int
    stop: int
    rate_scale: float
    decay: float


@dataclass(frozen=True)
class Optimizer:
    """The rules are those of torch.optim. Numbers in no group or block are only averaged."""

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
    filters: muon.Muon | None = None  # past the last group, and moved by Muon instead


def on_torch(optimizer: Optimizer, controls: Tensor, cursor: Tensor) -> None:
    """Take one step, and move the script's int32 `cursor` on by one."""
    settings = controls.tolist()
    steps = [controls[Control.STEP].to(optimizer.values.device, torch.float32)]
    if optimizer.filters:
        buffers = optimizer.values, optimizer.grads, optimizer.velocity
        muon.on_torch(optimizer.filters, *buffers, optimizer.momentum, settings[Control.RATE])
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
    if optimizer.operands is not optimizer.values:
        optimizer.operands.copy_(optimizer.values)
    if optimizer.average is not None:
        optimizer.average.lerp_(optimizer.values, settings[Control.AVERAGE])
    cursor.add_(1)


class Buffers(NamedTuple):
    masters: Pointer
    operands: Pointer
    grads: Pointer
    velocity: Pointer
    variance: Pointer
    average: Pointer
    # In eights, which lets the compiler see that loads are aligned.
    size: int
    trained: int


class Stretch(NamedTuple):
    """A group, which lasts until the next one starts."""

    start: int
    rate_scale: float
    decay: float


class Beta(NamedTuple):
    """Taken apart in float64: in fp32, 1 − 0.999 keeps only four digits."""

    value: float
    complement: float
    logarithm: float


def _beta(value: float) -> Beta:
    return Beta(float(value), 1.0 - value, math.log(max(value, 1e-30)))


@jit
def _warmed_up(beta: Beta, step: tl.tensor) -> tl.tensor:
    """1 − beta ** step, by its series where the difference would cancel."""
    x = step * beta.logarithm
    return tl.where(x > -0.05, -x * (1 + x / 2 * (1 + x / 3 * (1 + x / 4))), 1 - tl.exp(x))


@kernel("optimizer")
def optimizer_step(
    buffers: Buffers,
    stretches: "tuple[Stretch, ...]",  # quoted, or Triton would evaluate it
    first: Beta,
    second: Beta,
    controls_ptr: tl.tensor,
    cursor_ptr: tl.tensor,
    DECOUPLED: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    places = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    exists = places < buffers.size * 8
    trained = places < buffers.trained * 8
    rate = tl.full((BLOCK,), 0.0, tl.float32)
    decay = rate
    for index in tl.static_range(len(stretches)):
        inside = trained & (places >= stretches[index].start)
        rate = tl.where(inside, stretches[index].rate_scale, rate)
        decay = tl.where(inside, stretches[index].decay, decay)
    rate *= tl.load(controls_ptr + RATE)

    values = tl.load(buffers.masters + places, exists, other=0.0)
    change = tl.load(buffers.grads + places, trained, other=0.0)
    if DECOUPLED:
        values -= rate * decay * values
    else:
        change += decay * values
    if buffers.variance is not None:
        velocity = tl.load(buffers.velocity + places, trained, other=0.0)
        variance = tl.load(buffers.variance + places, trained, other=0.0)
        velocity += (change - velocity) * first.complement
        variance += (change * change - variance) * second.complement
        tl.store(buffers.velocity + places, velocity, trained)
        tl.store(buffers.variance + places, variance, trained)
        step = tl.load(controls_ptr + STEP)
        deviation = tl.sqrt(variance / _warmed_up(second, step)) + EPSILON
        change = velocity / _warmed_up(first, step) / deviation
    elif buffers.velocity is not None:
        change += tl.load(buffers.velocity + places, trained, other=0.0) * first.value
        tl.store(buffers.velocity + places, change, trained)
    values -= rate * change

    tl.store(buffers.masters + places, values, trained)
    if buffers.operands is not None:
        tl.store(buffers.operands + places, values, exists)
    if buffers.average is not None:
        average = tl.load(buffers.average + places, exists, other=0.0)
        average += (values - average) * tl.load(controls_ptr + AVERAGE)
        tl.store(buffers.average + places, average, exists)
    if tl.program_id(0) == 0:
        tl.store(cursor_ptr, tl.load(cursor_ptr) + 1)


@tiles.choice
def optimizer_block() -> int:
    return 65536 if tiles.oversized() else 1024


def on_triton(optimizer: Optimizer, controls: Tensor, cursor: Tensor) -> None:
    values, groups, block = optimizer.values, optimizer.groups, optimizer_block()
    trained = groups[-1].stop if groups else 0
    if optimizer.filters:
        moved = values, optimizer.grads, optimizer.velocity
        muon.on_triton(optimizer.filters, *moved, optimizer.momentum, controls)
    buffers = Buffers(
        values,
        None if optimizer.operands is values else optimizer.operands,
        optimizer.grads,
        optimizer.velocity if optimizer.momentum or optimizer.rule != "sgd" else None,
        optimizer.variance,
        optimizer.average,
        len(values) // 8,
        trained // 8,
    )
    stretches = [Stretch(g.start, float(g.rate_scale), float(g.decay)) for g in groups]
    while not stretches or len(stretches) % GROUPS_AT_ONCE:
        stretches.append(Stretch(trained, 0.0, 0.0))
    betas = _beta(optimizer.momentum), _beta(optimizer.beta2)
    optimizer_step.launch(
        (max(cdiv(len(values), block), 1),), buffers, tuple(stretches), *betas, controls, cursor,
        optimizer.rule == "adamw", block,
    )  # fmt: skip


def sample(draw: Draw, optimizer: Optimizer, controls: Tensor, cursor: Tensor) -> Sample:
    count, length = max(len(optimizer.groups), GROUPS_AT_ONCE), 1000
    groups = [Group(n * length, (n + 1) * length, 1 + n % 2, n % 3 / 4) for n in range(count)]
    values, operands, grads, velocity, variance, average = (
        draw.normal((count + 1) * length) for _ in range(6)
    )
    small = replace(
        optimizer,
        groups=tuple(groups),
        values=values,
        operands=values if optimizer.operands is optimizer.values else operands.to(draw.dtype),
        grads=grads,
        velocity=velocity,
        variance=None if optimizer.variance is None else (variance.abs() + 1) / 64,
        average=None if optimizer.average is None else average,
        filters=optimizer.filters and muon.sample(count * length),
    )
    return Sample((small, draw.controls(), draw.below(9, 1)))


update = Operation("optimizer", on_torch, on_triton, sample)
