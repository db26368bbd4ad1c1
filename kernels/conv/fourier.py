"""Convolution on a CPU through a real Fourier basis, where wide filters cost little more.

Along one axis, a circular correlation is a sum over frequencies of cos(a + b + c), with an angle
each for the input's place, the tap and the output's place. That is 4/3 of the sum of
cos(a + p) cos(b + p) cos(c + p) over three evenly spaced phases p. Each frequency and phase is a
"plane", the planes of the two axes multiply, and the layer becomes one real matrix product a plane.
"""

import math
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from bangforbuck.kernels.geometry import Convolution, Window
from bangforbuck.kernels.tensors import Gradients, Output, Weight

# In multiply-accumulates, fitted on an AMD EPYC with AVX2. Wider vectors speed up only the sums.
COST_OF_MOVING = 80 if torch.backends.cpu.get_cpu_capability() == "AVX512" else 40
COST_OF_CALLS = 10_000_000
MOST_NUMBERS = 2**26  # in the planes of one layer


class Basis(NamedTuple):
    """Each is (planes, places)."""

    inputs: Tensor
    taps: Tensor
    outputs: Tensor


def pays(x: Tensor, shape: Convolution) -> bool:
    """Whether it should beat sliding the filter. Its error in fp32 is no larger."""
    if not x.is_cpu or x.dtype != torch.float32 or shape.groups > 1:
        return False
    (batch, height, width, channels), window, filters = x.shape, shape.window, shape.filters
    planes = math.prod(len(_waves(_period(window, side))) for side in (height, width))
    moved = planes * (batch * channels + batch * filters + channels * filters)
    products = batch * channels * filters
    cost = planes * products + moved * (COST_OF_MOVING + height + width) + COST_OF_CALLS
    sliding = products * math.prod(window.output(height, width)) * window.height * window.width
    return cost < sliding and moved <= MOST_NUMBERS


def conv(x: Tensor, weight: Weight, bias: Weight | None, shape: Convolution) -> Output:
    down, across = _bases(shape.window, *x.shape[1:3])
    maps = _into_planes(x, down.inputs, across.inputs)
    filters = _into_planes(weight.operand, down.taps, across.taps)
    z = _from_planes(maps @ filters.mT, down.outputs, across.outputs)

    def backward(dz: Tensor, want_dx: bool) -> Gradients:
        planes = _into_planes(dz, down.outputs, across.outputs)
        weight.receive(_from_planes(planes.mT @ maps, down.taps, across.taps))
        if bias:
            bias.receive(dz.sum((0, 1, 2)))
        if not want_dx:
            return Gradients(None)
        return Gradients(_from_planes(planes @ filters, down.inputs, across.inputs))

    return Output(z.add_(bias.operand) if bias else z, backward)


def _into_planes(x: Tensor, down: Tensor, across: Tensor) -> Tensor:
    """From (count, height, width, channels) to (planes, count, channels)."""
    count, height, width, channels = x.shape
    halfway = (down @ x.permute(1, 2, 0, 3).reshape(height, -1)).view(len(down), width, -1)
    return torch.bmm(across.expand(len(down), -1, -1), halfway).view(-1, count, channels)


def _from_planes(planes: Tensor, down: Tensor, across: Tensor) -> Tensor:
    halfway = torch.bmm(across.T.expand(len(down), -1, -1), planes.view(len(down), len(across), -1))
    x = (down.T @ halfway.flatten(1)).view(down.shape[1], across.shape[1], *planes.shape[1:])
    return x.permute(2, 0, 1, 3).contiguous()


@cache
def _bases(window: Window, height: int, width: int) -> tuple[Basis, Basis]:
    rows, columns = window.output(height, width)
    return _basis(window, height, window.height, rows), _basis(window, width, window.width, columns)


def _basis(window: Window, length: int, taps: int, outputs: int) -> Basis:
    waves = torch.tensor(_waves(_period(window, length)), dtype=torch.float64)
    speeds, phases, shares = waves.T[:, :, None]
    corners = torch.arange(outputs) * window.stride - window.padding
    places = -torch.arange(length), torch.arange(taps), corners
    of_inputs, of_taps, of_outputs = ((speeds * each + phases).cos() for each in places)
    return Basis(of_inputs.float(), of_taps.float(), (of_outputs * shares).float())


def _period(window: Window, length: int) -> int:
    """Round a circle, both ends share one stretch of zeros."""
    return length + max(window.padding, window.padding_after)


@cache
def _waves(period: int) -> list[tuple[float, float, float]]:
    """Each plane's angle per place, its phase, and its share of the sum."""
    waves = []
    for frequency in range(period // 2 + 1):
        speed = math.tau * frequency / period
        if 2 * frequency % period:  # twice the share, because it stands for its negative too
            waves += [(speed, math.tau * third / 3, 2 * 4 / 3 / period) for third in range(3)]
        else:  # it has no sine, so it needs one phase
            waves.append((speed, 0.0, 1 / period))
    return waves
