"""Elementwise arithmetic and rounding."""

import math
import operator
from collections.abc import Sequence
from functools import reduce

import numpy as np

from ap_dialects import ap, pd_op
from ap_dialects.expr import Expr
from ap_dialects.ranges import Ranges
from ap_dialects.tensors import BOOL, FLOAT32, DType, named_dtype
from ap_passes.decompose.registry import decomposes
from ap_passes.tracing.tensor import Operand, Tensor, elementwise

FLOAT64: DType = np.dtype("float64")

decomposes(pd_op.SubtractOp)(operator.sub)
decomposes(pd_op.MaximumOp)(Tensor.maximum)
decomposes(pd_op.MinimumOp)(Tensor.minimum)
decomposes(pd_op.AbsOp)(Tensor.__abs__)


@decomposes(pd_op.AddOp)
def add(x: Tensor, y: Tensor) -> Tensor:
    return x | y if x.dtype == BOOL else x + y


@decomposes(pd_op.MultiplyOp)
def multiply(x: Tensor, y: Tensor) -> Tensor:
    return x & y if x.dtype == BOOL else x * y


@decomposes(pd_op.DivideOp)
def divide(x: Tensor, y: Tensor) -> Tensor:
    """Integers round toward zero."""
    if x.dtype.kind == "f":
        return x / y
    quotient = floor_divide(abs(x), abs(y))
    return ((x < 0) ^ (y < 0)).where(-quotient, quotient)


@decomposes(pd_op.TruncDivideOp)
def trunc_divide(x: Tensor, y: Tensor) -> Tensor:
    return trunc(divide(x, y))


@decomposes(pd_op.FloorDivideOp)
def floor_divide(x: Tensor, y: Tensor) -> Tensor:
    if x.dtype.kind == "f":
        return _floor_divide_floats(x, y)
    divisors = y.tracer.contents.of(y.value)
    for divisor in () if divisors is None else divisors.flat:
        if isinstance(divisor, Expr) and Ranges().proves(0, divisor):
            x.tracer.at_least(divisor, 1)  # the quotient may become a size
    return elementwise(ap.FloorDivOp, x, y)


