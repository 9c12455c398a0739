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
from ap_passes.kernel.math import ELEMENTWISE, ERF, FLOAT64, TANH, logarithm, polynomial, saturating
from ap_passes.kernel.values import Value

APPROXIMATE: dict[str, Attribute] = {
    "fastmath": arith.FastMathFlagsAttr([FastMathFlag.APPROX_FUNC])
}

_LN2 = (log(2), 2.3190468138462996e-17)
_HALF_PI = (pi / 2, 6.123233995736766e-17, -1.4973849048591698e-33)
"""Each is a sum of doubles."""
_LARGEST_ANGLE = 2.0**50
_DIGIT_BITS = 50


def _size(x: Value) -> Value:
    return x.apply(math.AbsFOp)


def _reduced(x: Value, period: tuple[float, ...]) -> tuple[Value, Value]:
    """(n, r) with x = n * period + r, and r as small as can be."""
    n = (x * (1 / period[0])).apply(math.RoundEvenOp)
    for part in period:
        x = n.fma(-part, x)
    return n.cast(INT64), x


def _exp_less_one(r: Value) -> Value:
    """For |r| up to ln 2 / 2."""
    return r * polynomial(r, [1 / factorial(n) for n in range(1, 14)])


def _exp(x: Value) -> Value:
    if x.dtype == FLOAT32:
        return (x * (1 / log(2))).apply(math.Exp2Op, properties=APPROXIMATE)
    n, r = _reduced(x.maximum(-746).minimum(710), _LN2)
    result = _exp_less_one(r) + 1
    for exponent in (n >> 1, n - (n >> 1)):  # in two, since 2**n itself may be out of range
        result *= (exponent + 1023 << 52).convert("bitcast", FLOAT64)
    return result


def _fmod(x: Value, y: Value) -> Value:
    """Long division in float64, with as many bits to a digit as leave each step exact."""
    info = np.finfo(x.dtype)
    divisors = [_size(y).cast(FLOAT64)]
    for _ in range((info.maxexp - info.minexp + info.nmant) // _DIGIT_BITS):
        divisors.append(divisors[-1] * 2.0**_DIGIT_BITS)
    rest = _size(x).cast(FLOAT64)
    for divisor in reversed(divisors):
        less = (rest / divisor).apply(math.FloorOp).fma(0 - divisor, rest)
        less = less.compare("lt", 0).where(less + divisor, less)  # the quotient was rounded up
        rest = rest.compare("lt", divisor).where(rest, less)
    size = rest.cast(x.dtype)
    return x.compare("lt", 0).where(size * -1, size)


def _divide(a: Value, b: Value) -> Value:
    return a.apply(arith.DivfOp, b, properties=APPROXIMATE)


def _quotient(a: Value, b: Value) -> Value:
    """As IEEE 754 rounds it, except in a sigmoid: 1 + exp(x) is approximate anyway, and is never
    too small for the hardware's reciprocal."""
    terms = b.ssa.owner.operands if isinstance(b.ssa.owner, arith.AddfOp) else ()
    has_power = any(isinstance(term.owner, math.Exp2Op) for term in terms)
    return _divide(a, b) if has_power and b.like(1).spread(b.width).ssa in terms else a / b


def _tanh(x: Value) -> Value:
    if x.dtype == FLOAT32:
        return saturating(x, *TANH, _divide)
    twice = x.maximum(-20).minimum(20) * 2
    grown = _size(twice).compare("lt", log(2) / 2).where(_exp_less_one(twice), _exp(twice) - 1)
    return grown / (grown + 2)


def _erf(x: Value) -> Value:
    """2 / sqrt(pi) * exp(-x**2) * the sum of 2**n * x**(2n + 1) / (2n + 1)!!."""
    if x.dtype == FLOAT32:
        return saturating(x, *ERF, _divide)
    near = x.maximum(-6).minimum(6)
    series = [2 / sqrt(pi) * 2**n / prod(range(1, 2 * n + 2, 2)) for n in range(100)]
    result = near * polynomial(near * near, series) * _exp(0 - near * near)
    return _size(x).compare("lt", 6).where(result, near).maximum(-1).minimum(1)


def _sine(quarter_turns: int) -> Callable[[Value], Value]:
    def emit(x: Value) -> Value:
        n, r = _reduced(x.cast(FLOAT64), _HALF_PI)
        n, r, terms = n + quarter_turns, r.cast(x.dtype), 6 if x.dtype == FLOAT32 else 10
        cosine, sine = (
            polynomial(r * r, [(-1) ** i / factorial(2 * i + odd) for i in range(terms)])
            for odd in (0, 1)
        )
        result = (n & 1).compare("eq", 0).where(sine * r, cosine)
        result = (n & 2).compare("eq", 0).where(result, result * -1)
        return _size(x).compare("lt", _LARGEST_ANGLE).where(result, nan)

    return emit


def _power(base: Value, exponent: Value) -> Value:
    """In float64, so that a float32 result is as good as rounded. The special cases are C's."""
    x, y = base.cast(FLOAT64), exponent.cast(FLOAT64)
    is_one = y.compare("eq", 0) | _size(x).compare("eq", 1) & y.compare("eq", y)
    size = (is_one | x.compare("eq", 1)).where(x.like(1), _exp(y * logarithm(_size(x))))
    is_fraction, is_uneven = (v.apply(math.FloorOp).compare("ne", v) for v in (y, y * 0.5))
    is_negative = x.convert("bitcast", INT64).compare("lt", 0)
    signed = is_fraction.where(size, (is_negative & is_uneven).where(size * -1, size))
    has_no_root = is_fraction & x.compare("lt", 0) & x.compare("gt", -inf)
    return has_no_root.where(x.like(nan), signed).cast(base.dtype)


FUNCTIONS: dict[type[Operation], Callable[..., Value]] = ELEMENTWISE | {
    ap.DivOp: _quotient,
    ap.ExpOp: _exp,
    ap.FmodOp: _fmod,
    ap.LogOp: logarithm,
    ap.Log2Op: partial(logarithm, base=2),
    ap.Log10Op: partial(logarithm, base=10),
    ap.TanhOp: _tanh,
    ap.ErfOp: _erf,
    ap.SinOp: _sine(0),
    ap.CosOp: _sine(1),
    ap.PowOp: _power,
}
