"""The Python API for using a trained model."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from bangforbuck.engine.counts import count
from bangforbuck.engine.data.reading import read_pictures
from bangforbuck.engine.errors import UserError
from bangforbuck.engine.evaluation import Evaluation, evaluate, seen_by
from bangforbuck.engine.export.extras import require
from bangforbuck.engine.export.metadata import ENTRY_FILE
from bangforbuck.engine.export.preprocessing import Colours, Layout, Numbers, Preprocessing
from bangforbuck.engine.folder import SPEC
from bangforbuck.engine.model import Model, load_model
from bangforbuck.engine.observer import Observer
from bangforbuck.engine.options import BackendName, Data, Hardware
from bangforbuck.engine.result import Result, read_result
from bangforbuck.inputs import pictures_in
from bangforbuck.progress import Reporter, reporting
from bangforbuck.zoo import find_model

if TYPE_CHECKING:
    import torch

    from bangforbuck.engine.data.dataset import Dataset, Indices, Pixels
    from bangforbuck.engine.data.pictures import Levels, Size
    from bangforbuck.engine.export.report import Export
    from bangforbuck.engine.metrics import Probabilities
    from bangforbuck.engine.predictor import Predictor
    from bangforbuck.engine.torch_module import TorchNetwork
    from bangforbuck.kernels.backend import Backend

PICTURES_AT_A_TIME = 1024


@dataclass(frozen=True)
class Prediction:
    """Has a label and a confidence, or else an error."""

    path: str | None
    label: str | None = None
    confidence: float | None = None
    error: str | None = None
    probabilities: Probabilities | None = field(default=None, repr=False, compare=False)


class Classifier:
    """A trained model. `size` and `channels` are those that it brings every picture to."""

    classes: tuple[str, ...]
    size: Size
    channels: int
    _levels: Levels

    def __init__(self, path: Path, hardware: Hardware | None = None) -> None:
        self.path = path
        self.classes, frame = self.model.classes, self.model.spec.input
        self.size, self.channels = frame.size, frame.channels
        self._levels = self.model.normalisation.levels
        self._hardware = hardware or Hardware()
        self._predictor: Predictor | None = None

    def __repr__(self) -> str:
        return f"Classifier({str(self.path)!r})"

    @cached_property
    def model(self) -> Model:
        return load_model(self.path)

    @cached_property
    def result(self) -> Result:
        return read_result(self.path)

    @property
    def parameters(self) -> int:
        """How many numbers the deployed network stores."""
        return count(self.model.graph).parameters

    def predict(self, images: object) -> list[Prediction]:
        """One prediction for each picture in a path, folder, PIL image, array, tensor or list."""
        sources = list(pictures_in(images, self.channels, self._levels))
        outcomes = read_pictures(sources, self.size, self.channels, self._levels)
        read = zip(sources, outcomes, strict=True)
        predictions = []
        while chunk := list(islice(read, PICTURES_AT_A_TIME)):
            readable = [pixels for _, pixels in chunk if not isinstance(pixels, UserError)]
            found = self.probabilities(np.stack(readable)) if readable else np.zeros((0, 1), "f")
            rows = zip(found, found.argmax(1).tolist(), found.max(1).tolist(), strict=True)
            for source, pixels in chunk:
                path = str(source) if isinstance(source, Path) else None
                if isinstance(pixels, UserError):
                    predictions.append(Prediction(path, error=str(pixels)))
                    continue
                row, best, confidence = next(rows)
                predictions.append(Prediction(path, self.classes[best], confidence, None, row))
        return predictions

    def evaluate(
        self,
        data: Data | None = None,
        *,
        out: str | Path | None = None,
        progress: bool | Observer = True,
    ) -> Evaluation:
        """Score the data's test split, or without one every image that the model has not seen.

        For an ONNX file, `out` is a new folder to write for the leaderboard.
        """
        from bangforbuck.engine.training.preparation import data_of

        if out is not None:
            raise UserError(f"--out is for ONNX files; the leaderboard ranks {self.path} as it is")
        seen = seen_by(self.path)
        with reporting(progress) as observer:
            data = data_of(self.model.spec, self.path) if data is None else data
            dataset = self._load(data, observer)
        return evaluate(self.classes, self.parameters, seen, dataset, self.probabilities)

    def export(
        self,
        out: str | Path,
        *,
        int8: bool = False,
        data: Data | None = None,
        progress: bool | Observer = True,
    ) -> Export:
        """Write a new .onnx or .c file, once it has been run and compared with the engine.

        `int8` calibrates on the training images. Give `data` if they have moved, or were arrays.
        """
        require("onnx", "onnxruntime")
        from bangforbuck.engine.export.exporting import export

        with reporting(progress) as observer:
            out = Path(out).expanduser()
            return export(self.model, self.path, out, int8, data, self.probabilities, observer)

    def probabilities(self, pixels: Pixels, rows: Indices | None = None) -> Probabilities:
        """For uint8 (images, height, width, channels) that is already at the model's size."""
        self._check(pixels)
        return self._probabilities(pixels, rows)

    def to_torch(self) -> TorchNetwork:
        """A plain module from normalised crops (batch, channels, height, width) to logits."""
        return self.model.to_torch()

    def normalise(self, pixels: Pixels) -> torch.Tensor:
        """From what `probabilities` takes to what `to_torch` takes: the centre crop, normalised."""
        import torch

        self._check(pixels)
        frame, scaling = self.model.spec.input, self.model.normalisation
        ((top, left, _),), (height, width, _) = frame.crops("centre"), frame.seen
        x = torch.from_numpy((pixels - scaling.mean) * scaling.scale)
        return x[:, top : top + height, left : left + width].permute(0, 3, 1, 2)

    def _check(self, pixels: Pixels) -> None:
        wanted = (*self.size, self.channels)
        if getattr(pixels, "dtype", None) != np.uint8 or pixels.shape[1:] != wanted:
            raise UserError(f"give a stack of uint8 arrays of {wanted}; `predict` takes any others")

    def _probabilities(self, pixels: Pixels, rows: Indices | None) -> Probabilities:
        from bangforbuck.engine.backends import on_backend
        from bangforbuck.engine.predictor import Predictor

        def work(backend: Backend) -> Probabilities:
            if self._predictor is None or self._predictor.backend.name != backend.name:
                self._predictor = Predictor(self.model, backend)
            return self._predictor(pixels, rows)

        return on_backend(self._hardware, work, lambda line: Reporter().tell(line))

    def _load(self, data: Data, observer: Observer) -> Dataset:
        from bangforbuck.engine.data.loading import load_for_scoring

        return load_for_scoring(data, self.size, self.channels, observer.reading, self._levels)


