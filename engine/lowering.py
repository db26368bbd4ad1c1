"""Grouping a graph's nodes into fused operations."""

from dataclasses import dataclass

from bangforbuck.engine.graph import Graph, Node
from bangforbuck.engine.layers.elementwise import Activate, Add, Average
from bangforbuck.engine.layers.filters import Filters
from bangforbuck.engine.layers.normalisation import BatchNorm
from bangforbuck.engine.layers.pooling import MaxPool
from bangforbuck.kernels.geometry import Window

STAGES = (Filters, BatchNorm, Add, Activate, MaxPool)


@dataclass(frozen=True)
class Fused:
    """A convolution, its epilogue, or both: a chain whose inner maps nothing else reads."""

    name: str  # of the last node
    source: str
    skip: str | None
    filters: Node | None
    norm: Node | None
    activation: Node | None
    pool: bool


def lower(graph: Graph, fuse: bool = True) -> list[Fused | Node]:
    """The operations in an order in which they can run. Averaging columns is the caller's."""
    operations: dict[str, Fused | Node] = {}
    taken: set[Node] = set()
    for node in graph.nodes.values():
        if node in taken or isinstance(node.layer, Average):
            continue
        if _stage(node) < 0 or isinstance(node.layer, MaxPool):
            operations[node.name] = node
            continue
        chain = [node]
        while fuse and (reader := graph.only_reader(chain[-1].name)):
            if reader in taken or _stage(reader) <= _stage(chain[-1]):
                break
            chain.append(reader)
        taken.update(chain)
        operations[chain[-1].name] = _fuse(chain)
    # A chain runs in its last node's turn, by when the map that it adds is ready.
    return [operations[name] for name in graph.nodes if name in operations]


def _stage(node: Node) -> int:
    if isinstance(node.layer, MaxPool) and node.layer.window != Window(2, 2, stride=2):
        return -1
    return next((place for place, kind in enumerate(STAGES) if isinstance(node.layer, kind)), -1)


def _fuse(chain: list[Node]) -> Fused:
    by_stage = {_stage(node): node for node in chain}
    filters, norm, add, activation, pool = map(by_stage.get, range(len(STAGES)))
    skip = None
    if add:
        inner = {node.name for node in chain}
        skip = next(source for source in reversed(add.sources) if source not in inner)
    return Fused(chain[-1].name, chain[0].sources[0], skip, filters, norm, activation, bool(pool))
