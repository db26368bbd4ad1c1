"""Batch assembly: gather, warp, recolour, normalise, cut out and mix resident uint8 images."""

from bangforbuck.kernels.backend import Operation
from bangforbuck.kernels.batch import aten

assemble = Operation("assemble", aten.assemble)
