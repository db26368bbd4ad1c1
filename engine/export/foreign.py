"""Giving a classifier from elsewhere the input, output and metadata that an export has."""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper

from bangforbuck.engine.data.names import class_key
from bangforbuck.engine.errors import UserError
from bangforbuck.engine.export.builder import Builder
from bangforbuck.engine.export.metadata import describe_input
from bangforbuck.engine.export.preprocessing import (
    Layout,
    Preprocessing,
    as_labels,
    read_labels,
    read_numbers,
    read_size,
)

FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE)
PREFIX = "bangforbuck/"
OLDEST_OPSET = 7  # the first in which arithmetic broadcasts


@dataclass(frozen=True)
class _Input:
    name: str
    kind: int
    batch: int | None
    size: tuple[int, int]
    channels: int
    channels_first: bool
    rank: int  # without the batch

    @property
    def shape(self) -> list[int]:
        """As the file takes one picture."""
        if self.rank < 3:
            return [*self.size] if self.rank == 2 else [self.size[0] * self.size[1] * self.channels]
        return [self.channels, *self.size] if self.channels_first else [*self.size, self.channels]


def adopt(proto: onnx.ModelProto, session: Any, given: Preprocessing) -> None:
    """Change `proto`, which `session` runs. What the file leaves unsaid must be `given`."""
    graph, metadata = proto.graph, {each.key: each.value for each in proto.metadata_props}
    if min(o.version for o in proto.opset_import if o.domain in ("", "ai.onnx")) < OLDEST_OPSET:
        raise UserError(f"its opset is older than {OLDEST_OPSET}; export it again")
    x = _describe(graph, session, given)
    _refuse_unstated(x, given, "labels" in metadata)
    labels = _labels(given, metadata)
    output, is_probability = _find_output(session, x, len(labels))

    before, after = Builder(f"{PREFIX}input/"), Builder(f"{PREFIX}output/")
    _preprocess(before, x, given)
    before.name_last(x.name)
    scores = after.op("Cast", output, to=TensorProto.FLOAT)
    scores = after.op("Reshape", scores, [-1, len(labels)])
    scores = scores if is_probability else after.op("Softmax", scores, axis=1)

    # As nodes, the constants suit every IR version.
    constants = [
        helper.make_node("Constant", [], [name], value=tensor)
        for name, tensor in (before.constants | after.constants).items()
    ]
    for node in reversed([*constants, *before.nodes]):
        graph.node.insert(0, node)
    graph.node.extend(after.nodes)
    batch = x.batch or "batch"
    pixels = [batch, *x.size, x.channels]
    next(each for each in graph.input if each.name == x.name).CopyFrom(
        helper.make_tensor_value_info(f"{PREFIX}pixels", TensorProto.UINT8, pixels)
    )
    del graph.output[:]
    graph.output.append(
        helper.make_tensor_value_info(scores, TensorProto.FLOAT, [batch, len(labels)])
    )
    helper.set_model_props(proto, metadata | describe_input(labels, x.size, x.channels, None))


def _describe(graph: onnx.GraphProto, session: Any, given: Preprocessing) -> _Input:
    first, *others = session.get_inputs() or [None]
    if first is None or others or len(first.shape) not in (2, 3, 4):
        raise UserError("it does not take one batch of images; export it with that single input")
    kind = next(x for x in graph.input if x.name == first.name).type.tensor_type.elem_type
    if kind not in (*FLOATS, TensorProto.UINT8):
        raise UserError(f"its input is a {first.type}; export it with one of floats or uint8")
    batch, *axes = (n if isinstance(n, int) and n > 0 else None for n in first.shape)
    size, layout = given.size and read_size(given.size), given.layout
    if len(axes) == 3:
        ends: dict[Layout, int | None] = {"nchw": axes[0], "nhwc": axes[2]}
        possible = [name for name, channels in ends.items() if channels in (1, 3)]
        if not possible or (layout and layout not in possible):
            raise UserError(
                f"its input {first.shape} does not have 1 or 3 channels"
                + (f" as {layout}; check --layout" if possible else "; export it with those")
            )
        if len(possible) > 1 and not layout:
            raise UserError(f"its input {first.shape} fits two layouts; give --layout nchw or nhwc")
        layout = layout or possible[0]
        channels, sides = ends[layout], axes[1:] if layout == "nchw" else axes[:2]
    else:
        channels, sides = 1, axes if len(axes) == 2 else [None, None]
    height, width = size or sides
    if not height or not width:
        raise UserError(f"its input {first.shape} states no image size; give --size HEIGHTxWIDTH")
    if len(axes) == 1 and axes[0] == 3 * height * width:
        channels = 3
        if not layout:
            raise UserError("its input is a flat row of colours; give --layout nchw or nhwc")
    assert channels
    x = _Input(first.name, kind, batch, (height, width), channels, layout == "nchw", len(axes))
    if any(stated not in (None, ours) for stated, ours in zip(axes, x.shape, strict=True)):
        raise UserError(f"its input {first.shape} cannot take {height}×{width}; check --size")
    return x


