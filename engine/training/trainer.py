"""The training step, and running it many times: from CUDA graphs where the backend allows."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import torch

from bangforbuck.engine.cuda_graphs import can_capture, captured
from bangforbuck.engine.data.dataset import Dataset
from bangforbuck.engine.initial import Arrays
from bangforbuck.engine.model import Model
from bangforbuck.engine.network import Network
from bangforbuck.engine.tensor import Tape, Tensor
from bangforbuck.engine.training.feed import Feed
from bangforbuck.engine.training.sampling import total_steps
from bangforbuck.engine.training.schedule import Schedule
from bangforbuck.kernels.backend import Backend
from bangforbuck.kernels.optimizer import update

# A short step shares the pause between two replays with others. A long one is slow to capture.
OPERATIONS_PER_REPLAY = 24


class Trainer:
    """Owns its stream, graphs and buffers, so several can share a GPU from one process."""

    def __init__(self, model: Model, dataset: Dataset, backend: Backend, seed: int = 0) -> None:
        self.spec, self.backend = model.spec, backend
        self.step = 0
        self.schedule = Schedule(model.spec.train, total_steps(model.spec, dataset))
        self.network = Network(model.graph, backend, model.weights)
        self.optimizer = self.network.parameters.optimizer()
        self.feed = Feed(model.spec, dataset, model.normalisation, self.schedule, backend, seed)
        self._totals = self.optimizer.values.new_zeros(2)
        on_gpu = backend.device.type == "cuda"
        self._stream = torch.cuda.Stream(backend.device) if on_gpu else None  # type: ignore[no-untyped-call]
        self._replays = self._capture() if can_capture(backend) else {}

    def advance(self, steps: int) -> None:
        """On a GPU this only queues the work."""
        with self._on_own_stream():
            while steps:
                count = min(steps, self.feed.capacity)
                self.feed.load(self.step, count)
                self.step, steps = self.step + count, steps - count
                for length, replay in self._replays.items():
                    for _ in range(count // length):
                        replay()
                    count %= length
                self._run_steps(count)

    def run_step(self) -> None:
        """The step under the script's cursor. Its launches are the same every time."""
        batch = self.feed.batch()
        tape = Tape(self.backend, batch.controls)
        for logits in self.network(tape, Tensor(batch.x, self.spec.input.channels)):
            tape.cross_entropy(logits, batch.labels, self._totals, self.spec.train.smoothing)
        self.network.parameters.forget_grads()
        tape.backward()
        self.backend.run(update, self.optimizer, batch.controls, self.feed.script.cursor)

    def totals(self, reset: bool = False) -> tuple[float, float]:
        """The sums of the steps' mean losses and accuracies since the last reset."""
        self._wait()
        loss, accuracy = (total / len(self.network.graph.heads) for total in self._totals.tolist())
        if reset:
            self._totals.zero_()
        return loss, accuracy

    def weights(self) -> Arrays:
        """The ones to use: the averaged ones, if the recipe averages."""
        self._wait()
        return self.network.parameters.read(self.optimizer.average)

    def state(self) -> Arrays:
        """All but the step and the schedule, in a form that any backend can take up."""
        self._wait()
        state = {"totals": self._totals.cpu().numpy().copy()}
        for buffer, flat in self._buffers().items():
            arrays = self.network.parameters.read(flat)
            state |= {f"{buffer}/{name}": array for name, array in arrays.items()}
        return state

    def restore(self, state: Arrays, step: int) -> None:
        self._wait()
        self.step = step
        self._totals.copy_(torch.from_numpy(state["totals"]))
        for buffer, flat in self._buffers().items():
            arrays = {name: state[f"{buffer}/{name}"] for name in self.network.graph.parameters}
            self.network.parameters.write(arrays, flat)

    def _buffers(self) -> dict[str, torch.Tensor]:
        names = ("values", "velocity", "variance", "average")
        return {name: flat for name in names if (flat := getattr(self.optimizer, name)) is not None}

    def _run_steps(self, count: int) -> None:
        for _ in range(count):
            self.run_step()

    def _capture(self) -> dict[int, Callable[[], None]]:
        """Replays by their number of steps, longest first. The step that warms up is undone."""
        assert self._stream
        fresh = self.state()
        with self._on_own_stream():
            self.feed.load(0, 1)
            self.run_step()
        self.restore(fresh, 0)
        longest = max(1, OPERATIONS_PER_REPLAY // len(self.network))
        pool = torch.cuda.graph_pool_handle()
        return {
            length: captured(partial(self._run_steps, length), self._stream, pool)
            for length in sorted({longest, 1}, reverse=True)
        }

    @contextmanager
    def _on_own_stream(self) -> Iterator[None]:
        if self._stream is None:
            yield
            return
        self._stream.wait_stream(torch.cuda.current_stream(self.backend.device))
        with torch.cuda.stream(self._stream):
            yield

    def _wait(self) -> None:
        if self._stream is not None:
            self._stream.synchronize()
