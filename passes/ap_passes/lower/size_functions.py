"""The arithmetic of `host.size` and the checks on it, as small functions of the module.

A sum or a product that does not fit 64 bits sets a flag, and gives the largest integer. So no size
wraps, and one look at the flag finds an overflow anywhere before it.
"""

from collections.abc import Callable
from typing import cast, get_args

from xdsl.dialects.builtin import i64
from xdsl.dialects.func import FuncOp

from ap_dialects.expr import expr
from ap_dialects.shape import Relation
from ap_dialects.target import CPUS
from ap_dialects.tensors import FLOAT64, INT64
from ap_passes.kernel.buffers import Memory
from ap_passes.kernel.builder import Builder, memory_type
from ap_passes.kernel.math import relation_holds
from ap_passes.kernel.values import Value

LARGEST = 2**63 - 1
OVERFLOW = -1
"""The status of a plan in which a size has overflowed."""
CHECK_WORDS = 3
"""Whether it holds, and its two sides."""


def _add(a: Value, b: Value) -> tuple[Value, Value]:
    """It has wrapped if its sign is that of neither operand."""
    total = a + b
    return total, ((a ^ total) & (b ^ total)).compare("lt", 0)


def _multiply(a: Value, b: Value) -> tuple[Value, Value]:
    """Wrapping changes it by a multiple of 2**64, which is far more than float64 rounds by."""
    product = a * b
    error = a.cast(FLOAT64) * b.cast(FLOAT64) - product.cast(FLOAT64)
    return product, error.compare("gt", 2.0**62) | error.compare("lt", -(2.0**62))


def _modulo(a: Value, b: Value) -> Value:
    divisor = b.maximum(1)
    return a - a / divisor * divisor


CHECKED = {"add": _add, "multiply": _multiply}
"""These take the flag first."""
_BINARY: dict[str, Callable[[Value, Value], Value]] = {
    "floordiv": lambda a, b: a / b.maximum(1),
    "mod": _modulo,
    "min": Value.minimum,
    "max": Value.maximum,
    "broadcast": lambda a, b: a.compare("eq", 1).where(b, a),
}


def _checked(k: Builder, operation: str) -> Value:
    flag = _words(k)
    result, has_wrapped = CHECKED[operation](*_integers(k, 2))
    k.store(flag, k.load(flag) | has_wrapped.cast(INT64))
    return has_wrapped.where(result.like(LARGEST), result)


def _check(k: Builder, relation: Relation) -> Value:
    """Takes the check's words, the status so far, its own code and its sides."""
    words = _words(k)
    status, code, left, right = _integers(k, 4)
    holds = relation_holds(left, relation, right)
    for position, value in enumerate([holds.cast(INT64), left, right]):
        k.store(words + position, value)
    return _first_failure(status, holds, code)


def _note_overflow(k: Builder) -> Value:
    """Takes the flag, and the status so far."""
    flag = _words(k)
    [status] = _integers(k, 1)
    return _first_failure(status, k.load(flag).compare("eq", 0), status.like(OVERFLOW))


def _first_failure(status: Value, holds: Value, code: Value) -> Value:
    return status.compare("ne", 0).where(status, holds.where(status, code))


def _words(k: Builder) -> Memory:
    return Memory(k.parameter(memory_type(INT64)), INT64, expr(0))


def _integers(k: Builder, count: int) -> list[Value]:
    return [Value(k, k.parameter(i64), INT64) for _ in range(count)]


def function_name(operation: str) -> str:
    return f"size.{operation}"


def size_function(operation: str) -> FuncOp:
    """For a kind of atom, `add`, `multiply`, `note_overflow` or a relation."""
    k = Builder(CPUS["x86-64"])  # scalar integers are the same on any
    if operation in get_args(Relation):
        result = _check(k, cast(Relation, operation))
    elif operation in CHECKED:
        result = _checked(k, operation)
    elif operation == "note_overflow":
        result = _note_overflow(k)
    elif operation == "varies":
        [size] = _integers(k, 1)
        result = size.compare("ne", 1).cast(INT64)
    else:
        result = _BINARY[operation](*_integers(k, 2))
    return k.finish(function_name(operation), result.ssa)
