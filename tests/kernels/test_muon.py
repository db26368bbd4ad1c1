import math

import numpy as np
import pytest
import torch

from bangforbuck.engine.graph import Graph
from bangforbuck.engine.initial import initial_weights
from bangforbuck.engine.parameters import Parameters
from bangforbuck.kernels.optimizer import update
from bangforbuck.kernels.tensors import Control
from tests.kernels.reference import assert_close
from tests.specs import CPU, spec_of

RATE, MOMENTUM, DECAY = 0.125, 0.9, 0.25
# Wide, tall, split into uneven blocks, one for each position, and of rank one.
NETWORK = f"""
classes = 3
layers = [
    {{ type = "conv", filters = 5, size = 5, norm = "batch" }},
    {{ type = "conv", filters = 67, size = 1 }},
    {{ type = "depthwise", size = 3 }},
    {{ type = "local", filters = 3, size = 1 }},
    {{ type = "conv", filters = 1, size = 1 }},
    {{ type = "dense", units = "classes" }},
]
input = {{ height = 8, width = 8 }}
train = {{ optimizer = "muon", momentum = {MOMENTUM}, decay = {DECAY} }}
"""
GRAPH = Graph(spec_of(NETWORK))
START = initial_weights(GRAPH, seed=0)


def orthogonalised(matrix):
    """By the usual iteration, on the matrix itself."""
    x = matrix / matrix.norm()
    for _ in range(5):
        gram = x @ x.T
        x = 3.4445 * x + (-4.775 * gram + 2.0315 * gram @ gram) @ x
    return x * 0.2 * math.sqrt(max(x.shape))


def gradients(step):
    rng = np.random.default_rng(step)
    return {name: rng.standard_normal(array.shape, np.float32) for name, array in START.items()}


def after(backend, steps):
    parameters = Parameters(GRAPH, backend)
    parameters.write(START)
    optimizer = parameters.optimizer()
    controls = torch.zeros(len(Control), device=backend.control_device)
    cursor = torch.zeros(1, dtype=torch.int32, device=backend.control_device)
    for step, grads in enumerate(steps, 1):
        parameters.write(grads, parameters.grads)
        controls[[Control.STEP, Control.RATE]] = controls.new_tensor([step, RATE])
        backend.run(update, optimizer, controls, cursor)
    assert torch.equal(parameters.operands, parameters.values.to(backend.dtype))
    weights = parameters.read()
    assert parameters.values.count_nonzero() == sum(map(np.count_nonzero, weights.values()))
    return {name: torch.from_numpy(array) for name, array in weights.items()}


def test_filters_follow_muon_and_the_rest_adamw(backend):
    steps = [gradients(step) for step in range(3)]
    found = after(backend, steps)
    for name, parameter in GRAPH.parameters.items():
        start = torch.from_numpy(START[name]).double()
        exact, velocity = start.clone(), torch.zeros_like(start)
        adamw = torch.optim.AdamW([exact], RATE, (MOMENTUM, 0.999), weight_decay=0)
        for grads in steps:
            exact.grad = torch.from_numpy(grads[name]).double()
            if parameter.kind == "filters":
                velocity.lerp_(exact.grad, 1 - MOMENTUM)
                ahead = exact.grad.lerp(velocity, MOMENTUM).flatten(-3)
                sizes = [22, 22, 23] if ahead.shape[-2] == 67 else ahead.shape[-2]
                blocks = [b for m in ahead.view(-1, *ahead.shape[-2:]) for b in m.split(sizes)]
                change = torch.cat([orthogonalised(block) for block in blocks])
                exact -= RATE * (change.view(exact.shape) + DECAY * exact)
            elif parameter.kind != "statistic":
                adamw.step()
        assert_close(found[name] - start, exact - start, torch.float32)


def test_without_a_gradient_filters_only_decay(backend):
    found = after(backend, [{name: np.zeros_like(array) for name, array in START.items()}])
    expected = torch.from_numpy(START["conv2.weight"]) * (1 - RATE * DECAY)
    assert_close(found["conv2.weight"], expected, torch.float32)


def test_one_block_moves_as_in_torch_optim():
    """Which iterates in bf16."""
    name, steps = "conv1.weight", [gradients(step) for step in range(3)]
    start = torch.from_numpy(START[name]).flatten(1)
    theirs = start.clone()
    muon = torch.optim.Muon([theirs], RATE, DECAY, MOMENTUM, adjust_lr_fn="match_rms_adamw")
    for grads in steps:
        theirs.grad = torch.from_numpy(grads[name]).flatten(1)
        muon.step()
    error = (after(CPU, steps)[name].flatten(1) - theirs).norm() / (theirs - start).norm()
    assert error == pytest.approx(0, abs=0.03)
