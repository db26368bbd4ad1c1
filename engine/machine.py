"""A description of the hardware and software that a figure was measured on."""

from __future__ import annotations

import platform
import re
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING

from bangforbuck.engine.result import Machine

if TYPE_CHECKING:
    from bangforbuck.kernels.backend import Backend


def describe_machine(backend: Backend) -> Machine:
    import torch

    on_gpu = backend.device.type == "cuda"
    return Machine(
        backend=backend.name,
        device=str(backend.device),
        precision="bf16" if backend.dtype == torch.bfloat16 else "fp32",
        hardware=torch.cuda.get_device_name(backend.device) if on_gpu else processor(),
        threads=torch.get_num_threads(),
        versions=versions(),
    )


def processor() -> str:
    details = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", details.read_text()) if details.exists() else None
    return named[1] if named else platform.processor() or platform.machine()


def versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for name in ("bangforbuck", "torch", "triton", "numpy"):
        with suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found
