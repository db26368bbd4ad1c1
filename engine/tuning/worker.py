"""What runs in each worker process: one trial on a core, or several interleaved on a GPU."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from time import monotonic

import torch
from msgspec import structs

from bangforbuck.engine.backends import on_backend
from bangforbuck.engine.data.dataset import Dataset
from bangforbuck.engine.initial import Arrays
from bangforbuck.engine.model import Model
from bangforbuck.engine.options import Hardware
from bangforbuck.engine.tuning.timed import Checkpoint, Course, TimedFit
from bangforbuck.engine.tuning.trials import Status, Validation
from bangforbuck.kernels.backend import Backend, KernelFault

TURN_SECONDS = 1.0
BURST_SECONDS = 0.2
CHECKPOINT_SECONDS = 10.0


@dataclass(frozen=True)
class Job:
    number: int
    model: Model
    data: Callable[[], Dataset]
    seed: int
    seconds: float
    checkpoint: Checkpoint | None = None
    find_rate: bool = False
    find_symmetries: bool = False
    spare: float = 0.0  # the seconds by which it may run late


@dataclass(frozen=True)
class Finished:
    number: int
    course: Course
    weights: Arrays
    validation: Validation


@dataclass(frozen=True)
class Failed:
    number: int
    status: Status
    cause: str


@dataclass(frozen=True)
class Saved:
    number: int
    checkpoint: Checkpoint


News = Finished | Failed | Saved | str  # a text is for the user


@dataclass
class _Active:
    job: Job
    saved_at: float
    fit: TimedFit | None = None


class Worker:
    def __init__(self, hardware: Hardware, threads: int) -> None:
        torch.set_num_threads(threads)
        # Ray's shared memory is read-only, and pixels are only read.
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        self._hardware = hardware
        self._datasets: dict[tuple[int, int], Dataset] = {}
        self._active: dict[int, _Active] = {}
        self._news: list[News] = []

    def turn(self, jobs: list[Job]) -> list[News]:
        """Take these on, and work for a moment or until there is news."""
        self._active |= {job.number: _Active(job, monotonic()) for job in jobs}
        on_backend(self._hardware, self._work, self._fall_back)
        news, self._news = self._news, []
        return news

    def _fall_back(self, reason: str) -> None:
        self._hardware = structs.replace(self._hardware, backend="torch")
        self._news.append(reason)
        for active in self._active.values():
            if fit := active.fit:
                active.job = replace(
                    active.job, checkpoint=fit.checkpoint(), seconds=fit.seconds_left
                )
            active.fit = None

    def _work(self, backend: Backend) -> None:
        ends, burst = monotonic() + TURN_SECONDS, 2
        while self._active and not self._news and (started := monotonic()) < ends:
            for number, active in list(self._active.items()):
                with self._guard(number):
                    if not active.fit:
                        active.fit = self._begin(active.job, backend)
                        self._excuse(active.fit.setup_seconds)
                    active.fit.start_burst(burst)
            for number, active in list(self._active.items()):
                with self._guard(number):
                    self._collect(number, active)
            speed = burst / max(monotonic() - started, 1e-9)
            burst = max(1, min(8 * burst, int(speed * BURST_SECONDS)))

    def _excuse(self, seconds: float) -> None:
        for active in self._active.values():
            if active.fit:
                active.fit.excuse(seconds)

    def _begin(self, job: Job, backend: Backend) -> TimedFit:
        size = job.model.spec.input.size
        if size not in self._datasets:
            self._datasets[size] = job.data()
        return TimedFit(
            job.model, self._datasets[size], backend, job.seed, job.seconds, job.checkpoint,
            job.find_rate, job.find_symmetries, job.spare,
        )  # fmt: skip

    def _collect(self, number: int, active: _Active) -> None:
        assert active.fit
        active.fit.end_burst()
        if active.fit.done:
            self._news.append(Finished(number, active.fit.course, *active.fit.finish()))
            del self._active[number]
        elif monotonic() - active.saved_at > CHECKPOINT_SECONDS:
            self._news.append(Saved(number, active.fit.checkpoint()))
            active.saved_at = monotonic()

    @contextmanager
    def _guard(self, number: int) -> Iterator[None]:
        """Whatever goes wrong ends one trial. A faulty kernel is for `on_backend` to handle.

        A fault on the card spoils all its trials, so it ends the worker, and each is tried again.
        """
        try:
            yield
        except (KernelFault, torch.AcceleratorError):
            raise
        except Exception as error:
            del self._active[number]
            self._news.append(Failed(number, *_explain(error)))


def _explain(error: Exception) -> tuple[Status, str]:
    cause = str(error).partition("\n")[0]
    if isinstance(error, FloatingPointError):
        return "diverged", cause
    if isinstance(error, torch.OutOfMemoryError | MemoryError) or "can't alloc" in cause:
        return "out of memory", cause
    return "crashed", f"{type(error).__name__}: {cause}"
