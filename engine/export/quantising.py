"""int8 by onnxruntime's static quantiser: a scale for each filter, and one for each map."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import onnx
from onnxruntime import quantization

from bangforbuck.engine.data.dataset import Pixels
from bangforbuck.engine.export.builder import Builder
from bangforbuck.engine.export.conversion import PIXELS

# Normalisation and softmax stay in floats, as do the operators that have no int8 form.
QUANTISED = ["Conv", "Gemm", "Relu", "MaxPool", "GlobalAveragePool", "Add", "Reshape"]
BATCH = 8
FLOAT_ACTIVATIONS = {"PRelu", "Mul"}  # SiLU and GELU end in Mul
FOLLOWERS = {"MaxPool", "GlobalAveragePool", "Reshape"}  # int8 only if their input already is
BAIT = "bait_"


class _Batches(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, pixels: Pixels) -> None:
        self._batches = (pixels[start : start + BATCH] for start in range(0, len(pixels), BATCH))

    def get_next(self) -> dict[str, Pixels] | None:
        return next(({PIXELS: batch} for batch in self._batches), None)


def quantise(proto: onnx.ModelProto, pixels: Pixels, integer_operators: bool) -> onnx.ModelProto:
    """Runtimes expect floating operators between QuantizeLinear and DequantizeLinear, and fuse
    them. A converter to C fuses nothing, and needs the `integer_operators` spelled out.
    """
    formats = quantization.QuantFormat
    constants = {tensor.name for tensor in proto.graph.initializer}
    shifts = [n.name for n in proto.graph.node if n.op_type == "Add" and constants & {*n.input}]
    with TemporaryDirectory() as scratch, _quiet():
        source, target = Path(scratch, "float.onnx"), Path(scratch, "int8.onnx")
        onnx.save(_with_baits(proto) if integer_operators else proto, source)
        quantization.quantize_static(
            source,
            target,
            _Batches(pixels),
            quant_format=formats.QOperator if integer_operators else formats.QDQ,
            op_types_to_quantize=QUANTISED,
            nodes_to_exclude=shifts,
            per_channel=True,
            # With the eighth bit, sums saturate on x86 without VNNI, so machines would disagree.
            reduce_range=not integer_operators,
            calibration_providers=["CPUExecutionProvider"],
        )
        quantised = onnx.load(target)
    _remove_baits(quantised.graph)
    del quantised.graph.value_info[:]  # inferred shapes, which can outweigh a small model's weights
    onnx.helper.set_model_props(quantised, {p.key: p.value for p in proto.metadata_props})
    return quantised


def _with_baits(proto: onnx.ModelProto) -> onnx.ModelProto:
    """Adding zero after an activation makes the quantiser return to int8 before the pool."""
    baited = onnx.ModelProto()
    baited.CopyFrom(proto)
    nodes = baited.graph.node
    floats = {node.output[0] for node in nodes if node.op_type in FLOAT_ACTIVATIONS}
    for place in reversed(range(len(nodes))):
        if (node := nodes[place]).op_type in FOLLOWERS and node.input[0] in floats:
            g = Builder(f"{BAIT}{place}_")
            node.input[0] = g.op("Add", node.input[0], [0.0])
            nodes.insert(place, g.nodes[0])
            baited.graph.initializer.extend(g.constants.values())
    return baited


def _remove_baits(graph: onnx.GraphProto) -> None:
    """A bait's two sides have one range, and so one scale."""
    baits = [n for n in graph.node if n.op_type == "QLinearAdd" and n.name.startswith(BAIT)]
    sources = {bait.output[0]: bait.input[0] for bait in baits}
    for bait in baits:
        graph.node.remove(bait)
    for node in graph.node:
        node.input[:] = [sources.get(name, name) for name in node.input]


@contextmanager
def _quiet() -> Iterator[None]:
    """The quantiser gives its general advice to the root logger."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    guard = logging.NullHandler()  # or `logging.warning` would configure the caller's logging
    logging.root.addHandler(guard)
    try:
        yield
    finally:
        logging.root.removeHandler(guard)
        logging.disable(before)
