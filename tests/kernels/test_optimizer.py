import pytest
import torch

from bangforbuck.kernels.optimizer import Group, Optimizer, update
from bangforbuck.kernels.tensors import Control
from tests.kernels.reference import assert_close

ENDS = [0, 8, 520, 1040, 1048, 1400]  # more groups than the kernel takes at the least
GROUPS = tuple(Group(*ENDS[n : n + 2], 1 + n % 2, n % 3 / 8) for n in range(5))
SIZE = 1496  # the rest stands for running statistics, which only the average follows


def torch_optimizer(rule, momentum, parts):
    groups = [{"params": [p], "weight_decay": g.decay} for p, g in zip(parts, GROUPS, strict=True)]
    if rule == "sgd":
        return torch.optim.SGD(groups, momentum=momentum)
    return (torch.optim.Adam if rule == "adam" else torch.optim.AdamW)(
        groups, betas=(momentum, 0.999)
    )


@pytest.mark.parametrize("averages", [False, True])
@pytest.mark.parametrize(
    ("rule", "momentum"), [("sgd", 0.9), ("sgd", 0), ("adam", 0.9), ("adamw", 0.9), ("adamw", 0.0)]
)
def test_steps_follow_torch_optim(backend, card_tiles, rule, momentum, averages):
    generator = torch.Generator().manual_seed(0)
    start = torch.randn(SIZE, generator=generator)
    exact, exact_average = start.double(), start.double()
    parts = [exact[group.start : group.stop] for group in GROUPS]
    reference = torch_optimizer(rule, momentum, parts)
    values = start.to(backend.device, copy=True)
    grads, velocity, variance = (torch.zeros_like(values) for _ in range(3))
    optimizer = Optimizer(
        rule, momentum, 0.999, GROUPS, values, values.to(backend.dtype), grads, velocity,
        None if rule == "sgd" else variance, values.clone() if averages else None,
    )  # fmt: skip
    controls = torch.zeros(len(Control), device=backend.control_device)
    cursor = torch.zeros(1, dtype=torch.int32, device=backend.control_device)

    for step in (1, 2, 3):
        gradient = torch.randn(SIZE, generator=generator)
        for part, group, settings in zip(parts, GROUPS, reference.param_groups, strict=True):
            part.grad = gradient[group.start : group.stop].double()
            settings["lr"] = 0.125 * step * group.rate_scale
        reference.step()
        exact[ENDS[-1] :] += 1
        values[ENDS[-1] :] += 1
        exact_average.lerp_(exact, 0.25)
        grads.copy_(gradient)
        controls[[Control.STEP, Control.RATE, Control.AVERAGE]] = controls.new_tensor(
            [step, 0.125 * step, 0.25]
        )
        backend.run(update, optimizer, controls, cursor)

        assert_close(values.cpu() - start, exact - start, torch.float32)
        assert torch.equal(optimizer.operands, values.to(backend.dtype))
        assert cursor.item() == step
        if averages:
            assert_close(optimizer.average.cpu() - start, exact_average - start, torch.float32)
