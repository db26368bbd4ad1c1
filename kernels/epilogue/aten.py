"""The epilogue on torch."""

from collections.abc import Callable

import torch
from torch import Tensor

from bangforbuck.kernels.epilogue.stages import NORM_EPSILON, NORM_MOMENTUM, BatchNorm, Epilogue
from bangforbuck.kernels.geometry import Window
from bangforbuck.kernels.pool import max_pool_on_torch
from bangforbuck.kernels.tensors import Gradients, Output, Weight, channels_first, channels_last

aten = torch.ops.aten
Stage = tuple[Tensor, Callable[[Tensor], Tensor]]  # a result, and the way back through it


def finish(x: Tensor, epilogue: Epilogue) -> Output:
    undo_norm = None
    if epilogue.norm:
        x, undo_norm = _normalise(x, epilogue.norm)
    if epilogue.residual is not None:
        x = x + epilogue.residual
    stages = [] if epilogue.activation == "none" else [_activate]
    if epilogue.pool:
        # ReLU commutes with the maximum, and has a quarter of the work after it.
        stages.insert(0 if epilogue.activation == "relu" else len(stages), _pool)
    undos = []
    for stage in stages:
        x, undo = stage(x, epilogue)
        undos.append(undo)

    def backward(dy: Tensor, want_dx: bool) -> Gradients:
        for undo in reversed(undos):
            dy = undo(dy)
        return Gradients(
            undo_norm(dy) if undo_norm else dy, None if epilogue.residual is None else dy
        )

    return Output(x, backward)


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


def _activate(x: Tensor, epilogue: Epilogue) -> Stage:
    if epilogue.slope:
        return _prelu(x, epilogue.slope)
    if epilogue.activation == "silu":
        return aten.silu.default(x), lambda dy: aten.silu_backward.default(dy, x)
    if epilogue.activation == "gelu":
        return aten.gelu.default(x), lambda dy: aten.gelu_backward.default(dy, x)
    y = x.relu()
    return y, lambda dy: aten.threshold_backward.default(dy, y, 0)


def _prelu(x: Tensor, slope: Weight) -> Stage:
    def backward(dy: Tensor) -> Tensor:
        dx: Tensor
        dx, dslope = aten._prelu_kernel_backward.default(dy, x, slope.operand)
        slope.receive(dslope.sum((0, 1, 2)))
        return dx

    return aten._prelu_kernel.default(x, slope.operand), backward


def _pool(x: Tensor, epilogue: Epilogue) -> Stage:
    y, undo = max_pool_on_torch(x, Window(2, 2, stride=2))

    def backward(dy: Tensor) -> Tensor:
        dx = undo(dy, True).x
        assert dx is not None
        return dx

    return y, backward
