"""The size and cost of any ONNX classifier, by the rule that `engine.counts` applies to specs."""

from collections import Counter
from math import prod
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import NodeProto, helper

from bangforbuck.engine.errors import UserError
from bangforbuck.engine.export.probing import probe

# The places of the weight and the bias among the inputs of operators that multiply and add.
CONVOLUTIONS = {"Conv": (1, 2), "FusedConv": (1, 2), "QLinearConv": (3, 8), "ConvInteger": (1, 9)}
PRODUCTS = {
    "Gemm": (1, 2),
    "FusedGemm": (1, 2),
    "QGemm": (3, 6),
    "MatMul": (1, 9),
    "QLinearMatMul": (3, 9),
    "MatMulInteger": (1, 9),
}
LINEAR = CONVOLUTIONS | PRODUCTS | {"ConvTranspose": (1, 2)}
# The further inputs of these say how to treat the first: they are shapes, bounds and scales.
SETTINGS_FOLLOW = {
    *("Reshape", "Slice", "Squeeze", "Unsqueeze", "Pad", "Resize", "Upsample", "Expand", "Tile"),
    *("Split", "Clip", "Dropout", "TopK", "Gather", "CastLike", "Trilu", "CumSum"),
    *("QuantizeLinear", "DequantizeLinear"),
}
NORMALISING = {"Cast", "Transpose", "Reshape", "Identity", "Gather", "Add", "Sub", "Mul", "Div"}
PASSING_ON = {"Identity", "Dropout", "Flatten", "Reshape"}
SHAPES = {"Shape", "Size"}


class GraphCounts(NamedTuple):
    parameters: int
    macs: int  # of one prediction


