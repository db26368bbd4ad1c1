"""Comparing an operation, forward and backward, with torch's autograd in float64."""

import torch
import torch.nn.functional as F

from bangforbuck.kernels.conv import conv
from bangforbuck.kernels.epilogue import finish
from bangforbuck.kernels.epilogue.sample import undecided
from bangforbuck.kernels.epilogue.stages import BatchNorm, Epilogue
from bangforbuck.kernels.layer_norm import layer_norm
from bangforbuck.kernels.lrn import lrn
from bangforbuck.kernels.pool import average_pool, max_pool
from bangforbuck.kernels.selfcheck import relative_error
from bangforbuck.kernels.tensors import Weight

TOLERANCE = {torch.float32: 2e-5, torch.float16: 2e-3, torch.bfloat16: 2e-2}


def assert_close(found, expected, dtype, name="result"):
    assert found.shape == expected.shape, name
    error = relative_error(found, expected.detach())
    assert error <= TOLERANCE[dtype], f"{name} is off by {error:.1e}"


class Case:
    """Draws each tensor twice: padded for the backend, and as a float64 leaf."""

    def __init__(self, backend):
        self.backend = backend
        self._generator = torch.Generator().manual_seed(1)
        self._weights = []

    def normal(self, *shape, mean=0.0, std=1.0):
        values = torch.randn(shape, generator=self._generator) * std + mean
        return values.to(self.backend.dtype).double()

    def padded(self, values, axes=(-1,)):
        shape = list(values.shape)
        for axis in axes:
            shape[axis] = self.backend.padded(shape[axis])
        stored = values.new_zeros(shape)
        stored[tuple(map(slice, values.shape))] = values.detach()
        return stored

    def placed(self, values, axes=(-1,), dtype=None):
        return self.padded(values, axes).to(self.backend.device, dtype or self.backend.dtype)

    def maps(self, *shape, mean=0.0):
        exact = self.normal(*shape, mean=mean).requires_grad_()
        return self.placed(exact), exact

    def weight(self, *shape, axes=(-1,), mean=0.0, std=1.0):
        exact = self.normal(*shape, mean=mean, std=std).requires_grad_()
        value = self.placed(exact, axes, torch.float32)
        weight = Weight(value, value.to(self.backend.dtype), torch.full_like(value, torch.nan))
        self._weights.append((weight, exact, axes))
        return weight, exact

    def close(self, found, expected, name):
        """Padding is compared too, with zero."""
        assert_close(found, self.padded(expected), self.backend.dtype, name)

    def compare(self, output, y, x, residual=None, *, ignore=None, want_dx=True, times=1):
        """With `times=2`, a second backward must add to the weights' gradients."""
        self.close(output.y, y, "y")
        dy = self.normal(*y.shape)
        if ignore is not None:
            assert ignore.float().mean() < 0.5
            dy[ignore] = 0
        y.backward(dy)
        upstream = self.placed(dy)
        for _ in range(times):
            gradients = output.backward(upstream, want_dx)
        assert torch.equal(upstream, self.placed(dy))
        if want_dx:
            self.close(gradients.x, x.grad, "dx")
        if residual is not None:
            self.close(gradients.residual, residual.grad, "the residual's gradient")
        for weight, exact, axes in self._weights:
            expected = self.padded(exact.grad * times, axes)
            assert_close(
                weight.grad, expected, self.backend.dtype, f"gradient {tuple(exact.shape)}"
            )


def on_planes(function, x, *args, **kwargs):
    return function(x.permute(0, 3, 1, 2), *args, **kwargs).permute(0, 2, 3, 1)


def check_pool(backend, size, window, kind):
    case = Case(backend)
    x, exact = case.maps(*size)
    settings = (window.height, window.width), window.stride, window.padding
    if kind == "max":
        y = on_planes(F.max_pool2d, exact, *settings, ceil_mode=window.round_up)
    else:
        y = on_planes(F.avg_pool2d, exact, *settings, window.round_up, count_include_pad=False)
    case.compare(backend.run(max_pool if kind == "max" else average_pool, x, window), y, exact)


