"""Why a GPU goes unused, or runs without the Triton kernels, and what to do about it."""

import csv
import os
import shutil
import subprocess
import sys
import sysconfig
import warnings
from importlib.util import find_spec
from pathlib import Path

import torch
from msgspec import Struct

from bangforbuck.engine.backends import AMPERE, interpreting

OLDEST_DRIVER = {11: 450, 12: 525, 13: 580}  # by CUDA's major version, from its release notes
NVIDIA_VENDOR = "0x10de"
ANSWER_SECONDS = 20


class Obstacle(Struct, frozen=True):
    cause: str
    remedy: str


class Setup(Struct, frozen=True, kw_only=True):
    """What the system, the driver and torch each know."""

    linux: bool
    card_on_bus: bool
    cards: tuple[str, ...]  # as the driver lists them
    driver: str | None
    driver_error: str  # what nvidia-smi said, if it failed
    visible: str | None  # CUDA_VISIBLE_DEVICES
    torch_cuda: str | None  # the version that torch was built with
    rocm: bool
    apple_gpu: bool
    capability: tuple[int, int] | None  # of the card that torch would use
    torch_error: str
    triton: bool
    c_compiler: bool
    python_headers: bool
    interpreter: bool


def inspect_setup() -> Setup:
    cards, driver, driver_error = _ask_driver()
    capability, torch_error = None, ""
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            capability = torch.cuda.get_device_capability() if torch.cuda.is_available() else None
        except RuntimeError as error:
            torch_error = str(error)
    torch_error = torch_error or next((str(each.message) for each in caught or ()), "")
    compilers = [os.environ["CC"]] if "CC" in os.environ else ["gcc", "clang"]
    vendors = Path("/sys/bus/pci/devices").glob("*/vendor")
    return Setup(
        linux=sys.platform == "linux",
        card_on_bus=any(vendor.read_text().strip() == NVIDIA_VENDOR for vendor in vendors),
        cards=cards,
        driver=driver,
        driver_error=driver_error,
        visible=os.environ.get("CUDA_VISIBLE_DEVICES"),
        torch_cuda=torch.version.cuda,
        rocm=bool(torch.version.hip),
        apple_gpu=torch.backends.mps.is_available(),
        capability=capability,
        torch_error=torch_error.partition("\n")[0],
        triton=find_spec("triton") is not None,
        c_compiler=any(map(shutil.which, compilers)),
        python_headers=Path(sysconfig.get_path("include"), "Python.h").exists(),
        interpreter=interpreting(),
    )


def _ask_driver() -> tuple[tuple[str, ...], str | None, str]:
    if not (program := shutil.which("nvidia-smi")):
        return (), None, ""
    query = [program, "--query-gpu=name,driver_version", "--format=csv,noheader"]
    try:
        answer = subprocess.run(query, capture_output=True, text=True, timeout=ANSWER_SECONDS)
    except (OSError, subprocess.TimeoutExpired) as error:
        return (), None, str(error)
    rows = list(csv.reader(answer.stdout.strip().splitlines(), skipinitialspace=True))
    if answer.returncode or not rows:
        return (), None, (answer.stdout + answer.stderr).strip().partition("\n")[0] or "nothing"
    return tuple(row[0] for row in rows), rows[0][-1], ""


def obstacles_in(setup: Setup) -> list[Obstacle]:
    """All of them at once, so that one round of repairs is enough."""
    if setup.rocm or setup.apple_gpu:
        return [Obstacle("the Triton kernels are for NVIDIA GPUs", "none; torch runs on this one")]
    if not (setup.capability or setup.cards or setup.card_on_bus or setup.driver_error):
        remedy = "none, on a machine that has none; in a container, start it with --gpus all"
        return [Obstacle("no NVIDIA GPU or driver was found", remedy)]
    found = [] if setup.capability else _hidden_from_torch(setup)
    if setup.capability and setup.capability < AMPERE:
        cause = "this GPU is sm_{}{}, and the Triton kernels need sm_80".format(*setup.capability)
        return [
            Obstacle(cause, "none; torch runs on it, and cards from the RTX 30 series run both")
        ]
    return found + _against_triton(setup)


def _hidden_from_torch(setup: Setup) -> list[Obstacle]:
    found = []
    if not setup.torch_cuda:
        remedy = "reinstall torch with the command for CUDA at pytorch.org/get-started"
        found.append(Obstacle("this build of torch is for the CPU only", remedy))
    oldest = OLDEST_DRIVER.get(_major(setup.torch_cuda), 0)
    if setup.driver_error:
        cause = f"the NVIDIA driver does not answer; nvidia-smi says: {setup.driver_error}"
        found.append(Obstacle(cause, "restart the machine, or else reinstall the driver"))
    elif not setup.driver:
        remedy = "install NVIDIA's driver; in a container, start it with --gpus all"
        found.append(Obstacle("there is an NVIDIA card, but no driver for it", remedy))
    elif _major(setup.driver) < oldest:
        cause = f"driver {setup.driver} is too old for torch's CUDA {setup.torch_cuda}"
        remedy = f"upgrade the driver to {oldest} or newer, or install a torch for an older CUDA"
        found.append(Obstacle(cause, remedy))
    if setup.visible is not None:
        first, indices = setup.visible.partition(",")[0].strip(), range(len(setup.cards) or 1)
        if first not in map(str, indices) and not (found and first.startswith(("GPU-", "MIG-"))):
            cause = f"CUDA_VISIBLE_DEVICES={setup.visible!r} hides every card"
            found.append(Obstacle(cause, "unset it, or set it to a number from nvidia-smi -L"))
    cause = f"torch cannot start CUDA: {setup.torch_error or 'it gives no reason'}"
    return found or [Obstacle(cause, "restart the machine, and check who may open /dev/nvidia*")]


def _against_triton(setup: Setup) -> list[Obstacle]:
    if not setup.triton and not setup.linux:
        return [Obstacle("Triton is for Linux only", "on Windows, install under WSL 2")]
    checks = [
        (setup.triton, "Triton is not installed", "run `pip install triton`"),
        (
            setup.c_compiler,
            "Triton builds its launcher with a C compiler, and none was found",
            "install gcc, or set CC to a compiler's path",
        ),
        (
            setup.python_headers,
            "Triton builds its launcher against Python.h, which was not found",
            "install Python's headers, such as the python3-dev package",
        ),
        (not setup.interpreter, "TRITON_INTERPRET=1 keeps the kernels off the GPU", "unset it"),
    ]
    return [Obstacle(cause, remedy) for fine, cause, remedy in checks if not fine]


def _major(version: str | None) -> int:
    first = (version or "").partition(".")[0]
    return int(first) if first.isdecimal() else 0
