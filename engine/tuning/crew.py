"""The workers of a search, and those that are processes on this machine."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from msgspec import structs

from bangforbuck.engine.data.dataset import Dataset
from bangforbuck.engine.options import Hardware
from bangforbuck.engine.worker_pool import worker_pool

if TYPE_CHECKING:
    from bangforbuck.engine.tuning.worker import Job, News, Worker

TRIALS_A_GPU = 4
MOST_CPU_WORKERS = 8  # further cores become threads, which also speed up the long trials


class Post(Protocol):
    """One worker, wherever it runs."""

    name: str
    slots: int

    def turn(self, jobs: "list[Job]") -> "Future[list[News]]":
        """The future fails if the worker dies."""

    def stop(self) -> None:
        """End it at once. Another turn starts a new one."""


class Crew(Protocol):
    @property
    def posts(self) -> Sequence[Post]: ...

    def share(self, dataset: Dataset) -> Callable[[], Dataset]:
        """A small object by which any worker gets at the one copy of the pixels."""

    def close(self) -> None: ...


class LocalCrew:
    """Trials never run in the caller's process, so none of them can take the search down."""

    def __init__(self, hardware: Hardware, workers: int | None) -> None:
        import torch
        from joblib import cpu_count

        from bangforbuck.engine.backends import choose_backend

        device = choose_backend(hardware).device
        cores = int(cpu_count())  # honours affinity and container limits
        if device.type == "cpu":
            count = workers or min(cores, MOST_CPU_WORKERS)
            threads = max(1, min(cores // count, torch.get_num_threads()))
            self.posts = [LocalPost(f"cpu {n + 1}", hardware, 1, threads) for n in range(count)]
            return
        devices = [str(device)]
        if device.type == "cuda" and hardware.device in ("auto", "cuda"):
            devices = [f"cuda:{index}" for index in range(torch.cuda.device_count())][:workers]
        usual = TRIALS_A_GPU if choose_backend(hardware).name == "triton" else 1
        lanes = workers or usual * len(devices)
        self.posts = [
            LocalPost(name, structs.replace(hardware, device=name), slots, threads=1)
            for place, name in enumerate(devices)
            for slots in [len(range(place, lanes, len(devices)))]
        ]

    def share(self, dataset: Dataset) -> Callable[[], Dataset]:
        pixels = dataset.pixels
        assert isinstance(pixels, np.memmap)
        hollow = replace(dataset, pixels=np.zeros((0, 0, 0, 0), np.uint8))
        return partial(_mapped, hollow, str(pixels.filename), pixels.mode, pixels.shape)

    def close(self) -> None:
        for post in self.posts:
            post.stop()


class LocalPost:
    def __init__(self, name: str, hardware: Hardware, slots: int, threads: int) -> None:
        self.name, self.slots = name, slots
        self._hardware, self._threads = hardware, threads
        self._process: Any = None

    def turn(self, jobs: "list[Job]") -> "Future[list[News]]":
        from joblib.externals.loky import BrokenProcessPool

        process = self._process = self._process or worker_pool(1, self._threads)
        future: Future[list[News]] = Future()
        try:
            future = process.submit(_turn, self._hardware, self._threads, jobs)
        except BrokenProcessPool as error:  # it died while it was idle
            future.set_exception(error)
        return future

    def stop(self) -> None:
        if self._process:
            self._process.shutdown(kill_workers=True)
        self._process = None


_worker: "Worker | None" = None  # of this process


def _turn(hardware: Hardware, threads: int, jobs: "list[Job]") -> "list[News]":
    from bangforbuck.engine.tuning.worker import Worker

    global _worker
    _worker = _worker or Worker(hardware, threads)
    return _worker.turn(jobs)


def _mapped(hollow: Dataset, path: str, mode: str, shape: tuple[int, ...]) -> Dataset:
    pixels = np.memmap(path, np.uint8, "r" if mode == "r" else "c", shape=shape)
    return replace(hollow, pixels=pixels)
