"""The epilogue of one tile, forward and backward, for any kernel to call."""

from typing import NamedTuple

import torch
from torch import Tensor

from bangforbuck.kernels.epilogue.stages import NORM_EPSILON, Epilogue
from bangforbuck.kernels.indexing import Channels, Raster, address, count_of, locate, raster
from bangforbuck.kernels.language import Pointer, jit, tl
from bangforbuck.kernels.launching import empty

EPSILON = tl.constexpr(NORM_EPSILON)
NO_WINNER = tl.constexpr(4)


class Norm(NamedTuple):
    mean: Pointer
    variance: Pointer
    gain: Pointer
    shift: Pointer


class Gate(NamedTuple):
    """All that takes a gradient back through the pool and the activation."""

    maps: Raster  # before the pool
    outputs: Raster  # after it
    channels: Channels
    # As large as the output. ReLU: the output itself, or nothing if `winners` tells. PReLU: its
    # input. SiLU and GELU: the derivative, which a gradient would otherwise redo for every tap.
    saved: Pointer
    winners: Pointer  # int8 places in the 2×2 windows
    slope: Pointer
    ACTIVATION: str
    POOL: bool

    @property
    def rows(self) -> int:
        """How many pixels the forward pass must compute."""
        return self.outputs.pixels * (4 if self.POOL else 1)

    def opened(self) -> "Gate":
        """For a gradient that has already come through."""
        return Gate(self.maps, self.maps, self.channels, None, None, None, "none", False)


class Stages(NamedTuple):
    y: Pointer
    norm: Norm | None
    residual: Pointer
    gate: Gate


