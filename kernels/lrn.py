"""Local response normalisation: y = x / (k + alpha * sum of x² over `size` channels) ** beta."""

from typing import NamedTuple

import torch
from torch import Tensor

from bangforbuck.kernels.indexing import Cover, count_of, cover_of, place_tile
from bangforbuck.kernels.language import jit, tl
from bangforbuck.kernels.launching import empty, kernel
from bangforbuck.kernels.operation import Operation
from bangforbuck.kernels.samples import Draw, Sample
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


class Response(NamedTuple):
    reach: int  # channels to either side
    alpha: float
    beta: float
    k: float


@jit
def _neighbourhood(
    first_ptr: tl.tensor, second_ptr: tl.tensor, response: Response, cover: Cover
) -> tl.tensor:
    """The sums of two maps' products, over the channels around each of the tile's."""
    _pixel, channel, offsets, exists = place_tile(cover)
    stored = count_of(cover.channels)
    total = tl.full(offsets.shape, 0.0, tl.float32)
    for shift in range(-response.reach, response.reach + 1):
        mask = exists & (channel + shift >= 0) & (channel + shift < stored)
        first = tl.load(first_ptr + (offsets + shift), mask, other=0.0).to(tl.float32)
        total += first * tl.load(second_ptr + (offsets + shift), mask, other=0.0).to(tl.float32)
    return total


@kernel("lrn")
def lrn_forward(
    x_ptr: tl.tensor, y_ptr: tl.tensor, ratio_ptr: tl.tensor, response: Response, cover: Cover
) -> None:
    _pixel, _channel, offsets, exists = place_tile(cover)
    base = _neighbourhood(x_ptr, x_ptr, response, cover) * response.alpha + response.k
    x = tl.load(x_ptr + offsets, exists, other=0.0).to(tl.float32)
    y = x * tl.exp(tl.log(base) * -response.beta)
    tl.store(y_ptr + offsets, y, exists)
    tl.store(ratio_ptr + offsets, y / base, exists)


@kernel("lrn")
def lrn_backward(
    dy_ptr: tl.tensor,
    x_ptr: tl.tensor,
    ratio_ptr: tl.tensor,
    dx_ptr: tl.tensor,
    response: Response,
    cover: Cover,
) -> None:
    _pixel, _channel, offsets, exists = place_tile(cover)
    base = _neighbourhood(x_ptr, x_ptr, response, cover) * response.alpha + response.k
    through_sums = _neighbourhood(dy_ptr, ratio_ptr, response, cover)
    x = tl.load(x_ptr + offsets, exists, other=0.0).to(tl.float32)
    dy = tl.load(dy_ptr + offsets, exists, other=0.0).to(tl.float32)
    direct = dy * tl.exp(tl.log(base) * -response.beta)
    dx = direct - x * through_sums * (2 * response.alpha * response.beta)
    tl.store(dx_ptr + offsets, dx, exists)


def on_triton(x: Tensor, size: int, alpha: float, beta: float, k: float) -> Output:
    response, cover = Response(size // 2, float(alpha), float(beta), float(k)), cover_of(x)
    y, ratio = empty(x.shape, x), empty(x.shape, x)
    lrn_forward.launch(cover.grid, x, y, ratio, response, cover)

    def backward(dy: Tensor, want_dx: bool) -> Gradients:
        dx = empty(x.shape, x)
        lrn_backward.launch(cover.grid, dy, x, ratio, dx, response, cover)
        return Gradients(dx)

    return Output(y, backward)


def sample(draw: Draw, x: Tensor, size: int, alpha: float, beta: float, k: float) -> Sample:
    return Sample((draw.maps_like(x), 5, 0.5, 0.75, 2.0))


lrn = Operation("lrn", on_torch, on_triton, sample)
