"""Elementwise primitives as vector code. The float32 functions are series, or fits from
`scripts/fit_math.py`; the rest call the C library."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from decimal import Context, Decimal
from functools import partial
from math import inf, log, nan, sqrt

import numpy as np
from xdsl.dialects import math
from xdsl.ir import Operation

from ap_dialects import ap, kernel
from ap_dialects.shape import Relation
from ap_dialects.tensors import FLOAT32, INT32, DType
from ap_passes.kernel.values import Value

FLOAT64: DType = np.dtype("float64")


@dataclass(frozen=True)
class Sigmoidal:
    """An odd function that tends to 1, as x * P(x**2) / Q(x**2). The fit is just past 1 at the
    limit, so the clamped result gets there."""

    limit: float
    numerator: Sequence[float]
    denominator: Sequence[float]

    def __call__(
        self, x: Value, divide: Callable[[Value, Value], Value] = Value.__truediv__
    ) -> Value:
        x = clamp(x, -self.limit, self.limit)
        numerator = polynomial(x * x, self.numerator)
        denominator = polynomial(x * x, self.denominator)
        return clamp(divide(x * numerator, denominator), -1, 1)


TANH = Sigmoidal(
    9.125,
    (0.999999979, 0.133810153, 0.00349557579, 2.06088803e-05, 1.33543884e-08),
    (1.0, 0.467143309, 0.0258769353, 0.000328561465, 7.77644485e-07),
)
ERF = Sigmoidal(
    4,
    (1.12837914, 0.193544765, 0.0531016832, 0.00388332404, 0.000284564347, 1.98677105e-06),
    (1.0, 0.504857138, 0.115349856, 0.0152072129, 0.00118556417, 3.74199744e-05),
)
_EXP = (1.0, 0.999999947, 0.499993769, 0.166669349, 0.0418751111, 0.00833332666)
_LN2_HIGH = 0.693359375  # nine bits, so that its multiples are exact
_LN2_LOW = log(2) - _LN2_HIGH
_PRECISE = Context(prec=40)


def clamp(x: Value, low: float, high: float) -> Value:
    return x.maximum(low).minimum(high)


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """By Horner's rule. The constant term comes first."""
    result = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = result.fma(x, coefficient)
    return result


def exp(x: Value) -> Value:
    """2**(n - 1) * 2 * exp(r) with x = n * ln 2 + r. Results under 2e-38 become 0."""
    x = clamp(x, -87.5, 89)
    magic = 1.5 * 2**23 + 126  # adding it rounds to an integer, biased for the exponent field
    shifted = x.fma(1 / log(2), magic)
    n = shifted - magic
    r = n.fma(-_LN2_LOW, n.fma(-_LN2_HIGH, x))
    power = (shifted.convert("bitcast", INT32) << 23).convert("bitcast", FLOAT32)
    return polynomial(r, [2 * c for c in _EXP]) * power


def _log_of_parts(n: Value, m: Value, base: int | None) -> Value:
    """The logarithm of 2**n * m, by ln m = 2 * atanh((m - 1) / (m + 1)). It is summed in float64,
    so that a float32 result is as good as rounded: programs take the floor of log(x) / log(10)."""
    ln_base = _PRECISE.ln(base) if base else Decimal(1)
    log_two = _PRECISE.divide(_PRECISE.ln(2), ln_base)
    terms = 7 if m.dtype == FLOAT32 else 11
    series = [float(_PRECISE.divide(2, ln_base)) / (2 * i + 1) for i in range(terms)]
    s = (m.cast(FLOAT64) - 1) / (m.cast(FLOAT64) + 1)
    result = s * polynomial(s * s, series)
    if m.dtype == FLOAT64:  # what a float64 misses of log 2
        result = n.fma(float(_PRECISE.subtract(log_two, Decimal(float(log_two)))), result)
    return n.cast(FLOAT64).fma(float(log_two), result).cast(m.dtype)


