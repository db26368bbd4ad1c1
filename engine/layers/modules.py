"""The few modules that `to_torch` needs and torch.nn lacks."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from bangforbuck.engine.layers.base import Shape
from bangforbuck.kernels.geometry import Convolution


class Dense(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.flatten(1))[:, :, None, None]


class UnevenlyPadded(nn.Conv2d):
    """An even filter that keeps the map's size takes one more row and column at the far edge."""

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(functional.pad(input, (0, 1, 0, 1)))


class LocallyConnected(nn.Module):
    def __init__(self, conv: Convolution, x: Shape, bias: bool) -> None:
        super().__init__()
        self.window = window = conv.window
        output = (*window.output(x.height, x.width), conv.filters)
        self.weight = nn.Parameter(torch.zeros(*output, window.height, window.width, x.channels))
        self.bias = nn.Parameter(torch.zeros(output)) if bias else None

    def forward(self, x: Tensor) -> Tensor:
        window = self.window
        x = functional.pad(x, (window.padding, window.padding_after) * 2)
        patches = x.unfold(2, window.height, window.stride).unfold(3, window.width, window.stride)
        y = torch.einsum("nchwij,hwfijc->nhwf", patches, self.weight)
        return (y if self.bias is None else y + self.bias).permute(0, 3, 1, 2)


class Sum(nn.Module):
    def forward(self, x: Tensor, skip: Tensor) -> Tensor:
        return x + skip


class MeanOfSoftmaxes(nn.Module):
    """Gives its logarithm, so that the result serves as logits."""

    def forward(self, *columns: Tensor) -> Tensor:
        return torch.stack(columns).log_softmax(2).logsumexp(0) - math.log(len(columns))


def convolution(conv: Convolution, x: Shape, bias: bool) -> nn.Module:
    window, size = conv.window, (conv.window.height, conv.window.width)
    if conv.local:
        return LocallyConnected(conv, x, bias)
    if size == x[:2] and conv.groups == 1 and not window.padding_after:
        return Dense(x.size, conv.filters, bias)
    kind = UnevenlyPadded if window.padding_after > window.padding else nn.Conv2d
    return kind(x.channels, conv.filters, size, window.stride, window.padding, 1, conv.groups, bias)
