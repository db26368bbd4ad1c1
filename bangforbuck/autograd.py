"""One of the engine's operations as a step that torch.autograd can differentiate."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from bangforbuck.engine.backends import choose_backend
from bangforbuck.engine.errors import UserError
from bangforbuck.engine.options import BackendName, Hardware
from bangforbuck.kernels.backend import Backend, KernelFault
from bangforbuck.kernels.tensors import Output, Weight

Run = Callable[[Tensor, Sequence[Weight | None]], Output]
TRITON_TYPES = (torch.float32, torch.bfloat16)


def on_backend_of(x: Tensor, name: BackendName, work: Callable[[Backend], Tensor]) -> Tensor:
    """Do `work` on the device of `x`, in its type or in autocast's."""
    kind = x.device.type
    dtype = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else x.dtype
    backend = _backend(name, x.device, dtype)
    with torch.autocast(kind, enabled=False), torch.cuda.device(x.device if x.is_cuda else -1):
        try:
            return work(backend)
        except KernelFault as fault:
            if name == "triton":
                raise
            warnings.warn(f"Using the torch backend, because {fault}.", stacklevel=3)
        return work(replace(backend, name="torch"))


@cache
def _backend(name: BackendName, device: torch.device, dtype: torch.dtype) -> Backend:
    if name not in ("auto", "triton", "torch"):
        raise UserError(f"there is no backend {name!r}; use 'auto', 'triton' or 'torch'")
    if not dtype.is_floating_point or (name == "triton" and dtype not in TRITON_TYPES):
        raise UserError(f"the kernels do not take {dtype}; convert to float32 or bfloat16")
    if name == "torch" or dtype not in TRITON_TYPES:
        return Backend("torch", device, dtype)
    hardware = Hardware(
        backend=name,
        device=str(device) if device.type == "cuda" else device.type,
        precision="bf16" if dtype == torch.bfloat16 else "fp32",
    )
    return choose_backend(hardware)


def differentiate(run: Run, x: Tensor, *weights: Tensor | None, needs_y: bool = False) -> Tensor:
    """`needs_y` says that the gradient reads the output, which then must not change in place."""
    y: Tensor = _Step.apply(run, needs_y, x, *weights)
    return y


class _Step(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, run: Run, needs_y: bool, x: Tensor, *values: Tensor | None) -> Tensor:
        wide = torch.promote_types(x.dtype, torch.float32)
        ctx.weights = [
            # The gradient is given its memory on the way back; until then it only has a shape.
            None if each is None else Weight(each.to(wide), each.to(x.dtype), each.to(wide))
            for each in (value if value is None else value.detach() for value in values)
        ]
        y, ctx.undo = run(x.detach(), ctx.weights)
        y = y.detach()  # `undo` holds the original, which must not point back to this step
        ctx.save_for_backward(x, *values, y if needs_y else None)
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        ctx.saved_tensors  # noqa: B018 (raises if one of them was changed in place)
        weights, want_dx = ctx.weights, ctx.needs_input_grad[2]
        for weight in filter(None, weights):
            weight.grad, weight.has_grad = torch.zeros_like(weight.value), False
        dx = ctx.undo(dy.contiguous(), want_dx).x
        if not torch._C._autograd._get_current_graph_task_keep_graph():
            del ctx.undo, ctx.weights  # or the maps would last as long as the loss does
        return None, None, dx if want_dx else None, *(w and w.grad for w in weights)
