import pickle

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from bangforbuck.kernels.backend import KernelFault
from bangforbuck.kernels.compiling import recording
from bangforbuck.kernels.indexing import divisor
from bangforbuck.kernels.lrn import lrn


@given(st.integers(1, 2**30 - 1), st.integers(0, 2**30 - 1))
def test_dividing_by_a_multiply_and_a_shift(value, number):
    by = divisor(value)
    assert by.multiplier < 2**31
    for each in (number, 2**30 - 1, max(number // value * value - 1, 0)):
        assert each * by.multiplier >> by.shift == each // value


def test_tensors_that_a_kernel_would_misread_are_refused():
    with recording():
        with pytest.raises(KernelFault, match="use a smaller batch"):
            lrn.on_triton(torch.empty(2**11, 2**8, 2**8, 16, device="meta"), 3, 1, 1, 1)
        for x in (torch.ones(2, 2, 2, 16)[..., :8], torch.ones(9)[1:].view(1, 1, 1, 8)):
            with pytest.raises(ValueError, match="contiguous, and aligned"):
                lrn.on_triton(x, 3, 1, 1, 1)


def test_a_fault_can_cross_from_a_worker_process():
    fault = pickle.loads(pickle.dumps(KernelFault("conv", "broke")))
    assert str(fault) == "the Triton operation 'conv' broke"
