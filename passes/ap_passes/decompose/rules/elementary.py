"""Roots, exponentials, logarithms, and the circular and hyperbolic functions."""

import math
from collections.abc import Callable
from functools import wraps

from ap_dialects import ap, pd_op
from ap_dialects.tensors import FLOAT32, FLOAT64
from ap_passes.decompose.registry import decomposes
from ap_passes.decompose.rules.arithmetic import copysign, is_negative
from ap_passes.decompose.rules.operands import is_float
from ap_passes.tracing.tensor import Tensor


def floating(x: Tensor) -> Tensor:
    """x, but float32 in the place of integers, as these functions take them in Paddle."""
    return x if is_float(x) else x.cast(FLOAT32)


def _primitive(kind: type[ap.FloatFunctionOp]) -> Callable[[Tensor], Tensor]:
    return lambda x: floating(x).apply(kind)


def _in_float64(formula: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Makes a formula round float32 only once, as the C library does. Programs often sort angles
    into bins, so the last bit matters."""

    @wraps(formula)
    def rounded(*xs: Tensor) -> Tensor:
        return formula(*(x.cast(FLOAT64) for x in xs)).cast(floating(xs[0]).dtype)

    return rounded


sqrt = decomposes(pd_op.SqrtOp)(_primitive(ap.SqrtOp))
exp = decomposes(pd_op.ExpOp)(_primitive(ap.ExpOp))
log = decomposes(pd_op.LogOp)(_primitive(ap.LogOp))
log2 = decomposes(pd_op.Log2Op)(_primitive(ap.Log2Op))
log10 = decomposes(pd_op.Log10Op)(_primitive(ap.Log10Op))
erf = decomposes(pd_op.ErfOp)(_primitive(ap.ErfOp))
sin = decomposes(pd_op.SinOp)(_primitive(ap.SinOp))
cos = decomposes(pd_op.CosOp)(_primitive(ap.CosOp))
tanh = decomposes(pd_op.TanhOp)(_primitive(ap.TanhOp))


@decomposes(pd_op.ReciprocalOp)
def reciprocal(x: Tensor) -> Tensor:
    return 1 / floating(x)


@decomposes(pd_op.RsqrtOp)
def rsqrt(x: Tensor) -> Tensor:
    return 1 / sqrt(x)


@decomposes(pd_op.Expm1Op)
def expm1(x: Tensor) -> Tensor:
    """Near 0, where exp(x) - 1 would cancel, it is 2t / (1 - t) with t = tanh(x / 2)."""
    t = tanh(floating(x) * 0.5)
    return (abs(x) < 1).where(t * 2 / (1 - t), exp(x) - 1)


def _odd_series(x: Tensor, sign: int) -> Tensor:
    """x + sign * x**3 / 3 + x**5 / 5 + ..., to the last bit for |x| <= 0.2.
    It is atanh(x) for the sign 1, and atan(x) for -1."""
    ratio = x * x * sign
    tail = x.tracer.full(0, x.shape, x.dtype)
    terms = 12 if x.dtype == FLOAT64 else 6
    for term in reversed(range(1, terms)):
        tail = (tail + 1 / (2 * term + 1)) * ratio
    return x * tail + x


@decomposes(pd_op.Log1pOp)
def log1p(x: Tensor) -> Tensor:
    """Near 0, where 1 + x would lose digits, it is 2 * atanh(x / (x + 2))."""
    x = floating(x)
    return (abs(x) < 1 / 3).where(_odd_series(x / (x + 2), 1) * 2, log(x + 1))


@decomposes(pd_op.LogitOp)
def logit(x: Tensor, *, eps: float) -> Tensor:
    x = x.clamp(eps, 1 - eps) if eps else x
    return log(x / (1 - x))


@decomposes(pd_op.TanOp)
@_in_float64
def tan(x: Tensor) -> Tensor:
    return sin(x) / cos(x)


@_in_float64
def _angle(y: Tensor, x: Tensor) -> Tensor:
    """Finds the angle in the first octant, and mirrors it into the right one."""
    rise, run = abs(y), abs(x)
    slope = rise.minimum(run) / rise.maximum(run)
    for _ in range(2):  # each halves the angle, which starts within 45 degrees
        slope = slope / (sqrt(slope * slope + 1) + 1)
    # Equal sides are a case apart, because the slope of two zeros or two infinities is NaN.
    on_diagonal = (rise > 0).cast(x.dtype) * (math.pi / 4)
    angle = rise.equals(run).where(on_diagonal, _odd_series(slope, -1) * 4)
    angle = (rise > run).where(math.pi / 2 - angle, angle)
    return copysign(is_negative(x).where(math.pi - angle, angle), y)


@decomposes(pd_op.Atan2Op)
def atan2(y: Tensor, x: Tensor) -> Tensor:
    angle = _angle(y, x)
    return angle if is_float(x) else angle.cast(FLOAT64)


@decomposes(pd_op.AtanOp)
def atan(x: Tensor) -> Tensor:
    return atan2(x, x.tracer.full(1, (), x.dtype))


@decomposes(pd_op.AsinOp)
@_in_float64
def asin(x: Tensor) -> Tensor:
    return atan2(x, sqrt((1 - x) * (x + 1)))


@decomposes(pd_op.AcosOp)
@_in_float64
def acos(x: Tensor) -> Tensor:
    return atan2(sqrt((1 - x) * (x + 1)), x)


@decomposes(pd_op.SinhOp)
def sinh(x: Tensor) -> Tensor:
    return tanh(x) * cosh(x)


@decomposes(pd_op.CoshOp)
def cosh(x: Tensor) -> Tensor:
    """exp(x) overflows before cosh(x) does, so a large x goes through the root of exp(|x|)."""
    root = exp(abs(x) * 0.5)
    return (abs(x) < 80).where((exp(x) + exp(-x)) * 0.5, root * 0.5 * root)


def _log1p_without_overflow(x: Tensor, excess: Tensor) -> Tensor:
    """log1p(excess), for an excess that tends to 2 * x. Where that could overflow, it is
    log1p(x) + log(2)."""
    is_huge = x > 1e30
    return log1p(is_huge.where(x, excess)) + is_huge.cast(x.dtype) * math.log(2)


@decomposes(pd_op.AsinhOp)
def asinh(x: Tensor) -> Tensor:
    """log(x + sqrt(x**2 + 1)), which is odd."""
    magnitude = abs(x)
    # sqrt(x**2 + 1) - 1, in a form that neither cancels nor overflows
    root_less_one = magnitude / (sqrt(1 / (x * x) + 1) + 1 / magnitude)
    return copysign(_log1p_without_overflow(magnitude, magnitude + root_less_one), x)


@decomposes(pd_op.AcoshOp)
def acosh(x: Tensor) -> Tensor:
    """log(x + sqrt(x**2 - 1))"""
    return _log1p_without_overflow(x, x - 1 + sqrt(x - 1) * sqrt(x + 1))


@decomposes(pd_op.AtanhOp)
def atanh(x: Tensor) -> Tensor:
    return (log1p(x) - log1p(-x)) * 0.5
