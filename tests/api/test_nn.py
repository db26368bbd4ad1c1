import copy
import gc
import weakref
from functools import partial

import pytest
import torch
from torch.nn import functional

from bangforbuck import UserError, nn
from bangforbuck.kernels.backend import Backend, KernelFault

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
BACKENDS = pytest.mark.parametrize("backend", ["torch", "triton"])
CONVOLUTIONS = {
    "plain": partial(nn.Conv2d, 3, 5, (3, 2), stride=2, padding=1),
    "relu pool": partial(nn.Conv2d, 1, 8, 3, activation="relu", pool=True),
    "everything": partial(
        nn.Conv2d, 5, 6, 2, 1, "same", bias=False, batch_norm=True, activation="prelu", pool=True
    ),
    "groups": partial(nn.Conv2d, 6, 4, 3, groups=2, activation="gelu"),
    "depthwise": partial(nn.Conv2d, 5, 5, 3, groups=5, activation="silu"),
}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def unfused(module, x):
    y = torch.nn.Conv2d.forward(module, x)
    y = module.norm(y) if module.norm else y
    if module.activation != "none":
        slope = [] if module.slope is None else [module.slope]
        y = getattr(functional, module.activation)(y, *slope)
    return functional.max_pool2d(y, 2) if module.pool else y


def compare(ours, reference, x, tensors=(), references=()):
    """Values and gradients, against float64."""
    x, wide = x.to(DEVICE).requires_grad_(), x.double().requires_grad_()
    y, expected = ours(x), reference(wide)
    dy = torch.randn_like(expected)
    found = [y, *torch.autograd.grad(y, [x, *tensors], dy.to(y))]
    wanted = [expected, *torch.autograd.grad(expected, [wide, *references], dy)]
    for one, other in zip(found, wanted, strict=True):
        torch.testing.assert_close(one.cpu().double(), other, rtol=1e-4, atol=1e-4)


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@BACKENDS
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_convolution_matches_torch(name, backend):
    module = CONVOLUTIONS[name](backend=backend)
    reference = copy.deepcopy(module).double()
    module.to(DEVICE)
    for training in (True, False) if module.norm else (True,):
        module.train(training), reference.train(training)
        x = torch.randn(2, module.in_channels, 7, 6)
        compare(
            module, lambda x: unfused(reference, x), x, module.parameters(), reference.parameters()
        )
    for ours, theirs in zip(module.buffers(), reference.buffers(), strict=True):
        torch.testing.assert_close(ours.cpu().double(), theirs.double(), rtol=1e-5, atol=1e-6)


@BACKENDS
def test_pools_match_torch(backend):
    x = torch.randn(2, 5, 7, 6)
    compare(nn.MaxPool2d(2, backend=backend), torch.nn.MaxPool2d(2), x.clone())
    compare(
        lambda x: nn.max_pool2d(x, 3, 2, 1, ceil_mode=True, backend=backend),
        torch.nn.MaxPool2d(3, 2, 1, ceil_mode=True),
        x.clone(),
    )
    average = torch.nn.AvgPool2d(3, 2, 1, count_include_pad=False)
    compare(nn.AvgPool2d(3, 2, 1, backend=backend), average, x.clone())
    compare(lambda x: nn.avg_pool2d(x, 2, backend=backend), torch.nn.AvgPool2d(2), x.clone())


def test_gradients_accumulate_over_a_retained_graph():
    module = nn.Conv2d(2, 3, 3, activation="relu")
    loss = module(torch.randn(2, 2, 5, 5)).square().sum()
    loss.backward(retain_graph=True)
    once = module.weight.grad.clone()
    loss.backward()
    torch.testing.assert_close(module.weight.grad, 2 * once)


def test_changes_in_place_work_or_are_refused_as_in_torch():
    weight = torch.randn(3, 2, 3, 3)
    compare(
        lambda x: nn.conv2d(x, weight.to(DEVICE)).relu_(),
        lambda x: functional.conv2d(x, weight.double()).relu(),
        torch.randn(2, 2, 5, 5),
    )
    y = nn.conv2d(torch.randn(2, 2, 5, 5), weight.requires_grad_(), activation="relu").sub_(1)
    with pytest.raises(RuntimeError, match="inplace"):
        y.sum().backward()


def test_maps_are_freed_by_backward_and_without_the_collector():
    module = nn.Conv2d(2, 3, 3, activation="relu")
    gc.disable()
    try:
        for differentiated in (True, False):
            y = module(torch.randn(2, 2, 5, 5))
            memory, loss = weakref.ref(y.untyped_storage()), y.sum()
            del y
            assert memory() is not None
            loss = loss.backward() or loss if differentiated else None
            assert memory() is None
    finally:
        gc.enable()


def test_autocast_computes_in_bfloat16_and_keeps_float_gradients():
    module, x = nn.Conv2d(3, 4, 3, batch_norm=True, activation="relu"), torch.randn(4, 3, 6, 6)
    with torch.autocast("cpu", torch.bfloat16):
        y = module(x)
    y.sum().backward()
    assert (y.dtype, module.weight.grad.dtype) == (torch.bfloat16, torch.float32)
    torch.testing.assert_close(y.float(), unfused(module, x), atol=0.05, rtol=0.02)


def test_a_kernel_that_fails_its_check_gives_way_to_torch(monkeypatch):
    class Faulty(Backend):
        def run(self, operation, *arguments):
            if self.name == "triton":
                raise KernelFault(operation.name, "disagrees with torch")
            return super().run(operation, *arguments)

    faulty = Faulty("triton", torch.device("cpu"), torch.float32)
    monkeypatch.setattr("bangforbuck.autograd._backend", lambda *_: faulty)
    x = torch.randn(1, 3, 4, 4)
    with pytest.warns(UserWarning, match="torch backend, because .*max_pool"):
        assert torch.equal(nn.max_pool2d(x, 2), functional.max_pool2d(x, 2))
    with pytest.raises(KernelFault):
        nn.max_pool2d(x, 2, backend="triton")


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda x, w: nn.conv2d(x[:, :2], w), "does not fit"),
        (lambda x, w: nn.conv2d(x[0], w), "does not fit"),
        (lambda x, w: nn.conv2d(x, w, torch.zeros(3)), "4 numbers each"),
        (lambda x, w: nn.conv2d(x, w, activation="prelu"), "a slope"),
        (lambda x, w: nn.conv2d(x, w, activation="tanh"), "one of"),
        (lambda x, w: nn.conv2d(x, w, stride=(1, 2)), "one whole number"),
        (lambda x, w: nn.conv2d(x[:, :, :3], w, pool=True), "leave nothing"),
        (lambda x, w: nn.conv2d(x, w, norm=torch.nn.BatchNorm2d(4, 0.1)), "default eps"),
        (lambda x, w: nn.conv2d(x, w, norm=torch.nn.BatchNorm2d(4, affine=False)), "four vectors"),
        (lambda x, w: nn.max_pool2d(x.long(), 2), "torch.int64"),
        (lambda x, w: nn.max_pool2d(x, 2, padding=2), "over half"),
        (lambda x, w: nn.avg_pool2d(x, 2, backend="cudnn"), "no backend"),
    ],
)
def test_misuse_never_reaches_a_kernel(call, cause):
    with pytest.raises(UserError, match=cause):
        call(torch.zeros(1, 3, 5, 5), torch.zeros(4, 3, 3, 3))
