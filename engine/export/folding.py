"""Folding batch norm into the weights beside it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from bangforbuck.engine.counts import folded_norms
from bangforbuck.engine.graph import Graph
from bangforbuck.engine.initial import Arrays
from bangforbuck.engine.layers.filters import Filters
from bangforbuck.kernels.epilogue.stages import NORM_EPSILON


def fold(graph: Graph, weights: Arrays) -> dict[str, Arrays]:
    """Each node's weights by role, leaving out the batch norms that were folded away."""
    by_node = {
        node.name: {role: weights[f"{node.owner}.{role}"] for role in node.parameters}
        for node in graph.nodes.values()
    }
    for name, host in folded_norms(graph).items():
        assert isinstance(host.layer, Filters)
        norm, own = by_node.pop(name), by_node[host.name]
        gain = norm["weight"] / np.sqrt(norm["running_var"].astype(np.float64) + NORM_EPSILON)
        shift = norm["bias"] - norm["running_mean"] * gain
        weight: NDArray[Any] = own["weight"]  # (..., filters, height, width, channels of a group)
        bias = own.get("bias", np.zeros(host.layer.bias_shape(host.input)))
        if host.name in graph.nodes[name].sources:
            weight, bias = weight * gain[:, None, None, None], bias * gain + shift
        else:
            conv = host.layer.convolution(host.input)
            by_group = np.stack([gain, shift]).reshape(2, conv.groups, 1, 1, -1)
            gains, shifts = by_group.repeat(conv.filters // conv.groups, axis=1)
            weight, bias = weight * gains, bias + (weight * shifts).sum((-3, -2, -1))
        own.update(weight=weight.astype(np.float32), bias=bias.astype(np.float32))
    return by_node
