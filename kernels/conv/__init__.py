"""Convolution with its epilogue: full, grouped, depthwise, locally connected and dense."""

from bangforbuck.kernels.backend import Operation
from bangforbuck.kernels.conv import aten

conv = Operation("conv", aten.conv)
