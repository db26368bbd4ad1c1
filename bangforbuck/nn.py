"""The fused convolution and the pools, for your own PyTorch code.

Maps are (batch, channels, height, width), as in torch. The kernels work in channels-last memory,
which is what these return, so a chain of them converts only its first input.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args

import torch
from torch import Tensor, nn

from bangforbuck.autograd import differentiate, on_backend_of
from bangforbuck.engine.errors import UserError
from bangforbuck.engine.options import BackendName
from bangforbuck.kernels.backend import Backend
from bangforbuck.kernels.conv import conv
from bangforbuck.kernels.epilogue.stages import NORM_EPSILON, NORM_MOMENTUM, BatchNorm, Epilogue
from bangforbuck.kernels.geometry import Activation, Convolution, Window
from bangforbuck.kernels.operation import Operation
from bangforbuck.kernels.pool import average_pool, max_pool
from bangforbuck.kernels.tensors import Output, Weight, channels_first, channels_last, with_channels

__all__ = ["AvgPool2d", "Conv2d", "MaxPool2d", "avg_pool2d", "conv2d", "max_pool2d"]

Padding = int | Literal["same"]


def conv2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: int = 1,
    padding: Padding = 0,
    *,
    groups: int = 1,
    norm: nn.BatchNorm2d | None = None,
    activation: Activation = "none",
    slope: Tensor | None = None,
    pool: bool = False,
    backend: BackendName = "auto",
) -> Tensor:
    """Convolution, batch norm, activation and a 2×2 maximum as one operation.

    `weight` is (filters, channels / groups, height, width), and `slope` is PReLU's, one a filter.
    """
    shape = _convolution(x, weight, stride, padding, groups, pool)
    if activation not in get_args(Activation) or (activation == "prelu") != (slope is not None):
        raise UserError(f"give one of {get_args(Activation)}, and a slope with 'prelu' alone")
    if norm and (norm.eps, norm.momentum) != (NORM_EPSILON, NORM_MOMENTUM):
        raise UserError("the fused batch norm has torch's default eps and momentum; keep those")
    of_norm = (norm.weight, norm.bias, norm.running_mean, norm.running_var) if norm else ()
    for vector in (*of_norm, *(each for each in (bias, slope) if each is not None)):
        if vector is None or vector.shape != (shape.filters,) or vector.device != x.device:
            raise UserError(
                f"give the bias, the slope and batch norm's four vectors {shape.filters} numbers "
                f"each, on {x.device}"
            )
    if norm and not norm.training:
        weight, bias, norm = *_folded(weight, bias, norm), None
    fused = _Fused(shape, weight, bias, norm, activation, slope, pool)
    return on_backend_of(x, backend, lambda chosen: fused.run(x, chosen))


def max_pool2d(
    x: Tensor,
    kernel_size: int,
    stride: int | None = None,
    padding: int = 0,
    *,
    ceil_mode: bool = False,
    backend: BackendName = "auto",
) -> Tensor:
    return _pool(max_pool, x, kernel_size, stride, padding, ceil_mode, backend)


def avg_pool2d(
    x: Tensor,
    kernel_size: int,
    stride: int | None = None,
    padding: int = 0,
    *,
    ceil_mode: bool = False,
    backend: BackendName = "auto",
) -> Tensor:
    """The mean of the pixels inside the map, as with torch's `count_include_pad=False`."""
    return _pool(average_pool, x, kernel_size, stride, padding, ceil_mode, backend)


