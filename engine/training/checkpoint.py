"""All that an unfinished run needs to go on, in one file that is replaced whole."""

from pathlib import Path

from msgspec import Struct

from bangforbuck.engine.folder import CHECKPOINT
from bangforbuck.engine.initial import Arrays
from bangforbuck.engine.model import Model, WeightsHeader, assemble_model
from bangforbuck.engine.options import Hardware
from bangforbuck.engine.spec import Spec
from bangforbuck.engine.storage import read_arrays, write_arrays
from bangforbuck.engine.training.fitting import Progress


class RunState(Struct, kw_only=True):
    name: str
    command: str
    seed: int
    hardware: Hardware
    departures: list[str]
    spec: Spec
    weights: WeightsHeader
    progress: Progress
    seconds: float = 0.0


def save_checkpoint(folder: Path, run: RunState, model: Model, state: Arrays | None = None) -> None:
    """Before the first step there is no `state`, only the model's first weights."""
    values = {f"values/{name}": array for name, array in model.weights.items()}
    scaling = {name: array for name, array in model.arrays().items() if name not in model.weights}
    write_arrays(folder / CHECKPOINT, values | scaling | (state or {}), run)


def load_checkpoint(folder: Path) -> tuple[RunState, Model, Arrays]:
    state, run = read_arrays(folder / CHECKPOINT, RunState)
    arrays = {name.removeprefix("values/"): array for name, array in state.items()}
    return run, assemble_model(folder, run.spec, arrays, run.weights), state