def _fmod(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """C's remainder, and where its sign is not the divisor's."""
    rest = elementwise(ap.FmodOp, x, y)
    return rest, rest * sign(y) < 0


def _floor_divide_floats(x: Tensor, y: Tensor) -> Tensor:
    """From the remainder, as x / y may round to an integer that the true quotient is under."""
    rest, is_opposite = _fmod(x, y)
    quotient = 0 - (rest - x) / y  # so that a zero is +0
    quotient = is_opposite.where(quotient - 1, quotient)
    whole = floor(quotient)
    return y.equals(0).where(x / y, (quotient - whole > 0.5).where(whole + 1, whole))


@decomposes(pd_op.RemainderOp)
def remainder(x: Tensor, y: Tensor) -> Tensor:
    if x.dtype.kind != "f":
        return x - floor_divide(x, y) * y
    rest, is_opposite = _fmod(x, y)
    return is_opposite.where(rest + y, rest)


@decomposes(pd_op.FmaxOp)
def fmax(x: Tensor, y: Operand) -> Tensor:
    return elementwise(ap.FmaxOp, x, y)


@decomposes(pd_op.FminOp)
def fmin(x: Tensor, y: Tensor) -> Tensor:
    return ((x < y) | y.is_nan()).where(x, y)


@decomposes(pd_op.HeavisideOp)
def heaviside(x: Tensor, y: Tensor) -> Tensor:
    return x.equals(0).where(y, (x > 0).cast(x.dtype))


@decomposes(pd_op.SignOp)
def sign(x: Tensor) -> Tensor:
    return (x > 0).where(1, (x < 0).where(-1, x))


def is_negative(x: Tensor) -> Tensor:
    """True for -0.0 too."""
    return (x < 0) | (1 / x < 0) if x.dtype.kind == "f" else x < 0


@decomposes(pd_op.CopysignOp)
def copysign(x: Tensor, y: Tensor) -> Tensor:
    return is_negative(y).where(-abs(x), abs(x))


@decomposes(pd_op.LerpOp)
def lerp(x: Tensor, y: Tensor, weight: Tensor) -> Tensor:
    return x + (y - x) * weight


@decomposes(pd_op.AddNOp)
def add_n(xs: Sequence[Tensor]) -> Tensor:
    return reduce(operator.add, xs)


def saturated(value: Operand, dtype: DType) -> Operand:
    """Paddle holds "no limit" as a float, which may lie past every integer."""
    if isinstance(value, Tensor | Expr) or dtype.kind not in "iu":
        return value
    return int(max(min(value, np.iinfo(dtype).max), np.iinfo(dtype).min))


def scalar_like(value: Tensor, x: Tensor) -> Operand:
    """A one-element operand in the type of x. On integers that truncates it."""
    number = value.scalar()
    if isinstance(number, Tensor | Expr):
        return value.cast(x.dtype).scalar()
    return saturated(number, x.dtype)


@decomposes(pd_op.ScaleOp)
def scale(x: Tensor, scale: Tensor, *, bias: float, bias_after_scale: bool) -> Tensor:
    factor = scale.cast(x.dtype).scalar()
    if bias == 0:
        is_negation = isinstance(factor, float) and factor < 0
        return 0 - x * -factor if is_negation else x * factor  # Paddle adds the 0, so -(0) is +0
    return x * factor + bias if bias_after_scale else (x + bias) * factor


@decomposes(pd_op.IncrementOp)
def increment(x: Tensor, *, value: float) -> Tensor:
    return x + value


@decomposes(pd_op.ClipOp)
def clip(x: Tensor, low: Tensor, high: Tensor) -> Tensor:
    return x.clamp(scalar_like(low, x), scalar_like(high, x))


def _integer_power(x: Tensor, y: Tensor | float) -> Tensor:
    """Paddle rounds a float64 power, and gives 0 for a negative power of 0."""
    exponent = y.cast(FLOAT64) if isinstance(y, Tensor) else y
    real = elementwise(ap.PowOp, x.cast(FLOAT64), exponent).apply(ap.RoundOp)
    return (x.equals(0) & (real > 1)).where(0, real.cast(x.dtype))


def _square_root(x: Tensor) -> Tensor:
    """As the power 0.5, which is positive for -0.0 and -inf too."""
    return abs(x.equals(-math.inf).where(math.inf, x).apply(ap.SqrtOp))


def _product(x: Tensor, count: int) -> Tensor:
    """By repeated squaring."""
    if count < 2:
        return x if count else x.tracer.full(1, x.shape, x.dtype)
    squares = square(_product(x, count // 2))
    return squares * x if count % 2 else squares


@decomposes(pd_op.PowOp)
def power(x: Tensor, *, y: float) -> Tensor:
    """Common exponents spare the call. Those that round twice do so in a wider type, but for the
    cube, which gelu is written with."""
    if x.dtype.kind != "f":
        return _product(x, int(y)) if y > -1 else _integer_power(x, y)
    if y in (0, 1, 2) or (y == 3 and x.dtype == FLOAT32):
        return _product(x, int(y))
    if y in (0.5, -1):
        return _square_root(x) if y == 0.5 else 1 / x
    if y in (4, -2, -0.5) and x.dtype == FLOAT32:
        wide = x.cast(FLOAT64)
        return (_product(wide, 4) if y > 0 else 1 / power(wide, y=-y)).cast(FLOAT32)
    return elementwise(ap.PowOp, x, y)


@decomposes(pd_op.ElementwisePowOp)
def elementwise_pow(x: Tensor, y: Tensor) -> Tensor:
    exponent = y.scalar() if y.rank <= x.rank and all(size == 1 for size in y.shape) else y
    if isinstance(exponent, Tensor | Expr):
        return elementwise(ap.PowOp, x, y) if x.dtype.kind == "f" else _integer_power(x, y)
    return power(x, y=exponent)


@decomposes(pd_op.CastOp)
def cast(x: Tensor, *, dtype: str) -> Tensor:
    return x.cast(named_dtype(dtype))


@decomposes(pd_op.FloorOp)
def floor(x: Tensor) -> Tensor:
    return x.apply(ap.FloorOp) if x.dtype.kind == "f" else x


@decomposes(pd_op.CeilOp)
def ceil(x: Tensor) -> Tensor:
    return -floor(-x)


@decomposes(pd_op.TruncOp)
def trunc(x: Tensor) -> Tensor:
    return (x < 0).where(ceil(x), floor(x)) if x.dtype.kind == "f" else x


@decomposes(pd_op.RoundOp, pd_op.RintOp)
def round_to_even(x: Tensor, *, decimals: int = 0) -> Tensor:
    if x.dtype.kind != "f":
        return x
    unit = 10.0 ** abs(decimals)
    if decimals < 0:
        return (x / unit).apply(ap.RoundOp) * unit
    return (x * unit).apply(ap.RoundOp) / unit


def round_away(x: Tensor) -> Tensor:
    """Ties go away from zero, as in C's `round`."""
    whole = floor(abs(x))
    magnitude = (abs(x) - whole >= 0.5).where(whole + 1, whole)
    return (x < 0).where(-magnitude, magnitude)


@decomposes(pd_op.SquareOp)
def square(x: Tensor) -> Tensor:
    return x * x


@decomposes(pd_op.LabelSmoothOp)
def label_smooth(x: Tensor, prior: Tensor | None, *, epsilon: float) -> Tensor:
    share = prior.reshape(x.shape[-1:]) if prior else 1 / x.tracer.full(x.shape[-1], (), x.dtype)
    return x * (1 - epsilon) + share * epsilon
