import numpy as np
import pytest
import torch

from bangforbuck.engine import predictor as prediction
from bangforbuck.engine.predictor import Predictor
from bangforbuck.engine.spec_file import read_spec, with_settings
from bangforbuck.engine.training.preparation import fresh_model
from bangforbuck.zoo import entries
from tests.specs import CPU, EVERYTHING, small_dataset, spec_of


def by_definition(model, pixels):
    """The mean softmax of the crops, in float64."""
    scaled = (pixels - model.normalisation.mean.astype(float)) * model.normalisation.scale
    x, frame = torch.from_numpy(scaled).permute(0, 3, 1, 2), model.spec.input
    module, answers = model.to_torch().double(), []
    for top, left, mirrored in frame.crops():
        crop = x[:, :, top : top + frame.seen.height, left : left + frame.seen.width]
        answers.append(module(crop.flip(3) if mirrored else crop).softmax(1))
    return torch.stack(answers).mean(0).detach().numpy()


@pytest.mark.parametrize(
    ("settings", "passes"),
    [
        ([], 1),
        (["input.views=ten"], 2),
        (["input.width=40"], 1),
        (["input.views=centre"], 1),
        (["input.height=30", "input.width=30"], 9),  # offsets that the stride does not divide
        (["layers.1.padding=1"], 9),  # a crop's border would see zeros, not its neighbours
    ],
)
def test_crops_take_one_pass_where_the_geometry_allows(settings, passes):
    spec = with_settings(read_spec(entries()["blog_cifar"] / "model.toml"), settings)
    dataset = small_dataset(spec.input.size)
    model = fresh_model(spec, dataset, seed=0)
    predictor, pixels = Predictor(model, CPU), dataset.pixels[:3]
    assert predictor.passes == passes
    np.testing.assert_allclose(predictor(pixels), by_definition(model, pixels), atol=1e-5)


def test_columns_average_their_softmaxes():
    dataset = small_dataset()
    model = fresh_model(spec_of(EVERYTHING), dataset, seed=0)
    found = Predictor(model, CPU)(dataset.pixels)
    np.testing.assert_allclose(found, by_definition(model, dataset.pixels), atol=1e-5)


def test_a_few_graphs_serve_every_size_of_batch(monkeypatch):
    """Like a CUDA graph, the stand-in reads fixed inputs and overwrites its one result."""
    sizes = []

    def captured(work, stream, pool):
        result = work().fill_(torch.nan)
        sizes.append(len(result))
        return lambda: result.copy_(work())

    dataset = small_dataset()
    model = fresh_model(spec_of(EVERYTHING), dataset, seed=0)
    expected = by_definition(model, dataset.pixels)
    monkeypatch.setattr(prediction, "can_capture", lambda backend: True)
    monkeypatch.setattr(prediction, "captured", captured)
    monkeypatch.setattr(torch.cuda, "graph_pool_handle", object)
    monkeypatch.setattr(torch.cuda, "Stream", lambda device: None)
    predictor, rng = Predictor(model, CPU), np.random.default_rng(0)
    predictor.batch = 12
    for count in (1, 3, 4, 0, 29, 1, 9, 38):
        rows = rng.choice(len(expected), count)
        np.testing.assert_allclose(predictor(dataset.pixels, rows), expected[rows], atol=1e-5)
    assert sizes == [4, 12, 1]  # 2 and 8 came up only once