class Conv2d(nn.Conv2d):
    """torch's module, with its weights and their first values, and the stages that follow it."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int | tuple[int, int],
        stride: int = 1,
        padding: Padding = 0,
        *,
        groups: int = 1,
        bias: bool = True,
        batch_norm: bool = False,
        activation: Activation = "none",
        pool: bool = False,
        backend: BackendName = "auto",
    ) -> None:
        super().__init__(in_channels, out_channels, kernel_size, stride, padding, 1, groups, bias)
        self.weight.data = self.weight.data.contiguous(memory_format=torch.channels_last)
        self.norm = nn.BatchNorm2d(out_channels) if batch_norm else None
        self.slope = nn.PReLU(out_channels).weight if activation == "prelu" else None
        self.activation, self.pool, self.backend = activation, pool, backend
        self._sliding = stride, padding

    def forward(self, input: Tensor) -> Tensor:
        return conv2d(
            input, self.weight, self.bias, *self._sliding, groups=self.groups, norm=self.norm,
            activation=self.activation, slope=self.slope, pool=self.pool, backend=self.backend,
        )  # fmt: skip

    def extra_repr(self) -> str:
        plain: str = super().extra_repr()  # type: ignore[no-untyped-call]
        return f"{plain}, activation={self.activation!r}, pool={self.pool}"


class _Pool(nn.Module):
    def __init__(
        self,
        kernel_size: int,
        stride: int | None = None,
        padding: int = 0,
        *,
        ceil_mode: bool = False,
        backend: BackendName = "auto",
    ) -> None:
        super().__init__()
        self._window, self.backend = (kernel_size, stride, padding, ceil_mode), backend

    def extra_repr(self) -> str:
        return "kernel_size={}, stride={}, padding={}, ceil_mode={}".format(*self._window)


class MaxPool2d(_Pool):
    def forward(self, input: Tensor) -> Tensor:
        return _pool(max_pool, input, *self._window, self.backend)


class AvgPool2d(_Pool):
    def forward(self, input: Tensor) -> Tensor:
        return _pool(average_pool, input, *self._window, self.backend)


@dataclass(frozen=True)
class _Fused:
    shape: Convolution
    weight: Tensor
    bias: Tensor | None
    norm: nn.BatchNorm2d | None
    activation: Activation
    slope: Tensor | None
    pool: bool

    def run(self, x: Tensor, backend: Backend) -> Tensor:
        """Padding is added and stripped by torch, which then does the same to the gradients."""
        shape, norm, filters = self.shape, self.norm, backend.padded(self.shape.filters)
        weight = channels_last(self.weight)
        if shape.groups == 1:
            weight = with_channels(weight, backend.padded(shape.channels))
        if filters > shape.filters:
            weight = torch.constant_pad_nd(weight, (0,) * 7 + (filters - shape.filters,))
        given = (self.bias, self.slope, *((norm.weight, norm.bias) if norm else (None, None)))
        vectors = [None if each is None else with_channels(each, filters) for each in given]
        kept = list(norm.buffers())[:2] if norm else []  # the running mean and variance
        wide = torch.promote_types(backend.dtype, torch.float32)
        running = [with_channels(each.to(wide, copy=True), filters) for each in kept]

        def operation(maps: Tensor, weights: Sequence[Weight | None]) -> Output:
            filter_weights, bias, slope, gain, shift = weights
            stage = BatchNorm(gain, shift, running[0], running[1], True) if gain and shift else None
            epilogue = Epilogue(stage, None, self.activation, slope, self.pool)
            assert filter_weights
            return backend.run(conv, maps, filter_weights, bias, shape, epilogue)

        needs_y = self.activation != "none"
        y = differentiate(operation, _enter(x, backend), weight, *vectors, needs_y=needs_y)
        for statistic, updated in zip(kept, running, strict=True):
            statistic.copy_(updated[: shape.filters])
        if norm and norm.num_batches_tracked is not None:
            norm.num_batches_tracked += 1
        return _leave(y, shape.filters)


def _enter(x: Tensor, backend: Backend) -> Tensor:
    return with_channels(channels_last(x.to(backend.dtype)), backend.padded(x.shape[1]))


def _leave(y: Tensor, channels: int) -> Tensor:
    return channels_first(with_channels(y, channels))


def _folded(weight: Tensor, bias: Tensor | None, norm: nn.BatchNorm2d) -> tuple[Tensor, Tensor]:
    assert norm.running_mean is not None and norm.running_var is not None
    gain = norm.weight * (norm.running_var + norm.eps).rsqrt()
    centred = -norm.running_mean if bias is None else bias - norm.running_mean
    return weight * gain[:, None, None, None], centred * gain + norm.bias


def _convolution(
    x: Tensor, weight: Tensor, stride: int, padding: Padding, groups: int, pool: bool
) -> Convolution:
    fits = x.ndim == weight.ndim == 4 and x.shape[1] == weight.shape[1] * groups
    if not fits or not weight.numel() or len(weight) % groups or weight.device != x.device:
        raise UserError(
            f"a weight of {tuple(weight.shape)} on {weight.device} with groups={groups} does not "
            f"fit maps of {tuple(x.shape)} on {x.device}; give (batch, channels, height, width)"
        )
    height, width = weight.shape[2:]
    if padding != "same":
        window = Window(height, width, stride, padding, padding)
    elif height == width:
        window = Window(height, width, stride, (height - 1) // 2, height // 2)
    else:
        raise UserError("padding='same' needs a square filter; give a number")
    _check_window(x, window, fewest=2 if pool else 1)
    return Convolution(window, x.shape[1], len(weight), groups)


def _pool(
    operation: Operation[[Tensor, Window], Output],
    x: Tensor,
    size: int,
    stride: int | None,
    padding: int,
    ceil_mode: bool,
    backend: BackendName,
) -> Tensor:
    window = Window(size, size, size if stride is None else stride, padding, padding, ceil_mode)
    _check_window(x, window, fewest=1)
    if padding > size // 2:
        raise UserError(f"the padding is over half the pool's size; use at most {size // 2}")

    def work(chosen: Backend) -> Tensor:
        y = differentiate(lambda maps, _: chosen.run(operation, maps, window), _enter(x, chosen))
        return _leave(y, x.shape[1])

    return on_backend_of(x, backend, work)


def _check_window(x: Tensor, window: Window, fewest: int) -> None:
    """A kernel does not check its bounds, so a wrong shape must never reach it."""
    numbers = (window.height, window.stride, window.padding)
    if not all(isinstance(n, int) for n in numbers) or min(numbers[:2]) < 1 or window.padding < 0:
        raise UserError("give the size, the stride and the padding as one whole number each")
    if x.ndim != 4 or not x.numel() or min(window.output(*x.shape[2:])) < fewest:
        raise UserError(
            f"maps of {tuple(x.shape)} leave nothing after a {window.height}×{window.width} "
            "window; give a larger (batch, channels, height, width)"
        )
