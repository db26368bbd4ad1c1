"""The training step, and a whole recipe on resident data."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from bangforbuck.engine.bench.inference import peer_like
from bangforbuck.engine.bench.judge import Judge
from bangforbuck.engine.bench.peer_trainer import PeerTrainer
from bangforbuck.engine.bench.rows import ENGINE, Row
from bangforbuck.engine.bench.styles import Style, plain, styles_for, usual_best
from bangforbuck.engine.bench.timing import Work, repeating
from bangforbuck.engine.bench.workload import images_in, workload
from bangforbuck.engine.model import Model
from bangforbuck.engine.predictor import Predictor
from bangforbuck.engine.spec import Spec
from bangforbuck.engine.training.fitting import Fit, validation_steps
from bangforbuck.engine.training.sampling import total_steps
from bangforbuck.engine.training.trainer import Trainer

CPU_STEPS = 200
RECIPE_IMAGES = 60_000  # as in CIFAR-10
RECIPE_BYTES = 2**28
SHORT_EPOCHS = 10  # that a shortened job makes of its data
BURST = 4096  # steps between looks at the loss


def step(judge: Judge, name: str, spec: Spec) -> Iterator[Row]:
    backend, (model, dataset) = judge.backend, workload(spec)

    def peer(style: Style) -> Work:
        return PeerTrainer(model, dataset, backend.device, style).advance

    entrants: dict[str, Callable[[], Work]] = {
        ENGINE: lambda: Trainer(model, dataset, backend).advance
    }
    entrants |= {s.name: partial(peer, s) for s in styles_for(backend, judge.compile_mode)}
    yield judge.race(name, f"training step, batch {spec.train.batch}", entrants)


def images_for(spec: Spec, steps: int | None) -> int:
    wanted = steps * spec.train.batch // SHORT_EPOCHS if steps else RECIPE_IMAGES
    return max(1, min(wanted, RECIPE_IMAGES, images_in(spec, RECIPE_BYTES)))


def recipe(judge: Judge, name: str, spec: Spec) -> Iterator[Row]:
    """Once compiled: every step and validation, and scoring the test images."""
    backend = judge.backend
    steps = judge.plan.steps or (None if judge.on_gpu else CPU_STEPS)
    model, data = workload(
        spec.with_recipe(steps=steps or spec.train.steps), images_for(spec, steps)
    )
    total, val, test = total_steps(model.spec, data), data.splits["val"], data.splits["test"]

    def fit(start: Model) -> None:
        job = Fit(start, data, backend)
        while not job.done:
            job.advance(BURST)
        Predictor(job.model(), backend)(data.pixels, test)

    def engine() -> Work:
        fit(replace(model, spec=model.spec.with_recipe(steps=2)))
        return repeating(partial(fit, model))

    def peer(style: Style) -> Work:
        trainer = PeerTrainer(model, data, backend.device, style)
        predictor = peer_like(
            Predictor(model, backend), replace(style, bf16=None, tf32=False), len(val) or len(test)
        )
        trainer.advance(2)
        predictor(data.pixels, test)

        def job() -> None:
            trainer.step = 0
            for stop in validation_steps(model.spec, len(val), total):
                trainer.advance(stop - trainer.step)
                trainer.totals()
                predictor.write(trainer.weights())
                if len(val):
                    predictor(data.pixels, val)
            predictor(data.pixels, test)

        return repeating(job)

    # A job is too long to try every style; the step's row shows whether these are the fastest.
    best = usual_best(backend)
    styles = [best, *([replace(best, compile=judge.compile_mode)] if judge.compile_mode else [])]
    styles += [] if judge.on_gpu else [plain(backend)]
    entrants = {ENGINE: engine} | {style.name: partial(peer, style) for style in styles}
    yield judge.race(name, f"whole recipe, {total:,} steps", entrants, long=True)
