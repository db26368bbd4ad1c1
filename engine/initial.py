"""Fresh weights. They depend on the seed and each tensor's name alone, never on the backend."""

import zlib
from math import prod, sqrt

import numpy as np
from numpy.typing import NDArray

from bangforbuck.engine.graph import Graph
from bangforbuck.engine.layers.base import Parameter

Arrays = dict[str, NDArray[np.float32]]


def initial_weights(graph: Graph, seed: int) -> Arrays:
    return {
        name: _draw(parameter, graph.spec.train.init, [seed, zlib.crc32(name.encode())])
        for name, parameter in graph.parameters.items()
    }


def _draw(parameter: Parameter, init: str | float, entropy: list[int]) -> NDArray[np.float32]:
    if parameter.kind != "filters":
        return np.full(parameter.shape, parameter.fill, np.float32)
    rng = np.random.default_rng(entropy)
    fan_in, fan_out = prod(parameter.shape[-3:]), prod(parameter.shape[-4:-1])
    init = parameter.std or init
    if init in ("uniform", "xavier"):
        bound = sqrt(1 / fan_in if init == "uniform" else 6 / (fan_in + fan_out))
        return (rng.random(parameter.shape, np.float32) * 2 - 1) * np.float32(bound)
    std = sqrt(2 / fan_in) if init == "he" else float(init)
    return rng.standard_normal(parameter.shape, np.float32) * np.float32(std)
