"""Learning the shapes inside a graph by running it, which works where shape inference gives up."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from bangforbuck.engine.export.runtime import open_session


def probe(
    proto: onnx.ModelProto, names: Iterable[str], pixels: NDArray[np.uint8]
) -> dict[str, NDArray[Any]]:
    """The values of the named tensors, for a graph that takes `pixels`."""
    wanted, outputs = list(dict.fromkeys(names)), proto.graph.output
    declared = [output.name for output in outputs]
    outputs.extend(onnx.ValueInfoProto(name=name) for name in wanted if name not in declared)
    try:
        session = open_session(proto.SerializeToString(), optimise=False)
    finally:
        del outputs[len(declared) :]
    values = session.run(wanted, {session.get_inputs()[0].name: pixels})
    return dict(zip(wanted, values, strict=False))  # asked for nothing, it gives the outputs
