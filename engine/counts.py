"""The size and cost of a network, counted one way everywhere."""

from collections import Counter
from math import prod

from msgspec import Struct

from bangforbuck.engine.graph import INPUT, Graph, Node
from bangforbuck.engine.layers.base import Shape
from bangforbuck.engine.layers.elementwise import Activate, Dropout
from bangforbuck.engine.layers.filters import Filters
from bangforbuck.engine.layers.normalisation import BatchNorm


class LayerCounts(Struct):
    name: str
    type: str
    output: Shape
    parameters: int = 0
    trainable: int = 0
    macs: int = 0


class Counts(Struct):
    parameters: int  # stored once deployed: batch norm folded, shared weights once
    trainable: int
    macs: int  # of one crop
    macs_per_prediction: int  # of all its crops
    peak_activations: int  # the most int8 bytes of maps that are alive at once
    layers: list[LayerCounts]


def count(graph: Graph) -> Counts:
    hosts = folded_norms(graph)
    rows: dict[str, LayerCounts] = {}
    for node in graph.nodes.values():
        name = node.layer_name
        row = rows.setdefault(name, LayerCounts(name, node.layer.type, node.output))
        row.macs += node.layer.macs(node.input)
        if node.owner != node.name:
            continue
        trained = sum(prod(p.shape) for p in node.parameters.values() if p.kind != "statistic")
        row.trainable += trained
        row.parameters += 0 if node.name in hosts else trained
        if isinstance(node.layer, Filters) and node in hosts.values() and not node.layer.has_bias:
            row.parameters += prod(node.layer.bias_shape(node.input))
    layers = list(rows.values())
    macs = sum(row.macs for row in layers)
    return Counts(
        parameters=sum(row.parameters for row in layers),
        trainable=sum(row.trainable for row in layers),
        macs=macs,
        macs_per_prediction=macs * len(graph.spec.input.crops()),
        peak_activations=_peak_activations(graph),
        layers=layers,
    )


def folded_norms(graph: Graph) -> dict[str, Node]:
    """For each batch norm that can be folded away, the layer before or after that takes it in."""
    uses = Counter(node.owner for node in graph.nodes.values())
    hosts = {}
    for node in graph.nodes.values():
        if not isinstance(node.layer, BatchNorm):
            continue
        before, after = graph.nodes.get(node.sources[0]), graph.only_reader(node.name)
        while after and isinstance(after.layer, Dropout):
            after = graph.only_reader(after.name)
        if (
            before
            and isinstance(before.layer, Filters)
            and uses[before.owner] == 1
            and graph.only_reader(before.name)
        ):
            hosts[node.name] = before
        elif (
            after
            and isinstance(after.layer, Filters)
            and uses[after.owner] == 1
            # Padding is added after the shift, so a bias cannot stand in for it.
            and not after.layer.convolution(after.input).window.padding_after
        ):
            hosts[node.name] = after
    return hosts


def _peak_activations(graph: Graph) -> int:
    alive = {INPUT: graph.shape(INPUT).size}
    unread = {name: len(readers) for name, readers in graph.readers.items()}
    peak = 0
    for node in graph.nodes.values():
        held = sum(alive.values())
        for source in node.sources:
            unread[source] -= 1
            if not unread[source]:
                del alive[source]
        in_place = isinstance(node.layer, Activate | BatchNorm | Dropout)
        overwrites = in_place and node.sources[0] not in alive
        peak = max(peak, held + (0 if overwrites else node.output.size))
        alive[node.name] = node.output.size
    return peak
