"""Each layer as ONNX operators. A layer that is not listed goes through its `to_torch` module."""

from dataclasses import dataclass
from functools import singledispatch
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from bangforbuck.engine.export.builder import Builder
from bangforbuck.engine.graph import Node
from bangforbuck.engine.initial import Arrays
from bangforbuck.engine.layers.base import Layer
from bangforbuck.engine.layers.elementwise import Activate, Add, Dropout
from bangforbuck.engine.layers.filters import Filters
from bangforbuck.engine.layers.normalisation import BatchNorm, LayerNorm, ResponseNorm
from bangforbuck.engine.layers.pooling import AveragePool, GlobalPool, MaxPool
from bangforbuck.kernels.epilogue.stages import NORM_EPSILON
from bangforbuck.kernels.geometry import Window


@dataclass(frozen=True)
class Site:
    """One use of a layer."""

    node: Node
    inputs: list[str]
    weights: Arrays
    shared: bool  # another node has the same weights

    def stored(self, g: Builder, role: str, values: NDArray[Any] | None = None) -> str:
        values = self.weights[role] if values is None else values
        return g.constant(values, f"{self.node.owner}.{role}")

    def by_channel(self, g: Builder, role: str, x: str) -> str:
        shape = (-1,) if g.is_rows(x) else (-1, 1, 1)
        return self.stored(g, role, self.weights[role].reshape(shape))


@singledispatch
def translate(layer: Layer, g: Builder, site: Site) -> str:
    """Add the layer's operators to `g`, and return the name of its output."""
    from bangforbuck.engine.export.traced import trace

    return trace(g, site.node, [g.as_map(x) for x in site.inputs], site.weights)


@translate.register
def _filters(layer: Filters, g: Builder, site: Site) -> str:
    conv, x = layer.convolution(site.node.input), site.inputs[0]
    window, weight = conv.window, site.weights["weight"]
    if conv.local:
        return _locally_connected(window, g, site)
    weight = weight.transpose(0, 3, 1, 2)
    # A quantised bias has its input's scale, so one that is shared must stay outside the Conv.
    has_bias = "bias" in site.weights
    bias = [site.stored(g, "bias")] if has_bias and not site.shared else []
    whole_map = (window.height, window.width) == site.node.input[:2] and not window.padding_after
    if whole_map and conv.groups == 1 and not site.shared:
        matrix = site.stored(g, "weight", weight.reshape(conv.filters, -1))
        return g.op("Gemm", g.as_rows(x), matrix, *bias, transB=1)
    y = g.op(
        "Conv", g.as_map(x), site.stored(g, "weight", weight), *bias, group=conv.groups,
        **_sliding(window, window.padding_after, window.padding_after),
    )  # fmt: skip
    return g.op("Add", y, site.by_channel(g, "bias", y)) if has_bias and site.shared else y


def _locally_connected(window: Window, g: Builder, site: Site) -> str:
    """Gather the patches, and give each its own group of a 1×1 convolution."""
    (height, width, channels), output = site.node.input, site.node.output
    before, after, positions = window.padding, window.padding_after, output.height * output.width
    x = g.op("Transpose", g.as_map(site.inputs[0]), perm=[0, 2, 3, 1])
    if after:
        x = g.op("Pad", x, [0, before, before, 0, 0, after, after, 0])
    height, width = height + before + after, width + before + after
    places = np.arange(height * width).reshape(height, width)
    windows = sliding_window_view(places, (window.height, window.width))
    taps = windows[:: window.stride, :: window.stride].ravel()
    x = g.op("Gather", g.op("Reshape", x, [0, -1, channels]), taps, axis=1)
    weight = site.stored(g, "weight", site.weights["weight"].reshape(output.size, -1, 1, 1))
    bias = site.stored(g, "bias", site.weights["bias"].ravel()) if "bias" in site.weights else None
    inside = [bias] if bias and not site.shared else []
    x = g.op("Reshape", x, [0, -1, 1, 1])
    y = g.op("Conv", x, weight, *inside, group=positions, kernel_shape=[1, 1])
    if bias and site.shared:
        y = g.op("Add", g.op("Reshape", y, [0, -1]), bias)
    return g.op("Transpose", g.op("Reshape", y, [0, *output]), perm=[0, 3, 1, 2])


def _sliding(window: Window, below: int, right: int) -> dict[str, Any]:
    return {
        "kernel_shape": [window.height, window.width],
        "strides": [window.stride] * 2,
        "pads": [window.padding, window.padding, below, right],
    }


@translate.register
def _pool(layer: MaxPool | AveragePool, g: Builder, site: Site) -> str:
    """Runtimes disagree about `ceil_mode`, so the overhang is spelled out as padding."""
    window, sides = layer.window, zip(site.node.input[:2], site.node.output[:2], strict=True)
    below, right = (
        max(0, (after - 1) * window.stride + layer.size - window.padding - before)
        for before, after in sides
    )
    kind = "MaxPool" if isinstance(layer, MaxPool) else "AveragePool"
    return g.op(kind, g.as_map(site.inputs[0]), **_sliding(window, below, right))


@translate.register
def _global_pool(layer: GlobalPool, g: Builder, site: Site) -> str:
    return g.op("GlobalAveragePool", g.as_map(site.inputs[0]))


@translate.register
def _activate(layer: Activate, g: Builder, site: Site) -> str:
    x = site.inputs[0]
    match layer.function:
        case "none":
            return x
        case "relu":
            return g.op("Relu", x)
        case "prelu":
            return g.op("PRelu", x, site.by_channel(g, "weight", x))
        case "silu":
            return g.op("Mul", x, g.op("Sigmoid", x))
        case "gelu":
            gate = g.op("Add", g.op("Erf", g.op("Div", x, 2**0.5)), 1.0)
            return g.op("Mul", g.op("Mul", x, gate), 0.5)
    return translate.dispatch(Layer)(layer, g, site)


@translate.register
def _dropout(layer: Dropout, g: Builder, site: Site) -> str:
    return site.inputs[0]


@translate.register
def _add(layer: Add, g: Builder, site: Site) -> str:
    return g.op("Add", *map(g.as_map, site.inputs))


@translate.register
def _batch_norm(layer: BatchNorm, g: Builder, site: Site) -> str:
    stored = (site.stored(g, role) for role in ("weight", "bias", "running_mean", "running_var"))
    return g.op("BatchNormalization", g.as_map(site.inputs[0]), *stored, epsilon=NORM_EPSILON)


@translate.register
def _layer_norm(layer: LayerNorm, g: Builder, site: Site) -> str:
    """Spelled out, since few runtimes let LayerNormalization have one gain a channel."""
    x, axes = g.as_map(site.inputs[0]), [1, 2, 3]
    centred = g.op("Sub", x, g.op("ReduceMean", x, axes=axes))
    variance = g.op("ReduceMean", g.op("Mul", centred, centred), axes=axes)
    unit = g.op("Div", centred, g.op("Sqrt", g.op("Add", variance, NORM_EPSILON)))
    scaled = g.op("Mul", unit, site.by_channel(g, "weight", x))
    return g.op("Add", scaled, site.by_channel(g, "bias", x))


@translate.register
def _response_norm(layer: ResponseNorm, g: Builder, site: Site) -> str:
    alpha = max(layer.alpha * layer.size, 1e-30)  # onnxruntime refuses 0
    settings = {"alpha": float(alpha), "beta": float(layer.beta), "bias": float(layer.k)}
    return g.op("LRN", g.as_map(site.inputs[0]), size=layer.size, **settings)
