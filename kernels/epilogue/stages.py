"""What may follow a convolution without a pass of its own over memory."""

from dataclasses import dataclass

from torch import Tensor

from bangforbuck.kernels.geometry import Activation
from bangforbuck.kernels.tensors import Weight

NORM_EPSILON = 1e-5
NORM_MOMENTUM = 0.1


@dataclass(frozen=True)
class BatchNorm:
    gain: Weight
    shift: Weight
    mean: Tensor  # running statistics, which training updates in place
    variance: Tensor  # unbiased
    training: bool  # False normalises by the running statistics, and has no backward


@dataclass(frozen=True)
class Epilogue:
    """The stages, in the order that they apply."""

    norm: BatchNorm | None = None
    residual: Tensor | None = None
    activation: Activation = "none"  # gelu is the exact one
    slope: Weight | None = None  # prelu's, one a channel
    pool: bool = False  # 2×2 maximum; an odd last row or column is dropped; the first of a tie wins
