"""Batch assembly: gather, warp, recolour, normalise, cut out and mix resident uint8 images."""

from bangforbuck.kernels.batch import aten, launcher
from bangforbuck.kernels.batch.sample import sample
from bangforbuck.kernels.operation import Operation

assemble = Operation("assemble", aten.assemble, launcher.assemble, sample)
