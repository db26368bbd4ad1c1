"""Small depthwise networks, as a search tries them: several at once against one at a time."""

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
from bangforbuck.engine.spec import Spec
from bangforbuck.engine.spec_file import parse_spec
from bangforbuck.engine.training.preparation import fresh_model
from bangforbuck.engine.training.trainer import Trainer

SHAPES = [(width, stages) for width in (8, 12, 16, 24) for stages in (2, 3)]
GPU_STEPS, CPU_STEPS = 1024, 8
TURN = 128  # steps that one candidate queues before the next does


def separable(like: Spec, width: int, stages: int) -> Spec:
    """For the same images and classes as `like`."""
    finish = {"padding": "same", "norm": "batch", "activation": "relu"}
    layers: list[dict[str, object]] = [
        {"type": "conv", "filters": width, "size": 3, "stride": 2, **finish}
    ]
    for stage in range(stages):
        layers += [
            {"type": "depthwise", "size": 3, "stride": 2 if stage else 1, **finish},
            {"type": "conv", "filters": width * (stage + 2), "size": 1, **finish},
        ]
    layers += [{"type": "global_pool"}, {"type": "dense", "units": "classes"}]
    frame = {key: getattr(like.input, key) for key in ("height", "width", "channels")}
    augment = {"rotate": 10, "shift": 0.1, "zoom": 0.1, "brightness": 0.1, "contrast": 0.1}
    train = {"rate": 0.01, "decay": 0.05, "smoothing": 0.1, "batch": like.train.batch}
    return parse_spec(
        {"classes": like.classes, "layers": layers, "input": frame, "augment": augment}
        | {"train": train}
    )


def candidates(judge: Judge, name: str, spec: Spec) -> Iterator[Row]:
    """Setting each one up is timed too, because a search pays for it. Compiling is not."""
    backend, name = judge.backend, f"depthwise, {name}'s images"
    yield from step(judge, name, separable(spec, 16, 3))
    steps = judge.plan.steps or (GPU_STEPS if judge.on_gpu else CPU_STEPS)
    specs = [separable(spec, *shape).with_recipe(steps=steps) for shape in SHAPES]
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
