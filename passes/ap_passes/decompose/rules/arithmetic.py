"""Elementwise arithmetic and rounding."""

import math
import operator
from collections.abc import Sequence
from functools import reduce

from ap_dialects import ap, pd_op
from ap_dialects.expr import Expr
from ap_dialects.ranges import Ranges
from ap_dialects.tensors import BOOL, FLOAT32, FLOAT64, named_dtype
from ap_passes.decompose.registry import decomposes
from ap_passes.decompose.rules.operands import is_float, scalar_like
from ap_passes.tracing.tensor import Operand, Tensor, elementwise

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
    if is_float(x):
        return x / y
    quotient = floor_divide(abs(x), abs(y))
    return ((x < 0) ^ (y < 0)).where(-quotient, quotient)


@decomposes(pd_op.TruncDivideOp)
def trunc_divide(x: Tensor, y: Tensor) -> Tensor:
    return trunc(divide(x, y))


@decomposes(pd_op.FloorDivideOp)
def floor_divide(x: Tensor, y: Tensor) -> Tensor:
    if is_float(x):
        return _floor_divide_floats(x, y)
    _require_nonzero_sizes(y)
    return elementwise(ap.FloorDivOp, x, y)


def _require_nonzero_sizes(divisors: Tensor) -> None:
    """A quotient of sizes may become a size itself, which is computed before any kernel runs."""
    known = divisors.tracer.contents.of(divisors.value)
    if known is None:
        return
    for divisor in known.flat:
        if isinstance(divisor, Expr) and Ranges().proves(0, divisor):
            divisors.tracer.at_least(divisor, 1)


def _fmod(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """C's remainder, and whether its sign is opposite to the divisor's."""
    rest = elementwise(ap.FmodOp, x, y)
    return rest, rest * sign(y) < 0


def _floor_divide_floats(x: Tensor, y: Tensor) -> Tensor:
    """Works from the remainder, because x / y may round up to the next integer."""
    rest, is_opposite = _fmod(x, y)
    quotient = 0 - (rest - x) / y  # so that a zero is +0
    quotient = is_opposite.where(quotient - 1, quotient)
    whole = floor(quotient)
    nearest = (quotient - whole > 0.5).where(whole + 1, whole)
    return y.equals(0).where(x / y, nearest)


@decomposes(pd_op.RemainderOp)
def remainder(x: Tensor, y: Tensor) -> Tensor:
    if not is_float(x):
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
    if is_float(x):
        return (x < 0) | (1 / x < 0)
    return x < 0


@decomposes(pd_op.CopysignOp)
def copysign(x: Tensor, y: Tensor) -> Tensor:
    return is_negative(y).where(-abs(x), abs(x))


@decomposes(pd_op.LerpOp)
def lerp(x: Tensor, y: Tensor, weight: Tensor) -> Tensor:
    return x + (y - x) * weight


@decomposes(pd_op.AddNOp)
def add_n(xs: Sequence[Tensor]) -> Tensor:
    return reduce(operator.add, xs)


@decomposes(pd_op.ScaleOp)
def scale(x: Tensor, scale: Tensor, *, bias: float, bias_after_scale: bool) -> Tensor:
    factor = scale.cast(x.dtype).scalar()
    if bias != 0:
        return x * factor + bias if bias_after_scale else (x + bias) * factor
    if isinstance(factor, float) and factor < 0:
        return 0 - x * -factor  # Paddle adds the bias of 0, which turns -0.0 into +0.0
    return x * factor


@decomposes(pd_op.IncrementOp)
def increment(x: Tensor, *, value: float) -> Tensor:
    return x + value


@decomposes(pd_op.ClipOp)
def clip(x: Tensor, low: Tensor, high: Tensor) -> Tensor:
    return x.clamp(scalar_like(low, x), scalar_like(high, x))


def _integer_power(x: Tensor, y: Tensor | float) -> Tensor:
    """Paddle rounds a float64 power, and gives 0 for a negative power of 0."""
    exponent = y.cast(FLOAT64) if isinstance(y, Tensor) else y
    rounded = elementwise(ap.PowOp, x.cast(FLOAT64), exponent).apply(ap.RoundOp)
    return (x.equals(0) & (rounded > 1)).where(0, rounded.cast(x.dtype))


def _half_power(x: Tensor) -> Tensor:
    """Unlike the square root, the power 0.5 is positive for -0.0 and -inf."""
    return abs(x.equals(-math.inf).where(math.inf, x).apply(ap.SqrtOp))


def _power_by_squaring(x: Tensor, exponent: int) -> Tensor:
    if exponent == 0:
        return x.tracer.full(1, x.shape, x.dtype)
    if exponent == 1:
        return x
    even_power = square(_power_by_squaring(x, exponent // 2))
    return even_power * x if exponent % 2 else even_power


@decomposes(pd_op.PowOp)
def power(x: Tensor, *, y: float) -> Tensor:
    """Common exponents avoid the call of `pow`."""
    if not is_float(x):
        return _power_by_squaring(x, int(y)) if y > -1 else _integer_power(x, y)
    if y in (0, 1, 2):
        return _power_by_squaring(x, int(y))
    if y == 0.5:
        return _half_power(x)
    if y == -1:
        return 1 / x
    if x.dtype == FLOAT32:
        # These round twice, so they work in float64. The cube stays fast, since gelu uses it.
        if y == 3:
            return _power_by_squaring(x, 3)
        if y == 4:
            return _power_by_squaring(x.cast(FLOAT64), 4).cast(FLOAT32)
        if y in (-2, -0.5):
            return (1 / power(x.cast(FLOAT64), y=-y)).cast(FLOAT32)
    return elementwise(ap.PowOp, x, y)


@decomposes(pd_op.ElementwisePowOp)
def elementwise_pow(x: Tensor, y: Tensor) -> Tensor:
    is_scalar = y.rank <= x.rank and all(size == 1 for size in y.shape)
    exponent = y.scalar() if is_scalar else y
    if not isinstance(exponent, Tensor | Expr):
        return power(x, y=exponent)
    return elementwise(ap.PowOp, x, y) if is_float(x) else _integer_power(x, y)


@decomposes(pd_op.CastOp)
def cast(x: Tensor, *, dtype: str) -> Tensor:
    return x.cast(named_dtype(dtype))


@decomposes(pd_op.FloorOp)
def floor(x: Tensor) -> Tensor:
    return x.apply(ap.FloorOp) if is_float(x) else x


@decomposes(pd_op.CeilOp)
def ceil(x: Tensor) -> Tensor:
    return -floor(-x)


@decomposes(pd_op.TruncOp)
def trunc(x: Tensor) -> Tensor:
    return (x < 0).where(ceil(x), floor(x)) if is_float(x) else x


@decomposes(pd_op.RoundOp, pd_op.RintOp)
def round_to_even(x: Tensor, *, decimals: int = 0) -> Tensor:
    if not is_float(x):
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
    """Mixes in a prior distribution over the classes, which by default is uniform."""
    classes = x.shape[-1]
    prior = prior.reshape([classes]) if prior else 1 / x.tracer.full(classes, (), x.dtype)
    return x * (1 - epsilon) + prior * epsilon
