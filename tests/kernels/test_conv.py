import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bangforbuck.kernels import tiles
from bangforbuck.kernels.conv.aten import MANY_PIXELS
from bangforbuck.kernels.epilogue.aten import WORTH_WIDENING
from bangforbuck.kernels.geometry import Convolution, Window
from bangforbuck.kernels.launching import poisoned_outputs
from tests.kernels.backends import EXACT, HALF, NATIVE, TORCH
from tests.kernels.reference import check_conv, check_epilogue

SAME = Window(3, 3, 1, 1, 1)
SIZE = (3, 9, 7)
LAYERS = {
    "1 to 5 channels": Convolution(Window(5, 5), 1, 5),
    "3 to 12, strided": Convolution(Window(3, 3, 2, 1, 1), 3, 12),
    "5 to 3, even filter": Convolution(Window(2, 2, 1, 0, 1), 5, 3),
    "12 to 1, stride over the filter": Convolution(Window(2, 2, 3), 12, 1),
    "padding over the filter": Convolution(Window(1, 1, 1, 2, 2), 3, 5),
    "pointwise": Convolution(Window(1, 1), 12, 20),
    "dense": Convolution(Window(9, 7), 3, 5),
    "groups of 8": Convolution(SAME, 16, 32, groups=2),
    "groups of 4 and 3": Convolution(Window(3, 3, 2), 12, 9, groups=3),
    "groups of 1 and 2": Convolution(SAME, 3, 6, groups=3),
    "depthwise": Convolution(SAME, 5, 5, groups=5),
    "depthwise, wide and strided": Convolution(Window(5, 5, 2, 2, 2), 12, 12, groups=12),
    "depthwise, even filter": Convolution(Window(4, 4, 1, 1, 2), 3, 3, groups=3),
    "local": Convolution(Window(5, 4, 3, 1, 1), 5, 3, local=True),
}
EPILOGUES = {
    "relu": {"activation": "relu"},
    "relu, pool": {"activation": "relu", "pool": True},
    "pool": {"pool": True},
    "prelu, pool": {"activation": "prelu", "pool": True},
    "silu, pool": {"activation": "silu", "pool": True},
    "gelu": {"activation": "gelu"},
    "residual": {"residual": True},
    "residual, prelu": {"residual": True, "activation": "prelu"},
    "norm": {"norm": "batch"},
    "norm, residual": {"norm": "batch", "residual": True},
    "all": {"norm": "batch", "residual": True, "activation": "relu", "pool": True},
    "norm, prelu": {"norm": "batch", "activation": "prelu"},
    "inference": {"norm": "running", "residual": True, "activation": "silu", "pool": True},
}


@pytest.mark.parametrize("layer", LAYERS)
def test_layers(backend, layer):
    check_conv(backend, SIZE, LAYERS[layer], activation="relu")


@pytest.mark.parametrize("stages", EPILOGUES)
@pytest.mark.parametrize("layer", [Convolution(SAME, 3, 5), Convolution(SAME, 12, 12, groups=12)])
def test_fused_epilogues(backend, layer, stages):
    check_conv(backend, SIZE, layer, bias="norm" not in EPILOGUES[stages], **EPILOGUES[stages])


@pytest.mark.parametrize("stages", ["prelu, pool", "all", "inference", "residual"])
def test_epilogues_of_a_local_layer(backend, stages):
    layer = Convolution(Window(2, 2), 3, 5, local=True)
    check_conv(backend, (9, 3, 4), layer, bias="norm" not in EPILOGUES[stages], **EPILOGUES[stages])


@pytest.mark.parametrize("stages", EPILOGUES)
def test_epilogues_by_themselves(backend, stages):
    check_epilogue(backend, (*SIZE, 5), **EPILOGUES[stages])


@pytest.mark.parametrize("size", [(26, 32, 32, 5), (11, 33, 31, 12), (10, 128, 103, 1)])
@pytest.mark.parametrize("stages", ["all", "norm, prelu", "inference"])
def test_norm_of_a_large_narrow_map(backend, size, stages):
    """The torch backend views several of its pixels as one."""
    assert math.prod(size) > WORTH_WIDENING
    check_epilogue(backend, size, mean=1, **EPILOGUES[stages])


