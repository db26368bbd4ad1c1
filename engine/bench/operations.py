"""A step's Triton operations one at a time: against cuDNN and the card's limits, and by tile."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, fields, replace
from functools import partial
from typing import Any, cast

import torch
from msgspec import structs

from bangforbuck.engine.bench.judge import Judge
from bangforbuck.engine.bench.replay import replayable
from bangforbuck.engine.bench.rows import ENGINE, Row
from bangforbuck.engine.bench.styles import usual_best
from bangforbuck.engine.bench.timing import Entrants, Stopwatch, Work, repeating
from bangforbuck.engine.bench.workload import workload
from bangforbuck.engine.spec import Spec
from bangforbuck.engine.training.trainer import Trainer
from bangforbuck.kernels import tiles
from bangforbuck.kernels.backend import Backend
from bangforbuck.kernels.launching import recording
from bangforbuck.kernels.operation import Operation
from bangforbuck.kernels.tensors import Gradients, Output

CALLS_PER_GRAPH = 16  # or starting a replay would take longer than a small kernel
ROWS_PER_BUDGET = 10
LIBRARY = "cuDNN and ATen"
# On torch these read the step's controls in Python, which no graph can hold.
UNGRAPHABLE = {"assemble", "cross_entropy", "dropout", "optimizer"}
TURNS_PER_SPLIT = (4, 8, 16, 32, 64, 128)


@dataclass
class Call:
    title: str
    operation: Operation[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    upstream: tuple[torch.Tensor, bool] | None = None  # what its backward was given


@dataclass(frozen=True)
class _Listening(Backend):
    logs: list[list[Call]] = field(default_factory=list)

    def run[**P, R](self, operation: Operation[P, R], *args: P.args, **kwargs: P.kwargs) -> R:
        result = super().run(operation, *args, **kwargs)
        if not self.logs:
            return result
        call = Call(operation.name, operation, args, kwargs)
        self.logs[-1].append(call)
        if not isinstance(result, Output):
            return result
        undo = result.backward

        def backward(dy: torch.Tensor, want_dx: bool) -> Gradients:
            call.upstream = dy, want_dx
            return undo(dy, want_dx)

        return cast(R, Output(result.y, backward))


@dataclass(frozen=True)
class Piece:
    """One direction of one call, which can be repeated on the tensors of a real step."""

    call: Call
    backward: bool
    trainer: Trainer

    @property
    def title(self) -> str:
        return self.call.title + (", backward" if self.backward else "")

    def action(self, backend: Backend) -> Callable[[], object]:
        call = self.call
        forward = partial(backend.run, call.operation, *call.args, **call.kwargs)
        undo = partial(forward().backward, *call.upstream or ()) if self.backward else forward

        def act() -> None:
            self.trainer.network.parameters.forget_grads()
            undo()

        return act


def pieces_of_step(spec: Spec, backend: Backend) -> list[Piece]:
    """The optimizer comes last, because repeating it moves the script's cursor past its end."""
    listening = _Listening(**{each.name: getattr(backend, each.name) for each in fields(backend)})
    trainer, calls = Trainer(*workload(spec), listening), list[Call]()
    trainer.feed.load(0, 1)
    listening.logs.append(calls)
    trainer.run_step()
    listening.logs.clear()
    trainer.feed.script.cursor.zero_()
    totals, seen = Counter(call.title for call in calls), Counter[str]()
    for call in calls:
        seen[call.title] += 1
        call.title += f" {seen[call.title]}" if totals[call.title] > 1 else ""
    return [
        Piece(call, backward, trainer)
        for call in calls
        for backward in (False, True)
        if call.upstream or not backward
    ]


