"""The epilogue on torch."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from bangforbuck.kernels.epilogue.stages import NORM_EPSILON, NORM_MOMENTUM, BatchNorm, Epilogue
from bangforbuck.kernels.geometry import Window
from bangforbuck.kernels.pool import max_pool_on_torch
from bangforbuck.kernels.tensors import Gradients, Output, Weight, channels_first, channels_last

aten = torch.ops.aten
Stage = tuple[Tensor, Callable[[Tensor], Tensor]]  # a result, and the way back through it
SMOOTH = {
    "silu": (aten.silu.default, aten.silu_backward.default),
    "gelu": (aten.gelu.default, aten.gelu_backward.default),
}
WIDE = 32  # channels; on Zen 5 ATen is the faster from here, and half as fast at 12
WORTH_WIDENING = 2**17  # numbers; in a smaller map the extra calls cost more than they save


def finish(x: Tensor, epilogue: Epilogue) -> Output:
    undo_norm = None
    if epilogue.norm:
        x, undo_norm = (_normalise_narrow if _is_narrow(x) else _normalise)(x, epilogue.norm)
    if epilogue.residual is not None:
        x = x.add_(epilogue.residual) if undo_norm else x + epilogue.residual  # a norm's is ours
    y, undo = _activate_and_pool(x, epilogue) if epilogue.pool else _activate(x, epilogue)

    def backward(dy: Tensor, want_dx: bool) -> Gradients:
        dy = undo(dy)
        return Gradients(
            undo_norm(dy) if undo_norm else dy, None if epilogue.residual is None else dy
        )

    return Output(y, backward)


def _is_narrow(x: Tensor) -> bool:
    channels = x.shape[-1]
    whole_vectors = x.dtype == torch.float32 and channels in (16, 24)  # ATen is 15% faster at those
    return x.is_cpu and channels < WIDE and not whole_vectors and x.numel() > WORTH_WIDENING


def _normalise(x: Tensor, norm: BatchNorm) -> Stage:
    maps, gain, running = channels_first(x), norm.gain.value, (norm.mean, norm.variance)
    y, *statistics = torch.native_batch_norm(
        maps, gain, norm.shift.value, *running, norm.training, NORM_MOMENTUM, NORM_EPSILON
    )

    def backward(dy: Tensor) -> Tensor:
        dx, dgain, dshift = aten.native_batch_norm_backward.default(
            channels_first(dy), maps, gain, *running, *statistics, True, NORM_EPSILON, [True] * 3
        )
        norm.gain.receive(dgain)
        norm.shift.receive(dshift)
        return channels_last(dx)

    return channels_last(y), backward


def _normalise_narrow(x: Tensor, norm: BatchNorm) -> Stage:
    """ATen vectorises over channels only. Viewing several pixels as one fills its vectors."""
    channels = x.shape[-1]
    count = x.numel() // channels
    pixels = math.gcd(count, WIDE)
    wide = x.view(-1, pixels * channels)
    gain, mean, variance = norm.gain.value, norm.mean, norm.variance
    if norm.training:
        means, variances = torch.batch_norm_update_stats(wide, norm.mean.repeat(pixels), None, 0)
        mean = means.view(pixels, -1).mean(0)
        variance = (variances.view(pixels, -1) + (means.view(pixels, -1) - mean).square()).mean(0)
        norm.mean.lerp_(mean, NORM_MOMENTUM)
        norm.variance.lerp_(variance * (count / (count - 1)), NORM_MOMENTUM)
    gains, shifts, *statistics = torch.stack([gain, norm.shift.value, mean, variance]).tile(pixels)

    def affine(gains: Tensor, shifts: Tensor) -> Tensor:
        mean, variance = statistics
        return torch.native_batch_norm(wide, gains, shifts, mean, variance, False, 0, NORM_EPSILON)[
            0
        ]

    def backward(dy: Tensor) -> Tensor:
        # As if the statistics were constants, and then the part that flows through them.
        direct, *partial = aten.native_batch_norm_backward.default(
            dy.view(wide.shape),
            wide,
            gains,
            *statistics,
            None,
            None,
            False,
            NORM_EPSILON,
            [True] * 3,
        )
        sums = torch.stack(partial).view(2, pixels, -1).sum(1)
        norm.gain.receive(sums[0])
        norm.shift.receive(sums[1])
        sums *= gain * (variance + NORM_EPSILON).rsqrt() / -count
        return affine(*sums.tile(pixels)).add_(direct).view(x.shape)

    return affine(gains, shifts).view(x.shape), backward


def _activate(x: Tensor, epilogue: Epilogue) -> Stage:
    if epilogue.slope:
        return _prelu(x, epilogue.slope)
    if epilogue.activation in SMOOTH:
        function, derivative = SMOOTH[epilogue.activation]
        return function(x), lambda dy: derivative(dy, x)
    if epilogue.activation == "relu":
        y = x.relu()
        return y, lambda dy: aten.threshold_backward.default(dy, y, 0)
    return x, lambda dy: dy


def _prelu(x: Tensor, slope: Weight) -> Stage:
    # ATen's own backward is not vectorised, and took most of a step.
    def backward(dy: Tensor) -> Tensor:
        slope.receive(x.clamp(max=0).mul_(dy).sum((0, 1, 2)))
        where_positive: Tensor = aten.threshold_backward.default(dy, x, 0)
        return where_positive.lerp_(dy, slope.operand)

    return aten._prelu_kernel.default(x, slope.operand), backward


def _activate_and_pool(x: Tensor, epilogue: Epilogue) -> Stage:
    """An activation that only rises commutes with the maximum, and has a quarter to do after it."""
    rises = epilogue.activation in ("none", "relu")
    if epilogue.slope and x.is_cpu:
        rises = bool(epilogue.slope.operand.min() > 0)
    if x.is_cpu and epilogue.activation in SMOOTH:
        return _pool_smooth(x, *SMOOTH[epilogue.activation])
    stages = (_pool, _activate) if rises else (_activate, _pool)
    middle, undo_first = stages[0](x, epilogue)
    y, undo_second = stages[1](middle, epilogue)
    return y, lambda dy: undo_first(undo_second(dy))


def _pool_smooth(
    x: Tensor, function: Callable[[Tensor], Tensor], derivative: Callable[[Tensor, Tensor], Tensor]
) -> Stage:
    """Only the winners get a gradient, so only they need the derivative."""
    y, winners = aten.max_pool2d_with_indices.default(channels_first(function(x)), [2, 2])

    def backward(dy: Tensor) -> Tensor:
        places = channels_last(winners).flatten(1, 2)
        dy = derivative(dy, x.flatten(1, 2).gather(1, places).view(dy.shape))
        dx = aten.max_pool2d_with_indices_backward.default(
            channels_first(dy), channels_first(x), [2, 2], [2, 2], [0, 0], [1, 1], False, winners
        )
        return channels_last(dx)

    return channels_last(y), backward


def _pool(x: Tensor, epilogue: Epilogue) -> Stage:
    y, undo = max_pool_on_torch(x, Window(2, 2, stride=2))

    def backward(dy: Tensor) -> Tensor:
        dx = undo(dy, True).x
        assert dx is not None
        return dx

    return y, backward
