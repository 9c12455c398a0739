"""Elementwise primitives on a GPU, which has no C library. float32 uses the hardware's exponential
and reciprocal, and the rest are series."""

from collections.abc import Callable
from functools import partial
from math import factorial, inf, log, nan, pi, prod, sqrt

import numpy as np
from xdsl.dialects import arith, math
from xdsl.dialects.utils import FastMathFlag
from xdsl.ir import Attribute, Operation

from ap_dialects import ap
from ap_dialects.tensors import FLOAT32, INT64
from ap_passes.kernel.math import ELEMENTWISE, ERF, FLOAT64, TANH, clamp, logarithm, polynomial
from ap_passes.kernel.values import Value

_APPROXIMATE: dict[str, Attribute] = {
    "fastmath": arith.FastMathFlagsAttr([FastMathFlag.APPROX_FUNC])
}

# Each of these is a sum of doubles, which holds more digits than one can.
_LN2 = (log(2), 2.3190468138462996e-17)
_HALF_PI = (pi / 2, 6.123233995736766e-17, -1.4973849048591698e-33)

_LARGEST_ANGLE = 2.0**50
"""From here on, the count of quarter turns is not exact."""
_DIGIT_BITS = 50
_EXPONENT_BIAS = 1023
_FRACTION_BITS = 52


def _abs(x: Value) -> Value:
    return x.apply(math.AbsFOp)


def _reduce_range(x: Value, period: tuple[float, ...]) -> tuple[Value, Value]:
    """(n, r) with x = n * period + r, and r as small as can be."""
    n = (x * (1 / period[0])).apply(math.RoundEvenOp)
    for part in period:
        x = n.fma(-part, x)
    return n.cast(INT64), x


def _expm1(r: Value) -> Value:
    """exp(r) - 1, for |r| up to ln 2 / 2."""
    return r * polynomial(r, [1 / factorial(n) for n in range(1, 14)])


def _exp(x: Value) -> Value:
    if x.dtype == FLOAT32:
        return (x * (1 / log(2))).apply(math.Exp2Op, properties=_APPROXIMATE)
    n, r = _reduce_range(clamp(x, -746, 710), _LN2)
    result = _expm1(r) + 1
    for exponent in (n >> 1, n - (n >> 1)):  # in two, since 2**n itself may be out of range
        result *= ((exponent + _EXPONENT_BIAS) << _FRACTION_BITS).convert("bitcast", FLOAT64)
    return result


def _fmod(x: Value, y: Value) -> Value:
    """Long division in float64, with as many bits to a digit as leave each step exact."""
    info = np.finfo(x.dtype)
    divisors = [_abs(y).cast(FLOAT64)]
    for _ in range((info.maxexp - info.minexp + info.nmant) // _DIGIT_BITS):
        divisors.append(divisors[-1] * 2.0**_DIGIT_BITS)
    rest = _abs(x).cast(FLOAT64)
    for divisor in reversed(divisors):
        less = (rest / divisor).apply(math.FloorOp).fma(0 - divisor, rest)
        less = less.compare("lt", 0).where(less + divisor, less)  # the quotient was rounded up
        rest = rest.compare("lt", divisor).where(rest, less)
    magnitude = rest.cast(x.dtype)
    return x.compare("lt", 0).where(magnitude * -1, magnitude)


def _approximate_divide(a: Value, b: Value) -> Value:
    return a.apply(arith.DivfOp, b, properties=_APPROXIMATE)


def _divide(a: Value, b: Value) -> Value:
    """As IEEE 754 rounds it, except in a sigmoid: 1 + exp(x) is approximate anyway, and is never
    too small for the hardware's reciprocal."""
    return _approximate_divide(a, b) if _is_one_plus_exp(b) else a / b


def _is_one_plus_exp(value: Value) -> bool:
    op = value.ssa.owner
    if not isinstance(op, arith.AddfOp):
        return False
    has_exp = any(isinstance(term.owner, math.Exp2Op) for term in op.operands)
    return has_exp and value.like(1).spread(value.width).ssa in op.operands


def _tanh(x: Value) -> Value:
    """g / (g + 2), with g = exp(2x) - 1."""
    if x.dtype == FLOAT32:
        return TANH(x, _approximate_divide)
    twice = clamp(x, -20, 20) * 2
    is_small = _abs(twice).compare("lt", log(2) / 2)
    g = is_small.where(_expm1(twice), _exp(twice) - 1)
    return g / (g + 2)


def _erf(x: Value) -> Value:
    """2 / sqrt(pi) * exp(-x**2) * the sum of 2**n * x**(2n + 1) / (2n + 1)!!."""
    if x.dtype == FLOAT32:
        return ERF(x, _approximate_divide)
    limit = 6  # beyond it, the result rounds to 1
    near = clamp(x, -limit, limit)
    series = [2 / sqrt(pi) * 2**n / prod(range(1, 2 * n + 2, 2)) for n in range(100)]
    result = near * polynomial(near * near, series) * _exp(0 - near * near)
    return clamp(_abs(x).compare("lt", limit).where(result, near), -1, 1)


def _sine(x: Value, quarter_turns: int = 0) -> Value:
    """sin(x + quarter_turns * pi / 2), by the Taylor series in the quadrant that it falls in."""
    quadrant, r = _reduce_range(x.cast(FLOAT64), _HALF_PI)
    quadrant += quarter_turns
    r = r.cast(x.dtype)
    terms = range(6 if x.dtype == FLOAT32 else 10)
    cosine = polynomial(r * r, [(-1) ** i / factorial(2 * i) for i in terms])
    sine_over_r = polynomial(r * r, [(-1) ** i / factorial(2 * i + 1) for i in terms])
    result = (quadrant & 1).compare("eq", 0).where(sine_over_r * r, cosine)
    result = (quadrant & 2).compare("eq", 0).where(result, result * -1)
    return _abs(x).compare("lt", _LARGEST_ANGLE).where(result, nan)


def _has_fraction(x: Value) -> Value:
    return x.apply(math.FloorOp).compare("ne", x)


def _power(base: Value, exponent: Value) -> Value:
    """In float64, so that a float32 result is as good as rounded. The special cases are C's."""
    x, y = base.cast(FLOAT64), exponent.cast(FLOAT64)
    is_one = y.compare("eq", 0) | (_abs(x).compare("eq", 1) & y.compare("eq", y))
    is_one |= x.compare("eq", 1)
    magnitude = is_one.where(x.like(1), _exp(y * logarithm(_abs(x))))

    half = y * 0.5
    is_fraction = _has_fraction(y)
    is_odd = _has_fraction(half)  # if y is whole
    has_sign = x.convert("bitcast", INT64).compare("lt", 0)
    signed = is_fraction.where(magnitude, (has_sign & is_odd).where(magnitude * -1, magnitude))
    has_no_root = is_fraction & x.compare("lt", 0) & x.compare("gt", -inf)
    return has_no_root.where(x.like(nan), signed).cast(base.dtype)


FUNCTIONS: dict[type[Operation], Callable[..., Value]] = ELEMENTWISE | {
    ap.DivOp: _divide,
    ap.ExpOp: _exp,
    ap.FmodOp: _fmod,
    ap.LogOp: logarithm,
    ap.Log2Op: partial(logarithm, base=2),
    ap.Log10Op: partial(logarithm, base=10),
    ap.TanhOp: _tanh,
    ap.ErfOp: _erf,
    ap.SinOp: _sine,
    ap.CosOp: partial(_sine, quarter_turns=1),
    ap.PowOp: _power,
}