def check_layer_norm(backend, size, **options):
    case, channels = Case(backend), size[-1]
    x, exact = case.maps(*size, mean=2)
    (gain, exact_gain), (shift, exact_shift) = case.weight(channels), case.weight(channels)
    y = F.layer_norm(exact, size[1:]) * exact_gain + exact_shift
    case.compare(backend.run(layer_norm, x, channels, gain, shift), y, exact, **options)


def check_lrn(backend, size, channels, alpha, beta, k):
    case = Case(backend)
    x, exact = case.maps(*size)
    y = on_planes(F.local_response_norm, exact, channels, alpha * channels, beta, k)
    case.compare(backend.run(lrn, x, channels, alpha, beta, k), y, exact)


def check_epilogue(backend, size, *, mean=0.0, **stages):
    case = Case(backend)
    x, exact = case.maps(*size, mean=mean)
    _check_stages(case, lambda epilogue: backend.run(finish, x, epilogue), exact, exact, **stages)


def check_conv(backend, size, shape, *, bias=True, **stages):
    """`size` is the input's batch, height and width."""
    case, window = Case(backend), shape.window
    x, exact = case.maps(*size, shape.channels)
    sites = window.output(*size[1:]) if shape.local else ()
    taps = window.height, window.width, shape.channels // shape.groups
    axes = (-4, -1) if shape.groups == 1 else (-4,)
    std = torch.Size(taps).numel() ** -0.5
    weight, filters = case.weight(*sites, shape.filters, *taps, axes=axes, std=std)
    biases, offsets = case.weight(*sites, shape.filters, std=0.5) if bias else (None, 0)
    framed = F.pad(exact, (0, 0, *[window.padding, window.padding_after] * 2))
    if shape.local:
        patches = framed.unfold(1, window.height, window.stride)
        patches = patches.unfold(2, window.width, window.stride)
        z = torch.einsum("nyxcij,yxfijc->nyxf", patches, filters)
    else:
        planes = filters.permute(0, 3, 1, 2)
        z = on_planes(F.conv2d, framed, planes, stride=window.stride, groups=shape.groups)

    def run(epilogue):
        return backend.run(conv, x, weight, biases, shape, epilogue)

    _check_stages(case, run, exact, z + offsets, **stages)


def _check_stages(
    case, run, x, z, *, norm=None, residual=False, activation="none", pool=False, **options
):
    """`norm` is "batch" or "running"."""
    channels, y = z.shape[-1], z
    scaling = skip = exact_skip = slope = None
    if norm:
        gain, exact_gain = case.weight(channels, mean=1, std=0.25)
        shift, exact_shift = case.weight(channels, std=0.5)
        running = case.normal(channels, std=0.5), case.normal(channels).abs() + 0.5
        stored = [case.placed(each, dtype=torch.float32) for each in running]
        scaling = BatchNorm(gain, shift, *stored, training=norm == "batch")
        y = on_planes(F.batch_norm, y, *running, exact_gain, exact_shift, scaling.training)
    if residual:
        skip, exact_skip = case.maps(*z.shape)
        y = y + exact_skip
    if activation == "prelu":  # some slopes are negative, which changes a pool's winner
        slope, exact_slope = case.weight(channels, mean=0.25, std=0.25)
        y = on_planes(F.prelu, y, exact_slope)
    elif activation != "none":
        y = getattr(F, activation)(y)
    if pool:
        y = on_planes(F.max_pool2d, y, 2)

    epilogue = Epilogue(scaling, skip, activation, slope, pool)
    ignore = undecided(case.padded(z), epilogue, case.backend.dtype)[..., :channels]
    output = run(epilogue)
    if norm:
        case.close(scaling.mean, running[0], "the running mean")
        case.close(scaling.variance, running[1], "the running variance")
    if norm == "running":
        case.close(output.y, y, "y")
    else:
        case.compare(output, y, x, exact_skip, ignore=ignore, **options)
