"""The operations other than convolution that have a gradient."""

import pytest
import torch
import torch.nn.functional as F

from bangforbuck.kernels import tiles
from bangforbuck.kernels.dropout import dropout
from bangforbuck.kernels.geometry import Window
from bangforbuck.kernels.loss import cross_entropy
from bangforbuck.kernels.pool import max_pool
from bangforbuck.kernels.tensors import Control
from tests.kernels.backends import EXACT, NATIVE
from tests.kernels.reference import (
    Case,
    assert_close,
    check_layer_norm,
    check_lrn,
    check_pool,
    on_planes,
)

WINDOWS = {
    "2×2": Window(2, 2, 2),
    "overlapping": Window(3, 3, 2),
    "rounded up": Window(3, 3, 2, round_up=True),
    "padded and rounded up": Window(2, 2, 2, 1, 1, round_up=True),
    "with gaps": Window(2, 2, 3),
    "large": Window(7, 7, 2, 3, 3),
    "global": Window(10, 7),
}


def controls_on(backend, **values):
    controls = torch.zeros(len(Control), device=backend.control_device)
    for name, value in values.items():
        controls[Control[name.upper()]] = value
    return controls


@pytest.mark.parametrize("kind", ["max", "average"])
@pytest.mark.parametrize("window", WINDOWS)
def test_pools(backend, kind, window):
    check_pool(backend, (3, 10, 7, 5), WINDOWS[window], kind)


@pytest.mark.parametrize("window", ["overlapping", "large"])
def test_the_first_of_a_tie_wins(backend, window):
    case, window = Case(backend), WINDOWS[window]
    exact = (-case.normal(2, 10, 7, 3).abs().ceil()).requires_grad_()  # padding would beat these
    y = on_planes(F.max_pool2d, exact, window.height, window.stride, window.padding)
    case.compare(backend.run(max_pool, case.placed(exact), window), y, exact)


@pytest.mark.parametrize("channels", [1, 3, 5, 12])
def test_norms(backend, channels):
    check_layer_norm(backend, (3, 5, 7, channels))
    check_layer_norm(backend, (3, 5, 7, channels), want_dx=False, times=2)
    check_lrn(backend, (3, 5, 7, channels), 5, 0.3, 0.75, 2)


@pytest.mark.parametrize("channels", [3, 5, 12, 24, 69])
@pytest.mark.parametrize("backend", [EXACT, *NATIVE], indirect=True)
def test_every_tile(backend, card_tiles, channels):
    size = (2, tiles.map_tile(backend.padded(channels)).M // 7 + 1, 7, channels)
    check_layer_norm(backend, size)
    check_lrn(backend, size, 3, 1, 0.5, 1)
    check_pool(backend, size, Window(2, 2, 1, 1, 1), "max")
    check_pool(backend, size, Window(5, 7, 2), "average")
    check_pool(backend, size, Window(5, 7, 2), "max")


def dropped(backend, shape, seed=5, salt=1):
    """Which numbers a rate of 0.3 drops."""
    ones, controls = Case(backend).placed(torch.ones(shape)), controls_on(backend, seed=seed)
    return backend.run(dropout, ones, shape[-1], 0.3, salt, controls).y[..., : shape[-1]].cpu() == 0


def hashed(place, seed, salt):
    """The mask's definition, in Python's own integers."""
    place = (place * 0x21F0AAAD + salt * 0x735A2D97 + seed) % 2**32
    place = (place ^ place >> 16) * 0x21F0AAAD % 2**32
    place = (place ^ place >> 15) * 0x735A2D97 % 2**32
    return (place >> 8) / 2**24


@pytest.mark.parametrize("channels", [1, 5, 69])
def test_dropout(backend, card_tiles, channels):
    case, seed = Case(backend), 2**24 - 1
    x, exact = case.maps(3, 5, 7, channels)
    kept = torch.tensor([hashed(place, seed, 2) >= 0.3 for place in range(exact.numel())])
    output = backend.run(dropout, x, channels, 0.3, 2, controls_on(backend, seed=seed))
    case.compare(output, exact * kept.view(exact.shape) / 0.7, exact)


def test_dropout_masks_are_independent_across_steps_layers_and_places(backend):
    shape = (8, 16, 16, 12)
    mask = dropped(backend, shape)
    assert mask.float().mean() == pytest.approx(0.3, abs=0.01)
    for other in (dropped(backend, shape, seed=6), dropped(backend, shape, salt=2), mask.roll(1)):
        assert (mask & other).float().mean() == pytest.approx(0.09, abs=0.01)


@pytest.mark.parametrize(("batch", "classes"), [(1, 2), (67, 10), (19, 69), (6, 1000)])
@pytest.mark.parametrize(("smoothing", "mix"), [(0, 0), (0.1, 0.25)])
def test_loss(backend, batch, classes, smoothing, mix):
    case = Case(backend)
    exact = (case.normal(batch, 1, 1, classes, std=3).round() - 40).requires_grad_()  # with ties
    scores = exact.flatten(1)
    labels = torch.arange(batch) * 7 % classes
    labels[1::2] = scores.argmax(1)[1::2]
    loss = sum(
        share * F.cross_entropy(scores, targets, label_smoothing=smoothing)
        for share, targets in ((1 - mix, labels), (mix, labels.flip(0)))
    )
    loss.backward()
    totals, controls = (
        torch.tensor([2.0, 3.0], device=backend.device),
        controls_on(backend, mix=mix),
    )
    given = case.placed(exact), classes, labels.to(backend.device, torch.int32), smoothing
    case.close(backend.run(cross_entropy, *given, controls, totals), exact.grad, "gradient")
    assert_close(totals[0], 2 + loss, torch.float32)
    assert_close(totals[1], 3 + (scores.argmax(1) == labels).double().mean(), torch.float32)
