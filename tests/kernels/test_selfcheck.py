from dataclasses import replace

import pytest
import torch

from bangforbuck.engine import backends
from bangforbuck.engine.bench.workload import workload
from bangforbuck.engine.errors import UserError
from bangforbuck.engine.options import Hardware
from bangforbuck.engine.predictor import Predictor
from bangforbuck.engine.training.trainer import Trainer
from bangforbuck.kernels import selfcheck, tiles
from bangforbuck.kernels.backend import Backend, KernelFault
from bangforbuck.kernels.conv import gemm
from bangforbuck.kernels.geometry import Convolution, Window
from bangforbuck.kernels.launching import Kernel
from bangforbuck.kernels.pool import max_pool
from tests.kernels.backends import CPU, HALF, NATIVE, interpreted
from tests.kernels.reference import check_conv, check_pool
from tests.kernels.steps import ZOO, spec_named

OPERATIONS = {
    "assemble",
    "conv",
    "epilogue",
    "layer_norm",
    "lrn",
    "max_pool",
    "average_pool",
    "dropout",
    "cross_entropy",
    "optimizer",
}
LAYER = Convolution(Window(3, 3), 3, 5)


@pytest.fixture
def checked(tmp_path, monkeypatch):
    monkeypatch.setattr(selfcheck, "_passed", set())
    return Backend("triton", CPU, torch.float16, verdicts=tmp_path)


@pytest.fixture
def examined(monkeypatch):
    """The operations that have been compared with torch so far."""
    names, examine = [], selfcheck.CheckedCall._examine

    def noted(call, *args):
        names.append(call.operation.name)
        examine(call, *args)

    monkeypatch.setattr(selfcheck.CheckedCall, "_examine", noted)
    return names


@pytest.fixture
def faulty_gradient(monkeypatch):
    """A convolution's gradients leave out the last column of the map."""
    load_gradient = gemm.load_gradient

    def faulty(dy_ptr, gate, image, y, x, channel, mask):
        mask = mask & (x < gate.maps.width.value - 1)
        return load_gradient(dy_ptr, gate, image, y, x, channel, mask)

    monkeypatch.setattr(gemm, "load_gradient", faulty)


@pytest.mark.parametrize("backend", [HALF, *NATIVE])
def test_right_kernels_pass_and_are_checked_in_the_first_step_only(backend, tmp_path, examined):
    trainer = Trainer(*workload(spec_named("everything"), 1), replace(backend, verdicts=tmp_path))
    trainer.advance(1)
    assert set(examined) == OPERATIONS
    examined.clear()
    trainer.advance(1)
    assert examined == []


@interpreted
def test_a_verdict_outlives_the_process(checked, examined):
    check_pool(checked, (2, 4, 4, 3), Window(2, 2, 2), "max")
    assert len(examined) == len(list(checked.verdicts.iterdir())) == 2  # forward and backward
    selfcheck._passed.clear()
    check_pool(checked, (3, 7, 5, 3), Window(3, 3, 2), "max")
    assert len(examined) == 2


@interpreted
def test_a_faulty_kernel_is_caught_every_time(checked, faulty_gradient):
    for _ in range(2):
        with pytest.raises(KernelFault, match=r"'conv' disagrees with torch.*gradient"):
            check_conv(checked, (2, 6, 6), LAYER, activation="relu")


@interpreted
def test_the_value_tests_catch_it_too(checked, faulty_gradient):
    with pytest.raises(AssertionError, match="dx is off"):
        check_conv(replace(checked, verdicts=None), (2, 6, 6), LAYER, activation="relu")


@interpreted
def test_an_output_that_is_never_written_is_caught(checked, monkeypatch):
    launch = Kernel.launch
    monkeypatch.setattr(
        Kernel, "launch", lambda self, grid, *args: launch(self, (1, *grid[1:]), *args)
    )
    with tiles.forced(oversized=False), pytest.raises(KernelFault, match="by nan"):
        checked.run(max_pool, torch.ones(1, 2, 2, 64, dtype=checked.dtype), Window(2, 2, 2))


@interpreted
def test_auto_falls_back_and_triton_stops(checked, faulty_gradient, monkeypatch):
    monkeypatch.setattr(backends, "choose_backend", lambda _: replace(checked, dtype=torch.float32))
    told = []

    def work(backend):
        check_conv(backend, (2, 6, 6), LAYER)
        return backend.name

    assert backends.on_backend(Hardware(backend="auto"), work, told.append) == "torch"
    assert "the Triton operation 'conv' disagrees with torch" in told[0]
    with pytest.raises(UserError, match=r"'conv' disagrees.*--backend torch"):
        backends.on_backend(Hardware(backend="triton"), work)


def test_nothing_is_checked_during_a_capture(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: True)
    call = selfcheck.CheckedCall(max_pool, (), {}, torch.device("cuda"), torch.bfloat16, tmp_path)
    with pytest.raises(KernelFault, match="while a CUDA graph was captured"):
        call._examine((), None)


@interpreted
@pytest.mark.parametrize(
    "name", ["everything", *(pytest.param(name, marks=pytest.mark.full) for name in ZOO)]
)
def test_samples_launch_the_binaries_that_a_card_would(name, checked, monkeypatch):
    """Nothing runs and no values are compared, so the only fault left is a sample that differs."""

    class Idle:
        def __getitem__(self, grid):
            return lambda *arguments: None

    monkeypatch.setattr(Kernel, "_function", property(lambda self: Idle()))
    monkeypatch.setattr(selfcheck, "relative_error", lambda found, expected: 0)
    model, dataset = workload(spec_named(name), 1)
    with tiles.forced(oversized=False):
        Trainer(model, dataset, replace(checked, dtype=torch.bfloat16)).advance(1)
        Predictor(model, checked)(dataset.pixels[:3])
    assert len(list(checked.verdicts.iterdir())) > 5
