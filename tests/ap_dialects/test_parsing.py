"""Sizes that are read back from Python's syntax."""

import random

import pytest

from algebra import Undefined, draw_sizes, formula, value_of
from ap_dialects.errors import InvalidProgram
from ap_dialects.expr import symbol
from ap_dialects.expr.parsing import parse_size


def test_what_is_printed_parses_to_the_same_value():
    rng = random.Random(0)
    compared = 0
    for _ in range(300):
        size = formula(rng)
        values = draw_sizes(rng)
        try:
            expected = size.concrete(values)
        except Undefined:
            continue
        assert value_of(parse_size(size.symbolic.python()), values) == expected
        compared += 1
    assert compared > 200


def test_precedence_is_pythons():
    assert parse_size("-7 // 2 * 3 - 2 - -5 % 3") == -7 // 2 * 3 - 2 - -5 % 3


def test_a_long_sum_and_a_users_names():
    assert parse_size(" + ".join(["宽"] * 5000)) == 5000 * symbol("宽")
    assert parse_size("min * min(min, min)") == symbol("min") * symbol("min")


@pytest.mark.parametrize("text", ["", "a b", "a /", "a / 2", "min()", "2a", "a)", "(" * 5000])
def test_anything_else_is_refused(text):
    with pytest.raises(InvalidProgram, match="is malformed"):
        parse_size(text)
