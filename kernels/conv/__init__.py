"""Convolution with its epilogue: full, grouped, depthwise, locally connected and dense."""

from bangforbuck.kernels.conv import aten, launcher
from bangforbuck.kernels.conv.sample import sample
from bangforbuck.kernels.operation import Operation

conv = Operation("conv", aten.conv, launcher.conv, sample)
