"""The Python API for an ONNX file. It imports no torch."""

from dataclasses import asdict
from functools import cached_property
from pathlib import Path

from bangforbuck.arguments import command_line
from bangforbuck.classifier import Classifier
from bangforbuck.engine.data.dataset import Indices, Pixels
from bangforbuck.engine.errors import UserError
from bangforbuck.engine.evaluation import Evaluation, evaluate
from bangforbuck.engine.export.metadata import ENTRY_FILE
from bangforbuck.engine.export.opening import OnnxFile
from bangforbuck.engine.export.preprocessing import Preprocessing
from bangforbuck.engine.folder import RESULT, SPEC, refuse_occupied
from bangforbuck.engine.metrics import Probabilities
from bangforbuck.engine.model import Model
from bangforbuck.engine.observer import Observer
from bangforbuck.engine.options import Data
from bangforbuck.engine.result import Result, read_result
from bangforbuck.progress import reporting


class OnnxClassifier(Classifier):
    def __init__(self, path: Path, given: Preprocessing) -> None:
        self.path, self._given, self._file = path, given, OnnxFile(path, given)
        model = self._file.model
        self.classes, self.size, self.channels = model.labels, model.size, model.channels
        self._levels = model.levels

    @cached_property
    def model(self) -> Model:
        raise UserError(f"{self.path} is already exported; use the model folder that it came from")

    @cached_property
    def result(self) -> Result:
        folder = self.path.parent
        if (
            self.path.name != ENTRY_FILE
            or (folder / SPEC).exists()
            or not (folder / RESULT).exists()
        ):
            raise UserError(f"{self.path} has no recorded result; call `evaluate`")
        return read_result(folder)

    @property
    def parameters(self) -> int:
        return self._file.counts.parameters

    def evaluate(
        self,
        data: Data | None = None,
        *,
        out: str | Path | None = None,
        progress: bool | Observer = True,
    ) -> Evaluation:
        file, folder = self._file, None if out is None else Path(out).expanduser()
        if data is None:
            if not file.origin or not file.origin.data:
                raise UserError(f"{self.path} names no data; give --data with a folder of images")
            data = file.origin.data
        if folder:
            refuse_occupied(folder)
        if not self.parameters and folder:
            raise UserError(
                f"{self.path} has no parameters, so it cannot be ranked; leave out --out"
            )
        with reporting(progress) as observer:
            dataset = self._load(data, observer)
            seen = file.seen(data, dataset, observer)
        found = evaluate(self.classes, self.parameters, seen, dataset, self.probabilities)
        if folder:
            from bangforbuck.engine.export.entry import write_entry

            options = {name: _as_typed(value) for name, value in asdict(self._given).items()}
            command = command_line("eval", self.path, data=data, **options)
            write_entry(folder, file, dataset, found, command)
        return found

    def _probabilities(self, pixels: Pixels, rows: Indices | None) -> Probabilities:
        return self._file(pixels, rows)


def _as_typed(value: object) -> object:
    several = hasattr(value, "__iter__") and not isinstance(value, str)
    return ",".join(map(str, value)) if several else value  # type: ignore[call-overload]
