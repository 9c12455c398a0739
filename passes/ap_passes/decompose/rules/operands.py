"""Reading an op's operands, and making constants to go with them."""

from collections.abc import Collection, Sequence

import numpy as np
from numpy.typing import ArrayLike

from ap_dialects.errors import InvalidProgram
from ap_dialects.expr import Expr, Int, maximum, minimum
from ap_dialects.expr.indexing import Shape, exprs
from ap_dialects.tensors import DType
from ap_passes.tracing.tensor import Operand, Tensor


def is_float(x: Tensor) -> bool:
    """Half types never reach a rule, which is given float32 in their place."""
    return np.issubdtype(x.dtype, np.floating)


def is_signed_integer(x: Tensor) -> bool:
    return np.issubdtype(x.dtype, np.signedinteger)


def check_choice(attribute: str, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        raise InvalidProgram(f"the attribute {attribute} cannot be {value!r}")


def integers_of(argument: Tensor | Sequence[int]) -> Sequence[int]:
    """Constants that one op takes as an operand and its sibling as an attribute."""
    return argument.integers() if isinstance(argument, Tensor) else argument


def sizes_of(argument: Tensor | Sequence[int]) -> Shape:
    """As `integers_of`, for values that may depend on shapes or on data."""
    return argument.sizes() if isinstance(argument, Tensor) else exprs(argument)


def clamped(value: Int, low: Int, high: Int) -> Expr:
    return minimum(maximum(value, low), high)


def one_if_negative(value: Expr) -> Expr:
    """1 or 0. An expression has no branches, so a choice is made by multiplying with this."""
    return clamped(-value, 0, 1)


def saturated(value: Operand, dtype: DType) -> Operand:
    """A number brought into an integer type's range. Paddle stores "no limit" as a huge float."""
    if isinstance(value, Tensor | Expr) or not np.issubdtype(dtype, np.integer):
        return value
    limits = np.iinfo(dtype)
    return int(max(min(value, limits.max), limits.min))


def scalar_like(value: Tensor, x: Tensor) -> Operand:
    """A one-element operand in the type of x. On integers that truncates it."""
    number = value.scalar()
    if isinstance(number, Tensor | Expr):
        return value.cast(x.dtype).scalar()
    return saturated(number, x.dtype)


def constant_like(values: ArrayLike, x: Tensor) -> Tensor:
    """A constant in the type of x."""
    return x.tracer.constant(np.array(values, x.dtype))