def kernels(judge: Judge, name: str, spec: Spec) -> Iterator[Row]:
    backend = judge.backend
    flops_per_ms, bytes_per_ms = _peak_rates(judge)

    def library(piece: Piece) -> Work:
        with usual_best(backend).cudnn():
            return _graphed(judge, piece.action(replace(backend, name="torch")))

    for piece in pieces_of_step(spec, backend):
        entrants = {ENGINE: partial(_forcing, judge, piece, {})}
        if piece.call.operation.name not in UNGRAPHABLE:
            entrants[LIBRARY] = partial(library, piece)
        row = _race(judge, name, f"kernel: {piece.title}", entrants)
        action = piece.action(backend)
        with recording() as launches:
            action()
        row.limit_ms = sum(max(x.flops / flops_per_ms, x.bytes / bytes_per_ms) for x in launches)
        yield row


def tile_sweep(judge: Judge, name: str, spec: Spec) -> Iterator[Row]:
    """The peer is the best forced choice, so a speed-up under 1 is time to be gained.

    On a card, the self-check proves each tile right before it first runs.
    """
    exact = judge.backend.dtype == torch.float32
    gradient_tiles = tiles.FP32_GRADIENT_TILES if exact else tiles.GRADIENT_TILES
    candidates: dict[str, tuple[object, ...]] = {
        "forward_tile": tiles.FP32_TILES if exact else tiles.FORWARD_TILES,
        "input_gradient_tile": gradient_tiles,
        "weight_gradient_tile": gradient_tiles,
        "turns_per_split": TURNS_PER_SPLIT,
    }
    for piece in pieces_of_step(spec, judge.backend):
        action = piece.action(replace(judge.backend, verdicts=None))  # whose check takes notes too
        usual: dict[str, Any] = {}
        with recording(), tiles.noting(usual):
            action()
        for choice in filter(usual.__contains__, candidates):
            entrants = {ENGINE: partial(_forcing, judge, piece, {})} | {
                str(value): partial(_forcing, judge, piece, {choice: value})
                for value in candidates[choice]
            }
            yield _race(judge, name, f"{piece.title}: {choice} = {usual[choice]}", entrants)


def _forcing(judge: Judge, piece: Piece, choices: dict[str, object]) -> Work:
    action = piece.action(judge.backend)

    def act() -> None:
        with tiles.forced(**choices):
            action()

    return _graphed(judge, act)


def _graphed(judge: Judge, action: Callable[[], object]) -> Work:
    calls = partial(repeating(action), CALLS_PER_GRAPH if judge.on_gpu else 1)
    return _Replays(replayable(calls, judge.backend.device, action), action)


@dataclass(frozen=True)
class _Replays:
    replay: Callable[[], object]
    action: Callable[[], object]  # holds the tensors that the graph reads

    def __call__(self, times: int) -> None:
        repeating(self.replay)(times)


def _race(judge: Judge, name: str, case: str, entrants: Entrants) -> Row:
    timings, failures = _brief(judge).race(entrants)
    calls = CALLS_PER_GRAPH if judge.on_gpu else 1
    each = {who: structs.replace(timing, ms=timing.ms / calls) for who, timing in timings.items()}
    return judge.row(name, case, each, failures)


def _peak_rates(judge: Judge) -> tuple[float, float]:
    """Measured on a large matrix product and a large copy."""
    side = 8192 if judge.on_gpu else 256
    a, b = torch.randn(2, side, side, dtype=judge.backend.dtype, device=judge.backend.device)
    source = a.repeat(4, 1)
    target = torch.empty_like(source)
    entrants = {
        "product": lambda: repeating(lambda: a @ b),
        "copy": lambda: repeating(lambda: target.copy_(source)),
    }
    timings, failures = _brief(judge).race(entrants)
    if failures:
        raise RuntimeError(f"the card's limits could not be measured: {failures}")
    return 2 * side**3 / timings["product"].ms, 2 * source.nbytes / timings["copy"].ms


def _brief(judge: Judge) -> Stopwatch:
    return replace(judge.stopwatch, seconds=judge.plan.seconds / ROWS_PER_BUDGET)
