"""The program whose start-up is timed: it takes one training step on one side, and ends."""

import sys
from pathlib import Path

import msgspec

from bangforbuck.engine.backends import on_backend
from bangforbuck.engine.bench.peer_trainer import PeerTrainer
from bangforbuck.engine.bench.styles import Style
from bangforbuck.engine.bench.workload import FEWEST_IMAGES, workload
from bangforbuck.engine.folder import SPEC
from bangforbuck.engine.options import Hardware
from bangforbuck.engine.spec_file import read_spec
from bangforbuck.engine.training.trainer import Trainer
from bangforbuck.kernels.backend import Backend


def main(folder: str, request: str) -> None:
    hardware, style = msgspec.json.decode(request, type=tuple[Hardware, Style | None])
    model, dataset = workload(read_spec(Path(folder, SPEC)), FEWEST_IMAGES)

    def take_step(backend: Backend) -> None:
        trainer: Trainer | PeerTrainer = (
            PeerTrainer(model, dataset, backend.device, style)
            if style
            else Trainer(model, dataset, backend)
        )
        trainer.advance(1)
        trainer.totals()

    on_backend(hardware, take_step)


if __name__ == "__main__":
    main(*sys.argv[1:])