def logarithm(x: Value, base: int | None = None) -> Value:
    """Natural without a base. It splits x into 2**n * m, with m from sqrt(1/2) to sqrt(2)."""
    info = np.finfo(x.dtype)
    integer = np.dtype(f"int{info.bits}")
    digits = int(info.nmant)
    root_half = int(np.array(sqrt(0.5), x.dtype).view(integer))

    is_subnormal = x.compare("lt", float(info.smallest_normal))
    bits = is_subnormal.where(x * 2.0**digits, x).convert("bitcast", integer) - root_half
    n = (bits >> digits).cast(x.dtype) - is_subnormal.where(x.like(digits), 0)
    m = ((bits & (2**digits - 1)) + root_half).convert("bitcast", x.dtype)
    result = _log_of_parts(n, m, base)

    special = x.compare("eq", 0).where(x.like(-inf), x.compare("lt", 0).where(x.like(nan), x))
    is_ordinary = x.compare("gt", 0) & x.compare("lt", inf)
    return is_ordinary.where(result, special)


def _function(
    kind: type[Operation], fast: Callable[[Value], Value] | None = None
) -> Callable[..., Value]:
    """The op `kind`, except that float32 takes the `fast` code if there is any."""

    def emit(x: Value, *others: Value) -> Value:
        return fast(x) if fast and x.dtype == FLOAT32 else x.apply(kind, *others)

    return emit


def _fmax(a: Value, b: Value) -> Value:
    """The maximum that ignores a NaN. Against a constant, as in relu, it takes one instruction."""
    if b.number is not None and not np.isnan(b.number):
        return a.compare("gt", b).where(a, b)
    return (a.compare("gt", b) | b.compare("ne", b)).where(a, b)


def _comparison(relation: str) -> Callable[[Value, Value], Value]:
    return lambda a, b: a.compare(relation, b)


ELEMENTWISE: dict[type[Operation], Callable[..., Value]] = {
    ap.AddOp: Value.__add__,
    ap.SubOp: Value.__sub__,
    ap.MulOp: Value.__mul__,
    ap.DivOp: Value.__truediv__,
    ap.FmodOp: _function(kernel.RemfOp),
    ap.PowOp: _function(math.PowFOp),
    ap.MaxOp: Value.maximum,
    ap.FmaxOp: _fmax,
    ap.MinOp: Value.minimum,
    ap.AbsOp: _function(math.AbsFOp),
    ap.FloorOp: _function(math.FloorOp),
    ap.RoundOp: _function(math.RoundEvenOp),
    ap.SqrtOp: _function(math.SqrtOp),
    ap.ExpOp: _function(math.ExpOp, exp),
    ap.LogOp: _function(math.LogOp, logarithm),
    ap.Log2Op: _function(math.Log2Op, partial(logarithm, base=2)),
    ap.Log10Op: _function(math.Log10Op, partial(logarithm, base=10)),
    ap.TanhOp: _function(math.TanhOp, TANH),
    ap.ErfOp: _function(math.ErfOp, ERF),
    ap.SinOp: _function(math.SinOp),
    ap.CosOp: _function(math.CosOp),
    ap.EqualOp: _comparison("eq"),
    ap.LessOp: _comparison("lt"),
    ap.LessEqualOp: _comparison("le"),
    ap.AndOp: Value.__and__,
    ap.OrOp: Value.__or__,
    ap.XorOp: Value.__xor__,
    ap.SelectOp: Value.where,
}


def floor_divide(a: Value, b: Value) -> Value:
    """Never traps: by 0 it gives a, and the least integer by -1 wraps."""
    if a.dtype.itemsize < 4:
        return floor_divide(a.cast(INT32), b.cast(INT32)).cast(a.dtype)
    if b.number is not None and b.number > 0:
        return a / b
    by_minus_one = b.compare("eq", -1)
    negated = 0 - a
    may_trap = by_minus_one | b.compare("eq", 0)
    return by_minus_one.where(negated, a / may_trap.where(b.like(1), b))


def relation_holds(left: Value, relation: Relation, right: Value) -> Value:
    if relation == "at_least":
        return left.compare("ge", right)
    are_equal = left.compare("eq", right)
    if relation == "equals":
        return are_equal
    return are_equal | left.compare("eq", 1) | right.compare("eq", 1)
