"""What the compiler makes of the kernels, and how they reach the driver. No card is needed."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
import torch

from bangforbuck.kernels.compiling import SHARED_LIMIT
from tests.commands import finish, start_python
from tests.kernels.backends import needs_triton
from tests.kernels.steps import ZOO

pytestmark = needs_triton


def assert_fit(arch, uses, *models, extent="all"):
    process = start_python("-m", "tests.kernels.compiler", arch, extent, uses, *models)
    outcome = finish(process, timeout=3600)
    assert outcome.status == 0, outcome.err
    reports = [json.loads(line) for line in outcome.out.splitlines()]
    assert [report for report in reports if report["spill_bytes"]] == []
    assert [report for report in reports if report["shared_bytes"] > SHARED_LIMIT] == []
    products = [report for report in reports if report["name"].startswith("conv_")]
    assert products
    for report in products:
        # In fp32, a tensor core could only mean TF32.
        assert report["tensor_cores"] == report["bf16"], report
        # Groups of an odd size cannot be aligned.
        aligned = all(value >= 4 for field, value in report["fixed"] if field == "VECTOR")
        assert report["vector_loads"] or not aligned, report


def test_the_zoos_training_kernels_for_sm_90():
    assert_fit(90, "training", "blog_cifar", "everything", *ZOO, extent="parts")


def test_predictions_use_no_tf32():
    assert_fit(90, "prediction", "digits")


@pytest.mark.full
@pytest.mark.parametrize("arch", [80, 90])
def test_every_launch_and_every_candidate_tile(arch):
    assert_fit(arch, "training,prediction", "tiles", *ZOO, "everything")


@pytest.mark.full
@pytest.mark.parametrize("arch", [80, 90])
def test_training_in_fp32(arch):
    assert_fit(arch, "fp32", "blog_cifar", "pnp_cifar", "everything")


@pytest.mark.skipif(not shutil.which("cc"), reason="Triton's launcher needs a C compiler")
@pytest.mark.skipif(torch.cuda.is_available(), reason="the real libcuda would be found first")
def test_the_driver_is_handed_what_each_binary_expects(tmp_path):
    source, library = Path(__file__).with_name("mock_cuda.c"), tmp_path / "libcuda.so.1"
    options = ["-shared", "-fPIC", f"-Wl,-soname,{library.name}"]
    subprocess.run(["cc", *options, source, "-o", library], check=True)
    env = {"TRITON_LIBCUDA_PATH": str(tmp_path)}
    arguments = "-m", "tests.kernels.mock_card", tmp_path, "blog_cifar", "everything"
    outcome = finish(start_python(*arguments, env=env))
    assert outcome.status == 0, outcome.err
    assert {"conv_backward", "depthwise_forward", "optimizer_step"} <= set(outcome.out.split())


def test_a_compiler_that_fails_names_the_operation():
    program = """
import torch
from bangforbuck.kernels import compiling, lrn, tiles
with compiling.recording() as launches, tiles.forced(map_tile=tiles.Tile(3, 8)):
    lrn.on_triton(torch.ones(1, 1, 1, 8), 3, 1, 1, 1)
compiling.compile_launches(launches, 90)
"""
    last = finish(start_python("-c", program)).err.splitlines()[-1]
    assert "KernelFault: the Triton operation 'lrn' did not compile" in last
    assert "power of 2" in last
