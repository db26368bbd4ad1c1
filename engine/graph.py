"""A spec's layers as a graph of single operations, with shapes and parameters worked out."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from math import prod

from bangforbuck.engine.errors import UserError
from bangforbuck.engine.layers.base import Layer, Misfit, Parameter, Shape
from bangforbuck.engine.layers.elementwise import Average
from bangforbuck.engine.layers.filters import Filters
from bangforbuck.engine.layers.normalisation import BatchNorm
from bangforbuck.engine.spec import Spec

INPUT = "input"
MAX_PARAMETERS = 500_000_000
MAX_BATCH_NUMBERS = 2**31 - 1  # in any one map; kernels index with 32 bits


@dataclass(frozen=True, eq=False)
class Node:
    name: str  # a layer's, or for its further parts "conv1.norm" and "conv1.activation"
    layer: Layer
    sources: tuple[str, ...]
    input: Shape
    output: Shape
    owner: str  # the node whose parameters it uses

    @cached_property
    def parameters(self) -> dict[str, Parameter]:
        return self.layer.parameters(self.input)

    @property
    def layer_name(self) -> str:
        return self.name.partition(".")[0]


class Graph:
    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        self.nodes: dict[str, Node] = {}
        self._ends = {INPUT: INPUT}  # each layer's last part
        seen: Counter[str] = Counter()
        places = {}
        for number, layer in enumerate(spec.layers, 1):
            seen[layer.type] += 1
            name = layer.name or f"{layer.type}{seen[layer.type]}"
            places[name] = f"layer {number} ({layer.type})"
            try:
                self._add(name, layer, is_last=number == len(spec.layers))
            except Misfit as misfit:
                raise UserError(f"{places[name]}: {misfit}") from None
        self.last = next(reversed(self.nodes.values()))
        self.readers: dict[str, list[Node]] = {name: [] for name in (INPUT, *self.nodes)}
        for node in self.nodes.values():
            for source in node.sources:
                self.readers[source].append(node)
        self._check_whole(places)

    @property
    def heads(self) -> tuple[str, ...]:
        """The nodes that give logits: one, or one for each column."""
        return self.last.sources if isinstance(self.last.layer, Average) else (self.last.name,)

    @cached_property
    def parameters(self) -> dict[str, Parameter]:
        """Each stored tensor once, by its name in the weights file."""
        return {
            f"{node.name}.{role}": parameter
            for node in self.nodes.values()
            if node.owner == node.name
            for role, parameter in node.parameters.items()
        }

    def shape(self, name: str) -> Shape:
        return self.spec.input.seen if name == INPUT else self.nodes[name].output

    def only_reader(self, name: str) -> Node | None:
        return self.readers[name][0] if len(self.readers[name]) == 1 else None

    def total_stride(self) -> int | None:
        """How far a crop must move to move the output by one, if the network slides at all."""
        strides = {INPUT: 1}
        for node in self.nodes.values():
            own = node.layer.slides_by(node.input)
            if own is None or len({strides[source] for source in node.sources}) > 1:
                return None
            strides[node.name] = strides[node.sources[0]] * own
        return strides[self.last.name]

    def _add(self, name: str, layer: Layer, is_last: bool) -> None:
        if not re.fullmatch(r"[^\W\d][\w-]*", name):
            raise Misfit(f"the name {name!r} must start with a letter and have no spaces or dots")
        if name in self._ends:
            raise Misfit(f"the name {name!r} is taken; give this layer another")
        if isinstance(layer, Average) and not is_last:
            raise Misfit("columns are averaged last of all; move this layer to the end")
        wanted = layer.sources(previous=next(reversed(self._ends)))
        sources = tuple(self._ends[self._earlier(source)] for source in wanted)
        if len(shapes := {self.shape(source) for source in sources}) > 1:
            found = " and ".join(sorted(map(str, shapes)))
            raise Misfit(f"its inputs are {found}; give them one size and channel count")
        for suffix, part in layer.parts(self.spec.classes).items():
            x, own_name = self.shape(sources[0]), name + suffix
            output = part.output(x)
            self._check_batch(part, x, output)
            owner = self._owner(part, x) or own_name
            self.nodes[own_name] = Node(own_name, part, sources, x, output, owner)
            sources = (own_name,)
        self._ends[name] = sources[0]

    def _earlier(self, name: str) -> str:
        if name not in self._ends:
            raise Misfit(f"no earlier layer is named {name!r}; use one of {', '.join(self._ends)}")
        return name

    def _owner(self, layer: Layer, x: Shape) -> str | None:
        if not isinstance(layer, Filters) or not layer.share:
            return None
        other = self.nodes.get(self._earlier(layer.share))
        layout = [(each.shape, each.channel_axes) for each in layer.parameters(x).values()]
        if not other or layout != [(p.shape, p.channel_axes) for p in other.parameters.values()]:
            raise Misfit(
                f"it cannot share the weights of {layer.share!r}; give both the same size, "
                "filters, input channels and bias"
            )
        return other.owner

    def _check_batch(self, layer: Layer, x: Shape, output: Shape) -> None:
        batch = self.spec.train.batch
        if batch * max(x.size, output.size) > MAX_BATCH_NUMBERS:
            raise Misfit(
                f"a batch of {batch} of its maps passes the limit of {MAX_BATCH_NUMBERS:,} "
                "numbers; lower train.batch or the input size"
            )
        if isinstance(layer, BatchNorm) and batch * x.height * x.width == 1:
            raise Misfit("batch norm has a single value to normalise; raise train.batch")

    def _check_whole(self, places: dict[str, str]) -> None:
        for node in self.nodes.values():
            if node is not self.last and not self.readers[node.name]:
                raise UserError(
                    f"{places[node.layer_name]}: nothing reads its output; remove it, or name "
                    f"{node.layer_name!r} as a later layer's input"
                )
        if self.last.output != (1, 1, self.spec.classes):
            raise UserError(
                f"{places[self.last.layer_name]}: the network ends in {self.last.output}, not in "
                f"one score for each of {self.spec.classes} classes; end it with a dense layer "
                'whose units = "classes"'
            )
        stored = sum(prod(parameter.shape) for parameter in self.parameters.values())
        if not 0 < stored <= MAX_PARAMETERS:
            raise UserError(
                f"layers: the network has {stored:,} parameters, and must have from 1 to "
                f"{MAX_PARAMETERS:,}; change its widths, or pool before the dense layers"
            )
