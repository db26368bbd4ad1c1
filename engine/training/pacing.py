"""Turning `--time` into a number of steps, from the speed measured on the spot."""

import math
import time
from dataclasses import replace

from bangforbuck.engine.data.dataset import Dataset
from bangforbuck.engine.errors import UserError
from bangforbuck.engine.model import Model
from bangforbuck.engine.predictor import Predictor
from bangforbuck.engine.spec import MAX_STEPS
from bangforbuck.engine.training.fitting import validation_steps
from bangforbuck.engine.training.outcome import images_scored
from bangforbuck.engine.training.trainer import Trainer
from bangforbuck.kernels.backend import Backend

SAMPLE_SHARE = 0.04  # of the time left, spent on measuring
MAX_SAMPLE_SECONDS = 3.0
WRITING_SECONDS = 1.0  # for the report and the other files


def steps_until(deadline: float, model: Model, dataset: Dataset, backend: Backend) -> int:
    """The most steps that end, with their validations and the final scoring, by `deadline`."""
    endless = replace(model, spec=model.spec.with_recipe(steps=MAX_STEPS))
    trainer, predictor = Trainer(endless, dataset, backend), Predictor(model, backend)
    rows = dataset.splits["train"][: predictor.batch]
    for _ in range(2):  # the first round is slowed by setting up
        _seconds_a_step(trainer, 1)
        started = time.monotonic()
        predictor(dataset.pixels, rows)
        per_image = (time.monotonic() - started) / len(rows)
    sample = min(MAX_SAMPLE_SECONDS, SAMPLE_SHARE * (deadline - time.monotonic()))
    count = 1
    while (per_step := _seconds_a_step(trainer, count)) * count * 3 < sample:
        count *= 2

    val_images = len(dataset.splits["val"])
    scoring = per_image * images_scored(model.spec, dataset)
    left = deadline - time.monotonic() - scoring - WRITING_SECONDS
    if left < per_step:
        lacking = math.ceil(per_step - left)
        raise UserError(
            f"--time leaves nothing for training: reading and scoring need {lacking} "
            "more seconds; raise it, or run again now that the images are cached"
        )
    low, high = 1, MAX_STEPS
    while low < high:
        steps = (low + high + 1) // 2
        validating = len(validation_steps(model.spec, val_images, steps)) * val_images * per_image
        low, high = (steps, high) if steps * per_step + validating <= left else (low, steps - 1)
    return low


def _seconds_a_step(trainer: Trainer, steps: int) -> float:
    started = time.monotonic()
    trainer.advance(steps)
    trainer.totals()
    return (time.monotonic() - started) / steps
