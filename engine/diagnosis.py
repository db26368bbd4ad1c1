"""What will run on this machine, and whether the kernels are right on its card."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from msgspec import Struct

from bangforbuck.engine.backends import choose_backend
from bangforbuck.engine.bench.timing import reason_for
from bangforbuck.engine.bench.workload import FEWEST_IMAGES, workload
from bangforbuck.engine.folder import SPEC
from bangforbuck.engine.gpu_obstacles import Obstacle, inspect_setup, obstacles_in
from bangforbuck.engine.machine import describe_machine, processor
from bangforbuck.engine.options import Hardware
from bangforbuck.engine.predictor import Predictor
from bangforbuck.engine.spec_file import read_spec
from bangforbuck.engine.training.trainer import Trainer
from bangforbuck.kernels.backend import Backend, KernelFault


class SelfCheck(Struct):
    passed: bool
    summary: str


class Diagnosis(Struct, kw_only=True):
    versions: dict[str, str]
    devices: dict[str, str]
    backend: str  # what --backend auto ends up on
    device: str
    precision: str
    obstacles: list[Obstacle]
    self_check: SelfCheck | None  # only a card has one


def diagnose(models: Sequence[Path], tell: Callable[[str], None] = print) -> Diagnosis:
    """On a card, the kernels of these model folders are checked afresh."""
    setup = inspect_setup()
    obstacles = obstacles_in(setup)
    usable = setup.capability or setup.apple_gpu
    backend = choose_backend(Hardware(device="auto" if usable else "cpu"))
    machine, devices = describe_machine(backend), _devices(bool(setup.capability), setup.apple_gpu)
    check = None
    if backend.name == "triton":
        tell("Checking the kernels against torch. Compiling them the first time takes a while.")
        check = self_check(models, backend)
    if check and not check.passed and not obstacles:
        remedy = "report it, with this output; until then --backend auto uses torch"
        obstacles = [Obstacle("a kernel failed its self-check", remedy)]
    others = {"cuda": setup.torch_cuda, "driver": setup.driver}
    return Diagnosis(
        versions=machine.versions | {name: each for name, each in others.items() if each},
        devices=devices,
        backend="torch" if check and not check.passed else backend.name,
        device=machine.device,
        precision=machine.precision,
        obstacles=obstacles,
        self_check=check,
    )


def self_check(models: Sequence[Path], backend: Backend) -> SelfCheck:
    """A step and a prediction with no saved verdicts, so that every kernel is compared anew."""
    started = time.monotonic()
    with TemporaryDirectory() as verdicts:
        backend = replace(backend, verdicts=Path(verdicts))
        try:
            for folder in models:
                model, dataset = workload(read_spec(folder / SPEC), FEWEST_IMAGES)
                trainer = Trainer(model, dataset, backend)
                trainer.advance(1)
                trainer.totals()
                Predictor(model, backend)(dataset.pixels[:2])
        except KernelFault as fault:
            return SelfCheck(False, f"failed: {fault}")
        except Exception as error:  # whatever a broken driver raises is the diagnosis
            return SelfCheck(False, f"failed: {reason_for(error)}")
        passed = len(list(Path(verdicts).iterdir()))
    names = " and ".join(folder.name for folder in models)
    seconds = time.monotonic() - started
    return SelfCheck(True, f"{passed} kernels of {names} agree with torch ({seconds:.0f} s)")


def _devices(cuda: bool, apple_gpu: bool) -> dict[str, str]:
    instructions = torch.backends.cpu.get_cpu_capability()
    devices = {"cpu": f"{processor()}, {instructions}, threads: {torch.get_num_threads()}"}
    if apple_gpu:
        devices["mps"] = "Apple GPU"
    for index in range(torch.cuda.device_count() if cuda else 0):
        card = torch.cuda.get_device_properties(index)
        devices[f"cuda:{index}"] = (
            f"{card.name}, sm_{card.major}{card.minor}, {card.multi_processor_count} "
            f"multiprocessors, {card.total_memory / 2**30:.0f} GiB"
        )
    return devices
