"""The self-check's sample of an epilogue."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from bangforbuck.kernels.epilogue import aten
from bangforbuck.kernels.epilogue.stages import BatchNorm, Epilogue
from bangforbuck.kernels.samples import Draw, Sample, widened


def sample(draw: Draw, x: Tensor, epilogue: Epilogue) -> Sample:
    z = draw.maps_like(x)
    stages = epilogue_like(draw, epilogue, z.shape, z.shape[-1] - 3)
    return Sample((z, stages), undecided(z, stages, draw.dtype))


def epilogue_like(draw: Draw, epilogue: Epilogue, shape: Sequence[int], channels: int) -> Epilogue:
    """The same stages, for maps of this shape."""
    *size, stored = shape
    norm = None
    if epilogue.norm:
        gain, shift, mean, variance = (draw.vector(stored, channels, at) for at in (1, 0, 0, 2))
        norm = BatchNorm(gain, shift, mean.value, variance.value, epilogue.norm.training)
    residual = None if epilogue.residual is None else draw.maps(stored, channels, size)
    slope = draw.vector(stored, channels, 0.25) if epilogue.slope else None
    return replace(epilogue, norm=norm, residual=residual, slope=slope)


def undecided(z: Tensor, epilogue: Epilogue, dtype: torch.dtype) -> Tensor:
    """The outputs whose side of zero, or whose pooling window's winner, rounding could change.

    These get no upstream gradient. Everywhere else a kernel's own ReLU mask and argmax must be
    torch's. Channel padding is at zero, so it gets none either, as in a network.
    """
    z, epilogue = widened((z, epilogue))
    before = aten.finish(z, Epilogue(epilogue.norm, epilogue.residual)).y
    margin = (4 * torch.finfo(dtype).eps + 1e-4) * before.abs().clamp(min=1)
    close = before.abs() < margin
    if not epilogue.pool:
        return close
    after = aten.finish(before, Epilogue(None, None, epilogue.activation, epilogue.slope)).y
    leaders, places = _windows(after).topk(2)
    # Where ReLU has zeroed a whole window no gradient flows, whichever wins.
    tied = (leaders[..., 0] - leaders[..., 1] < _windows(margin).amax(-1)) & (leaders[..., 0] != 0)
    dead = (leaders[..., 0] == 0) & _windows(close).any(-1)
    return tied | dead | _windows(close).gather(-1, places[..., :1])[..., 0]


def _windows(x: Tensor) -> Tensor:
    return x.unfold(1, 2, 2).unfold(2, 2, 2).flatten(-2)
