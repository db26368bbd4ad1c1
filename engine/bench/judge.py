"""Running one race on the chosen device, and writing it up as a row."""

import time
from collections.abc import Mapping
from datetime import date

import torch
from msgspec import structs

from bangforbuck.engine.backends import choose_backend
from bangforbuck.engine.bench.plan import Plan
from bangforbuck.engine.bench.rows import ENGINE, PLAIN, Row, Timing
from bangforbuck.engine.bench.timing import Entrants, Stopwatch, cpu_time
from bangforbuck.engine.errors import UserError
from bangforbuck.engine.machine import describe_machine


class Judge:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.backend = choose_backend(plan.hardware)
        # With the choices made, so that nothing falls back to torch unseen.
        self.hardware = structs.replace(
            plan.hardware, backend=self.backend.name, device=str(self.backend.device)
        )
        self.on_gpu = self.backend.device.type == "cuda"
        if plan.clock == "cpu" and self.backend.device.type != "cpu":
            raise UserError("CPU time leaves out a GPU's work; use --clock wall, or --device cpu")
        mode = ("default" if self.on_gpu else "off") if plan.compile == "auto" else plan.compile
        self.compile_mode = None if mode == "off" else mode
        self._machine = describe_machine(self.backend)  # now, while the device surely answers
        now = cpu_time if plan.clock == "cpu" else time.perf_counter
        self.stopwatch = Stopwatch(now, self.wait, plan.seconds)

    def wait(self) -> None:
        if self.on_gpu:
            torch.cuda.synchronize(self.backend.device)
        elif self.backend.device.type == "mps":
            torch.mps.synchronize()

    def race(self, model: str, case: str, entrants: Entrants, long: bool = False) -> Row:
        if self.compile_mode:  # or compiled variants of the peer pile up past Dynamo's limit
            torch.compiler.reset()
        return self.row(model, case, *self.stopwatch.race(entrants, long))

    def row(
        self, model: str, case: str, timings: Mapping[str, Timing], failures: Mapping[str, str]
    ) -> Row:
        peers = {name: timing.ms for name, timing in timings.items()}
        engine_ms = peers.pop(ENGINE, None)
        peer = min(peers, key=peers.__getitem__, default=None)
        return Row(
            case=case,
            model=model,
            device=self._machine.device,
            engine_ms=engine_ms,
            peer=peer,
            peer_ms=peers[peer] if peer else None,
            speedup=round(peers[peer] / engine_ms, 3) if peer and engine_ms else None,
            eager_ms=peers.get(PLAIN),
            timings=dict(timings),
            failures=dict(failures),
            clock=self.plan.clock,
            date=date.today().isoformat(),
            machine=self._machine,
        )
