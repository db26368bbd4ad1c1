"""Batch norm, residual sum, activation and 2×2 max-pool as an operation of their own."""

from bangforbuck.kernels.epilogue import aten, standalone
from bangforbuck.kernels.epilogue.sample import sample
from bangforbuck.kernels.operation import Operation

finish = Operation("epilogue", aten.finish, standalone.finish, sample)
