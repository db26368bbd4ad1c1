"""Prediction, from pixels in host memory to probabilities there."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from bangforbuck.engine.bench.judge import Judge
from bangforbuck.engine.bench.peer_predictor import PeerPredictor
from bangforbuck.engine.bench.rows import ENGINE, Row
from bangforbuck.engine.bench.styles import Style, styles_for
from bangforbuck.engine.bench.timing import Work, repeating
from bangforbuck.engine.bench.workload import workload
from bangforbuck.engine.data.dataset import Indices, Pixels
from bangforbuck.engine.predictor import Predictor
from bangforbuck.engine.spec import Spec

BATCHES = (1, 1024)
AGREEMENT = 1e-3  # of a probability


def peer_like(predictor: Predictor, style: Style, images: int) -> PeerPredictor:
    """With the predictor's number of passes, in even batches of at most its size."""
    model = predictor.model
    batch = -(-images // -(-images // predictor.batch))
    one_pass = predictor.passes < len(model.spec.input.crops())
    return PeerPredictor(model, predictor.backend.device, style, batch, one_pass)


def inference(judge: Judge, name: str, spec: Spec) -> Iterator[Row]:
    model, dataset = workload(spec, max(BATCHES))
    ours = Predictor(model, judge.backend)
    crops = len(spec.input.crops())
    for batch in BATCHES:
        case = f"inference, batch {batch:,}" + (f", {crops} crops" if crops > 1 else "")
        entrants = _entrants(judge, ours, ours, dataset.pixels, np.arange(batch))
        yield judge.race(name, case, entrants)
    if ours.passes < crops:
        apart = Predictor(model, judge.backend, one_pass=False)
        entrants = _entrants(judge, ours, apart, dataset.pixels, np.arange(max(BATCHES)))
        yield judge.race(name, f"{case}, peer in {crops} passes", entrants)


def _entrants(
    judge: Judge, ours: Predictor, pattern: Predictor, pixels: Pixels, rows: Indices
) -> dict[str, Callable[[], Work]]:
    def peer(style: Style) -> Work:
        theirs, some = peer_like(pattern, style, len(rows)), rows[:8]
        if not (gap := np.abs(theirs(pixels, some) - ours(pixels, some)).max()) < AGREEMENT:
            raise ArithmeticError(f"its probabilities differ from the engine's by {gap:.2g}")
        return repeating(partial(theirs, pixels, rows))

    entrants: dict[str, Callable[[], Work]] = {
        ENGINE: lambda: repeating(partial(ours, pixels, rows))
    }
    styles = styles_for(ours.backend, judge.compile_mode)
    if not judge.on_gpu:  # where, with no optimizer or graph, it would be plain eager again
        styles = [style for style in styles if style.channels_last or not style.tuned]
    return entrants | {style.name: partial(peer, style) for style in styles}
