"""A model as one ONNX graph, from uint8 pixels to class probabilities."""

from collections import Counter

import numpy as np
import onnx
from onnx import TensorProto, helper

from bangforbuck.engine.export.builder import IR_VERSION, OPSET, Builder
from bangforbuck.engine.export.folding import fold
from bangforbuck.engine.export.layers import Site, translate
from bangforbuck.engine.export.metadata import describe_input
from bangforbuck.engine.graph import INPUT
from bangforbuck.engine.layers.elementwise import Average
from bangforbuck.engine.model import Model

PIXELS, PROBABILITIES = "pixels", "probabilities"


def to_onnx(model: Model) -> onnx.ModelProto:
    g, frame, classes = Builder(), model.spec.input, len(model.classes)
    heads = _network(g, model, _crops(g, model, _normalised(g, model)))
    logits = _stacked(g, [g.as_rows(head) for head in heads])
    probabilities = g.op("Softmax", logits, axis=1)
    if (votes := len(heads) * len(frame.crops())) > 1:
        by_vote = g.op("Reshape", probabilities, [votes, -1, classes])
        g.op("ReduceMean", by_vote, axes=[0], keepdims=0)
    g.name_last(PROBABILITIES)
    pixels = ["batch", *frame.size, frame.channels]
    graph = helper.make_graph(
        g.nodes,
        "classifier",
        [helper.make_tensor_value_info(PIXELS, TensorProto.UINT8, pixels)],
        [helper.make_tensor_value_info(PROBABILITIES, TensorProto.FLOAT, ["batch", classes])],
        list(g.constants.values()),
    )
    proto = helper.make_model(
        graph,
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="bangforbuck",
    )
    levels = model.normalisation.levels
    helper.set_model_props(proto, describe_input(model.classes, frame.size, frame.channels, levels))
    return proto


def _normalised(g: Builder, model: Model) -> str:
    mean, scale = (
        np.array(each, ndmin=3).transpose(2, 0, 1)
        for each in (model.normalisation.mean, model.normalisation.scale)
    )
    x = g.op("Cast", g.op("Transpose", PIXELS, perm=[0, 3, 1, 2]), to=TensorProto.FLOAT)
    x = g.op("Sub", x, g.constant(mean, "input.mean"))
    return g.op("Mul", x, g.constant(scale, "input.scale"))


def _crops(g: Builder, model: Model, x: str) -> str:
    """All of them in one batch, crop after crop."""
    frame = model.spec.input
    if not frame.crop:
        return x
    crops = []
    for top, left, mirrored in frame.crops():
        bottom, right = top + frame.crop, left + frame.crop
        crop = g.op("Slice", x, [top, left], [bottom, right], [2, 3])
        if mirrored:
            crop = g.op("Gather", crop, np.arange(frame.crop)[::-1], axis=3)
        crops.append(crop)
    return _stacked(g, crops)


def _stacked(g: Builder, batches: list[str]) -> str:
    return g.op("Concat", *batches, axis=0) if len(batches) > 1 else batches[0]


def _network(g: Builder, model: Model, x: str) -> list[str]:
    """Return the logits of each column."""
    graph, maps = model.graph, {INPUT: x}
    weights = fold(graph, model.weights)
    uses = Counter(node.owner for node in graph.nodes.values())
    for name, node in graph.nodes.items():
        inputs = [maps[source] for source in node.sources]
        if name not in weights:
            maps[name] = inputs[0]
        elif not isinstance(node.layer, Average):
            site = Site(node, inputs, weights[name], shared=uses[node.owner] > 1)
            maps[name] = translate(node.layer, g, site)
    return [maps[head] for head in graph.heads]