@pytest.mark.parametrize("backend", [TORCH], indirect=True)
def test_a_pointwise_layer_over_many_pixels(backend):
    """In fp32 the torch backend takes it as a convolution, and not as a matrix product."""
    size = (9, 43, 47)
    assert math.prod(size) > MANY_PIXELS
    check_conv(backend, size, LAYERS["pointwise"], activation="silu")


@pytest.mark.parametrize("backend", [TORCH, EXACT, NATIVE[1]], indirect=True)
def test_a_large_mean_does_not_cancel_the_variance(backend, card_tiles):
    check_epilogue(backend, (8, 13, 11, 5), mean=30, norm="batch")


@pytest.mark.parametrize("layer", ["1 to 5 channels", "depthwise", "local"])
def test_gradients_accumulate_and_the_input_may_want_none(backend, layer):
    check_conv(backend, SIZE, LAYERS[layer], activation="prelu", want_dx=False, times=2)


@pytest.mark.parametrize(
    "tile",
    sorted(
        {*tiles.FORWARD_TILES, *tiles.GRADIENT_TILES, *tiles.FP32_TILES, *tiles.FP32_GRADIENT_TILES}
    ),
    ids=str,
)
@pytest.mark.parametrize("backend", [HALF, NATIVE[0]], indirect=True)
def test_every_tile(backend, card_tiles, tile):
    """Each product has several tiles in each direction, and the last is ragged."""
    choices = {"forward_tile": tile, "splits_forward": False, "turns_per_split": 2}
    if tile not in tiles.FORWARD_TILES or tile in tiles.GRADIENT_TILES:
        choices |= {"input_gradient_tile": tile, "weight_gradient_tile": tile}
    layer = Convolution(Window(2, 2), max(tile.N, tile.M // 4) + 5, tile.N + 3)
    with tiles.forced(**choices):
        check_conv(backend, (tile.M // 24 + 1, 5, 7), layer, activation="relu", pool=True)


@pytest.mark.parametrize("channels", [3, 5, 12, 24, 69])
@pytest.mark.parametrize("backend", [EXACT, *NATIVE], indirect=True)
def test_every_tile_of_depthwise_and_norm(backend, card_tiles, channels):
    layer = Convolution(Window(3, 2), channels, channels, groups=channels)
    batch = tiles.map_tile(backend.padded(channels)).M // 24 + 1
    with tiles.forced(turns_per_split=2):
        check_conv(backend, (batch, 6, 7), layer, bias=False, **EPILOGUES["all"])


@pytest.mark.parametrize("backend", [EXACT, *NATIVE], indirect=True)
def test_split_sums_cross_several_levels(backend, card_tiles):
    tile = tiles.Tile(64, 64, 16, 2)
    choices = {"forward_tile": tile, "weight_gradient_tile": tile, "turns_per_split": 1}
    with tiles.forced(splits_forward=True, **choices):
        check_conv(backend, (2, 7, 7), Convolution(SAME, 5, 3), bias=False, **EPILOGUES["all"])


@pytest.mark.gpu
@pytest.mark.parametrize("backend", NATIVE, indirect=True)
def test_a_layer_that_fills_the_card(backend):
    """Only here do thousands of programs race through the sums."""
    check_conv(backend, (64, 32, 32), Convolution(SAME, 64, 128), bias=False, **EPILOGUES["all"])
    check_conv(backend, (64, 8, 8), Convolution(Window(8, 8), 256, 384), activation="prelu")


@st.composite
def layers(draw):
    height, width, stride = (draw(st.integers(1, 3)) for _ in range(3))
    padding = draw(st.integers(0, 2))
    window = Window(height, width, stride, padding, padding + draw(st.integers(0, 1)))
    groups = draw(st.sampled_from([1, 1, 2, 3]))
    channels, filters = (groups * draw(st.integers(1, 6)) for _ in range(2))
    size = (
        draw(st.integers(2, 4)),
        height + draw(st.integers(0, 4)),
        width + draw(st.integers(0, 4)),
    )
    return size, Convolution(window, channels, filters, groups)


@pytest.mark.parametrize("backend", [TORCH, EXACT, *NATIVE])
@settings(max_examples=25)
@given(layer=layers())
def test_any_geometry(backend, layer):
    with poisoned_outputs():
        check_conv(backend, *layer)
