"""Training that ends on time: the schedule is refitted to the speed as it goes."""

import math
from dataclasses import dataclass, replace
from time import monotonic

import numpy as np
from msgspec import Struct, field, structs

from bangforbuck.engine.data.dataset import Dataset
from bangforbuck.engine.initial import Arrays
from bangforbuck.engine.model import Model
from bangforbuck.engine.predictor import Predictor
from bangforbuck.engine.result import Point
from bangforbuck.engine.spec import MAX_STEPS
from bangforbuck.engine.training.fitting import EXPLOSION
from bangforbuck.engine.training.sampling import steps_per_epoch
from bangforbuck.engine.training.trainer import Trainer
from bangforbuck.engine.tuning.judging import SYMMETRY_IMAGES, judge, judged_rows
from bangforbuck.engine.tuning.trials import Validation
from bangforbuck.kernels.backend import Backend

POINTS = 20  # of the training curve
TRAINING_COST = 3  # of an image, in predictions
MEMORY = 0.8  # how much of the measured speed one more burst leaves in place
RANGE_RATES = np.geomspace(1e-5, 0.3, 12)
RANGE_SHARE = 0.2  # of a trial's time, at most
RANGE_STEPS = 8  # at each rate, at most
RANGE_SPAN = 10  # the highest rate of a cycle over its lowest


class Course(Struct):
    """How far a trial has come."""

    step: int = 0
    total: int = MAX_STEPS
    seconds: float = 0.0
    rate: float = 0.0
    min_rate: float = 0.0
    history: list[Point] = field(default_factory=list)


@dataclass(frozen=True)
class Checkpoint:
    course: Course
    state: Arrays


class TimedFit:
    """Divergence raises FloatingPointError."""

    def __init__(
        self,
        model: Model,
        dataset: Dataset,
        backend: Backend,
        seed: int,
        seconds: float,
        checkpoint: Checkpoint | None = None,
        find_rate: bool = False,
        find_symmetries: bool = False,
        spare: float = 0.0,
    ) -> None:
        """`spare` is how much later it may end, to make up for time lost to compiling."""
        self._clocked = monotonic()
        self._deadline = self._clocked + seconds
        self._latest = self._deadline + spare
        self._dataset, self._find_symmetries = dataset, find_symmetries
        self._most_steps = model.spec.train.steps or MAX_STEPS
        recipe = model.spec.train
        if checkpoint:
            self.course = structs.replace(checkpoint.course, history=checkpoint.course.history[:])
        elif find_rate:
            rate = range_test(model, dataset, backend, seed, seconds * RANGE_SHARE)
            self.course = Course(rate=rate, min_rate=rate / RANGE_SPAN)
        else:
            self.course = Course(rate=recipe.rate, min_rate=recipe.min_rate)
        course = self.course
        spec = model.spec.with_recipe(
            steps=course.total, rate=course.rate, min_rate=course.min_rate
        )
        self._model = replace(model, spec=spec)
        started = monotonic()
        self._trainer = Trainer(self._model, dataset, backend, seed)
        self._predictor = Predictor(self._model, backend)
        if backend.name == "triton":  # compile now, so that judging is timed at its true speed
            self._predictor(dataset.pixels, judged_rows(dataset))
        self.setup_seconds = monotonic() - started
        if checkpoint:
            self._trainer.restore(checkpoint.state, course.step)
        images = len(judged_rows(dataset))
        images += 3 * min(images, SYMMETRY_IMAGES) * find_symmetries
        self._judging_steps = images / recipe.batch / TRAINING_COST
        self._timed_steps, self._timed_seconds = 0.0, 0.0
        self._warm = False

    @property
    def done(self) -> bool:
        return self.course.step >= self.course.total

    @property
    def seconds_left(self) -> float:
        return self._deadline - monotonic()

    def excuse(self, seconds: float) -> None:
        """Do not count time that went into setting up a trial, this one or another."""
        self._clocked += seconds
        self._deadline = min(self._deadline + seconds, self._latest)

    def start_burst(self, steps: int) -> None:
        """On a GPU this only queues the work, so that several trials can overlap."""
        self._trainer.advance(min(steps if self._warm else 1, self.course.total - self.course.step))

    def end_burst(self) -> None:
        course, trainer = self.course, self._trainer
        loss, accuracy = trainer.totals()
        now = monotonic()
        steps, seconds = trainer.step - course.step, now - self._clocked
        course.step, course.seconds, self._clocked = trainer.step, course.seconds + seconds, now
        if self._warm and steps:  # the first step pays for setting up
            self._timed_steps = self._timed_steps * MEMORY + steps
            self._timed_seconds = self._timed_seconds * MEMORY + seconds
        if self._warm and not self.done:
            speed = self._timed_steps / max(self._timed_seconds, 1e-9)
            more = int((self._deadline - now) * speed - self._judging_steps)
            course.total = max(course.step, min(course.step + more, self._most_steps))
            trainer.schedule.total_steps = course.total
        self._warm = True

        length = course.step - (course.history[-1].step if course.history else 0)
        guessing = math.log(len(self._model.classes))
        if not math.isfinite(loss) or (self.done and loss > EXPLOSION * guessing * length):
            raise FloatingPointError(
                f"the loss reached {loss / length:.3g} by step {course.step:,}"
            )
        if length and (self.done or length >= course.total / POINTS):
            trainer.totals(reset=True)
            point = Point(
                step=course.step,
                epoch=course.step / steps_per_epoch(self._model.spec, self._dataset),
                rate=float(trainer.schedule.rates(course.step - 1, 1)[0]),
                train_loss=loss / length,
                train_accuracy=accuracy / length,
            )
            course.history.append(point)

    def checkpoint(self) -> Checkpoint:
        course = structs.replace(self.course, history=self.course.history[:])
        course.step = self._trainer.step  # a burst may be under way
        return Checkpoint(course, self._trainer.state())

    def finish(self) -> tuple[Arrays, Validation]:
        weights = self._trainer.weights()
        self._predictor.network.parameters.write(weights)
        found = judge(self._predictor, self._dataset, self._find_symmetries)
        last = self.course.history[-1]
        last.val_accuracy, last.val_loss = found.accuracy, found.loss
        self.course.seconds += monotonic() - self._clocked
        return weights, found


def range_test(
    model: Model, dataset: Dataset, backend: Backend, seed: int, seconds: float
) -> float:
    """Smith's test: raise the rate until the loss turns up. Returns the peak rate for a cycle."""
    steady = model.spec.with_recipe(schedule="constant", warmup=0, min_rate=0, steps=MAX_STEPS)
    trainer = Trainer(replace(model, spec=steady), dataset, backend, seed)
    deadline, steps = monotonic() + seconds, 1
    losses: list[float] = []
    for place, rate in enumerate(RANGE_RATES.tolist(), 1):
        started = monotonic()
        trainer.schedule.recipe = structs.replace(steady.train, rate=rate)
        trainer.advance(steps)
        loss = trainer.totals(reset=True)[0] / steps
        if losses and not loss < 2 * losses[0]:
            break
        losses.append(loss)
        now = monotonic()
        each = (deadline - now) / max(1, len(RANGE_RATES) - place)
        steps = max(1, min(RANGE_STEPS, int(steps * each / max(now - started, 1e-9))))
    # The loss lags the rate, so the lowest one comes at a rate that is already too high.
    smoothed = np.convolve([losses[0], *losses], [0.5, 0.5], "valid")
    return float(f"{RANGE_RATES[max(0, int(smoothed.argmin()) - 1)]:.2g}")
