"""A graph with its weights, ready to run on a backend."""

from collections.abc import Callable

from bangforbuck.engine.graph import INPUT, Graph, Node
from bangforbuck.engine.host_memory import keep_freed_memory
from bangforbuck.engine.initial import Arrays
from bangforbuck.engine.layers.elementwise import Activate
from bangforbuck.engine.layers.filters import Filters
from bangforbuck.engine.lowering import Fused, lower
from bangforbuck.engine.parameters import Parameters
from bangforbuck.engine.tensor import Tape, Tensor
from bangforbuck.kernels.backend import Backend
from bangforbuck.kernels.conv import conv
from bangforbuck.kernels.epilogue import finish
from bangforbuck.kernels.epilogue.stages import BatchNorm, Epilogue
from bangforbuck.kernels.geometry import Activation
from bangforbuck.kernels.tensors import Weight

Bound = Callable[[Tape, dict[str, Tensor]], Tensor]


class Network:
    def __init__(self, graph: Graph, backend: Backend, weights: Arrays, fuse: bool = True) -> None:
        if backend.device.type == "cpu":
            keep_freed_memory()
        self.graph = graph
        self.backend = backend
        self.parameters = Parameters(graph, backend)
        self.parameters.write(weights)
        self._operations = {
            each.name: self._bind_fused(each) if isinstance(each, Fused) else self._bind(each)
            for each in lower(graph, fuse)
        }

    def __len__(self) -> int:
        """Its operations, once fused."""
        return len(self._operations)

    def __call__(self, tape: Tape, x: Tensor) -> list[Tensor]:
        """The logits of each column."""
        maps = {INPUT: x}
        for name, operation in self._operations.items():
            maps[name] = operation(tape, maps)
        return [maps[name] for name in self.graph.heads]

    def _weights(self, node: Node | None) -> dict[str, Weight]:
        if node is None:
            return {}
        return {role: self.parameters.weights[f"{node.owner}.{role}"] for role in node.parameters}

    def _bind(self, node: Node) -> Bound:
        weights = self._weights(node)
        return lambda tape, maps: node.layer.apply(tape, maps[node.sources[0]], node.input, weights)

    def _bind_fused(self, fused: Fused) -> Bound:
        filters, norm = self._weights(fused.filters), self._weights(fused.norm)
        slope = self._weights(fused.activation).get("weight")
        activation: Activation = "none"
        if fused.activation and isinstance(fused.activation.layer, Activate):
            activation = fused.activation.layer.function
        shape = None
        if fused.filters and isinstance(fused.filters.layer, Filters):
            shape = fused.filters.layer.convolution(fused.filters.input)

        def run(tape: Tape, maps: dict[str, Tensor]) -> Tensor:
            x, skip = maps[fused.source], maps[fused.skip] if fused.skip else None
            epilogue = Epilogue(
                _batch_norm(norm, tape.training) if norm else None,
                skip.data if skip else None,
                activation,
                slope,
                fused.pool,
            )
            if shape is None:
                output = self.backend.run(finish, x.data, epilogue)
                return tape.record(output, x, skip, learns=bool(norm or slope))
            weight, bias = filters["weight"], filters.get("bias")
            output = self.backend.run(conv, x.data, weight, bias, shape, epilogue)
            return tape.record(output, x, skip, channels=shape.filters, learns=True)

        return run


def _batch_norm(weights: dict[str, Weight], training: bool) -> BatchNorm:
    mean, variance = weights["running_mean"].value, weights["running_var"].value
    return BatchNorm(weights["weight"], weights["bias"], mean, variance, training)
