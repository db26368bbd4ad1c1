"""The learning rate. Schedules are laid over the whole run, however many steps it has."""

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from bangforbuck.engine.spec import Recipe


class Plateau(Struct):
    lowest_loss: float | None = None
    since_step: int = 0
    drops: int = 0


class Schedule:
    def __init__(self, recipe: Recipe, total_steps: int) -> None:
        self.recipe = recipe
        self.total_steps = total_steps
        self.plateau = Plateau()

    def rates(self, start: int, count: int) -> NDArray[np.float64]:
        recipe = self.recipe
        # At the middle of each step, so that none has a rate of zero.
        progress = (np.arange(start, start + count) + 0.5) / self.total_steps
        decayed = ((progress - recipe.warmup) / (1 - recipe.warmup)).clip(0, 1)
        if recipe.schedule in ("steps", "plateau", "constant"):
            drops = np.searchsorted(sorted(recipe.drops), progress * recipe.epochs, side="right")
            rates = recipe.rate * recipe.factor ** (drops + self.plateau.drops)
            rates = rates.clip(min=recipe.min_rate)
        else:
            rates = recipe.min_rate + (recipe.rate - recipe.min_rate) * self._height(decayed)
        return rates * (progress / recipe.warmup).clip(max=1) if recipe.warmup else rates

    def observe(self, step: int, val_loss: float) -> None:
        plateau, recipe = self.plateau, self.recipe
        if recipe.schedule != "plateau":
            return
        patience = recipe.patience / recipe.epochs * self.total_steps
        if plateau.lowest_loss is None or val_loss < plateau.lowest_loss:
            plateau.lowest_loss, plateau.since_step = val_loss, step
        elif step - plateau.since_step + 1 > patience:  # validations fall on whole steps
            plateau.drops, plateau.since_step = plateau.drops + 1, step

    def _height(self, progress: NDArray[np.float64]) -> NDArray[np.float64]:
        if self.recipe.schedule == "cosine":
            return np.asarray((1 + np.cos(np.pi * progress)) / 2)
        if self.recipe.schedule == "linear":
            return 1 - progress
        cycle, phase = np.divmod(progress * self.recipe.cycles, 1)
        return np.asarray((1 - abs(2 * phase - 1)) * self.recipe.factor**cycle)
