"""What only a card can show: CUDA graphs, streams, and whole runs on the compiled kernels."""

import numpy as np
import pytest
import torch

from bangforbuck.engine.backends import choose_backend
from bangforbuck.engine.options import Hardware
from bangforbuck.engine.predictor import Predictor
from bangforbuck.engine.training import feed
from bangforbuck.engine.training.preparation import fresh_model
from bangforbuck.engine.training.trainer import Trainer
from tests.commands import engine
from tests.specs import CPU, EVERYTHING, small_dataset, spec_of

pytestmark = pytest.mark.gpu
STEPS = 37  # a prime, so that long and short replays both run


def trainer_on(precision, seed=0):
    dataset = small_dataset()
    spec = spec_of(EVERYTHING, "train.optimizer=sgd", f"train.steps={STEPS}")
    backend = choose_backend(Hardware(backend="triton", precision=precision)) if precision else CPU
    return Trainer(fresh_model(spec, dataset, seed), dataset, backend, seed)


def finished(trainer):
    trainer.advance(STEPS)
    return trainer.weights()


def test_replayed_steps_follow_the_cpu():
    expected = finished(trainer_on(None))
    for name, array in finished(trainer_on("fp32")).items():
        np.testing.assert_allclose(array, expected[name], atol=1e-3, err_msg=name)


def test_replaying_equals_launching():
    launched = trainer_on("bf16")
    launched.feed.load(0, STEPS)
    for _ in range(STEPS):
        launched.run_step()
    torch.cuda.synchronize()
    np.testing.assert_equal(finished(trainer_on("bf16")), launched.weights())


def test_trainers_that_share_a_card_do_not_disturb_each_other():
    trainers = [trainer_on("bf16", seed) for seed in range(3)]
    for steps in (17, 1, 19):
        for trainer in trainers:
            trainer.advance(steps)
    for seed, trainer in enumerate(trainers):
        np.testing.assert_equal(trainer.weights(), finished(trainer_on("bf16", seed)))


def test_streamed_data_gives_the_same_weights(monkeypatch):
    resident = finished(trainer_on("bf16"))
    monkeypatch.setattr(feed, "fits_on_device", lambda *_: False)
    monkeypatch.setattr(feed, "STAGING_BYTES", 10_000)
    np.testing.assert_equal(finished(trainer_on("bf16")), resident)


def test_replayed_predictions_follow_new_images_sizes_and_weights():
    dataset, spec = small_dataset(), spec_of(EVERYTHING)
    ours = Predictor(fresh_model(spec, dataset, 0), choose_backend(Hardware(backend="triton")))
    ours.batch, rng = 12, np.random.default_rng(0)
    for seed, count in enumerate([1, 3, 4, 1, 29, 7, 1, 30, 3]):
        model, rows = fresh_model(spec, dataset, seed), rng.choice(len(dataset.pixels), count)
        ours.network.parameters.write(model.weights)
        expected = Predictor(model, CPU)(dataset.pixels, rows)
        np.testing.assert_allclose(ours(dataset.pixels, rows), expected, atol=1e-5)


@pytest.mark.parametrize("backend", ["triton", "torch"])
def test_a_whole_run_scores_the_same_on_the_cpu(backend):
    run = engine("train", "zoo/digits", "--backend", backend, "--json").json
    assert (run["backend"], run["machine"]["device"]) == (backend, "cuda:0")
    assert run["accuracy"] >= 0.97
    on_cpu = engine("eval", run["path"], "--device", "cpu", "--json").json
    assert on_cpu["correct"] == run["test"]["correct"]


def test_a_search_finds_a_model_with_kernels_to_compile():
    found = engine("tune", "digits", "--time", "90s", "--backend", "triton", "--json").json
    assert found["accuracy"] >= 0.95
    assert found["trials"] > 4
