"""A search's folder while it runs: the journal, each trial's weights, and the best model so far."""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from time import monotonic

from msgspec import structs

from bangforbuck.engine.files import write_whole
from bangforbuck.engine.folder import SPEC, SPLITS, WEIGHTS
from bangforbuck.engine.graph import Graph
from bangforbuck.engine.initial import Arrays, initial_weights
from bangforbuck.engine.model import Model
from bangforbuck.engine.seen import write_splits
from bangforbuck.engine.spec import Source
from bangforbuck.engine.spec_file import as_toml
from bangforbuck.engine.storage import read_arrays, write_arrays
from bangforbuck.engine.tuning.choice import choose
from bangforbuck.engine.tuning.inheritance import inherit
from bangforbuck.engine.tuning.journal import Journal, write_journal
from bangforbuck.engine.tuning.log import TRIALS, trials_csv
from bangforbuck.engine.tuning.material import Material
from bangforbuck.engine.tuning.timed import Checkpoint, Course
from bangforbuck.engine.tuning.trials import Trial

SCRATCH = ".trials"


class Workshop:
    def __init__(self, folder: Path, journal: Journal, material: Material, started: float) -> None:
        """`started` is when this command began. Earlier ones' time is in the journal."""
        self.folder, self.journal, self.material = folder, journal, material
        self._origin = started - journal.seconds
        self._scratch = folder / SCRATCH
        self._shown: Trial | None = None
        self.save()  # first, so that whatever else is in the folder can be resumed
        self._scratch.mkdir(exist_ok=True)

    @property
    def elapsed(self) -> float:
        return monotonic() - self._origin

    def save(self) -> None:
        self.journal.seconds = round(self.elapsed, 2)
        write_journal(self.folder, self.journal)
        write_whole(self.folder / TRIALS, trials_csv(self.journal).encode())

    def seed_of(self, trial: Trial) -> int:
        return (self.journal.request.seed * 100_000 + trial.number) % 2**63

    def first_model(self, trial: Trial) -> Model:
        spec = trial.order.spec
        weights = initial_weights(Graph(spec), self.seed_of(trial))
        normalisation = self.material.normalisation(spec.input)
        model = Model(spec, self.material.survey.classes, weights, normalisation)
        if trial.order.parent is None:
            return model
        parent = self.trained_model(self.journal.trials[trial.order.parent - 1])
        return replace(model, weights=inherit(parent, model))

    def trained_model(self, trial: Trial) -> Model:
        weights, _ = read_arrays(self._path(trial, "weights"), int)
        spec = structs.replace(
            trial.spec.with_recipe(data=self.journal.data),
            description=f"Trial {trial.number} of a search on {self.material.survey.name}.",
            source=Source(title=self.journal.command),
        )
        normalisation = self.material.normalisation(spec.input)
        return Model(spec, self.material.survey.classes, weights, normalisation)

    def keep_weights(self, trial: Trial, weights: Arrays) -> None:
        write_arrays(self._path(trial, "weights"), weights, trial.number)

    def keep_checkpoint(self, trial: Trial, checkpoint: Checkpoint) -> None:
        write_arrays(self._path(trial, "checkpoint"), checkpoint.state, checkpoint.course)

    def checkpoint(self, trial: Trial) -> Checkpoint | None:
        if not (path := self._path(trial, "checkpoint")).exists():
            return None
        state, course = read_arrays(path, Course)
        return Checkpoint(course, state)

    def show_best(self) -> Trial | None:
        """Make the folder itself the model that would be chosen now. Returns it if it is new."""
        chosen = choose(self.journal.trials, self.journal.request.goal)
        if chosen is None or chosen is self._shown:
            return None
        with self.staging() as stage:
            self.write_model(stage, self.trained_model(chosen))
            self.move_in(stage, [SPLITS, WEIGHTS, SPEC])
        self._shown = chosen
        return chosen

    def write_model(self, folder: Path, model: Model) -> None:
        write_whole(folder / SPEC, as_toml(model.spec))
        write_splits(folder, self.material.whole(model.spec.input.size))
        model.save_weights(folder)

    @contextmanager
    def staging(self) -> Iterator[Path]:
        """Files that belong together are written here, and then moved in one after another."""
        stage = self._scratch / "stage"
        shutil.rmtree(stage, ignore_errors=True)
        stage.mkdir()
        yield stage

    def move_in(self, stage: Path, names: Iterable[str]) -> None:
        for name in names:
            (stage / name).replace(self.folder / name)

    def clear(self) -> None:
        shutil.rmtree(self._scratch)

    def _path(self, trial: Trial, kind: str) -> Path:
        return self._scratch / f"{trial.number}.{kind}.safetensors"
