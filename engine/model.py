"""A trained model: its spec, class names, weights and input normalisation."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from bangforbuck.engine.errors import UserError
from bangforbuck.engine.folder import CHECKPOINT, SPEC, WEIGHTS
from bangforbuck.engine.graph import Graph
from bangforbuck.engine.initial import Arrays
from bangforbuck.engine.normalisation import Normalisation
from bangforbuck.engine.spec import Spec
from bangforbuck.engine.spec_file import as_table, read_spec
from bangforbuck.engine.storage import read_arrays, write_arrays

if TYPE_CHECKING:
    from bangforbuck.engine.torch_module import TorchNetwork

TRAINING_ONLY_KEYS = {"std", "decay", "bias_init", "rate"}

ZOO = Path(__file__).resolve().parents[1] / "zoo"  # whose entries are named alike anywhere


class WeightsHeader(Struct):
    """A zoo entry's model.toml states the source's classes and channels, and this the weights'."""

    classes: tuple[str, ...]
    channels: int
    levels: tuple[float, float] | None
    architecture: dict[str, Any]


@dataclass(frozen=True, eq=False)
class Model:
    spec: Spec
    classes: tuple[str, ...]
    weights: Arrays
    normalisation: Normalisation

    @cached_property
    def graph(self) -> Graph:
        return Graph(self.spec)

    def to_torch(self) -> TorchNetwork:
        from bangforbuck.engine.torch_module import TorchNetwork

        return TorchNetwork(self.graph, self.weights).eval()

    def arrays(self) -> Arrays:
        scaling = {"input.mean": self.normalisation.mean, "input.scale": self.normalisation.scale}
        return self.weights | scaling

    def header(self) -> WeightsHeader:
        channels, levels = self.spec.input.channels, self.normalisation.levels
        return WeightsHeader(self.classes, channels, levels, _architecture(self.spec))

    def save_weights(self, folder: Path) -> None:
        write_arrays(folder / WEIGHTS, self.arrays(), self.header())


def load_model(folder: Path) -> Model:
    spec = read_spec(folder / SPEC)
    if not (folder / WEIGHTS).exists():
        verb = "resume" if (folder / CHECKPOINT).exists() else "train"
        name = f"zoo/{folder.name}" if folder.resolve().parent == ZOO else folder
        raise UserError(f"{name} has no trained weights; run `engine {verb} {name}` first")
    return assemble_model(folder, spec, *read_arrays(folder / WEIGHTS, WeightsHeader))


def assemble_model(folder: Path, spec: Spec, arrays: Arrays, header: WeightsHeader) -> Model:
    if header.architecture != _architecture(spec):
        raise UserError(
            f"the layers or input size in {folder / SPEC} are not those that its weights were "
            f"trained with; undo the change, or run `engine train {folder}` for new weights"
        )
    spec = spec.adapted(header.channels, len(header.classes))
    weights = {name: arrays[name] for name in Graph(spec).parameters}
    normalisation = Normalisation(arrays["input.mean"], arrays["input.scale"], header.levels)
    return Model(spec, header.classes, weights, normalisation)


def _architecture(spec: Spec) -> dict[str, Any]:
    """What cannot be edited without making the weights mean something else."""
    layers = [
        {key: value for key, value in layer.items() if key not in TRAINING_ONLY_KEYS}
        for layer in as_table(spec)["layers"]
    ]
    return {"input": [*spec.input.size, spec.input.crop], "layers": layers}
