"""The trainer against `to_torch()` with torch.optim, step by step, in float64."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn import functional

from bangforbuck.engine.network import Network
from bangforbuck.engine.spec_file import read_spec, with_settings
from bangforbuck.engine.tensor import Tape
from bangforbuck.engine.training import feed
from bangforbuck.engine.training.preparation import fresh_model
from bangforbuck.engine.training.trainer import Trainer
from bangforbuck.kernels.tensors import Control
from bangforbuck.zoo import entries
from tests.specs import CPU, EVERYTHING, SMALL, small_dataset, spec_of

STEPS = 6
FLOAT64 = replace(CPU, dtype=torch.float64)


def torch_optimizer(module, recipe):
    named = dict(module.named_parameters())
    filters = [each for each in named.values() if each.ndim > 1]
    biases = [each for name, each in named.items() if name.endswith("bias")]
    filters = [each for each in filters if not any(each is bias for bias in biases)]
    gains = [each for name, each in named.items() if each.ndim == 1 and not name.endswith("bias")]
    groups = [
        {"params": filters, "weight_decay": recipe.decay, "scale": 1},
        {"params": biases, "weight_decay": 0, "scale": recipe.bias_rate},
        {"params": gains, "weight_decay": 0, "scale": 1},
    ]
    if recipe.optimizer == "sgd":
        return torch.optim.SGD(groups, momentum=recipe.momentum)
    rule = torch.optim.AdamW if recipe.optimizer == "adamw" else torch.optim.Adam
    return rule(groups, betas=(recipe.momentum, recipe.beta2))


def blog(*settings):
    return with_settings(read_spec(entries()["blog_cifar"] / "model.toml"), settings)


@pytest.mark.parametrize(
    "spec",
    [
        blog("train.batch=8"),
        spec_of(EVERYTHING, "train.optimizer=sgd", "train.decay=0.1", "train.bias_rate=2"),
        spec_of(EVERYTHING, "train.optimizer=adam", "train.decay=0.1", "train.smoothing=0.1"),
        spec_of(EVERYTHING, "train.decay=0.1", "augment.mixup=1", "train.warmup=0.3"),
    ],
    ids=["blog", "sgd", "adam", "adamw"],
)
def test_each_step_follows_torch(spec):
    dataset = small_dataset(spec.input.size)
    model = fresh_model(spec.with_recipe(steps=STEPS), dataset, seed=0)
    trainer, twin = Trainer(model, dataset, FLOAT64), Trainer(model, dataset, FLOAT64)
    module = model.to_torch().double().train()
    optimizer = torch_optimizer(module, spec.train)
    for step in range(STEPS):
        twin.feed.load(step, 1)
        x, labels, controls = twin.feed.batch()
        mix, labels = float(controls[Control.MIX]), labels.long()
        losses = [
            share * functional.cross_entropy(logits, truth, label_smoothing=spec.train.smoothing)
            for logits in module.columns(x.permute(0, 3, 1, 2))
            for share, truth in ((1 - mix, labels), (mix, labels.flip(0)))
        ]
        optimizer.zero_grad()
        sum(losses).backward()
        for group in optimizer.param_groups:
            group["lr"] = float(controls[Control.RATE]) * group["scale"]
        optimizer.step()

        trainer.advance(1)
        mean_loss = sum(losses).item() / len(model.graph.heads)
        assert trainer.totals(reset=True)[0] == pytest.approx(mean_loss, rel=1e-7)
        found = trainer.weights()
        for name, expected in module.engine_tensors().items():
            np.testing.assert_allclose(found[name], expected.detach(), atol=1e-7, err_msg=name)
    assert all(np.abs(found[name] - first).max() > 1e-6 for name, first in model.weights.items()
               if name.endswith("weight"))  # fmt: skip


def test_fusing_changes_no_gradient():
    model = fresh_model(spec_of(EVERYTHING), small_dataset(), seed=0)
    x = torch.randn(4, 12, 12, 3, generator=torch.Generator().manual_seed(0))
    gradients = []
    for fuse in (True, False):
        network = Network(model.graph, FLOAT64, model.weights, fuse)
        tape = Tape(FLOAT64, torch.zeros(len(Control)))
        for logits in network(tape, tape.tensor(x)):
            tape.cross_entropy(logits, torch.tensor([0, 1, 2, 1]), torch.zeros(2).double())
        tape.backward()
        gradients.append(network.parameters.grads)
    assert gradients[0].abs().max() > 0.01
    torch.testing.assert_close(*gradients)


def trained(spec, *bursts, seed=0):
    dataset = small_dataset()
    trainer = Trainer(fresh_model(spec.with_recipe(steps=12), dataset, 0), dataset, CPU, seed)
    for steps in bursts:
        trainer.advance(steps)
    return np.concatenate([array.ravel() for array in trainer.weights().values()])


RANDOM = spec_of(SMALL, "augment.mixup=0.5", "augment.cutout=0.3", "augment.rotate=20")


def test_the_seed_alone_decides_the_weights():
    assert np.array_equal(trained(RANDOM, 12), trained(RANDOM, 1, 7, 4))
    assert not np.allclose(trained(RANDOM, 12), trained(RANDOM, 12, seed=1))


def test_data_too_large_for_the_device_streams_to_the_same_weights(monkeypatch):
    resident = trained(RANDOM, 12)
    monkeypatch.setattr(feed, "fits_on_device", lambda *_: False)
    monkeypatch.setattr(feed, "STAGING_BYTES", 10_000)
    assert np.array_equal(trained(RANDOM, 12), resident)


def test_trainers_share_one_copy_of_the_images():
    dataset = small_dataset()
    model = fresh_model(RANDOM, dataset, seed=0)
    first, second = (Trainer(model, dataset, CPU, seed).feed for seed in (0, 1))
    assert first._images.pixels is second._images.pixels


def test_averaged_weights_start_as_a_plain_mean():
    mean = np.mean([trained(RANDOM, steps) for steps in (1, 2, 3)], axis=0)
    np.testing.assert_allclose(trained(RANDOM.with_recipe(average=0.5), 3), mean, atol=1e-6)


@pytest.mark.parametrize(
    "setting",
    [
        *("augment.mirror=true", "augment.flip=true", "augment.rotate=20", "input.crop=9"),
        *(
            f"augment.{name}=0.3"
            for name in ("shift", "shear", "zoom", "cutout", "mixup", "contrast")
        ),
    ],
)
def test_the_short_cut_for_still_images_changes_no_batch(setting):
    dataset = small_dataset()
    model = fresh_model(spec_of(SMALL, "augment.shift=0", setting), dataset, seed=0)
    supply = Trainer(model, dataset, CPU).feed
    supply.load(0, 1)
    found = supply.batch().x
    supply._assembly = replace(supply._assembly, still=False)
    assert torch.equal(found, supply.batch().x)
