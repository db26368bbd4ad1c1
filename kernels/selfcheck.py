"""No kernel runs on a card before it has agreed with torch there.

A verdict covers a kernel together with those that ran before it in the same operation, because only
a gradient shows whether the forward kernel saved the right things. Only passes are kept.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from functools import cache, partial
from hashlib import sha256
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from bangforbuck.kernels import tiles
from bangforbuck.kernels.launching import Kernel, KernelFault, Variant, guarded, poisoned_outputs
from bangforbuck.kernels.operation import Operation
from bangforbuck.kernels.samples import Draw, Sample, copied, named_tensors, widened
from bangforbuck.kernels.tensors import Gradients, Output

type Chain = tuple[tuple[Kernel, Variant], ...]

# The largest error, as a share of the largest number; and the RMS error, of the RMS.
TOLERANCE = {torch.float32: 1e-4, torch.float16: 4e-3, torch.bfloat16: 3e-2}
TURNS_PER_SPLIT = 5  # more than any pipeline is deep, and few enough to split a sample's sums

_passed: set[tuple[Path, torch.device, Chain]] = set()


@dataclass
class CheckedCall:
    """One call of an operation, and of its backward."""

    operation: Operation[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    device: torch.device
    dtype: torch.dtype
    verdicts: Path
    _choices: dict[str, Any] = field(default_factory=dict)

    def run(self) -> Any:
        forward: list[tuple[Kernel, Variant]] = []
        with self._watching(forward, None):
            result = self.operation.on_triton(*self.args, **self.kwargs)
        if not isinstance(result, Output):
            return result

        def backward(dy: Tensor, want_dx: bool) -> Gradients:
            with self._watching(forward.copy(), want_dx):
                return result.backward(dy, want_dx)

        return Output(result.y, backward)

    @contextmanager
    def _watching(self, seen: list[tuple[Kernel, Variant]], want_dx: bool | None) -> Iterator[None]:
        def admit(kernel: Kernel, variant: Variant) -> None:
            seen.append((kernel, variant))
            key = self.verdicts, self.device, tuple(seen)
            if key not in _passed:
                if not self._verdict(key[-1]).exists():
                    self._examine(key[-1], want_dx)
                _passed.add(key)

        card = torch.cuda.device(self.device) if self.device.type == "cuda" else nullcontext()
        with card, tiles.noting(self._choices), guarded(admit):
            yield

    def _verdict(self, chain: Chain) -> Path:
        parts = [_card(self.device), *(kernel.fingerprint(variant) for kernel, variant in chain)]
        return self.verdicts / sha256("\n".join(parts).encode()).hexdigest()

    def _examine(self, chain: Chain, want_dx: bool | None) -> None:
        fault = partial(KernelFault, self.operation.name)
        if self.device.type == "cuda" and torch.cuda.is_current_stream_capturing():
            raise fault("was first used while a CUDA graph was captured, so it cannot be checked")
        draw, ran = Draw(self.dtype), []
        sample = self.operation.sample(draw, *self.args, **self.kwargs)
        on_device = copied(sample.arguments, lambda tensor: tensor.to(self.device, copy=True))
        with (
            tiles.forced(**self._choices | {"turns_per_split": TURNS_PER_SPLIT}),
            tiles.noting({}),
            guarded(lambda kernel, variant: ran.append((kernel, variant))),
            poisoned_outputs(),
        ):
            found = _outcome(self.operation.on_triton, on_device, sample, self.dtype, want_dx)
        exact = widened(sample.arguments)
        expected = _outcome(self.operation.on_torch, exact, sample, self.dtype, want_dx)
        for (name, ours), (_, theirs) in zip(found, expected, strict=True):
            if not (error := relative_error(ours, theirs)) <= TOLERANCE[self.dtype]:
                raise fault(f"disagrees with torch on this device, by {error:.1e} in '{name}'")
        if tuple(ran[: len(chain)]) != chain:
            raise fault(f"has no sample that runs its kernel {chain[-1][0].name}")
        for length in range(1, len(ran) + 1):
            _passed.add((self.verdicts, self.device, tuple(ran[:length])))
            with suppress(OSError):  # a cache that cannot be written costs only time
                self._verdict(tuple(ran[:length])).touch()


def relative_error(found: Tensor, expected: Tensor) -> float:
    """The greater of the largest and the RMS error, each against its own scale. NaN stays NaN."""
    expected = expected.cpu().double()
    error = found.cpu().double() - expected
    scales = torch.stack([expected.abs().max(), expected.norm()]).clamp(min=1e-30)
    return float((torch.stack([error.abs().max(), error.norm()]) / scales).max())


def _outcome(
    function: Callable[..., Any],
    arguments: tuple[Any, ...],
    sample: Sample,
    dtype: torch.dtype,
    want_dx: bool | None,
) -> list[tuple[str, Tensor]]:
    """All that a call returns or may change. If `want_dx` is not None, with its backward."""
    result = function(*arguments)
    tensors = list(named_tensors(result, "result"))
    if want_dx is not None:
        dy = Draw(dtype).normal(*result.y.shape).flip(0)  # not the same numbers as the input
        if sample.undecided is not None:
            dy[sample.undecided] = 0
        dx, dresidual = result.backward(dy.to(result.y), want_dx)
        tensors += named_tensors((dx if want_dx else None, dresidual), "input gradient")
    given = list(named_tensors(arguments, "argument"))
    tensors += [(name, tensor) for name, tensor in given if name != "grad"]
    # Together, because a bias before a norm has a gradient of zero, which gives no scale.
    if grads := [tensor.flatten() for name, tensor in given if name == "grad"]:
        tensors.append(("weight gradient", torch.cat(grads)))
    return tensors


@cache
def _card(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else "interpreter"
