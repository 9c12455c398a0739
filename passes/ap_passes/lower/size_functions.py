"""The arithmetic of `host.size` and the checks on it, as small functions of the module.

A result past 2**62 either way is TOO_LARGE, which spreads as a NaN does. So no size wraps, and one
comparison at the end finds an overflow anywhere in it.
"""

from collections.abc import Callable
from functools import reduce
from typing import cast, get_args

import numpy as np
from xdsl.dialects.builtin import i64
from xdsl.dialects.func import FuncOp

from ap_dialects.expr import expr
from ap_dialects.shape import Relation
from ap_dialects.target import CPUS
from ap_dialects.tensors import INT64, DType
from ap_passes.kernel.buffers import Memory
from ap_passes.kernel.builder import Builder, memory_type
from ap_passes.kernel.math import relation_holds
from ap_passes.kernel.values import Value

TOO_LARGE = 2**62
OVERFLOW = -1
"""The status of a plan in which a size that matters is TOO_LARGE."""
CHECK_WORDS = 3
"""Whether it holds, and its two sides."""

_FLOAT64: DType = np.dtype("float64")


def _bounded(result: Value, *operands: Value) -> Value:
    too_large = [value.compare("ge", TOO_LARGE) for value in (result, *operands)]
    is_lost = reduce(Value.__or__, too_large, result.compare("le", -TOO_LARGE))
    return is_lost.where(result.like(TOO_LARGE), result)


def _multiply(a: Value, b: Value) -> Value:
    estimate = a.cast(_FLOAT64) * b.cast(_FLOAT64)
    is_lost = estimate.compare("ge", TOO_LARGE) | estimate.compare("le", -TOO_LARGE)
    return is_lost.where(a.like(TOO_LARGE), a * b)


def _modulo(a: Value, b: Value) -> Value:
    divisor = b.maximum(1)
    return _bounded(a - a / divisor * divisor, a, b)


def _first_failure(status: Value, holds: Value, code: Value) -> Value:
    return status.compare("ne", 0).where(status, holds.where(status, code))


def _note_overflow(status: Value, size: Value) -> Value:
    return _first_failure(status, size.compare("lt", TOO_LARGE), size.like(OVERFLOW))


_BINARY: dict[str, Callable[[Value, Value], Value]] = {
    "add": lambda a, b: _bounded(a + b, a, b),
    "multiply": _multiply,
    "floordiv": lambda a, b: _bounded(a / b.maximum(1), a, b),
    "mod": _modulo,
    "min": lambda a, b: _bounded(a.minimum(b), a, b),
    "max": lambda a, b: _bounded(a.maximum(b), a, b),
    "broadcast": lambda a, b: a.compare("eq", 1).where(b, a),
    "note_overflow": _note_overflow,
}


def _check(k: Builder, relation: Relation) -> Value:
    """Takes the check's words, the status so far, its own code and its sides."""
    words = Memory(k.parameter(memory_type(INT64)), INT64, expr(0))
    status, code, left, right = _integers(k, 4)
    holds = relation_holds(left, relation, right)
    for position, value in enumerate([holds.cast(INT64), left, right]):
        k.store(words + position, value)
    return _first_failure(status, holds, code)


def _integers(k: Builder, count: int) -> list[Value]:
    return [Value(k, k.parameter(i64), INT64) for _ in range(count)]


def function_name(operation: str) -> str:
    return f"size.{operation}"


def size_function(operation: str) -> FuncOp:
    """For a kind of atom, `add`, `multiply`, `note_overflow` or a relation."""
    k = Builder(CPUS["x86-64"])  # scalar integers are the same on any
    if operation in get_args(Relation):
        result = _check(k, cast(Relation, operation))
    elif operation == "varies":
        [size] = _integers(k, 1)
        result = _bounded(size.compare("ne", 1).cast(INT64), size)
    else:
        result = _BINARY[operation](*_integers(k, 2))
    return k.finish(function_name(operation), result.ssa)
