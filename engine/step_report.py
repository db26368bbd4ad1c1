"""What a training step would launch on a GPU, and what the compiler makes of it. Needs no GPU."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from msgspec import Struct
from torch.utils._python_dispatch import TorchDispatchMode

from bangforbuck.engine.backends import interpreting
from bangforbuck.engine.bench.workload import FEWEST_IMAGES, workload
from bangforbuck.engine.errors import UserError
from bangforbuck.engine.folder import SPEC
from bangforbuck.engine.spec import Spec
from bangforbuck.engine.spec_file import read_spec
from bangforbuck.engine.training.trainer import Trainer
from bangforbuck.kernels.backend import Backend, KernelFault
from bangforbuck.kernels.compiling import KernelReport, Launch, compile_launches, recording
from bangforbuck.kernels.language import INSTALLED

ARCHITECTURES = (80, 86, 87, 89, 90, 100, 103, 120, 121)  # on any other, LLVM may abort
USUAL_ARCHITECTURE = 90


class StepReport(Struct, kw_only=True):
    model: str
    arch: int
    batch: int
    launches_per_step: int
    bytes: int
    flops: int
    kernels: list[KernelReport]
    other_operations: list[str]  # fills, copies and the like, which count as launches too


def compile_step(folder: Path, arch: int | None = None) -> StepReport:
    spec = read_spec(folder / SPEC)
    arch = _this_card() if arch is None else arch
    if arch not in ARCHITECTURES:
        known = ", ".join(map(str, ARCHITECTURES))
        raise UserError(f"the kernels are not for sm_{arch}; give --arch one of {known}")
    if not INSTALLED:
        raise UserError("--compile needs Triton, which is for Linux; run `pip install triton`")
    if interpreting():
        raise UserError("Triton compiles nothing while TRITON_INTERPRET=1 is set; unset it")
    try:
        launches, others = record_step(spec)
        kernels = compile_launches(launches, arch)
    except KernelFault as fault:
        raise UserError(f"{fault}; --backend torch can still train this model") from fault
    return StepReport(
        model=folder.resolve().name,
        arch=arch,
        batch=spec.train.batch,
        launches_per_step=len(kernels) + len(others),
        bytes=sum(kernel.bytes for kernel in kernels),
        flops=sum(kernel.flops for kernel in kernels),
        kernels=kernels,
        other_operations=others,
    )


def record_step(spec: Spec) -> tuple[list[Launch], list[str]]:
    """The Triton launches of one real step in bf16, and the work that torch does in it."""
    backend = Backend("triton", torch.device("cpu"), torch.bfloat16)
    trainer = Trainer(*workload(spec, FEWEST_IMAGES), backend)
    with recording():
        trainer.advance(1)  # the first step also makes what later ones keep
    with recording() as launches, _TorchWork() as work:
        trainer.run_step()
    return launches, work.names


class _TorchWork(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.names: list[str] = []

    def __torch_dispatch__(
        self,
        func: Callable[..., Any],
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        if not getattr(func, "is_view", False) and "empty" not in str(func):
            self.names.append(str(func))
        return func(*args, **kwargs or {})


def _this_card() -> int:
    if not torch.cuda.is_available():
        return USUAL_ARCHITECTURE
    major, minor = torch.cuda.get_device_capability()
    arch = 10 * major + minor
    return arch if arch in ARCHITECTURES else USUAL_ARCHITECTURE
