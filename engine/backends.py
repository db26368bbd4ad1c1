"""Choosing a backend, a device and a precision, and falling back when a kernel is at fault."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib.util import find_spec

import torch

from bangforbuck.engine.errors import UserError
from bangforbuck.engine.files import cache_folder
from bangforbuck.engine.options import Hardware
from bangforbuck.kernels.backend import Backend, KernelFault

AMPERE = (8, 0)


def interpreting() -> bool:
    return os.environ.get("TRITON_INTERPRET") == "1"


def triton_obstacle(device: torch.device) -> str | None:
    """Why the Triton kernels cannot run natively on this device, if they cannot."""
    if find_spec("triton") is None:
        return "Triton is not installed; on Linux it comes with torch's CUDA build"
    if device.type != "cuda" or torch.version.hip:
        return "the Triton kernels need an NVIDIA GPU"
    if (capability := torch.cuda.get_device_capability(device)) < AMPERE:
        return "this GPU is sm_{}{}, and the Triton kernels need sm_80".format(*capability)
    if interpreting():
        return "TRITON_INTERPRET=1 is set; unset it to run the kernels on the GPU"
    return None


def choose_backend(hardware: Hardware) -> Backend:
    if hardware.backend == "triton" and interpreting() and find_spec("triton"):
        if hardware.precision == "bf16":
            raise UserError("Triton's interpreter gets bf16 wrong; use --precision fp32")
        return Backend("triton", torch.device("cpu"), torch.float32)
    device = _device(hardware.device)
    obstacle = triton_obstacle(device)
    if hardware.backend == "triton" and obstacle:
        raise UserError(
            f"--backend triton cannot run: {obstacle}. Use --backend torch, or set "
            "TRITON_INTERPRET=1 to try the kernels slowly on the CPU"
        )
    bf16 = hardware.precision == "bf16" or (hardware.precision == "auto" and _has_bf16(device))
    dtype = torch.bfloat16 if bf16 else torch.float32
    if hardware.backend == "torch" or obstacle:
        return Backend("torch", device, dtype)
    return Backend("triton", device, dtype, verdicts=cache_folder("verdicts"))


def on_backend[T](
    hardware: Hardware, work: Callable[[Backend], T], tell: Callable[[str], None] = print
) -> T:
    """Do `work`, and do it again on torch if a kernel fails its check and the choice was ours."""
    backend = choose_backend(hardware)
    try:
        with _repeatable(backend.device):
            try:
                return work(backend)
            except KernelFault as fault:
                if hardware.backend == "triton":
                    raise UserError(f"{fault}; use --backend torch, and report it") from fault
                tell(f"Using the torch backend, because {fault}.")
            return work(replace(backend, name="torch"))
    except (RuntimeError, MemoryError) as error:
        if isinstance(error, torch.OutOfMemoryError | MemoryError) or "can't alloc" in str(error):
            raise UserError(
                f"{backend.device} ran out of memory; lower the batch (--set train.batch=16), "
                "the input size or the layers' widths, or choose another --device"
            ) from error
        raise


@contextmanager
def _repeatable(device: torch.device) -> Iterator[None]:
    """Make the card current, and keep torch from TF32 and from cuDNN's unordered sums."""
    if device.type != "cuda":
        yield
        return
    flags = torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False)
    with torch.cuda.device(device), flags:
        yield


def _device(name: str) -> torch.device:
    present = ["cpu"] + ["mps"] * torch.backends.mps.is_available()
    present += [f"cuda:{index}" for index in reversed(range(torch.cuda.device_count()))]
    name = {"auto": present[-1], "cuda": "cuda:0"}.get(name, name)
    if name not in present:
        raise UserError(
            f"there is no device {name!r} here; use {' or '.join(present)}, and see `engine doctor`"
        )
    return torch.device(name)


def _has_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= AMPERE
    return device.type == "cpu" and bool(torch.cpu._is_avx512_bf16_supported())
