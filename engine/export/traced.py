"""A layer's ONNX by way of torch's exporter, so that a new layer exports with no further code."""

import warnings

import onnx
import torch
from onnx import compose, helper

from bangforbuck.engine.export.builder import OPSET, Builder
from bangforbuck.engine.export.extras import require
from bangforbuck.engine.graph import Node
from bangforbuck.engine.initial import Arrays
from bangforbuck.engine.torch_module import engine_view


def trace(g: Builder, node: Node, inputs: list[str], weights: Arrays) -> str:
    require("onnxscript")
    module = node.layer.to_torch(node.input).eval()
    with torch.no_grad():
        for role, values in weights.items():
            engine_view(module, role, values.shape).copy_(torch.from_numpy(values))
    height, width, channels = node.input
    examples = tuple(torch.zeros(2, channels, height, width) for _ in inputs)
    with warnings.catch_warnings(action="ignore"):  # of torch's own deprecations
        program = torch.onnx.export(
            module, examples, dynamo=True, opset_version=OPSET, verbose=False,
            dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}] * len(inputs),
        )  # fmt: skip
    assert program
    graph: onnx.GraphProto = compose.add_prefix_graph(program.model_proto.graph, f"{node.name}/")
    for source, target in zip(inputs, graph.input, strict=True):
        g.nodes.append(helper.make_node("Identity", [source], [target.name]))
    g.nodes += graph.node
    g.constants |= {tensor.name: tensor for tensor in graph.initializer}
    return str(graph.output[0].name)
