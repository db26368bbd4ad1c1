"""Every distinct layer of the zoo against float64, with fewer pixels and channels."""

from dataclasses import replace
from functools import partial

import pytest

from bangforbuck.engine.graph import Graph
from bangforbuck.engine.layers.elementwise import Dropout
from bangforbuck.engine.layers.normalisation import LayerNorm, ResponseNorm
from bangforbuck.engine.layers.pooling import GlobalPool, MaxPool, Pool
from bangforbuck.engine.lowering import Fused, lower
from bangforbuck.kernels.geometry import Window
from tests.kernels import reference
from tests.kernels.backends import HALF, NATIVE, TORCH
from tests.kernels.steps import ZOO, spec_named

BATCH = 3


def fewer(channels, groups=1):
    """With the same remainder by 8 in each group."""
    each = channels // groups
    return groups * min(each, 16 + each % 8)


def smaller(shape, window):
    """Room for three positions, and the same pixels left over."""
    return tuple(
        min(side, size + 2 * window.stride + (side - size) % (2 * window.stride))
        for side, size in zip(shape[:2], (window.height, window.width), strict=True)
    )


def fused_check(fused):
    stages = {
        "norm": fused.norm and "batch",
        "residual": bool(fused.skip),
        "activation": fused.activation.layer.function if fused.activation else "none",
        "pool": fused.pool,
    }
    if not (node := fused.filters):
        size = (BATCH, 4, 5, 12)
        return partial(reference.check_epilogue, size=size, **stages)
    shape = node.layer.convolution(node.input)
    size = (BATCH, *smaller(node.input, shape.window))
    counts = (fewer(count, shape.groups) for count in (shape.channels, shape.filters))
    shape = replace(shape, **dict(zip(("channels", "filters"), counts, strict=True)))
    if shape.local:
        size = (BATCH, 3, 3)
    return partial(reference.check_conv, size=size, shape=shape, bias=node.layer.has_bias, **stages)


def node_check(node):
    layer, channels = node.layer, fewer(node.input.channels)
    if isinstance(layer, Pool | GlobalPool):
        window = layer.window if isinstance(layer, Pool) else Window(*node.input[:2])
        size = (BATCH, *smaller(node.input, window), channels)
        kind = "max" if isinstance(layer, MaxPool) else "average"
        return partial(reference.check_pool, size=size, window=window, kind=kind)
    size = (BATCH, 5, 7, channels)
    if isinstance(layer, LayerNorm):
        return partial(reference.check_layer_norm, size=size)
    assert isinstance(layer, ResponseNorm), f"say here how to check a {layer.type} layer"
    constants = {"channels": layer.size, "alpha": layer.alpha, "beta": layer.beta, "k": layer.k}
    return partial(reference.check_lrn, size=size, **constants)


def distinct_checks():
    """Dropout has no shape to speak of, and is left to its own test."""
    checks = {}
    for name in ZOO:
        for step in lower(Graph(spec_named(name))):
            if isinstance(step, Fused) or not isinstance(step.layer, Dropout):
                check = fused_check(step) if isinstance(step, Fused) else node_check(step)
                checks.setdefault(repr(check), pytest.param(check, id=f"{name}.{step.name}"))
    return checks.values()


@pytest.mark.parametrize("check", distinct_checks())
@pytest.mark.parametrize("backend", [TORCH, HALF, *NATIVE], indirect=True)
def test_layer(backend, check):
    check(backend)
