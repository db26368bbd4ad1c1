"""A whole training in memory: steps, validations, keeping the best, and noticing divergence."""

import math
from dataclasses import replace

import numpy as np
from msgspec import Struct, field

from bangforbuck.engine.data.dataset import Dataset
from bangforbuck.engine.errors import UserError
from bangforbuck.engine.initial import Arrays
from bangforbuck.engine.metrics import is_imbalanced, score
from bangforbuck.engine.model import Model
from bangforbuck.engine.predictor import Predictor
from bangforbuck.engine.result import Point
from bangforbuck.engine.spec import Spec
from bangforbuck.engine.training.sampling import steps_per_epoch
from bangforbuck.engine.training.schedule import Plateau
from bangforbuck.engine.training.trainer import Trainer
from bangforbuck.kernels.backend import Backend

EXPLOSION = 25  # times the first step's loss, as the mean between two validations
MAX_VALIDATIONS = 200
SETTLED_STEPS = 100  # before which batch norm's running statistics may hide the input


class Diverged(UserError):
    def __init__(self, cause: str, rate: float) -> None:
        super().__init__(
            f"training diverged: {cause}. The learning rate is probably too high; "
            f"try --set train.rate={rate / 10:g}"
        )


class Progress(Struct):
    step: int = 0
    first_loss: float = 0.0
    history: list[Point] = field(default_factory=list)
    best: Point | None = None
    plateau: Plateau = field(default_factory=Plateau)


def validation_steps(spec: Spec, val_images: int, total: int) -> list[int]:
    """As the recipe asks, but never so often that a shortened run mostly validates."""
    wanted = round(spec.train.epochs / spec.train.validate_every)
    affordable = total * spec.train.batch // max(val_images, 1)
    count = max(1, min(wanted, affordable, total, MAX_VALIDATIONS))
    return [round(total * number / count) for number in range(1, count + 1)]


class Fit:
    """Every decision depends on the step alone, so pausing anywhere changes nothing."""

    def __init__(self, start: Model, dataset: Dataset, backend: Backend, seed: int = 0) -> None:
        self.start, self.dataset = start, dataset
        self.trainer = Trainer(start, dataset, backend, seed)
        self.predictor = Predictor(start, backend)
        self.total = self.trainer.schedule.total_steps
        self.progress = Progress(plateau=self.trainer.schedule.plateau)
        self._stops = validation_steps(start.spec, len(dataset.splits["val"]), self.total)
        self._best_weights: Arrays = {}

    @property
    def done(self) -> bool:
        return len(self.progress.history) == len(self._stops)

    @property
    def kept_step(self) -> int:
        return self.progress.best.step if self.progress.best else self.progress.step

    def advance(self, most: int) -> Point | None:
        """Take up to `most` steps. Stops early at a validation, and returns its point."""
        progress = self.progress
        stop = self._stops[len(progress.history)]
        length = stop - (progress.history[-1].step if progress.history else 0)
        self.trainer.advance(min(most, stop - progress.step) if progress.step else 1)
        progress.step = self.trainer.step
        loss, accuracy = self.trainer.totals(reset=progress.step == stop)
        if progress.step == 1:
            progress.first_loss = max(loss, math.log(len(self.start.classes)))
        if not math.isfinite(loss) or loss / length > EXPLOSION * progress.first_loss:
            reached = f"{loss / (length - stop + progress.step):.3g}"
            raise self._diverged(f"the loss reached {reached} by step {progress.step:,}")
        return self._validate(loss / length, accuracy / length) if progress.step == stop else None

    def model(self) -> Model:
        return replace(self.start, weights=self._best_weights or self.trainer.weights())

    def state(self) -> Arrays:
        best = {f"best/{name}": array for name, array in self._best_weights.items()}
        return self.trainer.state() | best

    def restore(self, state: Arrays, progress: Progress) -> None:
        self.progress, self.trainer.schedule.plateau = progress, progress.plateau
        self.trainer.restore(state, progress.step)
        if progress.best:
            self._best_weights = {name: state[f"best/{name}"] for name in self.start.weights}

    def _validate(self, train_loss: float, train_accuracy: float) -> Point:
        progress, spec, val = self.progress, self.start.spec, self.dataset.splits["val"]
        point = Point(
            step=progress.step,
            epoch=progress.step / steps_per_epoch(spec, self.dataset),
            rate=float(self.trainer.schedule.rates(progress.step - 1, 1)[0]),
            train_loss=train_loss,
            train_accuracy=train_accuracy,
        )
        weights = self.trainer.weights()
        self.predictor.network.parameters.write(weights)
        rows = val if len(val) else self.dataset.splits["train"][: spec.train.batch]
        probabilities = self.predictor(self.dataset.pixels, rows)
        if not np.isfinite(probabilities).all():
            raise self._diverged(f"the network's outputs overflowed by step {progress.step:,}")
        dead = len(rows) > 1 and np.ptp(probabilities, axis=0).max() < 1e-7
        if dead and not progress.best and progress.step == self.total >= SETTLED_STEPS:
            raise self._diverged("the network gives every image the same answer")
        if len(val):
            found = score(probabilities, self.dataset.labels[val])
            balanced = is_imbalanced(self.dataset)
            point.val_accuracy = found.balanced_accuracy if balanced else found.accuracy
            point.val_loss = found.loss
            if spec.train.keep == "best" and not dead and _beats(point, progress.best):
                progress.best, self._best_weights = point, weights
        self.trainer.schedule.observe(progress.step, point.val_loss or train_loss)
        progress.history.append(point)
        return point

    def _diverged(self, cause: str) -> Diverged:
        return Diverged(cause, self.start.spec.train.rate)


def _beats(point: Point, best: Point | None) -> bool:
    """A small validation set often ties on accuracy; then the lower loss wins."""
    if best is None:
        return True
    ranks = [(each.val_accuracy or 0, -(each.val_loss or 0)) for each in (point, best)]
    return ranks[0] > ranks[1]