def prepare_stages(
    size: tuple[int, int, int], channels: Channels, like: Tensor, epilogue: Epilogue
) -> Stages:
    """Make outputs for this batch, height and width. A norm gets its running statistics."""
    batch, height, width = size
    output = (batch, height // 2, width // 2) if epilogue.pool else size
    y = empty((*output, channels.chunks * channels.VECTOR), like)
    saved = None
    if epilogue.activation == "relu":
        saved = None if epilogue.pool else y
    elif epilogue.activation != "none":
        saved = empty(y.shape, y)
    winners = empty(y.shape, y, torch.int8) if epilogue.pool else None
    slope = epilogue.slope.operand if epilogue.slope else None
    gate = Gate(
        raster(*size), raster(*output), channels, saved, winners, slope, epilogue.activation,
        epilogue.pool,
    )  # fmt: skip
    norm = epilogue.norm
    scaling = Norm(norm.mean, norm.variance, norm.gain.value, norm.shift.value) if norm else None
    return Stages(y, scaling, epilogue.residual, gate)


@jit
def place_rows(block: tl.tensor, gate: Gate, M: tl.constexpr) -> tl.tensor:
    """The image, y and x of a tile's rows, and which exist. Four in a row make a pooling window."""
    rows = block * M + tl.arange(0, M)
    if gate.POOL:
        image, y, x = locate(rows // 4, gate.outputs)
        y = 2 * y + rows // 2 % 2
        x = 2 * x + rows % 2
        exists = rows // 4 < gate.outputs.pixels
    else:
        image, y, x = locate(rows, gate.maps)
        exists = rows < gate.maps.pixels
    return image, y, x, exists


@jit
def standardise(z: tl.tensor, norm: Norm, columns: tl.tensor, wanted: tl.tensor) -> tl.tensor:
    """A tile with each channel at mean 0 and variance 1, and the factors that took it there."""
    mean = tl.load(norm.mean + columns, wanted, other=0.0)
    inverse = tl.rsqrt(tl.load(norm.variance + columns, wanted, other=1.0) + EPSILON)
    return (z - mean[None, :]) * inverse[None, :], inverse


@jit
def finish_tile(
    z: tl.tensor,
    stages: Stages,
    block: tl.tensor,
    pixel: tl.tensor,
    exists: tl.tensor,
    columns: tl.tensor,
    wanted: tl.tensor,
) -> None:
    """Take an fp32 tile, whose rows `place_rows` chose, through every stage and store it."""
    stored = count_of(stages.gate.channels)
    offsets = pixel[:, None] * stored + columns[None, :]
    mask = exists[:, None] & wanted[None, :]
    if stages.norm is not None:
        z, _ = standardise(z, stages.norm, columns, wanted)
        z *= tl.load(stages.norm.gain + columns, wanted, other=0.0)[None, :]
        z += tl.load(stages.norm.shift + columns, wanted, other=0.0)[None, :]
    if stages.residual is not None:
        z += tl.load(stages.residual + offsets, mask, other=0.0).to(tl.float32)
    y, saved = _activate(z, stages.gate, columns, wanted)
    if stages.gate.POOL:
        WINDOWS: tl.constexpr = z.shape[0] // 4
        N: tl.constexpr = z.shape[1]
        place = tl.arange(0, 4)[None, :, None]
        windows = tl.reshape(y, (WINDOWS, 4, N))
        y = tl.max(windows, 1)
        winner = tl.min(tl.where(windows == y[:, None, :], place, NO_WINNER), 1)
        if stages.gate.ACTIVATION == "relu":
            winner = tl.where(y > 0, winner, NO_WINNER)
        elif stages.gate.ACTIVATION != "none":
            won = place == winner[:, None, :]
            saved = tl.sum(tl.where(won, tl.reshape(saved, (WINDOWS, 4, N)), 0.0), 1)
        output = block * WINDOWS + tl.arange(0, WINDOWS)
        offsets = output[:, None] * stored + columns[None, :]
        mask = (output < stages.gate.outputs.pixels)[:, None] & wanted[None, :]
        tl.store(stages.gate.winners + offsets, winner.to(tl.int8), mask)
    tl.store(stages.y + offsets, y, mask)
    if stages.gate.ACTIVATION != "none" and stages.gate.ACTIVATION != "relu":
        tl.store(stages.gate.saved + offsets, saved, mask)


@jit
def _activate(z: tl.tensor, gate: Gate, columns: tl.tensor, wanted: tl.tensor) -> tl.tensor:
    """The result, and what `Gate.saved` keeps."""
    y = z
    saved = z
    if gate.ACTIVATION == "relu":
        y = tl.where(z < 0, 0.0, z)
    elif gate.ACTIVATION == "prelu":
        slope = tl.load(gate.slope + columns, wanted, other=0.0).to(tl.float32)
        y = tl.where(z > 0, z, z * slope[None, :])
    elif gate.ACTIVATION == "silu":
        share = 1 / (1 + tl.exp(-z))
        y = z * share
        saved = share + y * (1 - share)
    elif gate.ACTIVATION == "gelu":
        share = 0.5 + 0.5 * tl.erf(z * 0.7071067811865476)
        y = z * share
        saved = share + z * tl.exp(-0.5 * z * z) * 0.3989422804014327  # the normal density
    return y, saved


@jit
def load_gradient(
    dy_ptr: tl.tensor,
    gate: Gate,
    image: tl.tensor,
    y: tl.tensor,
    x: tl.tensor,
    channel: tl.tensor,
    mask: tl.tensor,
) -> tl.tensor:
    """The gradient at the activation's input, zero off the map; and each place's gift to a slope.

    The places are those before the pool, in any shapes that broadcast together.
    """
    if gate.POOL:
        pixel, on_map = address(image, y >> 1, x >> 1, gate.outputs)
    else:
        pixel, on_map = address(image, y, x, gate.outputs)
    offsets = pixel * count_of(gate.channels) + channel
    mask = mask & on_map
    gradient = tl.load(dy_ptr + offsets, mask, other=0.0)
    if gate.POOL:
        winner = tl.load(gate.winners + offsets, mask, other=0)
        gradient = tl.where(winner == ((y & 1) * 2 + (x & 1)).to(tl.int8), gradient, 0.0)
    for_slope = gradient
    if gate.saved is not None:
        saved = tl.load(gate.saved + offsets, mask, other=0.0)
        if gate.ACTIVATION == "relu":
            gradient = tl.where(saved > 0, gradient, 0.0)
        elif gate.ACTIVATION == "prelu":
            stored = channel < count_of(gate.channels)
            slope = tl.load(gate.slope + channel, stored, other=0.0)
            for_slope = gradient.to(tl.float32) * tl.minimum(saved.to(tl.float32), 0.0)
            gradient = tl.where(saved > 0, gradient, gradient * slope)
        else:
            gradient *= saved
    return gradient.to(dy_ptr.dtype.element_ty), for_slope
