"""`python -m tests.kernels.compiler ARCH all|parts USES MODEL...` reports on each distinct kernel.

It is a process of its own because Triton cannot both interpret and compile.
"""

import json
import sys
from dataclasses import asdict

import torch

from bangforbuck.kernels import tiles
from bangforbuck.kernels.compiling import compile_launches, recording
from bangforbuck.kernels.conv import conv
from bangforbuck.kernels.epilogue.stages import Epilogue
from bangforbuck.kernels.geometry import Convolution, Window
from bangforbuck.kernels.tensors import Weight
from tests.kernels.steps import distinct, launches_of


def candidate_tiles():
    """Each with the epilogue that needs the most registers."""
    x = torch.empty(64, 16, 16, 128, dtype=torch.bfloat16, device="meta")
    shape = Convolution(Window(3, 3), 128, 128)
    values = x.new_empty(128, 3, 3, 128, dtype=torch.float32), x.new_empty(128, dtype=torch.float32)
    weight, vector = (Weight(value, value.to(x.dtype), value) for value in values)
    epilogue = Epilogue(activation="prelu", slope=vector, pool=True)
    with recording() as launches:
        for tile in tiles.FORWARD_TILES:
            with tiles.forced(forward_tile=tile):
                output = conv.on_triton(x, weight, vector, shape, epilogue)
        for tile in tiles.GRADIENT_TILES:
            with tiles.forced(input_gradient_tile=tile, weight_gradient_tile=tile):
                output.backward(output.y, True)
    return launches


def with_new_parts(launches):
    """Leave out a variant that only recombines earlier ones' tiles, epilogues and alignments."""
    seen = set()
    for launch in launches:
        parts = {(launch.name, *part) for part in enumerate(launch.variant)}
        if not parts <= seen:
            seen |= parts
            yield launch


def main(arch, extent, uses, *names):
    origins = {}
    for name in names:
        launches = candidate_tiles() if name == "tiles" else launches_of(name, uses.split(","))
        origins |= dict.fromkeys(launches, name)
    launches = distinct(origins) if extent == "all" else list(with_new_parts(origins))
    for launch, report in zip(launches, compile_launches(launches, int(arch)), strict=True):
        fixed, dtypes = [], set()

        def note(field, value, fixed=fixed, dtypes=dtypes):
            if field.isupper():
                fixed.append((field, value))
            dtypes.add(getattr(value, "dtype", None))

        launch.kernel.mapped(note, launch.arguments)
        extra = {"model": origins[launch], "fixed": fixed, "bf16": torch.bfloat16 in dtypes}
        print(json.dumps(asdict(report) | extra))


if __name__ == "__main__":
    main(*sys.argv[1:])
