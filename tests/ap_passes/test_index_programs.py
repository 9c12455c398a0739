"""Views and index programs against NumPy's indexing."""

import math
import random

import numpy as np
import pytest
from xdsl.context import Context

from algebra import draw_sizes, value_of
from ap_dialects import ap
from ap_dialects.expr.indexing import offset_of
from ap_dialects.interpreter import interpret
from ap_dialects.interpreter.primitives import PrimitiveFunctions
from ap_dialects.program import main_of, return_of
from ap_dialects.tensors import shape_of
from ap_passes.indices import steps
from ap_passes.indices.derive import DeriveIndicesPass
from ap_passes.rule_passes import FusePass
from ap_passes.simplify.patterns import SimplifyPass
from support import slow
from views import JOINS, MOVES, VIEWS, random_chain

STEPS = [
    FusePass(),
    DeriveIndicesPass(stepwise=True),
    steps.ComposeIndicesPass(),
    steps.SimplifyIndicesPass(),
    steps.FlattenIndicesPass(),
    steps.TranslateIndicesPass(),
]


def inputs(rng, module):
    """Arrays that count their elements, with the sizes that they have."""
    for minimum in (0, 1, 2):
        sizes = draw_sizes(rng, minimum)
        shape = [value_of(size, sizes) for size in shape_of(main_of(module).args[0])]
        yield np.arange(math.prod(shape)).reshape(shape), sizes


@pytest.mark.parametrize(
    ("kinds", "passes"),
    [
        pytest.param(VIEWS, [SimplifyPass()], id="composed views"),
        slow(JOINS, [FusePass(), DeriveIndicesPass()], id="programs"),
        pytest.param(JOINS, [SimplifyPass(), FusePass(), DeriveIndicesPass()], id="both"),
        slow(JOINS, STEPS[:2], id="derived"),
        slow(JOINS, STEPS, id="step by step"),
    ],
)
def test_chains_of_views_index_as_numpy_does(kinds, passes):
    for seed in range(300):
        rng = random.Random(seed)
        module, in_numpy = random_chain(rng, kinds)
        for step in passes:
            step.apply(Context(), module)
        module.verify()
        for array, sizes in inputs(rng, module):
            [result] = interpret(module, [array])
            np.testing.assert_array_equal(result, in_numpy(array, sizes), f"{seed}", strict=True)


@pytest.mark.parametrize("kinds", [MOVES, VIEWS])
def test_an_inverse_puts_each_element_where_the_view_has_it(kinds):
    inverted = 0
    for seed in range(500):
        rng = random.Random(seed)
        module, in_numpy = random_chain(rng, kinds)
        SimplifyPass().apply(Context(), module)
        view = return_of(main_of(module)).operands[0].owner
        if not isinstance(view, ap.ViewOp) or view.inverse is None:
            continue
        inverted += 1
        source = shape_of(view.source)
        for array, sizes in inputs(rng, module):
            places = PrimitiveFunctions(sizes).tabulate(
                offset_of(view.inverse, view.shape, source), source
            )
            np.testing.assert_array_equal(in_numpy(array, sizes).ravel()[places], array, f"{seed}")
    assert inverted > 50