def _refuse_unstated(x: _Input, given: Preprocessing, has_labels: bool) -> None:
    floats = x.kind in FLOATS
    scaling = {"--white 1|255": given.white, "--mean M": given.mean, "--std S": given.std}
    if not floats and any(value is not None for value in scaling.values()):
        raise UserError("its input is uint8 pixels; leave out --white, --mean and --std")
    missing = [option for option, value in scaling.items() if floats and value is None]
    missing += ["--colours rgb|bgr"] * (x.channels == 3 and given.colours is None)
    missing += ["--labels FILE|A,B,C"] * (given.labels is None and not has_labels)
    if missing:
        formula = ", where its input is (pixel · white / 255 − mean) / std" if floats else ""
        raise UserError(
            f"it does not state its preprocessing and labels; give {', '.join(missing)}{formula}"
        )


def _labels(given: Preprocessing, metadata: dict[str, str]) -> list[str]:
    if given.labels is not None:
        labels = read_labels(given.labels)
    else:
        try:
            labels = as_labels(json.loads(metadata["labels"]), "its `labels` metadata")
        except (ValueError, RecursionError):
            raise UserError("its `labels` metadata is not a JSON list; give --labels") from None
    spellings: set[str] = set()
    for label in labels:
        if class_key(label) in spellings:
            raise UserError(f"two of its labels are {label!r}; give --labels that all differ")
        spellings.add(class_key(label))
    return labels


def _find_output(session: Any, x: _Input, classes: int) -> tuple[str, bool]:
    """The output with a score for each label, and whether those are probabilities already."""
    batch = x.batch or 2
    noise = np.random.default_rng(0).uniform(0, 2, (batch, *x.shape))
    values = session.run(None, {x.name: noise.astype(helper.tensor_dtype_to_np_dtype(x.kind))})
    scores = {
        output.name: value.reshape(batch, -1).astype(np.float64)
        for output, value in zip(session.get_outputs(), values, strict=True)
        if isinstance(value, np.ndarray) and value.dtype.kind == "f" and value.size % batch == 0
    }
    fitting = [name for name, value in scores.items() if value.shape[1] == classes]
    if len(fitting) > 1:
        raise UserError(f"{' and '.join(fitting)} could each be its scores; export only one")
    if not fitting or classes < 2:
        widths = " or ".join(f"{value.shape[1]:,}" for value in scores.values()) or "no"
        raise UserError(
            f"it gives {widths} scores an image, for {classes:,} labels; it needs one score for "
            "each of two or more --labels"
        )
    found = scores[fitting[0]]
    return fitting[0], bool(found.min() >= 0 and np.allclose(found.sum(1), 1, atol=0.01))


def _preprocess(g: Builder, x: _Input, given: Preprocessing) -> None:
    y = g.op("Identity", f"{PREFIX}pixels")
    if given.colours == "bgr" and x.channels == 3:
        y = g.op("Gather", y, [2, 1, 0], axis=3)
    if given.white is not None and given.mean is not None and given.std is not None:
        (white,) = read_numbers(given.white, "--white", 1)
        mean = read_numbers(given.mean, "--mean", x.channels)
        std = read_numbers(given.std, "--std", x.channels)
        if min(white, *std) <= 0:
            raise UserError("--white and --std must be above 0; a --std of 1 changes nothing")
        y = g.op("Div", g.op("Cast", y, to=TensorProto.FLOAT), 255 / white)
        y = g.op("Cast", g.op("Div", g.op("Sub", y, mean), std), to=x.kind)
    if x.channels_first:
        y = g.op("Transpose", y, perm=[0, 3, 1, 2])
    g.op("Reshape", y, [0, *x.shape])
