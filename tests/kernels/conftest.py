import pytest

from bangforbuck.kernels import tiles
from bangforbuck.kernels.launching import poisoned_outputs
from tests.kernels.backends import EVERY_BACKEND, TRITON_BACKENDS


@pytest.fixture(params=EVERY_BACKEND)
def backend(request):
    with poisoned_outputs():
        yield request.param


@pytest.fixture(params=TRITON_BACKENDS)
def triton_backend(request):
    with poisoned_outputs():
        yield request.param


@pytest.fixture
def card_tiles():
    """The tiles and splits of an H100, in place of the interpreter's few large ones."""
    with tiles.forced(oversized=False):
        yield
