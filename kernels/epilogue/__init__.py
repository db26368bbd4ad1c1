"""Batch norm, residual sum, activation and 2×2 max-pool as an operation of their own."""

from bangforbuck.kernels.backend import Operation
from bangforbuck.kernels.epilogue import aten

finish = Operation("epilogue", aten.finish)
