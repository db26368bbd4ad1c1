"""One small trained model, and its export, for every test that needs them."""

from functools import cache
from types import SimpleNamespace

import pytest

import bangforbuck
from tests.data.fixtures import write_class_folder

SPEC = """
format = 1
layers = [
    { type = "conv", filters = 6, size = 3, norm = "batch", activation = "relu" },
    { type = "max_pool" },
    { type = "dense", units = "classes" },
]
input = { height = 12, width = 16 }
train = { steps = 40, batch = 16, rate = 0.01, test = 0.3, validate_every = 100 }
"""


@cache
def _trained(root):
    (root / "spec").mkdir(parents=True)
    (root / "spec/model.toml").write_text(SPEC)
    data = write_class_folder(root / "data", each=30)
    model = bangforbuck.train(root / "spec", data, out=root / "model", progress=False)
    assert model.result.test.accuracy > 0.9
    onnx = model.export(root / "net.onnx", progress=False).path
    return SimpleNamespace(data=data, model=model, folder=model.path, onnx=onnx, spec=root / "spec")


@pytest.fixture
def trained(tmp_path_factory):
    return _trained(tmp_path_factory.getbasetemp() / "exported")
