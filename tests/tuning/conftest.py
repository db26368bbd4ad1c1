import pytest
import torch

from bangforbuck import search
from bangforbuck.engine.options import Hardware
from bangforbuck.engine.training.trainer import Trainer
from bangforbuck.engine.tuning import judging, run, timed, worker, workshop
from tests.data.fixtures import write_class_folder
from tests.tuning.crews import Clock, Crew, Post, Pretender

STEP_SECONDS = 0.1


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    return write_class_folder(tmp_path_factory.mktemp("data") / "photos", each=40, size=(24, 24))


@pytest.fixture
def clock(monkeypatch):
    """Only training steps take time."""
    clock, advance = Clock(), Trainer.advance

    def timed_advance(trainer, steps):
        clock.now += steps * STEP_SECONDS
        advance(trainer, steps)

    monkeypatch.setattr(Trainer, "advance", timed_advance)
    for module in (search, judging, timed, worker, workshop):
        monkeypatch.setattr(module, "monotonic", clock)
    return clock


@pytest.fixture
def employ(monkeypatch, clock):
    """Have searches use one post for each of these functions from jobs to news."""

    def employ(*works, slots=1):
        crew = Crew([Post(f"post {n}", work, slots) for n, work in enumerate(works, 1)])
        monkeypatch.setattr(run, "hire", lambda request: crew)
        return crew

    return employ


@pytest.fixture
def pretend(employ, clock):
    def pretend(lanes=2, **options):
        pretender = Pretender(clock, lanes, **options)
        pretender.crew = employ(*[pretender] * lanes)
        return pretender

    return pretend


@pytest.fixture
def real_worker(clock):
    return worker.Worker(Hardware(backend="torch", device="cpu"), torch.get_num_threads())
