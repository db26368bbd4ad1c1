"""Whole training steps: fit for a CUDA graph, and the same as torch's."""

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file

from bangforbuck.engine.bench.workload import workload
from bangforbuck.engine.graph import Graph
from bangforbuck.engine.initial import initial_weights
from bangforbuck.engine.predictor import Predictor
from bangforbuck.engine.spec_file import read_spec, with_settings
from bangforbuck.engine.step_report import record_step
from bangforbuck.engine.training.trainer import Trainer
from bangforbuck.kernels.backend import Backend
from bangforbuck.kernels.compiling import recording
from tests.commands import engine
from tests.data.fixtures import write_class_folder
from tests.kernels.backends import CPU, EXACT, NATIVE, interpreted
from tests.kernels.steps import ZOO, distinct, spec_named
from tests.specs import CPU as TORCH
from tests.specs import spec_of

META = torch.device("meta")


@pytest.mark.parametrize("name", ["everything", *ZOO])
def test_a_step_is_the_same_launches_and_nothing_else(name):
    """Any ATen call other than an allocation or a view is listed, reading a number included."""
    launches, torch_work = record_step(spec_named(name))
    assert torch_work == []
    assert len(launches) <= {"blog_cifar": 14}.get(name, 200)


@pytest.mark.parametrize("name", ["everything", "blog_cifar", "asl_linguist"])
def test_launches_and_their_scalars_never_change(name):
    """A tensor on the meta device has no numbers, so the host cannot have waited for any."""
    trainer = Trainer(*workload(spec_named(name), 1), Backend("triton", META, torch.bfloat16))
    steps = []
    for _ in range(3):
        with recording() as launches:
            trainer.advance(1)
        steps.append(launches)
    assert steps[0] == steps[1] == steps[2] != []


def test_other_sizes_need_no_other_binaries():
    def variants(side, width, size, batch):
        spec = spec_of(f"""
            layers = [
                {{ type = "conv", filters = {width}, size = {size}, norm = "batch" }},
                {{ type = "depthwise", size = {size}, stride = {size // 2}, activation = "silu" }},
                {{ type = "conv", filters = {width}, size = 1, activation = "relu" }},
                {{ type = "global_pool" }},
                {{ type = "dense", units = "classes" }},
            ]
            input = {{ height = {side}, width = {side} }}
            train = {{ batch = {batch} }}
        """)
        return {(launch.name, launch.variant) for launch in distinct(record_step(spec)[0])}

    assert variants(16, 20, 3, 32) == variants(21, 32, 5, 17)


def assert_same_changes(start, found, expected, tolerance):
    largest = max(np.abs(expected[name] - start[name]).max() for name in start)
    for name in start:
        change = np.abs(expected[name] - start[name]).max()
        error = np.abs(found[name] - expected[name]).max()
        assert error <= tolerance * change + 1e-6 * largest + 1e-7, name


@pytest.mark.parametrize("backend", [EXACT, NATIVE[1]])
def test_every_kind_of_layer_trains_and_predicts_as_on_torch(backend):
    settings = ["train.optimizer=sgd", "train.rate=0.05", "train.decay=0.01", "train.smoothing=0.1"]
    model, dataset = workload(with_settings(spec_named("everything"), settings), 1)
    ours, theirs = (Trainer(model, dataset, each) for each in (backend, TORCH))
    for trainer in (ours, theirs):
        trainer.advance(2)
    assert ours.totals() == pytest.approx(theirs.totals(), rel=1e-5)
    assert_same_changes(model.weights, ours.weights(), theirs.weights(), 1e-3)
    found, expected = (Predictor(model, each)(dataset.pixels[:5]) for each in (backend, TORCH))
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize("backend", NATIVE)
@pytest.mark.parametrize("name", ["everything", "blog_cifar"])
def test_graph_replays_repeat_single_steps_exactly(backend, name):
    model, dataset = workload(spec_named(name), 600)
    at_once, one_by_one = (Trainer(model, dataset, backend) for _ in range(2))
    at_once.advance(40)
    for step in range(40):
        one_by_one.feed.load(step, 1)
        one_by_one.run_step()
    torch.cuda.synchronize()
    np.testing.assert_equal(at_once.weights(), one_by_one.weights())


@interpreted
def test_the_command_line_trains_the_blogs_network_alike_on_both_backends(tmp_path):
    data = write_class_folder(tmp_path / "data", each=10)
    results, weights = {}, {}
    for name in ("torch", "triton"):
        options = ["--data", data, "--steps", 2, "--backend", name, "--precision", "fp32"]
        results[name] = engine(
            "train", "zoo/blog_cifar", *options, "--device", CPU, "--out", tmp_path / name, "--json"
        ).json
        weights[name] = load_file(tmp_path / name / "weights.safetensors")
    assert results["triton"]["backend"] == "triton"
    assert results["triton"]["loss"] == pytest.approx(results["torch"]["loss"], rel=1e-5)
    assert results["triton"]["accuracy"] == results["torch"]["accuracy"]
    start = initial_weights(Graph(read_spec(tmp_path / "torch/model.toml")), seed=0)
    assert all((weights["torch"][name] != start[name]).any() for name in start)
    assert_same_changes(start, weights["triton"], weights["torch"], 1e-3)
