"""The engine's tensor, and the tape that differentiates it."""

from dataclasses import dataclass

import torch

from bangforbuck.kernels.backend import Backend
from bangforbuck.kernels.epilogue import finish
from bangforbuck.kernels.epilogue.stages import Epilogue
from bangforbuck.kernels.loss import cross_entropy
from bangforbuck.kernels.tensors import Output, with_channels


@dataclass(eq=False, slots=True)
class Tensor:
    data: torch.Tensor  # (batch, height, width, channels as the backend pads them)
    channels: int
    wants_grad: bool = False
    grad: torch.Tensor | None = None

    def read(self) -> torch.Tensor:
        return self.data[..., : self.channels]


class Tape:
    """One pass through a network. Given a step's `controls` it trains; without, it only infers."""

    def __init__(self, backend: Backend, controls: torch.Tensor | None = None) -> None:
        self.backend = backend
        self.controls = controls
        self._entries: list[tuple[Output, Tensor, Tensor, Tensor | None]] = []
        self._salt = 0

    @property
    def training(self) -> bool:
        return self.controls is not None

    def tensor(self, values: torch.Tensor, wants_grad: bool = False) -> Tensor:
        """Bring (batch, height, width, channels) to the backend's device, type and padding."""
        channels = values.shape[-1]
        data = values.to(self.backend.device, self.backend.dtype).contiguous()
        return Tensor(with_channels(data, self.backend.padded(channels)), channels, wants_grad)

    def record(
        self,
        output: Output,
        x: Tensor,
        residual: Tensor | None = None,
        *,
        channels: int | None = None,
        learns: bool = False,
    ) -> Tensor:
        """Wrap what an operation made of `x`. `learns` says that it has weights."""
        y = Tensor(output.y, channels or x.channels)
        if self.training and (learns or x.wants_grad or (residual and residual.wants_grad)):
            y.wants_grad = True
            self._entries.append((output, y, x, residual))
        return y

    def next_salt(self) -> int:
        """A number that no other random operation of this pass has."""
        self._salt += 1
        return self._salt

    def cross_entropy(
        self, logits: Tensor, labels: torch.Tensor, totals: torch.Tensor, smoothing: float = 0.0
    ) -> None:
        """Make this loss one that `backward` descends, and add it and the accuracy to `totals`."""
        assert self.controls is not None
        gradient = self.backend.run(
            cross_entropy, logits.data, logits.channels, labels, smoothing, self.controls, totals
        )
        self._accumulate(logits, gradient)

    def backward(self) -> None:
        """Add to the gradient of every weight, and of every input that wants one."""
        while self._entries:
            output, y, x, residual = self._entries.pop()
            if y.grad is None:
                continue
            gradients = output.backward(y.grad, x.wants_grad)
            self._accumulate(x, gradients.x)
            if residual:
                self._accumulate(residual, gradients.residual)

    def _accumulate(self, tensor: Tensor, gradient: torch.Tensor | None) -> None:
        if gradient is None or not tensor.wants_grad:
            return
        if tensor.grad is not None:
            gradient = self.backend.run(finish, gradient, Epilogue(residual=tensor.grad)).y
        tensor.grad = gradient
