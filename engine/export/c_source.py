"""C by emx-onnx-cgen, with its buffers packed into one static block and a small interface."""

import re
from dataclasses import dataclass
from functools import cache
from math import prod
from pathlib import Path

import numpy as np
import onnx
from emx_onnx_cgen.compiler import Compiler, CompilerOptions
from emx_onnx_cgen.errors import CompilerError
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from onnx import helper

from bangforbuck.engine.errors import UserError
from bangforbuck.engine.export.arena import Step, plan
from bangforbuck.engine.export.probing import probe
from bangforbuck.engine.export.tables import STAND_IN, Table, tabulate
from bangforbuck.engine.model import Model

ENTRY = "network"
BUFFER = re.compile(r"^    (\w+) (tmp\w+)\[\d+\]((?:\[\d+\])*);$", re.MULTILINE)
CALL = re.compile(r"^    node\d+_(\w+)\((.*)\);$", re.MULTILINE)
BYTES = {"float": 4, "int8_t": 1, "uint8_t": 1, "int32_t": 4, "int64_t": 8, "bool": 1}
ELEMENTWISE = {
    *("add", "sub", "mul", "div", "sqrt", "erf", "relu", "prelu", "sigmoid"),
    *("batchnormalization", "qlinearadd", "reshape", "cast", "table"),
}


@dataclass(frozen=True)
class CSource:
    name: str  # the prefix of every public symbol
    header_name: str
    header: str
    source: str
    weight_bytes: int
    ram_bytes: int  # static


def to_c(proto: onnx.ModelProto, model: Model, path: Path) -> CSource:
    """`path` is where the source will be, with its header beside it."""
    if not re.fullmatch(r"[\w.+ -]+", path.name):
        raise UserError(f"C cannot include a header named after {path.name}; choose a plainer name")
    single = _for_one_image(proto, model)
    tables = tabulate(single)
    try:
        generated = _converter().compile(single)
    except CompilerError as error:
        raise UserError(f"the C converter refuses this network ({error}); export ONNX") from None
    operators, body = _split(_with_tables(generated, tables))
    body, ram_bytes = _in_arena(body)
    name = re.sub(r"^(?=[^a-z])", "model_", re.sub(r"[^a-z0-9]+", "_", path.stem.lower()))
    header_name = path.with_suffix(".h").name
    values = {
        "name": name,
        "header": header_name,
        "frame": model.spec.input,
        "labels": [_literal(label) for label in model.classes],
        "operators": operators,
        "body": body,
        "ram_bytes": ram_bytes,
    }
    weights = sum(onnx.numpy_helper.to_array(each).nbytes for each in proto.graph.initializer)
    weights += sum(table.nbytes for table in tables)
    header, source = (render(template, **values) for template in ("model.h.j2", "model.c.j2"))
    return CSource(name, header_name, header, source, weights, ram_bytes)


def render(template: str, **values: object) -> str:
    loader = FileSystemLoader(Path(__file__).parent)
    environment = Environment(loader=loader, undefined=StrictUndefined, keep_trailing_newline=True)
    return environment.get_template(template).render(values)


@cache
def _converter() -> Compiler:
    """It spends 1.5 s on its templates, once. The zeros keep everything in the one file."""
    return Compiler(
        CompilerOptions(model_name=ENTRY, large_temp_threshold_bytes=0, large_weight_threshold=0)
    )


def _for_one_image(proto: onnx.ModelProto, model: Model) -> onnx.ModelProto:
    """With every shape stated, and no metadata: the converter would paste labels into comments."""
    single, frame = onnx.ModelProto(), model.spec.input
    single.CopyFrom(proto)
    del single.metadata_props[:]
    graph = single.graph
    for end in (*graph.input, *graph.output):
        end.type.tensor_type.shape.dim[0].dim_value = 1
    inner = [name for node in graph.node for name in node.output if name != graph.output[0].name]
    blank = np.zeros((1, *frame.size, frame.channels), np.uint8)
    for name, value in probe(single, inner, blank).items():
        kind = helper.np_dtype_to_tensor_dtype(value.dtype)
        graph.value_info.append(helper.make_tensor_value_info(name, kind, value.shape))
    for node in graph.node:
        node.name = ""  # so that each function is named after its operator
    return single


def _with_tables(generated: str, tables: list[Table]) -> str:
    waiting, stand_in = iter(tables), STAND_IN.lower()

    def look_up(function: re.Match[str]) -> str:
        table = next(waiting)
        batch, *rest = map(int, re.findall(r"\d+", function[2]))
        values = {"table": table.tolist(), "batch": batch, "each": prod(rest) // len(table)}
        return render("table.c.j2", signature=function[1], **values).rstrip()

    generated = re.sub(rf"(node\d+)_{stand_in}\(", r"\1_table(", generated)
    generated = re.sub(rf"(?ms)^static inline \w+ \w+_{stand_in}\(.*?^}}\n", "", generated)
    definition = r"(?ms)^(EMX_NODE_FN void node\d+_table\([^\n]* output([][\d]+)\)) {.*?^}"
    return re.sub(definition, look_up, generated)


def _split(generated: str) -> tuple[str, str]:
    """The weights and operators, private to the file so that two models link, and the calls."""
    operators, _, entry = generated.partition(f"_Bool {ENTRY}_load(")
    operators = re.sub(r"^extern const .*\n", "", operators, flags=re.MULTILINE)
    operators = re.sub(r"^const ", "static const ", operators, flags=re.MULTILINE)
    body = entry[entry.index(f"void {ENTRY}(") :].partition("{\n")[2].rpartition("}")[0]
    return operators.rstrip(), body.rstrip()


def _in_arena(body: str) -> tuple[str, int]:
    """The converter gives every map memory of its own, several times what is alive at once."""
    sizes = {
        match[2]: BYTES[match[1]] * prod(map(int, re.findall(r"\[(\d+)\]", match[0])))
        for match in BUFFER.finditer(body)
    }
    steps = []
    for operator, arguments in CALL.findall(body):
        *reads, writes = arguments.split(", ")
        steps.append(Step(tuple(reads), writes, in_place=operator in ELEMENTWISE))
    offsets, total = plan(steps, sizes)

    def pointer(match: re.Match[str]) -> str:
        kind, name, inner_axes = match.groups()
        return f"    {kind} (*const {name}){inner_axes} = ARENA({offsets[name]});"

    return BUFFER.sub(pointer, body), total


def _literal(text: str) -> str:
    """Octal escapes end by themselves, and leave no quote or trigraph in a label."""
    plain = re.compile(rb"[A-Za-z0-9 _./+-]")
    letters = (bytes([byte]) for byte in text.encode(errors="replace"))
    return '"' + "".join(c.decode() if plain.match(c) else f"\\{c[0]:03o}" for c in letters) + '"'
