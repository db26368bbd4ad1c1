"""The arithmetic of sliding windows. It imports no torch, because specs use it too."""

from dataclasses import dataclass
from typing import Literal

Activation = Literal["none", "relu", "prelu", "silu", "gelu"]


@dataclass(frozen=True)
class Window:
    height: int
    width: int
    stride: int = 1
    padding: int = 0  # zeros before the first row and column
    padding_after: int = 0  # and after the last; one more for an even filter that keeps the size
    round_up: bool = False  # keep a last window that hangs over the edge

    def output(self, height: int, width: int) -> tuple[int, int]:
        return self._positions(height, self.height), self._positions(width, self.width)

    @property
    def reach(self) -> tuple[int, int]:
        """The most windows that hold one pixel, down and across."""
        return -(-self.height // self.stride), -(-self.width // self.stride)

    def _positions(self, length: int, size: int) -> int:
        slack = length + self.padding + self.padding_after - size
        if not self.round_up:
            return slack // self.stride + 1
        windows_that_start_inside = -(-(length + self.padding) // self.stride)
        return min(-(-slack // self.stride) + 1, windows_that_start_inside)


@dataclass(frozen=True)
class Convolution:
    """Channel counts are the true ones, whatever padding the tensors have.

    Weights are (filters, height, width, channels), with both channel axes padded. With groups,
    the last axis is the true `channels // groups`. A locally connected layer's weights and
    biases have the output's height and width in front. A dense layer's window is its whole input.
    """

    window: Window
    channels: int
    filters: int
    groups: int = 1
    local: bool = False

    @property
    def depthwise(self) -> bool:
        return self.groups == self.channels == self.filters > 1