def count_graph(proto: onnx.ModelProto, pixels: NDArray[np.uint8]) -> GraphCounts:
    """`pixels` is one batch of the graph's input. Metadata is never taken on trust."""
    flow = _Flow(proto.graph)
    chain = flow.input_chain()
    linear = [node for node in flow.nodes if node.op_type in (*LINEAR, "Einsum")]
    names = [name for node in linear for name in (*_operands(node), node.output[0])]
    names += [node.output[0] for node in chain]
    values = probe(proto, [name for name in names if name not in flow.shapes], pixels)
    shapes = flow.shapes | {name: value.shape for name, value in values.items()}
    # A step that makes the picture larger is a layer, however it is written.
    larger = (at for at, node in enumerate(chain) if values[node.output[0]].size > 3 * pixels.size)
    normalising = {node.output[0] for node in chain[: next(larger, None)]}

    stored: set[str] = set()
    parameters = 0
    for node in flow.nodes:
        if node.op_type == "BatchNormalization":
            parameters += flow.cost_of_norm(node)
        elif node.output[0] not in normalising and not flow.is_plain_instance_norm(node):
            stored.update(*(flow.constants_in(name) for name in _operands(node)))
    parameters += sum(prod(shapes[name]) for name in stored if shapes[name])  # no bare scalars
    return GraphCounts(parameters, sum(_macs(node, shapes) for node in linear) // len(pixels))


def _operands(node: NodeProto) -> list[str]:
    """The inputs that hold maps or weights."""
    kind = node.op_type
    if kind in LINEAR:
        places = {0, *LINEAR[kind]}
    elif kind in ("QLinearAdd", "QLinearMul"):
        places = {0, 3}
    elif kind in SHAPES or kind == "ConstantOfShape":
        places = set()
    elif kind in SETTINGS_FOLLOW or kind.startswith(("Reduce", "QLinear")):
        places = {0}
    else:
        places = set(range(len(node.input)))
    return [name for place, name in enumerate(node.input) if place in places and name]


def _attributes(node: NodeProto) -> dict[str, Any]:
    return {each.name: helper.get_attribute_value(each) for each in node.attribute}


def _macs(node: NodeProto, shapes: dict[str, tuple[int, ...]]) -> int:
    x, *rest = (shapes[name] for name in _operands(node))
    outputs, attributes = prod(shapes[node.output[0]]), _attributes(node)
    if node.op_type == "Einsum":
        terms = attributes["equation"].decode().replace(" ", "").partition("->")[0].split(",")
        sizes: dict[str, int] = {}
        for term, shape in zip(terms, (x, *rest), strict=True):
            head, _, tail = term.partition("...")
            between = [f".{axis}" for axis in range(len(shape) - len(head + tail), 0, -1)]
            sizes |= zip([*head, *between, *tail], shape, strict=True)
        return prod(sizes.values()) if rest else 0
    if node.op_type in PRODUCTS:
        return outputs * x[0 if attributes.get("transA") else -1]
    return (prod(x) if node.op_type == "ConvTranspose" else outputs) * prod(rest[0][1:])


class _Flow:
    """Which tensors depend on the picture, and which stored tensors the others are made from."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        self._tensors = {tensor.name: tensor for tensor in graph.initializer}
        self.shapes: dict[str, tuple[int, ...]] = {x.name: tuple(x.dims) for x in graph.initializer}
        self.shapes |= {s.values.name: tuple(s.dims) for s in graph.sparse_initializer}
        self._input = next(each.name for each in graph.input if each.name not in self.shapes)
        self._made_from = {name: {name} for name in self.shapes}
        self.nodes: list[NodeProto] = []  # those that work on the picture
        varying = {self._input}
        for node in graph.node:
            _refuse_hidden_weights(node)
            if node.op_type == "Constant":
                (value,) = _attributes(node).values()
                if isinstance(value, onnx.TensorProto):
                    self._tensors[node.output[0]] = value
                self.shapes[node.output[0]] = tuple(getattr(value, "dims", None) or _length(value))
                self._made_from[node.output[0]] = {node.output[0]}
            elif node.op_type == "If" or (node.op_type not in SHAPES and varying & {*node.input}):
                self.nodes.append(node)
                varying.update(node.output)
            else:
                # Looking weights up in a table stores the indices too.
                parts = node.input if node.op_type == "Gather" else _operands(node)
                sources = set[str]().union(*map(self.constants_in, parts))
                self._made_from |= dict.fromkeys(node.output, sources)
        self._writer = {name: node for node in self.nodes for name in node.output}
        self._readers: dict[str, list[NodeProto]] = {}
        for node in self.nodes:
            for name in set(node.input):
                self._readers.setdefault(name, []).append(node)
        operands = (name for node in self.nodes for name in _operands(node))
        self._uses = Counter(source for name in operands for source in self.constants_in(name))

    def constants_in(self, name: str) -> set[str]:
        return self._made_from.get(name, set())

    def input_chain(self) -> list[NodeProto]:
        """The steps that can be input normalisation: elementwise, before the graph branches."""
        chain, name = [], self._input
        while (node := self._only_reader(name)) and node.op_type in NORMALISING:
            chain.append(node)
            name = node.output[0]
        return chain

    def cost_of_norm(self, norm: NodeProto) -> int:
        """Folded, batch norm costs a bias at most; otherwise a gain and a shift."""
        channels = max(prod(self.shapes[name]) for name in self.constants_in(norm.input[1]))
        before, after = self._writer.get(norm.input[0]), self._only_reader(norm.output[0])
        if before and self._only_reader(before.output[0]):
            if self._adds_bias(before) and (product := self._writer.get(before.input[0])):
                if self._can_host(product):
                    return 0
            elif self._can_host(before):
                return 0 if self._has_bias(before) else channels
        while after and after.op_type in PASSING_ON:
            after = self._only_reader(after.output[0])
        if after and self._can_host(after) and not _is_padded(after):
            return 0 if self._has_bias(after) else self._filters(after)
        return 2 * channels

    def is_plain_instance_norm(self, node: NodeProto) -> bool:
        """torch writes group norm with one whose gains are all 1 and whose shifts are all 0."""
        given = [self._tensors.get(name) for name in node.input[1:]]
        return node.op_type == "InstanceNormalization" and all(
            tensor is not None and (onnx.numpy_helper.to_array(tensor) == neutral).all()
            for tensor, neutral in zip(given, (1, 0), strict=True)
        )

    def _only_reader(self, name: str) -> NodeProto | None:
        readers = self._readers.get(name, [])
        return readers[0] if len(readers) == 1 else None

    def _weights(self, node: NodeProto) -> set[str]:
        return self.constants_in(node.input[LINEAR[node.op_type][0]])

    def _can_host(self, node: NodeProto) -> bool:
        return node.op_type in LINEAR and {self._uses[w] for w in self._weights(node)} == {1}

    def _adds_bias(self, node: NodeProto | None) -> bool:
        return bool(node and node.op_type == "Add" and self.constants_in(node.input[1]))

    def _has_bias(self, node: NodeProto) -> bool:
        return len(_operands(node)) > 2 or self._adds_bias(self._only_reader(node.output[0]))

    def _filters(self, node: NodeProto) -> int:
        shape = max((self.shapes[name] for name in self._weights(node)), key=len)
        return shape[0 if node.op_type in CONVOLUTIONS or _attributes(node).get("transB") else -1]


def _length(value: object) -> tuple[int, ...]:
    return (len(value),) if isinstance(value, list) else ()


def _is_padded(node: NodeProto) -> bool:
    attributes = _attributes(node)
    return any(attributes.get("pads", ())) or attributes.get("auto_pad", b"").startswith(b"SAME")


def _refuse_hidden_weights(node: NodeProto) -> None:
    """A branch that only reshapes is harmless, and torch writes one for `squeeze`."""
    branches = [each.g for each in node.attribute if each.type == onnx.AttributeProto.GRAPH]
    inner = {each.op_type for branch in branches for each in branch.node}
    if node.domain == "ai.onnx.ml" or inner - {"Constant", "Identity", "Squeeze", "Reshape"}:
        raise UserError(
            f"the parameters inside its {node.op_type} operator cannot be counted; export a "
            "neural network without branches or loops"
        )
