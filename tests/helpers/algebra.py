"""Random expressions, each built twice: in the algebra, and in Python's own integers."""

import operator
from collections.abc import Callable
from typing import NamedTuple

from ap_dialects import expr as algebra
from ap_dialects.expr import Expr, expr, symbol

SIZES = ("S0", "S1", "S2")
VALUES = (0, 0, 1, 1, 2, 3, 4, 5, 7, 8, 12)


class Undefined(Exception):
    """At these values a divisor is not positive, or sizes do not broadcast."""


class Formula(NamedTuple):
    symbolic: Expr
    concrete: Callable[[dict[str, int]], int]


def _divided(function):
    def divide(value, divisor):
        if divisor <= 0:
            raise Undefined
        return function(value, divisor)

    return divide


def _broadcast(a, b):
    if min(a, b) < 0 or (a != b and 1 not in (a, b)):
        raise Undefined
    return b if a == 1 else a


FUNCTIONS = {
    "floordiv": _divided(operator.floordiv),
    "mod": _divided(operator.mod),
    "min": min,
    "max": max,
    "broadcast": _broadcast,
    "varies": lambda size: int(size != 1),
}


def value_of(value, values):
    return value.evaluate(values, FUNCTIONS)


def _constant(number):
    return Formula(expr(number), lambda _: number)


def _variable(name):
    return Formula(symbol(name), lambda values: values[name])


def _applied(symbolic, concrete, *args):
    return Formula(
        symbolic(*(arg.symbolic for arg in args)),
        lambda values: concrete(*(arg.concrete(values) for arg in args)),
    )


def size_formula(rng):
    """What a dimension, a stride or a divisor looks like."""
    size, other = (_variable(rng.choice(SIZES)) for _ in range(2))
    number = _constant(rng.choice([1, 2, 2, 3, 4, 4, 6, 8]))
    return rng.choice(
        [
            number,
            number,
            size,
            _applied(operator.mul, operator.mul, size, rng.choice([number, other])),
            _applied(operator.add, operator.add, size, rng.choice([number, other])),
            _applied(algebra.broadcast, _broadcast, size, other),
        ]
    )


def formula(rng, names=SIZES, depth=3):
    if depth == 0 or rng.random() < 0.1:
        leaves = [_variable(rng.choice(names))] * 3 + [_constant(rng.randint(-4, 9))]
        return rng.choice(leaves)
    left, right = (formula(rng, names, depth - 1) for _ in range(2))
    kind = rng.choice(
        "add add sub mul scale offset floordiv floordiv mod mod min max varies".split()
    )
    if kind in ("add", "sub", "mul"):
        return _applied(getattr(operator, kind), getattr(operator, kind), left, right)
    if kind == "varies":
        flag = _applied(algebra.varies, FUNCTIONS[kind], size_formula(rng))
        return _applied(operator.mul, operator.mul, left, flag)
    if kind in ("scale", "offset"):
        scaled = _applied(operator.mul, operator.mul, left, size_formula(rng))
        return scaled if kind == "scale" else _applied(operator.add, operator.add, scaled, right)
    right = size_formula(rng) if kind in ("floordiv", "mod") else right
    return _applied(lambda *args: algebra.apply(kind, list(args)), FUNCTIONS[kind], left, right)


def draw_sizes(rng, minimum=0):
    return {name: max(rng.choice(VALUES), minimum) for name in SIZES}
