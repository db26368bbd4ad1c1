"""The Python API for using a trained model."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from bangforbuck.engine.data.reading import find_pictures, read_pictures
from bangforbuck.engine.errors import UserError
from bangforbuck.engine.evaluation import Evaluation, evaluate, rows_to_score
from bangforbuck.engine.model import load_model
from bangforbuck.engine.observer import Observer
from bangforbuck.engine.options import BackendName, Hardware
from bangforbuck.engine.result import Result, read_result
from bangforbuck.progress import Reporter, reporting
from bangforbuck.zoo import find_model

if TYPE_CHECKING:
    from bangforbuck.engine.data.dataset import Indices, Pixels
    from bangforbuck.engine.data.pictures import Source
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
    """A trained model folder."""

    def __init__(self, path: Path, hardware: Hardware | None = None) -> None:
        self.path = path
        self.model = load_model(path)
        self._hardware = hardware or Hardware()
        self._predictor: Predictor | None = None

    def __repr__(self) -> str:
        return f"Classifier({str(self.path)!r})"

    @property
    def classes(self) -> tuple[str, ...]:
        return self.model.classes

    @cached_property
    def result(self) -> Result:
        return read_result(self.path)

    def predict(self, images: Any) -> list[Prediction]:
        """One prediction for each picture in a path, folder, PIL image, array, tensor or list."""
        sources = list(_sources(images))
        frame, levels = self.model.spec.input, self.model.normalisation.levels
        read = zip(sources, read_pictures(sources, frame.size, frame.channels, levels), strict=True)
        predictions = []
        while chunk := list(islice(read, PICTURES_AT_A_TIME)):
            readable = [pixels for _, pixels in chunk if not isinstance(pixels, UserError)]
            rows = iter(self.probabilities(np.stack(readable)) if readable else ())
            for source, pixels in chunk:
                path = str(source) if isinstance(source, Path) else None
                if isinstance(pixels, UserError):
                    predictions.append(Prediction(path, error=str(pixels)))
                    continue
                row = next(rows)
                label = self.classes[row.argmax()]
                predictions.append(Prediction(path, label, float(row.max()), probabilities=row))
        return predictions

    def evaluate(
        self, data: str | Path | None = None, *, progress: bool | Observer = True
    ) -> Evaluation:
        """Score the data's test split, or without one every image that the model has not seen."""
        from bangforbuck.engine.data.loading import load_for_scoring
        from bangforbuck.engine.training.preparation import data_of

        spec, levels = self.model.spec, self.model.normalisation.levels
        data = data_of(spec, self.path) if data is None else data
        with reporting(progress) as observer:
            dataset = load_for_scoring(
                data, spec.input.size, spec.input.channels, observer.reading, levels
            )
        rows, seen = rows_to_score(self.path, dataset)
        return evaluate(
            self.classes, lambda rows: self.probabilities(dataset.pixels, rows), dataset, rows, seen
        )

    def probabilities(self, pixels: Pixels, rows: Indices | None = None) -> Probabilities:
        """For uint8 (images, height, width, channels) that is already at the model's size."""
        from bangforbuck.engine.backends import on_backend
        from bangforbuck.engine.predictor import Predictor

        def work(backend: Backend) -> Probabilities:
            if self._predictor is None or self._predictor.backend.name != backend.name:
                self._predictor = Predictor(self.model, backend)
            return self._predictor(pixels, rows)

        return on_backend(self._hardware, work, lambda line: Reporter().tell(line))

    def to_torch(self) -> TorchNetwork:
        """A plain module from normalised crops (batch, channels, height, width) to logits."""
        return self.model.to_torch()


def load(model: str | Path, *, backend: BackendName = "auto", device: str = "auto") -> Classifier:
    """Open a trained model folder, or `zoo/NAME`."""
    return Classifier(find_model(model), Hardware(backend=backend, device=device))


def _sources(images: Any) -> Iterator[Source]:
    if isinstance(images, str | PathLike):
        yield from find_pictures([Path(images)])
    elif hasattr(images, "detach"):
        tensor = images.detach().cpu()
        yield from _sources((tensor.float() if tensor.is_floating_point() else tensor).numpy())
    elif isinstance(images, np.ndarray) and images.dtype.kind not in "OUS":
        colour_axes = {1, 3, 4} & {*images.shape[:1], *images.shape[-1:]}
        is_stack = images.ndim == 4 or (images.ndim == 3 and not colour_axes)
        yield from images if is_stack else [images]
    elif isinstance(images, Iterable):
        for each in images:
            yield from _sources(each)
    else:
        yield images
