"""The backends that each value test runs on. The interpreter gets bf16 wrong, so fp16 stands in."""

import pytest
import torch

from bangforbuck.kernels.backend import Backend
from bangforbuck.kernels.language import INSTALLED, INTERPRETED

CPU, GPU = torch.device("cpu"), torch.device("cuda", 0)
interpreted = pytest.mark.skipif(not INTERPRETED, reason="needs Triton's interpreter")
needs_triton = pytest.mark.skipif(not INSTALLED, reason="needs Triton")


def _on(name, device, dtype, *marks):
    label = f"{name}-{device.type}-{str(dtype).removeprefix('torch.')}"
    return pytest.param(Backend(name, device, dtype), id=label, marks=marks)


TORCH = _on("torch", CPU, torch.float32)
EXACT = _on("triton", CPU, torch.float32, interpreted)
HALF = _on("triton", CPU, torch.float16, interpreted)
NATIVE = [_on("triton", GPU, dtype, pytest.mark.gpu) for dtype in (torch.bfloat16, torch.float32)]
TRITON_BACKENDS = [EXACT, HALF, *NATIVE]
EVERY_BACKEND = [TORCH, _on("torch", CPU, torch.bfloat16), *TRITON_BACKENDS]
