"""Triton, or inert stand-ins where it is not installed, so that the torch backend still imports."""

from collections.abc import Callable
from functools import cache
from importlib.util import find_spec
from typing import Any, cast

__all__ = [
    "INSTALLED",
    "INTERPRETED",
    "Pointer",
    "cdiv",
    "jit",
    "mend_nested_records",
    "power_of_two",
    "tl",
    "triton",
]

type Pointer = Any  # a torch tensor on the host and its address in a kernel; None if absent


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


def _mend_interpreter() -> None:
    from triton.runtime.interpreter import InterpreterOptions, TensorHandle, interpreter_builder

    # Outside debug mode it works out every overflow check and discards it: 60% of its time.
    interpreter_builder.options = InterpreterOptions(sanitize_overflow=False)
    splat = interpreter_builder.create_splat
    # Triton 3.9 spreads a comparison of scalars as integers, and then refuses them as a mask.
    interpreter_builder.create_splat = lambda shape, scalar: splat(
        shape, TensorHandle(scalar.data, tl.int1) if scalar.data.dtype == bool else scalar
    )


if INTERPRETED:
    _mend_interpreter()


@cache
def mend_nested_records() -> None:
    """Triton 3.6 fills in a record's fields without updating the types of the records around it."""
    from triton.compiler import code_generator

    if not triton.__version__.startswith(("3.6.", "3.7.")):
        return
    deserialize = code_generator.ASTFunction.deserialize

    def retyped(value: Any) -> Any:
        if not isinstance(value, tl.tuple):
            return value
        parts = [retyped(part) for part in value]
        return tl.tuple(parts, tl.tuple_type([part.type for part in parts], value.type.fields))

    code_generator.ASTFunction.deserialize = lambda *args: retyped(deserialize(*args))


def jit[F: Callable[..., Any]](function: F) -> F:
    """For a function that kernels call."""
    jitted = triton.jit(function)
    # The interpreter's wrapper patches the whole language again on each call.
    return cast(F, jitted.rewrite() if INTERPRETED else jitted)


def cdiv(amount: int, unit: int) -> int:
    return -(-amount // unit)


def power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()
