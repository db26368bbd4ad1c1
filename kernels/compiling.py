"""Compile recorded launches for a card that need not be here, and read what came out."""

import re
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from bangforbuck.kernels.language import INSTALLED, INTERPRETED, triton
from bangforbuck.kernels.launching import KernelFault, Launch, recording

__all__ = ["SHARED_LIMIT", "KernelReport", "Launch", "compile_launches", "recording"]

SHARED_LIMIT = 99 * 1024  # of sm_86 and sm_89, the least among the cards with bf16 tensor cores

_PRODUCT = re.compile(r"\b(?:wgmma\.mma_async|mma\.sync|tcgen05\.mma)")
_WIDE_LOAD = re.compile(r"ld\.global\S*\.(?:v[248]\.b32|b64)|cp\.async\.c[ag]\S* .*, 0x(?:8|10)\b")
_NARROW_LOAD = re.compile(r"ld\.global[\w.:]*(?<!\.v\d)\.[bsu](?:8|16)\b")


@dataclass(frozen=True)
class KernelReport:
    name: str
    operation: str
    grid: tuple[int, ...]
    registers: int
    spill_bytes: int
    shared_bytes: int
    tensor_cores: bool
    # It loads 8 bytes or more at once. Each loop on tensor cores does, and loads no lone numbers.
    vector_loads: bool
    bytes: int
    flops: int


def compile_launches(launches: Sequence[Launch], arch: int) -> list[KernelReport]:
    """`arch` is a compute capability, such as 90. Each distinct variant compiles once."""
    if launches and (INTERPRETED or not INSTALLED):
        cause = "TRITON_INTERPRET is set" if INSTALLED else "Triton is not installed"
        raise KernelFault(launches[0].operation, f"cannot be compiled: {cause}")
    with _targeting(arch):
        binaries = [launch.kernel.compile(launch.variant, _spills) for launch in launches]
    return [
        KernelReport(
            launch.name,
            launch.operation,
            launch.grid,
            *_resources(binary.asm["cubin"]),
            binary.metadata.shared,
            *_instructions(binary.asm["ptx"]),
            launch.bytes,
            launch.flops,
        )
        for launch, binary in zip(launches, binaries, strict=True)
    ]


@dataclass(frozen=True)
class _AbsentCard:
    """As much of a driver as compiling needs."""

    arch: int

    def get_current_target(self) -> Any:
        return triton.backends.compiler.GPUTarget("cuda", self.arch, 32)

    def get_current_device(self) -> str:
        return f"sm_{self.arch}"  # Triton keeps its binaries by device

    def get_current_stream(self, device: str) -> int:
        return 0


@contextmanager
def _targeting(arch: int) -> Iterator[None]:
    triton.runtime.driver.set_active(_AbsentCard(arch))
    try:
        yield
    finally:
        triton.runtime.driver.set_active(None)  # the real one is found again when next needed


def _spills(binary: Any) -> bool:
    return _resources(binary.asm["cubin"])[1] > 0


@cache
def _resources(cubin: bytes) -> tuple[int, int]:
    """Registers, and bytes of stack, which only spills use."""
    with TemporaryDirectory() as folder:
        path = Path(folder, "kernel.cubin")
        path.write_bytes(cubin)
        command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", path]
        usage = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    amounts = dict(re.findall(r"(REG|STACK):(\d+)", usage))
    return int(amounts["REG"]), int(amounts["STACK"])


@cache
def _instructions(ptx: str) -> tuple[bool, bool]:
    """Whether it uses tensor cores, and vector loads."""
    main_loops = [loop for loop in _loops(ptx) if _PRODUCT.search(loop)]
    wide = all(_WIDE_LOAD.search(code) for code in main_loops or [ptx])
    return bool(_PRODUCT.search(ptx)), wide and not any(map(_NARROW_LOAD.search, main_loops))


def _loops(ptx: str) -> Iterator[str]:
    """The text of each loop that has no branch inside it."""
    for block in re.split(r"^(?=\$L__BB\w+:)", ptx, flags=re.MULTILINE):
        label = block.partition(":")[0]
        if back := re.search(rf"\bbra(?:\.uni)?\s+{re.escape(label)};", block):
            yield block[: back.start()]
