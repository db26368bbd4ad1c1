import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from bangforbuck.engine.graph import Graph
from bangforbuck.engine.initial import initial_weights
from bangforbuck.engine.model import Model
from bangforbuck.engine.spec_file import as_table, parse_spec
from bangforbuck.engine.tuning.goal import Goal
from bangforbuck.engine.tuning.inheritance import inherit
from bangforbuck.engine.tuning.sampling import RandomDraw, draw_design
from bangforbuck.engine.tuning.space import Design, Problem, cost_of, fit, fit_somehow, spec_of

PHOTOS = Problem(size=(24, 24), channels=3, classes=4, images=100)
problems = st.builds(
    Problem,
    size=st.tuples(st.integers(1, 40) | st.integers(1, 4000), st.integers(1, 40) | st.just(3000)),
    channels=st.sampled_from([1, 3]),
    classes=st.integers(2, 300),
    images=st.just(100),
)
goals = st.builds(
    Goal,
    max_params=st.none() | st.integers(50, 50_000),
    max_macs=st.none() | st.integers(5_000, 5_000_000),
    max_ram=st.none() | st.integers(300, 100_000),
)


def model_of(design, seed=0, problem=PHOTOS):
    spec = spec_of(design, problem)
    weights = initial_weights(Graph(spec), seed)
    rng = np.random.default_rng(seed)
    if seed:  # as if trained
        for name, array in weights.items():
            if array.ndim == 1:
                low = 0.1 if name.endswith(("var", "weight")) else -0.1
                weights[name] = rng.uniform(low, low + 0.5, array.shape).astype(np.float32)
    return Model(spec, (), weights, None)


def child_of(parent, design, problem=PHOTOS):
    fresh = model_of(design, problem=problem)
    return Model(fresh.spec, (), inherit(parent, fresh), None)


def features(model):
    """Logits less the head's bias, which would hide differences in all that comes before it."""
    x = torch.randn(6, 3, 24, 24, generator=torch.Generator().manual_seed(0)) * 20
    with torch.no_grad():
        return model.to_torch()(x).numpy() - model.weights["head.bias"]


@settings(max_examples=40)
@given(problems, goals, st.integers(0, 1000))
def test_a_fitted_design_is_a_valid_spec_within_the_limits(problem, goal, seed):
    design = fit_somehow(draw_design(RandomDraw(seed), problem), problem, 20_000, goal)
    if design is None:
        assert fit(Design(side=problem.sides[0]), problem, 20_000, goal) is None
        return
    spec = spec_of(design, problem)
    assert parse_spec(as_table(spec)) == spec
    assert goal.allows(cost_of(spec))
    assert cost_of(spec).parameters <= 20_000
    assert all(ours <= native for ours, native in zip(spec.input.size, problem.size, strict=True))


@pytest.mark.parametrize("size", [1_000, 3_000, 30_000])
@pytest.mark.parametrize("full", [0, 9])
def test_a_fit_uses_its_budget(size, full):
    design = fit(Design(side=24, full=full), PHOTOS, size, Goal())
    assert 0.93 * size < cost_of(spec_of(design, PHOTOS)).parameters <= size


def test_under_a_memory_limit_the_later_layers_take_the_parameters():
    free = fit(Design(side=24), PHOTOS, 10_000, Goal())
    limited = fit(Design(side=24), PHOTOS, 10_000, Goal(max_ram=4_000))
    assert limited.widths[0] < free.widths[0]
    assert limited.widths[-1] > free.widths[-1]


def test_resolutions_keep_the_aspect_and_end_at_the_native_size():
    wide = replace(PHOTOS, size=(300, 400))
    assert wide.input(48).size == (42, 55)
    assert replace(PHOTOS, size=(28, 28)).sides == [8, 12, 16, 28]


def test_a_funnel_narrows_to_one_pixel_without_pooling():
    digits = replace(PHOTOS, size=(28, 28))
    nodes = Graph(spec_of(Design(side=28, funnel=True, widths=(4, 5, 6, 7)), digits)).nodes
    layers = ("stem", "block1a", "block2a", "block3a", "head-taps")
    assert [nodes[name].output.height for name in layers] == [13, 11, 5, 3, 1]


@pytest.mark.parametrize("funnel", [False, True])
@pytest.mark.parametrize("full", [0, 9])
def test_pruning_drops_the_channels_that_do_nothing(full, funnel):
    design = Design(side=24, funnel=funnel, extra=2, full=full, widths=(8, 10, 12, 14))
    parent = model_of(design, seed=1)
    for name, array in parent.weights.items():
        if ".norm." in name and name.endswith(("weight", "bias")):
            array[1::2] = 0
    child = child_of(parent, replace(design, widths=(4, 5, 6, 7)))
    np.testing.assert_allclose(features(child), features(parent), rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize("change", [{"full": 9}, {"kernel": 5}, {"head": "map"}])
def test_a_roomier_layer_starts_as_the_same_function(change):
    design = Design(side=24, extra=1, widths=(4, 5, 6, 7))
    parent = model_of(design, seed=1)
    child = child_of(parent, replace(design, **change))
    np.testing.assert_allclose(features(child), features(parent), rtol=1e-3, atol=1e-6)
    back = child_of(child, design)
    np.testing.assert_allclose(features(back), features(parent), rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize("change", [{"widths": (6, 8, 9, 11)}, {"extra": 2}])
def test_a_grown_network_starts_close_to_its_parent(change):
    design = Design(side=24, widths=(4, 5, 6, 7))
    parent = model_of(design, seed=1)
    child = child_of(parent, replace(design, **change))
    assert abs(features(child) - features(parent)).max() < 0.2 * abs(features(parent)).max()


@settings(max_examples=25)
@given(st.integers(0, 1000), st.integers(0, 1000), st.sampled_from([500, 5_000]))
def test_any_design_can_inherit_from_any_other(one, other, size):
    first, second = (draw_design(RandomDraw(seed), PHOTOS) for seed in (one, other))
    parent = model_of(fit_somehow(first, PHOTOS, 2_000, Goal()), seed=1)
    child = child_of(parent, fit_somehow(second, PHOTOS, size, Goal()))
    shapes = {name: each.shape for name, each in child.graph.parameters.items()}
    assert {name: array.shape for name, array in child.weights.items()} == shapes
    assert all(np.isfinite(array).all() for array in child.weights.values())
