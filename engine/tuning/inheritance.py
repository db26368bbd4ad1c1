"""Starting a network from a trained relative: pruned, grown, or with convolutions factorised.

Layers are matched by name. A convolution named NAME may have a depthwise layer NAME-taps before it.
"""

import numpy as np
from numpy.typing import NDArray

from bangforbuck.engine.data.dataset import Indices
from bangforbuck.engine.graph import INPUT, Graph
from bangforbuck.engine.initial import Arrays
from bangforbuck.engine.layers.filters import Conv, Dense, Depthwise
from bangforbuck.engine.layers.normalisation import BatchNorm
from bangforbuck.engine.model import Model
from bangforbuck.engine.tuning.space import TAPS

Array = NDArray[np.float32]
NEW_CHANNEL = 0.5  # the size of a new channel's weights, beside the trained ones
NEW_READER = 0.1  # likewise of the weights by which trained channels read a new one
NEW_BLOCK_GAIN = 0.1  # so that a new residual block starts out doing next to nothing


def inherit(parent: Model, fresh: Model) -> Arrays:
    """`fresh` has the new layers, and the weights to use where the parent has none."""
    if _shapes(parent) == _shapes(fresh):
        return parent.weights
    streams = _streams(parent.graph)
    orders = _channels_by_worth(parent, streams)
    weights = dict(fresh.weights)
    for node in fresh.graph.nodes.values():
        name, old = node.name, parent.graph.nodes.get(node.name)
        if old is None and isinstance(node.layer, BatchNorm):
            weights[f"{name}.weight"] = weights[f"{name}.weight"] * NEW_BLOCK_GAIN
        if old is None or isinstance(node.layer, Depthwise):
            continue
        outputs = orders.get(streams[name], np.arange(old.output.channels))[: node.output.channels]
        for role in node.parameters.keys() & old.parameters.keys():
            if (key := f"{name}.{role}") in weights and weights[key].ndim == 1:
                weights[key] = weights[key].copy()
                weights[key][: len(outputs)] = parent.weights[key][outputs]
        if isinstance(node.layer, Conv | Dense):
            inputs = orders.get(streams[old.sources[0]], np.arange(old.input.channels))
            trained = _whole_filters(parent.weights, name)[outputs]
            if isinstance(node.layer, Dense) and node.input[:2] != old.input[:2]:
                spread = trained.sum((1, 2), keepdims=True) / (node.input.height * node.input.width)
                trained = np.tile(spread, (1, *node.input[:2], 1))
            filters = _fitted(trained[..., inputs[: node.input.channels]], fresh.weights, name)
            separable = f"{name}{TAPS}.weight" in weights
            weights |= _factorised(filters, name) if separable else {f"{name}.weight": filters}
    return {name: np.ascontiguousarray(array, np.float32) for name, array in weights.items()}


def _shapes(model: Model) -> dict[str, tuple[int, ...]]:
    return {name: array.shape for name, array in model.weights.items()}


def _streams(graph: Graph) -> dict[str, str]:
    """For each map, the layer that made its channels. Maps that are added share one."""
    streams = {INPUT: INPUT}
    for node in graph.nodes.values():
        if isinstance(node.layer, Conv | Dense):
            streams[node.name] = node.name
            continue
        merged, stream = {streams[source] for source in node.sources}, streams[node.sources[-1]]
        streams = {name: stream if old in merged else old for name, old in streams.items()}
        streams[node.name] = stream
    return streams


def _channels_by_worth(model: Model, streams: dict[str, str]) -> dict[str, Indices]:
    """A channel is worth how strongly it is written, times how strongly it is read."""
    written: dict[str, Array] = {}
    read: dict[str, Array] = {}
    for node in model.graph.nodes.values():
        if isinstance(node.layer, BatchNorm):
            stream = streams[node.name]
            written[stream] = written.get(stream, 0) + model.weights[f"{node.name}.weight"] ** 2
        elif isinstance(node.layer, Conv | Dense):
            stream = streams[node.sources[0]]
            energy = np.square(_whole_filters(model.weights, node.name)).sum((0, 1, 2))
            read[stream] = read.get(stream, 0) + energy / energy.mean()
    return {s: np.argsort(-written[s] * read[s], kind="stable") for s in written.keys() & read}


def _whole_filters(weights: Arrays, name: str) -> Array:
    """(outputs, height, width, inputs), with the depthwise layer before it multiplied in."""
    filters, taps = weights[f"{name}.weight"], weights.get(f"{name}{TAPS}.weight")
    return filters if taps is None else filters * taps.transpose(3, 1, 2, 0)


def _fitted(trained: Array, fresh: Arrays, name: str) -> Array:
    """Centre trained filters in the new window, and fill the channels that they lack."""
    filters = _whole_filters(fresh, name)
    filters = filters * (NEW_CHANNEL * trained.std() / filters.std())
    outputs, inputs = len(trained), trained.shape[-1]
    filters[:outputs] *= NEW_READER
    filters[:outputs, ..., :inputs] = 0
    height, width = np.minimum(trained.shape[1:3], filters.shape[1:3])

    def middle(array: Array) -> Array:
        top, left = (array.shape[1] - height) // 2, (array.shape[2] - width) // 2
        return array[:outputs, top : top + height, left : left + width, :inputs]

    middle(filters)[:] = middle(trained)
    return np.asarray(filters)


def _factorised(filters: Array, name: str) -> Arrays:
    """The nearest separable pair. It is exact for filters that came from one."""
    outputs, height, width, inputs = filters.shape
    by_input = filters.reshape(outputs, -1, inputs).transpose(2, 0, 1)
    mixes, strengths, taps = np.linalg.svd(by_input, full_matrices=False)
    scale = np.sqrt(strengths[:, :1])
    return {
        f"{name}{TAPS}.weight": (taps[:, 0] * scale).reshape(inputs, height, width, 1),
        f"{name}.weight": (mixes[:, :, 0] * scale).T.reshape(outputs, 1, 1, inputs),
    }
