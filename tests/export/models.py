"""Models with arbitrary weights, and the engine's answers for them."""

import numpy as np
import torch

from bangforbuck.engine.data.pictures import FULL_RANGE
from bangforbuck.engine.export.runtime import OnnxModel, open_session
from bangforbuck.engine.export.samples import generated_pictures
from bangforbuck.engine.graph import Graph
from bangforbuck.engine.model import Model
from bangforbuck.engine.normalisation import Normalisation
from bangforbuck.engine.predictor import Predictor
from bangforbuck.engine.spec_file import parse_spec
from bangforbuck.kernels.backend import Backend

CPU = Backend("torch", torch.device("cpu"), torch.float32)
HEAD = {"type": "dense", "units": "classes"}


def conv(filters=4, size=3, **more):
    return {"type": "conv", "filters": filters, "size": size, **more}


def spec_of(layers, **frame):
    table = {"classes": 5, "layers": layers, "input": {"height": 11, "width": 9} | frame}
    return parse_spec(table, "a test")


NORM = {"type": "batch_norm"}
NETWORKS = {
    "activations": spec_of(
        [
            conv(activation="prelu", padding="same", size=2),
            conv(activation="silu", stride=2, padding=1),
            conv(activation="gelu", size=1, bias=False),
            {"type": "dense", "units": 7, "activation": "prelu", "norm": "batch"},
            {"type": "dropout"},
            HEAD,
        ]
    ),
    "norms": spec_of(
        [
            NORM,  # stays, for the padding
            conv(6, padding=1, norm="batch", activation="relu"),
            NORM,  # folds forwards, into groups
            conv(4, groups=2, norm="batch", bias=True, activation="relu"),
            {"type": "depthwise", "size": 3, "padding": 1, "norm": "layer"},
            {"type": "lrn", "size": 3, "alpha": 0.1},
            NORM,
            {"type": "dropout"},
            HEAD | {"bias": False},
        ]
    ),
    "pools": spec_of(
        [
            conv(padding=1),
            {"type": "max_pool", "size": 2, "padding": 1, "round_up": True},
            {"type": "average_pool", "size": 3, "stride": 2, "padding": 1, "round_up": True},
            conv("classes", 1),
            {"type": "global_pool"},
        ],
        channels=1,
    ),
    "shared residual": spec_of(
        [
            conv(padding=1, name="stem", activation="relu"),
            conv(padding=1, name="block", norm="batch", bias=True, activation="relu"),
            conv(padding=1, share="block"),
            {"type": "add", "skip": "stem", "activation": "relu"},
            {"type": "max_pool"},
            HEAD,
        ]
    ),
    "local ten crops": spec_of(
        [
            NORM,
            {"type": "local", "filters": 3, "size": 3, "norm": "batch", "activation": "relu"},
            {"type": "local", "filters": 2, "size": 2, "stride": 2, "padding": "same"},
            HEAD,
        ],
        crop=7,
        views="ten",
        subtract="mean-image",
    ),
    "columns nine crops": spec_of(
        [
            {"type": "layer_norm"},
            conv(),
            HEAD | {"name": "one"},
            conv(input="input", activation="relu"),
            HEAD | {"name": "two"},
            {"type": "average", "columns": ["one", "two"]},
        ],
        channels=1,
        crop=6,
        views="nine",
    ),
    "centre crop": spec_of([HEAD], crop=4),
}


def random_model(spec, seed=0):
    """No gain is 1 and no shift 0, so that nothing can be left out unnoticed."""
    rng, frame = np.random.default_rng(seed), spec.input

    def draw(parameter):
        if parameter.kind == "filters":
            bound = np.float32(np.sqrt(4 / np.prod(parameter.shape[-3:])))
            return (rng.random(parameter.shape, np.float32) * 2 - 1) * bound
        spread = rng.uniform(-0.3, 0.3, parameter.shape)
        return (parameter.fill + spread).astype(np.float32)

    weights = {name: draw(parameter) for name, parameter in Graph(spec).parameters.items()}
    shape = (*frame.size, frame.channels) if frame.subtract == "mean-image" else frame.channels
    mean, scale = rng.uniform(90, 160, shape), rng.uniform(0.01, 0.02, frame.channels)
    normalisation = Normalisation(mean.astype(np.float32), scale.astype(np.float32), FULL_RANGE)
    return Model(spec, tuple(map(str, range(spec.classes))), weights, normalisation)


def by_engine(model, count):
    """Pictures, and their probabilities."""
    pixels = generated_pictures(model, count)
    probabilities = Predictor(model, CPU)(pixels)
    assert not np.allclose(probabilities[0], probabilities[1], rtol=1e-3, atol=0)
    return pixels, probabilities


def by_onnxruntime(proto, pixels):
    return OnnxModel(open_session(proto.SerializeToString(), threads=1))(pixels)
