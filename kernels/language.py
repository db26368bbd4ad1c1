"""Triton, or inert stand-ins where it is not installed, so that the torch backend still imports."""

from collections.abc import Callable
from importlib.util import find_spec
from typing import Any, TypeAlias, TypeVar, cast

__all__ = ["INSTALLED", "INTERPRETED", "Pointer", "cdiv", "jit", "power_of_two", "tl", "triton"]

F = TypeVar("F", bound=Callable[..., Any])
Pointer: TypeAlias = Any  # a torch tensor on the host and its address in a kernel; None if absent


class _Inert:
    def __getattr__(self, name: str) -> "_Inert":
        return self

    def __call__(self, *args: object, **kwargs: object) -> "_Inert":
        return self


INSTALLED = find_spec("triton") is not None
if INSTALLED:
    import triton
    import triton.language as tl
else:
    triton = tl = _Inert()

INTERPRETED = INSTALLED and bool(triton.knobs.runtime.interpret)
if INTERPRETED:
    from triton.runtime.interpreter import InterpreterOptions, interpreter_builder

    # Outside debug mode it works out every overflow check and discards it: 60% of its time.
    interpreter_builder.options = InterpreterOptions(sanitize_overflow=False)


def jit(function: F) -> F:
    """For a function that kernels call."""
    jitted = triton.jit(function)
    # The interpreter's wrapper patches the whole language again on each call.
    return cast(F, jitted.rewrite() if INTERPRETED else jitted)


def cdiv(amount: int, unit: int) -> int:
    return -(-amount // unit)


def power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()
