import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from bangforbuck.engine.counts import count
from bangforbuck.engine.errors import UserError
from bangforbuck.engine.graph import Graph
from bangforbuck.engine.initial import initial_weights
from bangforbuck.engine.network import Network
from bangforbuck.engine.spec_file import parse_spec
from bangforbuck.engine.tensor import Tape
from bangforbuck.engine.torch_module import TorchNetwork
from tests.specs import CPU

HEAD = {"type": "dense", "units": "classes"}


def graph_of(*layers, height=8, width=8):
    table = {"classes": 2, "layers": list(layers), "input": {"height": height, "width": width}}
    return Graph(parse_spec(table))


def conv(**keys):
    return {"type": "conv", "filters": 3, "size": 3, "padding": 1} | keys


def sizes(*layers):
    counts = count(graph_of(*layers, {"type": "global_pool"}, HEAD))
    return counts.parameters - 8, counts.trainable - 8


def test_batch_norm_folds_into_a_bias():
    assert sizes(conv(norm="batch")) == (81 + 3, 81 + 6)


def test_batch_norm_after_an_activation_folds_only_into_an_unpadded_layer():
    first = conv(activation="relu"), {"type": "batch_norm"}
    assert sizes(*first, conv(padding=0)) == (84 + 84, 84 + 6 + 84)
    assert sizes(*first, conv()) == (84 + 6 + 84, 84 + 6 + 84)


def test_shared_weights_count_once_and_keep_their_norms():
    block = conv(name="block", norm="batch"), conv(share="block", norm="batch")
    assert sizes(*block) == (81 + 6 + 6, 81 + 6 + 6)
    assert count(graph_of(*block, HEAD)).macs == 2 * 64 * 81 + 192 * 2


def test_a_skipped_map_stays_alive():
    wide = conv(filters=4, name="stem"), conv(filters=4), conv(filters=4)
    assert count(graph_of(*wide, HEAD)).peak_activations == 2 * 256
    assert count(graph_of(*wide, {"type": "add", "skip": "stem"}, HEAD)).peak_activations == 3 * 256


WINDOW = {"size": st.integers(1, 4), "stride": st.integers(1, 3)}
FILTERS = WINDOW | {
    "padding": st.integers(0, 2) | st.just("same"),
    "norm": st.sampled_from(["none", "batch", "layer"]),
    "activation": st.sampled_from(["none", "relu", "prelu", "silu", "gelu"]),
}
LAYERS = st.one_of(
    st.fixed_dictionaries(
        FILTERS | {"type": st.sampled_from(["conv", "local"]), "filters": st.integers(1, 5)}
    ),
    st.fixed_dictionaries(FILTERS | {"type": st.just("depthwise")}),
    st.fixed_dictionaries(
        WINDOW
        | {
            "type": st.sampled_from(["max_pool", "average_pool"]),
            "padding": st.integers(0, 1),
            "round_up": st.booleans(),
        }
    ),
)


@settings(max_examples=120)
@given(st.lists(LAYERS, min_size=1, max_size=3), st.integers(3, 14), st.integers(3, 14))
def test_any_network_has_torchs_shapes_counts_and_outputs(layers, height, width):
    try:
        graph = graph_of(*layers, HEAD, height=height, width=width)
    except UserError:
        assume(False)
    weights = initial_weights(graph, seed=0)
    module, shapes = TorchNetwork(graph, weights).eval(), []
    for layer in module.layers:
        layer.register_forward_hook(lambda _, __, y: shapes.append((*y.shape[2:], y.shape[1])))
    x = torch.randn(2, height, width, 3, generator=torch.Generator().manual_seed(0))
    expected = module(x.permute(0, 3, 1, 2))
    assert shapes == [node.output for node in graph.nodes.values()]
    assert count(graph).trainable == sum(each.numel() for each in module.parameters())
    tape = Tape(CPU)
    (logits,) = Network(graph, CPU, weights)(tape, tape.tensor(x))
    torch.testing.assert_close(logits.read().flatten(1), expected, rtol=1e-4, atol=1e-4)
