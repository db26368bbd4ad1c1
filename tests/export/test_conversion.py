import json

import numpy as np
import onnx
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from bangforbuck.engine.counts import count
from bangforbuck.engine.errors import UserError
from bangforbuck.engine.export import layers
from bangforbuck.engine.export.conversion import to_onnx
from bangforbuck.engine.export.counting import count_graph
from bangforbuck.engine.export.quantising import quantise
from bangforbuck.engine.graph import Graph
from bangforbuck.engine.layers import LAYER_TYPES
from bangforbuck.engine.layers.base import Layer
from bangforbuck.engine.spec_file import read_spec
from bangforbuck.zoo import entries
from tests.export.models import (
    HEAD,
    NETWORKS,
    by_engine,
    by_onnxruntime,
    conv,
    random_model,
    spec_of,
)

LARGE = 2_000_000


def check(spec, images=3):
    model = random_model(spec)
    proto, counts = to_onnx(model), count(model.graph)
    onnx.checker.check_model(proto, full_check=True)
    pixels, expected = by_engine(model, images)
    np.testing.assert_allclose(by_onnxruntime(proto, pixels), expected, rtol=2e-4, atol=1e-7)
    assert count_graph(proto, pixels[:1]) == (counts.parameters, counts.macs_per_prediction)
    return proto


def zoo_specs():
    for name, folder in entries().items():
        spec = read_spec(folder / "model.toml")
        large = count(Graph(spec)).parameters > LARGE
        yield pytest.param(spec, id=name, marks=[pytest.mark.full] * large)


@pytest.mark.parametrize("spec", list(zoo_specs()))
def test_every_zoo_entry_exports(spec):
    check(spec, images=2)


@pytest.mark.parametrize("name", NETWORKS)
def test_graph_has_the_engines_answers_and_counts(name):
    check(NETWORKS[name], images=70)  # more than one batch


def test_those_networks_use_every_layer_that_has_its_own_translation():
    used = {layer.type for spec in NETWORKS.values() for layer in spec.layers}
    by_torch = layers.translate.dispatch(Layer)
    own = {tag for tag, kind in LAYER_TYPES.items() if layers.translate.dispatch(kind) != by_torch}
    assert own - used == {"activation"}  # which the others have as parts


@settings(max_examples=25)
@given(
    kind=st.sampled_from(["max_pool", "average_pool"]),
    sides=st.tuples(st.integers(2, 9), st.integers(2, 9)),
    size=st.integers(1, 4),
    stride=st.integers(1, 4),
    padding=st.integers(0, 2),
    round_up=st.booleans(),
)
def test_any_pool(kind, sides, size, stride, padding, round_up):
    pool = {"type": kind, "size": size, "stride": stride, "padding": padding, "round_up": round_up}
    try:
        spec = spec_of([pool, HEAD], height=sides[0], width=sides[1])
    except UserError:
        assume(False)
    check(spec)


def test_batch_norm_is_folded_wherever_it_can_be():
    kinds = [node.op_type for node in to_onnx(random_model(NETWORKS["norms"])).graph.node]
    assert kinds.count("BatchNormalization") == 1


def test_interface_and_metadata():
    proto = to_onnx(random_model(NETWORKS["local ten crops"]))
    (x,), (y,) = proto.graph.input, proto.graph.output
    assert onnx.helper.printable_type(x.type) == "UINT8, batchx11x9x3"
    assert onnx.helper.printable_type(y.type) == "FLOAT, batchx5"
    metadata = {each.key: json.loads(each.value) for each in proto.metadata_props}
    assert metadata["labels"] == ["0", "1", "2", "3", "4"]
    assert (metadata["resize"]["height"], metadata["resize"]["width"]) == (11, 9)


@pytest.mark.parametrize("integer_operators", [False, True])
@pytest.mark.parametrize("name", NETWORKS)
def test_int8_stays_close_and_counts_the_same(name, integer_operators):
    model = random_model(NETWORKS[name])
    pixels, expected = by_engine(model, 32)
    proto, counts = quantise(to_onnx(model), pixels, integer_operators), count(model.graph)
    error = np.abs(by_onnxruntime(proto, pixels) - expected).mean()
    assert 0 < error < 0.2 * np.abs(expected - expected.mean(0)).mean()
    assert count_graph(proto, pixels[:1]) == (counts.parameters, counts.macs_per_prediction)
    filters = [tensor for tensor in proto.graph.initializer if len(tensor.dims) in (2, 4)]
    assert {onnx.numpy_helper.to_array(tensor).itemsize for tensor in filters} == {1}


def test_a_layer_without_a_translation_exports_through_torch(monkeypatch):
    def without_two(layer, g, site):
        new = layer.type in ("conv", "lrn")
        return layers.translate.dispatch(Layer if new else type(layer))(layer, g, site)

    monkeypatch.setattr("bangforbuck.engine.export.conversion.translate", without_two)
    proto = check(spec_of([conv(norm="batch", bias=True), {"type": "lrn", "alpha": 0.1}, HEAD]))
    assert "LRN" not in {node.op_type for node in proto.graph.node}
