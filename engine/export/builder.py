"""Writing an ONNX graph node by node."""

from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import helper, numpy_helper

OPSET, IR_VERSION = 17, 8  # of 2022, which the runtimes of small devices have caught up with


class Builder:
    def __init__(self, prefix: str = "") -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: dict[str, onnx.TensorProto] = {}
        self._prefix = prefix
        self._rows: set[str] = set()  # (batch, channels), where maps are (batch, channels, h, w)

    def op(self, kind: str, *inputs: str | ArrayLike, **attributes: Any) -> str:
        """An input is a tensor's name, or the values of a new constant."""
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        output = f"{self._prefix}{kind.lower()}{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, names, [output], output, **attributes))
        if names[0] in self._rows and kind != "Reshape":
            self._rows.add(output)
        return output

    def constant(self, values: ArrayLike, name: str = "") -> str:
        """Named values are stored once, however many nodes use them."""
        name = name or f"{self._prefix}constant{len(self.constants)}"
        if name not in self.constants:
            array = np.asarray(values)
            array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64, copy=False)
            self.constants[name] = numpy_helper.from_array(array, name)
        return name

    def is_rows(self, x: str) -> bool:
        return x in self._rows

    def as_rows(self, x: str) -> str:
        if not self.is_rows(x):
            x = self.op("Reshape", x, [0, -1])  # the quantiser takes Flatten through floats
            self._rows.add(x)
        return x

    def as_map(self, x: str) -> str:
        return self.op("Reshape", x, [0, -1, 1, 1]) if self.is_rows(x) else x

    def name_last(self, name: str) -> None:
        self.nodes[-1].output[0] = name
