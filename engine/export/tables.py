"""Normalisation and activations as int8 look-up tables, which need no map of floats."""

from math import prod

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import NodeProto, TensorProto, helper

from bangforbuck.engine.export.runtime import open_session

STAND_IN = "Neg"  # an int8 operator that exports never use, whose C body is then replaced
POINTWISE = {"Add", "Sub", "Mul", "Div", "Erf", "Sigmoid", "Relu", "PRelu", "BatchNormalization"}
FEWEST_POSITIONS = 64  # from which a channel's floats take more bytes than its own table would

Table = NDArray[np.int8]  # (1 or channels, 256), from -128 up


def tabulate(proto: onnx.ModelProto) -> list[Table]:
    """Put a stand-in for each such chain, and return their tables in the graph's order.

    Every shape in `proto` must be stated.
    """
    graph, tables = proto.graph, []
    types = {each.name: each.type.tensor_type for each in graph.value_info}
    for start in [node for node in graph.node if node.op_type in ("Cast", "DequantizeLinear")]:
        x, chain = types.get(start.input[0]), _chain(graph, start)
        if x is None or len(x.shape.dim) != 4 or not chain:
            continue
        _, channels, height, width = (axis.dim_value for axis in x.shape.dim)
        table = _evaluate(proto, chain, x.elem_type, channels)
        if (table == table[0]).all():
            table = table[:1]
        elif height * width < FEWEST_POSITIONS:
            continue
        tables.append(table)
        if start.op_type == "Cast":  # of the pixels, whose bytes are now read as signed
            start.attribute[0].i = types[start.output[0]].elem_type = TensorProto.INT8
            chain, source = chain[1:], start.output[0]
        else:
            source = start.input[0]
        chain[0].CopyFrom(helper.make_node(STAND_IN, [source], chain[-1].output))
        for node in chain[1:]:
            graph.node.remove(node)
    return tables


def _chain(graph: onnx.GraphProto, start: NodeProto) -> list[NodeProto] | None:
    """From `start` to a QuantizeLinear, if all between is pointwise and nothing else reads it."""
    chain, inner = [start], {start.output[0]}
    constants = {x.name for x in graph.initializer if prod(x.dims[1:]) == 1}  # not a mean image
    for node in graph.node:
        if inner.isdisjoint(node.input):
            continue
        fits = node.op_type in (*POINTWISE, "QuantizeLinear") and {*node.input} <= inner | constants
        if not fits or chain[-1].op_type == "QuantizeLinear":
            return None
        chain.append(node)
        inner.update(node.output if node.op_type in POINTWISE else ())
    return chain if chain[-1].op_type == "QuantizeLinear" else None


def _evaluate(proto: onnx.ModelProto, chain: list[NodeProto], kind: int, channels: int) -> Table:
    x, y = chain[0].input[0], chain[-1].output[0]
    used = {name for node in chain for name in node.input}
    graph = helper.make_graph(
        chain,
        "table",
        [helper.make_tensor_value_info(x, kind, None)],
        [helper.make_tensor_value_info(y, TensorProto.INT8, None)],
        [tensor for tensor in proto.graph.initializer if tensor.name in used],
    )
    part = helper.make_model(graph, opset_imports=proto.opset_import, ir_version=proto.ir_version)
    every_byte = np.arange(-128, 128).astype(helper.tensor_dtype_to_np_dtype(kind))
    every_value = np.tile(every_byte, (1, channels, 1, 1))
    (found,) = open_session(part.SerializeToString(), optimise=False).run(None, {x: every_value})
    return np.asarray(found[0, :, 0])
