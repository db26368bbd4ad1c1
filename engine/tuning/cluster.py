"""Workers that are actors on a Ray cluster. Data and weights travel through Ray, never by disk."""

import ipaddress
import logging
import os
import socket
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from typing import Any
from urllib.parse import urlsplit

import numpy as np
from msgspec import structs

from bangforbuck.engine.data.dataset import Dataset
from bangforbuck.engine.errors import UserError
from bangforbuck.engine.options import Hardware
from bangforbuck.engine.tuning.crew import TRIALS_A_GPU
from bangforbuck.engine.tuning.worker import Job, News, Worker

MOST_WORKERS = 64
CONNECT_SECONDS = 5


class RayCrew:
    def __init__(self, address: str, hardware: Hardware, workers: int | None) -> None:
        if find_spec("ray") is None:
            raise UserError("--ray needs Ray; run `pip install 'bangforbuck[ray]'`")
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        if address != "auto" and _reach(address).is_loopback:
            # Otherwise Ray swaps a loopback address for one that it finds by aiming at 8.8.8.8.
            os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        import ray

        self._connected_here = not ray.is_initialized()
        try:
            if self._connected_here:
                ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
        except (ConnectionError, RuntimeError, ValueError) as error:
            cause = str(error).strip().partition("\n")[0]
            raise UserError(
                f"cannot join the Ray cluster at {address} ({cause}); check `ray status` there"
            ) from error
        resources = ray.cluster_resources()
        gpus = 0 if hardware.device == "cpu" else int(resources.get("GPU", 0))
        count = min(gpus or int(resources.get("CPU", 0)), workers or MOST_WORKERS)
        if not count:
            self.close()
            raise UserError(f"the Ray cluster at {address} has no CPUs or GPUs; add a worker node")
        if hardware.device == "auto":  # an actor sees only the GPU that Ray gave it
            hardware = structs.replace(hardware, device="cuda" if gpus else "cpu")
        lanes = workers or count * TRIALS_A_GPU if gpus else count
        self.posts = [
            RayPost(f"ray {place + 1}", hardware, len(range(place, lanes, count)), bool(gpus))
            for place in range(count)
        ]

    def share(self, dataset: Dataset) -> Callable[[], Dataset]:
        """Each node fetches one copy. The test images stay here."""
        import ray

        train, val = dataset.splits["train"], dataset.splits["val"]
        rows = np.concatenate([train, val])
        places = np.arange(len(rows))
        sent = replace(
            dataset,
            pixels=np.asarray(dataset.pixels[rows]),
            labels=dataset.labels[rows],
            splits={"train": places[: len(train)], "val": places[len(train) :], "test": places[:0]},
        )
        return partial(_fetch, ray.put(sent))

    def close(self) -> None:
        import ray

        for post in getattr(self, "posts", ()):
            post.stop()
        if self._connected_here:
            ray.shutdown()


class RayPost:
    def __init__(self, name: str, hardware: Hardware, slots: int, on_gpu: bool) -> None:
        self.name, self.slots = name, slots
        self._hardware, self._on_gpu = hardware, on_gpu
        self._actor: Any = None

    def turn(self, jobs: list[Job]) -> Future[list[News]]:
        import ray

        if self._actor is None:
            wanted = {"num_cpus": 0, "num_gpus": 1} if self._on_gpu else {"num_cpus": 1}
            remote: Any = ray.remote(Worker)
            self._actor = remote.options(**wanted).remote(self._hardware, 1)
        future: Future[list[News]] = self._actor.turn.remote(jobs).future()
        return future

    def stop(self) -> None:
        import ray

        if self._actor is not None:
            ray.kill(self._actor)
        self._actor = None


def _fetch(reference: Any) -> Dataset:
    import ray

    dataset: Dataset = ray.get(reference)
    return dataset


def _reach(address: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
    """Ray would go on trying a wrong address for minutes."""
    try:
        parts = urlsplit(f"//{address}")
        host, port = parts.hostname, parts.port
    except ValueError:
        host = port = None
    if not host or not port:
        raise UserError(f"--ray {address} is no address; give the head's HOST:PORT, or auto")
    try:
        with socket.create_connection((host, port), CONNECT_SECONDS) as connection:
            return ipaddress.ip_address(connection.getpeername()[0])
    except (OSError, UnicodeError) as error:
        raise UserError(
            f"nothing answers at {address} ({error}); start a cluster with `ray start --head`"
        ) from error
