"""The peer does the engine's work: the same batches, losses, updates and probabilities."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from bangforbuck.engine.bench import peer_trainer
from bangforbuck.engine.bench.inference import peer_like
from bangforbuck.engine.bench.peer_trainer import PeerTrainer
from bangforbuck.engine.bench.styles import Style, plain, styles_for
from bangforbuck.engine.bench.workload import workload
from bangforbuck.engine.predictor import Predictor
from bangforbuck.engine.training.trainer import Trainer
from tests.specs import CPU, EVERYTHING, spec_of

STEPS = 19  # one long replay and three short ones
EFFECTS = [
    f"augment.{name}=0.2" for name in ("shift", "zoom", "brightness", "contrast", "cutout", "mixup")
]
SGD = ["train.optimizer=sgd", "train.rate=0.02", "train.decay=0.1", "train.bias_rate=2"]
SLIDING = """\
classes = 3
layers = [
    { type = "conv", filters = 5, size = 3, activation = "relu" },
    { type = "max_pool" },
    %s
    { type = "dense", units = 6, activation = "relu" },
    { type = "dense", units = "classes" },
]
input = { height = 15, width = 19, crop = 11, views = "nine", subtract = "mean-image" }
augment = { mirror = true, flip = true }
train = { batch = 8, init = "he", warmup = 0.2, smoothing = 0.1, decay = 0.1, average = 0.3 }
"""
SPECS = {
    "every layer and effect": spec_of(EVERYTHING, *EFFECTS, *SGD, f"train.steps={STEPS}"),
    "crops and AdamW": spec_of(SLIDING % "", f"train.steps={STEPS}"),
    "Muon": spec_of(SLIDING % "", "train.optimizer=muon", f"train.steps={STEPS}"),
}


def distance_from_engine(spec, style, device="cpu"):
    """Between the two trainings' changes to the weights, as a share of the engine's."""
    model, dataset = workload(spec, 60)
    ours = Trainer(model, dataset, CPU)
    theirs = PeerTrainer(model, dataset, torch.device(device), style)
    ours.advance(STEPS)
    theirs.advance(STEPS)
    start, expected, found = (
        np.concatenate([weights[name].ravel() for name in model.weights])
        for weights in (model.weights, ours.network.parameters.read(), theirs.weights())
    )
    loss = abs(theirs.totals()[0] / ours.totals()[0] - 1)
    return max(loss, np.linalg.norm(found - expected) / np.linalg.norm(expected - start))


@pytest.fixture
def warming_up_as_on_a_gpu(monkeypatch):
    def replayable(work, device, warm_up):
        warm_up()
        return work

    monkeypatch.setattr(peer_trainer, "replayable", replayable)


@pytest.mark.usefixtures("warming_up_as_on_a_gpu")
@pytest.mark.parametrize("spec", SPECS)
@pytest.mark.parametrize("style", [Style(), Style(graph=True), plain(CPU)], ids=lambda s: s.name)
def test_the_peer_trains_as_the_engine_does(spec, style):
    assert distance_from_engine(SPECS[spec], style) < 2e-3


@pytest.mark.usefixtures("warming_up_as_on_a_gpu")
@pytest.mark.parametrize("bf16", ["autocast", "weights"])
def test_in_bf16_the_peer_differs_by_rounding(bf16):
    spec = spec_of(SLIDING % "", *SGD, f"train.steps={STEPS}")
    assert 1e-4 < distance_from_engine(spec, Style(bf16=bf16, graph=True)) < 0.2


@pytest.mark.parametrize("spec", SPECS)
def test_what_goes_into_a_graph_never_asks_the_host(spec):
    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            seen.add(str(func))
            return func(*args, **kwargs or {})

    seen, style = set(), Style(graph=True, bf16="weights")
    trainer = PeerTrainer(*workload(SPECS[spec], 60), CPU.device, style)
    trainer.run_steps(1)
    with Watch():
        trainer.run_steps(2)
    assert {"aten._fused_sgd_.tensor_lr", "aten._fused_adamw_.tensor_lr"} & seen
    assert not {"aten._local_scalar_dense.default", "aten.lift_fresh.default"} & seen


@pytest.mark.parametrize("one_pass", [True, False])
@pytest.mark.parametrize(
    "spec",
    [
        spec_of(SLIDING % ""),
        spec_of(SLIDING % '{ type = "global_pool" },', "input.views=ten"),
        spec_of(EVERYTHING),
    ],
    ids=["nine", "ten", "columns"],
)
@pytest.mark.parametrize("style", [Style(graph=True), plain(CPU)], ids=lambda s: s.name)
def test_the_peer_predicts_as_the_engine_does(spec, one_pass, style):
    model, dataset = workload(spec, 60)
    ours, rows = Predictor(model, CPU, one_pass=one_pass), np.arange(3, 14)
    assert (ours.passes < len(spec.input.crops())) == (one_pass and spec.input.views != "centre")
    blank = {name: array * 0 for name, array in model.weights.items()}
    theirs = peer_like(Predictor(replace(model, weights=blank), CPU, one_pass=one_pass), style, 4)
    theirs.write(model.weights)
    np.testing.assert_allclose(theirs(dataset.pixels, rows), ours(dataset.pixels, rows), atol=1e-5)


def test_a_gpu_gets_every_trick():
    card = replace(CPU, device=torch.device("cuda"), dtype=torch.bfloat16)
    styles = styles_for(card, "default")
    assert len({style.name for style in styles}) == len(styles)
    assert Style(bf16="weights", tf32=True, graph=True, compile="default") in styles
    exact = styles_for(replace(card, dtype=torch.float32), None)
    assert not any(style.bf16 or style.tf32 for style in exact)


def test_the_peer_lifts_the_engines_limits_on_cudnn_and_puts_them_back():
    cudnn = torch.backends.cudnn
    with cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
        with Style(tf32=True).cudnn():
            assert (cudnn.benchmark, cudnn.deterministic, cudnn.allow_tf32) == (True, False, True)
        assert (cudnn.benchmark, cudnn.deterministic, cudnn.allow_tf32) == (False, True, False)


@pytest.mark.gpu
@pytest.mark.parametrize("spec", SPECS)
def test_replayed_from_a_cuda_graph_the_peer_trains_as_the_engine_does(spec):
    assert distance_from_engine(SPECS[spec], Style(graph=True), "cuda") < 2e-2
