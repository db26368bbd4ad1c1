"""Whole networks: their specs, and what their steps launch."""

import torch

from bangforbuck.engine.bench.workload import workload
from bangforbuck.engine.predictor import Predictor
from bangforbuck.engine.spec_file import read_spec
from bangforbuck.engine.training.trainer import Trainer
from bangforbuck.kernels.backend import Backend
from bangforbuck.kernels.compiling import recording
from bangforbuck.zoo import entries
from tests.specs import EVERYTHING, spec_of

ZOO = list(entries())
RECIPE = (
    "train.optimizer=muon",
    "augment.cutout=0.25",
    "augment.mixup=0.4",
    "augment.contrast=0.2",
    "train.average=0.5",
)


def spec_named(name):
    """A zoo entry, or "everything": each kind of layer and of augmentation."""
    if name == "everything":
        lrn = '{ type = "lrn"'
        return spec_of(EVERYTHING.replace(lrn, '{ type = "dropout", rate = 0.2 }, ' + lrn), *RECIPE)
    return read_spec(entries()[name] / "model.toml")


def launches_of(name, uses=("training",)):
    """Of a training step in bf16, of one in "fp32", and of a "prediction"."""
    model, dataset = workload(spec_named(name), images=1)
    with recording() as launches:
        for use in uses:
            dtype = torch.bfloat16 if use == "training" else torch.float32
            backend = Backend("triton", torch.device("cpu"), dtype)
            if use == "prediction":
                Predictor(model, backend)(dataset.pixels)
            else:
                Trainer(model, dataset, backend).advance(1)
    return launches


def distinct(launches):
    return list({(launch.name, launch.variant): launch for launch in launches}.values())
