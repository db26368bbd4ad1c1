"""A graph as a plain torch.nn.Module: the reference in tests, and the peer in benchmarks."""

import torch
from torch import nn

from bangforbuck.engine.graph import INPUT, Graph
from bangforbuck.engine.initial import Arrays
from bangforbuck.engine.layers.elementwise import Average


def engine_view(module: nn.Module, role: str, shape: tuple[int, ...]) -> torch.Tensor:
    """A module's tensor, with its axes in the order of the engine's `shape`."""
    tensor: torch.Tensor = getattr(module, role)
    if len(shape) == 4:
        return tensor.view(shape[0], shape[3], *shape[1:3]).permute(0, 2, 3, 1)
    return tensor


class TorchNetwork(nn.Module):
    """From normalised crops (batch, channels, height, width) to logits (batch, classes)."""

    def __init__(self, graph: Graph, weights: Arrays) -> None:
        super().__init__()
        nodes = list(graph.nodes.values())
        self.names = [node.name for node in nodes]
        self.sources = [node.sources for node in nodes]
        self.heads = graph.heads
        self.averages = isinstance(graph.last.layer, Average)
        with torch.random.fork_rng(devices=[]):  # torch.nn draws weights that we overwrite
            self.layers = nn.ModuleList(node.layer.to_torch(node.input) for node in nodes)
        self._shapes = {name: parameter.shape for name, parameter in graph.parameters.items()}
        for node, module in zip(nodes, self.layers, strict=True):
            if node.owner != node.name:
                owner = self.layers[self.names.index(node.owner)]
                for role in node.parameters:
                    setattr(module, role, getattr(owner, role))
        with torch.no_grad():
            for name, tensor in self.engine_tensors().items():
                tensor.copy_(torch.from_numpy(weights[name]))

    def engine_tensors(self) -> dict[str, torch.Tensor]:
        """Views of the parameters and statistics, with the engine's names and order of axes."""
        views = {}
        for name, shape in self._shapes.items():
            node, _, role = name.rpartition(".")
            views[name] = engine_view(self.layers[self.names.index(node)], role, shape)
        return views

    def columns(self, x: torch.Tensor) -> list[torch.Tensor]:
        """The logits of each column, which training gives a loss each."""
        maps = {INPUT: x}
        for index in range(len(self.names) - self.averages):
            inputs = [maps[source] for source in self.sources[index]]
            maps[self.names[index]] = self.layers[index](*inputs)
        return [maps[name].flatten(1) for name in self.heads]

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        columns = self.columns(x)
        logits: torch.Tensor = self.layers[-1](*columns) if self.averages else columns[0]
        return logits
