"""Local response normalisation: y = x / (k + alpha * sum of x² over `size` channels) ** beta."""

import torch
from torch import Tensor

from bangforbuck.kernels.backend import Operation
from bangforbuck.kernels.tensors import Gradients, Output


def on_torch(x: Tensor, size: int, alpha: float, beta: float, k: float) -> Output:
    """`size` is odd. Channel padding is zero, so it adds nothing to the sums."""

    def neighbourhood(values: Tensor) -> Tensor:
        framed = torch.constant_pad_nd(values, (size // 2, size // 2))
        total = values.clone()
        for start in range(size):
            if start != size // 2:
                total += framed[..., start : start + x.shape[-1]]
        return total

    base = neighbourhood(x * x).mul_(alpha).add_(k)
    factor = base.log().mul_(-beta).exp_()  # ATen's general power is several times slower
    y = x * factor

    def backward(dy: Tensor, want_dx: bool) -> Gradients:
        through_sums = neighbourhood((dy * y).div_(base))
        return Gradients((dy * factor).addcmul_(x, through_sums, value=-2 * alpha * beta))

    return Output(y, backward)


lrn = Operation("lrn", on_torch)
