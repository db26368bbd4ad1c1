"""How kernels are launched, or recorded instead, and where their outputs come from.

Arguments may be records (named tuples). A name in capitals, of an argument or of a field, is fixed
at compile time, and so is None. No other number is, so one binary serves every size. In a kernel,
never assign such a record to a local name: Triton would turn its constants into tensors. And call
no field `values` or `type`, which Triton's own tuples use.
"""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from typing import Any

import torch
from torch import Tensor

from bangforbuck.kernels.language import INTERPRETED, mend_nested_records, tl, triton

type Variant = tuple[Any, ...]  # arguments, less all that the compiler does not see
type Guard = Callable[["Kernel", Variant], None]

WARPS = 4  # convolutions with 8 have given wrong results on an H100 (pytorch/pytorch#173068)
MOST_REGISTERS = 255
MOST_ELEMENTS = 2**31 - 1  # offsets are 32-bit, except into uint8 images
GATHERED = (torch.uint8, torch.int32)  # read a number at a time, so they may start anywhere


class KernelFault(Exception):
    """A Triton operation did not compile, or disagreed with torch on this card."""

    def __init__(self, operation: str, reason: str) -> None:
        super().__init__(operation, reason)
        self.operation, self.reason = operation, reason

    def __str__(self) -> str:
        return f"the Triton operation '{self.operation}' {self.reason}"


@dataclass(frozen=True)
class Buffer:
    """A tensor argument, less its address, which changes from step to step outside a graph."""

    dtype: torch.dtype
    shape: tuple[int, ...] = ()

    def data_ptr(self) -> int:
        """Triton reads only the alignment off this."""
        return self.dtype.itemsize if self.dtype in GATHERED else 0


@dataclass(frozen=True)
class Launch:
    """Equal launches do the same work, on whatever their tensors hold."""

    name: str
    operation: str
    grid: tuple[int, ...]
    arguments: tuple[Any, ...]
    bytes: int  # the least that must be read and written
    flops: int  # of multiply-accumulates only
    kernel: "Kernel" = field(repr=False)

    @property
    def variant(self) -> Variant:
        return self.kernel.mapped(_unspecialised, self.arguments)


_recorded: ContextVar[list[Launch] | None] = ContextVar("recorded", default=None)
_guard: ContextVar[Guard | None] = ContextVar("guard", default=None)
_poisoned: ContextVar[bool] = ContextVar("poisoned", default=False)


