"""Every simplification and every proof, against concrete integers."""

import operator
import random
from contextlib import suppress

import pytest
from xdsl.context import Context
from xdsl.parser import Parser

from algebra import FUNCTIONS, SIZES, Undefined, draw_sizes, formula, size_formula, value_of
from ap_dialects import index
from ap_dialects.expr import divide_exactly, expr, symbol, varies
from ap_dialects.expr.indexing import ranges_of
from ap_dialects.index.translation import read_program, write_program
from ap_dialects.ranges import Ranges
from ap_dialects.shape import SizeOp
from ap_dialects.support.syntax import parse_expr

CASES = 1500
NAMES = ("i0", "i1", "i0", "i1", *SIZES)
S0, S1, I0, I1 = map(symbol, ("S0", "S1", "i0", "i1"))


def cases(count=CASES):
    return (random.Random(seed) for seed in range(count))


def samples(rng, value, shape=(), minimum=0, count=12):
    """Values of the sizes and of coordinates in `shape`, with the formula's value there."""
    for _ in range(count):
        values = draw_sizes(rng, minimum)
        with suppress(Undefined):
            sizes = [value_of(size, values) for size in shape]
            if all(sizes):
                for axis, size in enumerate(sizes):
                    values[f"i{axis}"] = rng.choice([0, size - 1, rng.randrange(size)])
                yield values, value.concrete(values)


def random_shape(rng):
    return size_formula(rng).symbolic, size_formula(rng).symbolic


def test_the_canonical_form_keeps_the_value():
    for rng in cases():
        value = formula(rng)
        for values, expected in samples(rng, value):
            assert value_of(value.symbolic, values) == expected, (value.symbolic, values)
            assert value.symbolic.substitute(values) == expected, (value.symbolic, values)


def test_both_syntaxes_read_back():
    functions = {**FUNCTIONS, "broadcast": lambda *sizes: next((s for s in sizes if s != 1), 1)}
    for rng in cases(400):
        value = formula(rng)
        assert parse_expr(Parser(Context(), str(value.symbolic))) == value.symbolic
        for values, expected in samples(rng, value, count=4):
            assert eval(value.symbolic.python(), functions, values) == expected


def test_strides_and_exact_quotients_are_what_they_claim():
    for rng in cases():
        value, divisor = formula(rng, depth=2), size_formula(rng).symbolic
        multiple = value.symbolic * divisor
        if (quotient := divide_exactly(multiple, divisor)) is not None:
            assert quotient * divisor == multiple
        if (stride := value.symbolic.stride("S0")) is not None:
            assert "S0" not in stride.symbols
            assert "S0" not in (value.symbolic - stride * S0).symbols


@pytest.mark.parametrize("has_indices", [False, True])
def test_ranges_simplify_and_bound_soundly(has_indices):
    changed = 0
    for rng in cases():
        shape, minimum = random_shape(rng) if has_indices else (), rng.choice([0, 0, 1, 2])
        ranges = Ranges(ranges_of(shape).bounds, dict.fromkeys(SIZES, minimum))
        value = formula(rng, NAMES if has_indices else SIZES)
        simple, (low, high) = ranges.simplify(value.symbolic), ranges.interval(value.symbolic)
        changed += simple != value.symbolic
        for values, expected in samples(rng, value, shape, minimum):
            assert value_of(simple, values) == expected, (value.symbolic, shape, values)
            assert low <= expected <= high, (value.symbolic, shape, values)
    assert changed > CASES // 10


@pytest.mark.slow
def test_what_is_proved_holds():
    proved = 0
    for rng in cases():
        shape, value = random_shape(rng), formula(rng, NAMES, rng.choice([1, 2, 3]))
        ranges = ranges_of(shape)
        limits = [expr(0), *shape, shape[0] * shape[1], formula(rng, NAMES, 1).symbolic]
        claims = [
            (limit + slack, sign)
            for limit in limits
            for slack in (-2, -1, 0, 1)
            for sign in (1, -1)
            if ranges.proves(value.symbolic * sign, (limit + slack) * sign)
        ]
        proved += len(claims)
        for values, expected in samples(rng, value, shape):
            for limit, sign in claims:
                with suppress(Undefined):
                    bound = value_of(limit, values)
                    assert expected * sign <= bound * sign, (value.symbolic, limit, shape, values)
    assert proved > 3 * CASES


def unsigned(function):
    def checked(value, divisor):
        assert value >= 0
        return function(value, divisor)

    return checked


MACHINE = {
    index.AddOp: operator.add,
    index.MulOp: operator.mul,
    index.DivUOp: unsigned(operator.floordiv),
    index.RemUOp: unsigned(operator.mod),
    index.FloorDivSOp: operator.floordiv,
    index.MinSOp: min,
    index.MaxSOp: max,
}


def run_program(program, values):
    known = {argument: values[f"i{axis}"] for axis, argument in enumerate(program.arguments)}
    for op in program.body.ops:
        if isinstance(op, index.YieldOp):
            return known[op.value]
        if isinstance(op, SizeOp):
            known[op.result] = value_of(op.value.data[0], values)
        elif isinstance(op, index.ConstantOp):
            known[op.result] = op.value.value.data
        else:
            known[op.result] = MACHINE[type(op)](known[op.lhs], known[op.rhs])


def test_translated_arithmetic_computes_the_expression():
    for rng in cases(500):
        shape, value = random_shape(rng), formula(rng, NAMES)
        program = write_program(value.symbolic, shape)
        read = read_program(program)
        for values, expected in samples(rng, value, shape, count=6):
            assert run_program(program, values) == expected == value_of(read, values)


@pytest.mark.parametrize(
    ("value", "simple"),
    [
        ((I0 * S1 + I1) // S1, I0),
        ((I0 * S1 + I1) % S1, I1),
        (I0 // 4 * 4 + I0 % 4, I0),
        (I0 % S0, I0),
        (I0 * varies(S0), I0),
    ],
    ids=str,
)
def test_ranges_remove_what_a_reshape_or_a_broadcast_leaves(value, simple):
    assert ranges_of((S0, S1)).simplify(value) == simple
