"""Runs the real launch path, Triton's C launcher included, into the libcuda of mock_cuda.c.

Each launch must hand over exactly the parameters that its PTX declares.
"""

import ctypes
import os
import re
import struct
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch
import triton
from triton.backends.nvidia.driver import CudaDriver

from bangforbuck.engine.bench.workload import workload
from bangforbuck.engine.training.trainer import Trainer
from bangforbuck.kernels.backend import Backend, KernelFault
from bangforbuck.kernels.launching import WARPS, Kernel
from tests.kernels.steps import spec_named

STREAM = 0x5EED
CONFIG = struct.Struct("7IP")  # grid, block, shared memory, stream
PARAMETER = re.compile(r"\.param \.[usfb](\d+)[ .\w]* \w+_param_\d+")


def as_bytes(name, value):
    if value is None or name.isupper():
        return None
    if isinstance(value, torch.Tensor):
        return struct.pack("Q", value.data_ptr())
    return struct.pack("f" if isinstance(value, float) else "i", value)


def main(folder, *names):
    sys.setdlopenflags(os.RTLD_LAZY)  # the mock lacks the functions that are never called
    cuda = ctypes.CDLL(str(Path(folder, "libcuda.so.1")))
    driver = CudaDriver()
    driver.get_current_device = lambda: 0
    driver.get_current_stream = lambda device: STREAM
    driver.get_device_capability = lambda device: (9, 0)
    triton.runtime.driver.set_active(driver)
    widths, received, launched, launch = [], [], [], Kernel.launch

    @ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.POINTER(ctypes.c_void_p))
    def on_launch(config, parameters):
        values = [ctypes.string_at(parameters[at], width) for at, width in enumerate(widths)]
        received.append((CONFIG.unpack(ctypes.string_at(config, CONFIG.size)), values))

    def compared(kernel, grid, *arguments, **work):
        given = []
        kernel.mapped(lambda name, value: given.append(as_bytes(name, value)), arguments)
        binary = kernel.compile(kernel.mapped(kernel._stand_in, arguments))
        widths[:] = [int(bits) // 8 for bits in PARAMETER.findall(binary.asm["ptx"])]
        launch(kernel, grid, *arguments, **work)
        config = (*(*grid, 1, 1)[:3], 32 * WARPS, 1, 1, binary.metadata.shared, STREAM)
        no_scratch = [bytes(8)] * 2
        assert received == [(config, [*filter(None, given), *no_scratch])], kernel.name
        received.clear()
        launched.append(kernel.name)

    cuda.set_callback(on_launch)
    backend = Backend("triton", torch.device("cpu"), torch.bfloat16)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Kernel, "launch", compared)
        for name in names:
            Trainer(*workload(spec_named(name), 1), backend).advance(1)
    print(*launched)

    widths.clear()  # this card computes nothing, which the self-check must notice
    trainer = Trainer(*workload(spec_named(names[0]), 1), replace(backend, verdicts=Path(folder)))
    with pytest.raises(KernelFault, match="'assemble' disagrees with torch"):
        trainer.advance(1)


if __name__ == "__main__":
    main(*sys.argv[1:])
