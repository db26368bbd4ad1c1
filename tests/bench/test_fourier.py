"""The CPU's Fourier convolution, against torch in float64."""

import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from torch.nn import functional

from bangforbuck.kernels.conv import aten, fourier
from bangforbuck.kernels.epilogue.stages import Epilogue
from bangforbuck.kernels.geometry import Convolution, Window
from bangforbuck.kernels.tensors import Weight

small = st.integers(1, 5)


def assert_right(conv, batch, height, width, shape):
    random, window = torch.Generator().manual_seed(0), shape.window
    sizes = (shape.filters, window.height, window.width, shape.channels), (shape.filters,)
    values = [
        torch.randn(size, generator=random)
        for size in ((batch, height, width, shape.channels), *sizes)
    ]
    weight, bias = (Weight(each, each, torch.full_like(each, torch.nan)) for each in values[1:])
    y, backward = conv(values[0], weight, bias, shape)
    dy = torch.randn(y.shape, generator=random)
    found = y, backward(dy, True).x, weight.grad, bias.grad

    x, w, b = (each.double().requires_grad_() for each in values)
    framed = functional.pad(x.permute(0, 3, 1, 2), (window.padding, window.padding_after) * 2)
    exact = functional.conv2d(framed, w.permute(0, 3, 1, 2), b, window.stride).permute(0, 2, 3, 1)
    exact.backward(dy.double())
    for ours, theirs in zip(found, (exact, x.grad, w.grad, b.grad), strict=True):
        assert ours.is_contiguous()
        assert ours.shape == theirs.shape
        assert (ours - theirs).abs().max() < 2e-6 * max(theirs.abs().max(), 4)


@settings(max_examples=60)
@given(
    st.tuples(small, st.integers(1, 13), st.integers(1, 13), small, small),
    st.tuples(st.integers(1, 7), st.integers(1, 7), st.integers(1, 3), st.integers(0, 4)),
    st.booleans(),
)
def test_any_shape(sizes, window, overhang):
    batch, height, width, channels, filters = sizes
    window = Window(*window, padding_after=window[-1] + overhang)
    assume(min(window.output(height, width)) > 0)
    assert_right(fourier.conv, batch, height, width, Convolution(window, channels, filters))


def test_a_wide_layer_takes_this_way(monkeypatch):
    monkeypatch.delattr(aten, "_sliding")
    shape = Convolution(Window(5, 5, 1, 2, 2), 64, 64)
    assert_right(lambda *given: aten.conv(*given, Epilogue()), 32, 8, 8, shape)


@pytest.mark.parametrize(
    ("size", "dtype", "shape"),
    [
        ((64, 8, 8, 64), torch.bfloat16, Convolution(Window(5, 5, 1, 2, 2), 64, 64)),
        ((64, 8, 8, 64), torch.float64, Convolution(Window(5, 5, 1, 2, 2), 64, 64)),
        ((64, 8, 8, 64), torch.float32, Convolution(Window(5, 5, 1, 2, 2), 64, 64, groups=2)),
        ((1, 8, 8, 64), torch.float32, Convolution(Window(5, 5, 1, 2, 2), 64, 64)),
        ((64, 24, 24, 3), torch.float32, Convolution(Window(5, 5), 3, 64)),
        ((64, 56, 56, 512), torch.float32, Convolution(Window(7, 7), 512, 512)),
    ],
    ids=["bf16", "float64", "groups", "one image", "few channels", "too much memory"],
)
def test_other_layers_slide(size, dtype, shape):
    assert not fourier.pays(torch.empty((), dtype=dtype).expand(size), shape)