@contextmanager
def setting[T](variable: ContextVar[T], value: T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


@contextmanager
def recording() -> Iterator[list[Launch]]:
    """List launches instead of running them. Tensors may be on any device, even `meta`."""
    launches: list[Launch] = []
    with setting(_recorded, launches):
        yield launches


def is_recording() -> bool:
    return _recorded.get() is not None


@contextmanager
def guarded(guard: Guard) -> Iterator[None]:
    """Show `guard` each kernel just before it runs."""
    with setting(_guard, guard):
        yield


@contextmanager
def poisoned_outputs() -> Iterator[None]:
    """Fill new outputs with NaN, so that a place which no program writes shows."""
    with setting(_poisoned, True):
        yield


def empty(shape: Sequence[int], like: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    tensor = torch.empty(shape, dtype=dtype or like.dtype, device=like.device)
    if _poisoned.get():
        tensor.fill_(torch.nan if tensor.is_floating_point() else 99)
    return tensor


def _spills_on_card(binary: Any) -> bool:
    binary[1, 1, 1]  # loads it, and launches nothing
    return bool(binary.n_spills)


class Kernel:
    def __init__(self, function: Callable[..., None], operation: str) -> None:
        self.name, self.operation = function.__name__, operation
        self._source = function
        self._parameters = tuple(inspect.signature(function).parameters)
        self._binaries: dict[tuple[object, Variant], Any] = {}

    def launch(
        self, grid: tuple[int, ...], *arguments: Any, flops: int = 0, traffic: int | None = None
    ) -> None:
        """On the current card and stream. `traffic` is the bytes moved, if not each tensor once."""
        if (recorded := _recorded.get()) is not None:
            recorded.append(self._describe(grid, arguments, flops, traffic))
            return
        variant = self.mapped(self._stand_in, arguments)
        if guard := _guard.get():
            guard(self, variant)
        if INTERPRETED:
            self._function[grid](*self.mapped(_fixed, arguments))
            return
        binary = self.compile(variant)
        with self._blamed("did not start"):
            # Triton's launcher flattens the records, and skips what the binary has fixed.
            binary[(*grid, 1, 1)[:3]](*arguments)

    def compile(self, variant: Variant, spills: Callable[[Any], bool] = _spills_on_card) -> Any:
        """For the current card of Triton's active driver."""
        with self._blamed("did not compile"):
            key = triton.runtime.driver.active.get_current_device(), variant
            if (binary := self._binaries.get(key)) is None:
                mend_nested_records()
                build = partial(
                    self._function.warmup, *self.mapped(_fixed, variant), grid=(1,),
                    num_warps=WARPS, sanitize_overflow=False, enable_fp_fusion=True,
                )  # fmt: skip
                # ptxas sometimes spills a few registers to stay at a round number. Allowed all of
                # them from the start, it takes up to twice as many as it needs.
                if spills(binary := build()):
                    binary = build(maxnreg=MOST_REGISTERS)
                self._binaries[key] = binary
        return binary

    def fingerprint(self, variant: Variant) -> str:
        """Triton's hash of the source, the variant, the architecture and the compiler."""
        if INTERPRETED:
            return inspect.getsource(self._source) + repr(variant)
        return str(self.compile(variant).hash)

    def mapped(
        self, change: Callable[[str, Any], Any], arguments: tuple[Any, ...]
    ) -> tuple[Any, ...]:
        def visit(name: str, value: Any) -> Any:
            if not isinstance(value, tuple):
                return change(name, value)
            names = getattr(value, "_fields", None) or [name] * len(value)
            return tuple.__new__(type(value), map(visit, names, value))

        return tuple(visit(*pair) for pair in zip(self._parameters, arguments, strict=True))

    @cached_property
    def _function(self) -> Any:
        return triton.jit(self._source)

    @contextmanager
    def _blamed(self, failure: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            root: BaseException = error
            while root.__cause__:
                root = root.__cause__
            cause = (str(root).strip().splitlines() or [repr(root)])[-1]
            raise KernelFault(self.operation, f"{failure}: {cause}") from error

    def _describe(
        self, grid: tuple[int, ...], arguments: tuple[Any, ...], flops: int, traffic: int | None
    ) -> Launch:
        sizes: dict[int, int] = {}

        def describe(name: str, value: Any) -> Any:
            if not isinstance(value, Tensor):
                return value
            self._require_addressable(name, value)
            sizes[id(value)] = value.nbytes
            return Buffer(value.dtype, tuple(value.shape))

        described = self.mapped(describe, arguments)
        traffic = traffic or sum(sizes.values())
        return Launch(self.name, self.operation, grid, described, traffic, flops, self)

    def _stand_in(self, name: str, value: Any) -> Any:
        if not isinstance(value, int) and isinstance(value, Tensor):  # the second is slow to fail
            self._require_addressable(name, value)
        return _unspecialised(name, value)

    def _require_addressable(self, name: str, tensor: Tensor) -> None:
        if not tensor.is_contiguous() or (tensor.data_ptr() % 16 and tensor.dtype not in GATHERED):
            raise ValueError(f"{self.name} needs {name} contiguous, and aligned to 16 bytes")
        if tensor.numel() > MOST_ELEMENTS and tensor.dtype != torch.uint8:
            raise KernelFault(self.operation, "cannot address 2**31 numbers; use a smaller batch")


def kernel(operation: str) -> Callable[[Callable[..., None]], Kernel]:
    return lambda function: Kernel(function, operation)


_shapeless = cache(Buffer)


def _unspecialised(name: str, value: Any) -> Any:
    if value is None or name.isupper():
        return value
    # Triton would compile anew for 1 and for multiples of 16, and inside a record it cannot be
    # told not to. So it is shown a number that is neither.
    if isinstance(value, int):
        return 3
    return 0.5 if isinstance(value, float) else _shapeless(value.dtype)


def _fixed(name: str, value: Any) -> Any:
    return tl.constexpr(value) if name.isupper() else value
