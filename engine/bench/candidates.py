"""The search's depthwise networks: several at once against one at a time."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from bangforbuck.engine.bench.judge import Judge
from bangforbuck.engine.bench.peer_trainer import PeerTrainer
from bangforbuck.engine.bench.rows import ENGINE, Row
from bangforbuck.engine.bench.styles import Style, usual_best
from bangforbuck.engine.bench.timing import Work, repeating
from bangforbuck.engine.bench.training import step
from bangforbuck.engine.bench.workload import workload
from bangforbuck.engine.errors import UserError
from bangforbuck.engine.spec import Recipe, Spec
from bangforbuck.engine.training.preparation import fresh_model
from bangforbuck.engine.training.trainer import Trainer
from bangforbuck.engine.tuning import space
from bangforbuck.engine.tuning.goal import Goal

SIZES = (1000, 1500, 2000, 3000, 5000, 10_000, 20_000, 30_000)  # parameters
STRENGTH = 2  # of augmentation: warps and recolouring
GPU_STEPS, CPU_STEPS = 1024, 8
TURN = 128  # steps that one candidate queues before the next does


def candidate(like: Spec, parameters: int) -> Spec:
    """The search's first design at this size, for the same images and classes as `like`."""
    frame = like.input
    problem = space.Problem(
        size=frame.size, channels=frame.channels, classes=like.classes, images=1
    )
    design = space.Design(side=problem.sides[-1], strength=STRENGTH)
    if not (fitted := space.fit(design, problem, parameters, Goal())):
        raise UserError(f"{like.classes} classes do not fit into {parameters:,} parameters")
    recipe = Recipe(
        batch=like.train.batch, optimizer="muon", rate=design.rate, decay=0.05, smoothing=0.05
    )
    return space.spec_of(fitted, problem, recipe)


def candidates(judge: Judge, name: str, spec: Spec) -> Iterator[Row]:
    """Setting each one up is timed too, because a search pays for it. Compiling is not."""
    backend, name = judge.backend, f"depthwise, for {name}"
    yield from step(judge, name, candidate(spec, 3000))
    steps = judge.plan.steps or (GPU_STEPS if judge.on_gpu else CPU_STEPS)
    specs = [candidate(spec, size).with_recipe(steps=steps) for size in SIZES]
    dataset = workload(specs[0])[1]
    models = [fresh_model(each, dataset, seed=0) for each in specs]

    def together(length: int) -> None:
        trainers = [Trainer(model, dataset, backend) for model in models]
        for done in range(0, length, TURN):
            for trainer in trainers:
                trainer.advance(min(TURN, length - done))
        for trainer in trainers:
            trainer.totals()

    def in_turn(style: Style, length: int) -> None:
        for model in models:
            trainer = PeerTrainer(model, dataset, backend.device, style)
            trainer.advance(length)
            trainer.totals()

    def warmed(train: Work) -> Work:
        train(1)
        return repeating(partial(train, steps))

    best = usual_best(backend)
    entrants = {ENGINE: partial(warmed, together)} | {
        style.name: partial(warmed, partial(in_turn, style))
        for style in (best, replace(best, channels_last=False))
    }
    yield judge.race(name, f"{len(models)} candidates, {steps:,} steps each", entrants, long=True)
