"""The self-check's sample of a convolution."""

from math import gcd

from torch import Tensor

from bangforbuck.kernels.conv import aten
from bangforbuck.kernels.conv.launcher import is_dense
from bangforbuck.kernels.epilogue.sample import epilogue_like, undecided
from bangforbuck.kernels.epilogue.stages import Epilogue
from bangforbuck.kernels.geometry import Convolution, Window
from bangforbuck.kernels.samples import Draw, Sample, stored_like, widened
from bangforbuck.kernels.tensors import Weight

# One binary serves every geometry, so the sample's is the most awkward.
WINDOW = Window(5, 4, stride=2, padding=1, padding_after=2)
INPUT = (11, 23, 25)  # images, rows and columns
LOCAL_INPUT = (133, 6, 5)  # its tiles run over images


def sample(
    draw: Draw, x: Tensor, weight: Weight, bias: Weight | None, shape: Convolution, stages: Epilogue
) -> Sample:
    stored = x.numel() // len(x) if is_dense(x, shape) else x.shape[-1]
    stored_filters = weight.operand.shape[2 if shape.local else 0]
    if shape.depthwise:
        channels = filters = groups = min(stored, 64) + 1
    elif shape.groups > 1:
        groups = 2
        channels = groups * _aligned_alike(shape.channels // shape.groups, stored)
        filters = groups * _aligned_alike(shape.filters // shape.groups, stored_filters)
    else:
        channels, filters, groups = min(stored, 64) + 1, min(stored_filters, 128) + 1, 1
    stored, stored_filters = stored_like(stored, channels), stored_like(stored_filters, filters)

    x = draw.maps(stored, channels, LOCAL_INPUT if shape.local else INPUT)
    output = WINDOW.output(*x.shape[1:3])
    sites = output if shape.local else ()
    taps = WINDOW.height, WINDOW.width, stored if groups == 1 else channels // groups
    values = draw.normal(*sites, stored_filters, *taps) / (taps[0] * taps[1] * taps[2]) ** 0.5
    values[..., filters:, :, :, :] = values[..., channels:] = 0
    biases = draw.weight(draw.maps(stored_filters, filters, sites) / 2) if bias else None
    shape = Convolution(WINDOW, channels, filters, groups, shape.local)
    linear = x, draw.weight(values), biases, shape
    z = aten.conv(*widened((*linear, Epilogue()))).y
    stages = epilogue_like(draw, stages, z.shape, filters)
    return Sample((*linear, stages), undecided(z, stages, draw.dtype))


def _aligned_alike(in_group: int, stored: int) -> int:
    vector = gcd(8, in_group, stored)
    return vector * (min(in_group, 128) // vector + 1 | 1)