def load(
    model: str | Path,
    *,
    backend: BackendName = "auto",
    device: str = "auto",
    labels: str | Path | Sequence[str] | None = None,
    white: float | None = None,
    mean: Numbers | None = None,
    std: Numbers | None = None,
    colours: Colours | None = None,
    size: str | tuple[int, int] | None = None,
    layout: Layout | None = None,
) -> Classifier:
    """Open a trained model folder, `zoo/NAME`, or an ONNX file.

    The options from `labels` on describe an ONNX file that was made elsewhere, and whose input is
    (pixel · white / 255 − mean) / std. An error names those that the file needs.
    """
    path = Path(model).expanduser()
    given = Preprocessing(
        labels=labels, white=white, mean=mean, std=std, colours=colours, size=size, layout=layout
    )
    if (path / ENTRY_FILE).is_file() and not (path / SPEC).exists():
        path /= ENTRY_FILE
    if path.suffix.lower() != ".onnx" or path.is_dir():
        if given.says_anything:
            raise UserError(f"{path} is not an ONNX file; leave out the options that describe one")
        return Classifier(find_model(model), Hardware(backend=backend, device=device))
    if not path.is_file():
        raise UserError(
            f"there is no file {path}; check the path, or write it with `engine export`"
        )
    if backend != "auto" or device not in ("auto", "cpu"):
        raise UserError("onnxruntime runs ONNX files on the CPU; leave out --backend and --device")
    require("onnxruntime", "onnx")
    from bangforbuck.onnx_classifier import OnnxClassifier

    return OnnxClassifier(path, given)
