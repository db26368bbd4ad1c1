"""Activations between int8 maps as look-up tables, which need no map of floats and no `expf`."""

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import NodeProto, TensorProto, helper

from bangforbuck.engine.export.runtime import open_session

STAND_IN = "Neg"  # an int8 operator that exports never use, whose C body is then replaced
POINTWISE = {"Add", "Mul", "Div", "Erf", "Sigmoid", "Relu", "PRelu", "BatchNormalization"}
FEWEST_POSITIONS = 64  # from which a channel's floats take more bytes than its own table would

Table = NDArray[np.int8]  # (1 or channels, 256), from -128 up


def tabulate(proto: onnx.ModelProto) -> list[Table]:
    """Put a stand-in for each such activation, and return their tables in the graph's order.

    Every shape in `proto` must be stated.
    """
    graph, tables = proto.graph, []
    shapes = {x.name: [n.dim_value for n in x.type.tensor_type.shape.dim] for x in graph.value_info}
    for start in [node for node in graph.node if node.op_type == "DequantizeLinear"]:
        shape, chain = shapes.get(start.input[0], []), _chain(graph, start)
        if len(shape) != 4 or not chain:
            continue
        table = _evaluate(proto, chain, channels=shape[1])
        if (table == table[0]).all():
            table = table[:1]
        elif shape[2] * shape[3] < FEWEST_POSITIONS:
            continue
        tables.append(table)
        start.CopyFrom(helper.make_node(STAND_IN, start.input[:1], chain[-1].output))
        for node in chain[1:]:
            graph.node.remove(node)
    return tables


def _chain(graph: onnx.GraphProto, start: NodeProto) -> list[NodeProto] | None:
    """From `start` to a QuantizeLinear, if all between is pointwise and nothing else reads it."""
    chain, inner = [start], {start.output[0]}
    constants = {tensor.name for tensor in graph.initializer}
    for node in graph.node:
        if inner.isdisjoint(node.input):
            continue
        fits = node.op_type in (*POINTWISE, "QuantizeLinear") and {*node.input} <= inner | constants
        if not fits or chain[-1].op_type == "QuantizeLinear":
            return None
        chain.append(node)
        inner.update(node.output if node.op_type in POINTWISE else ())
    return chain if chain[-1].op_type == "QuantizeLinear" else None


def _evaluate(proto: onnx.ModelProto, chain: list[NodeProto], channels: int) -> Table:
    x, y = chain[0].input[0], chain[-1].output[0]
    used = {name for node in chain for name in node.input}
    graph = helper.make_graph(
        chain,
        "table",
        [helper.make_tensor_value_info(x, TensorProto.INT8, None)],
        [helper.make_tensor_value_info(y, TensorProto.INT8, None)],
        [tensor for tensor in proto.graph.initializer if tensor.name in used],
    )
    part = helper.make_model(graph, opset_imports=proto.opset_import, ir_version=proto.ir_version)
    every_value = np.tile(np.arange(-128, 128).astype(np.int8), (1, channels, 1, 1))
    (found,) = open_session(part.SerializeToString(), optimise=False).run(None, {x: every_value})
    return np.asarray(found[0, :, 0])
