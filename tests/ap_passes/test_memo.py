"""A trace is reused only where running the formula again would give the same."""

import numpy as np
import pytest
from xdsl.ir import Block

from ap_dialects import ap, pd_op
from ap_dialects.errors import InvalidProgram
from ap_dialects.expr import expr
from ap_dialects.shape_manager import ShapeManager
from ap_dialects.support.locations import named_location
from ap_dialects.tensors import shape_of, tensor_type
from ap_passes.decompose import decomposes
from ap_passes.decompose.registry import trace
from ap_passes.tracing.contents import Contents
from ap_passes.tracing.memo import run_memoised
from ap_passes.tracing.tensor import Tensor, Tracer


def arguments(*shapes):
    return list(Block(arg_types=[tensor_type(shape, "float32") for shape in shapes]).args)


def tracer_for(shapes, name="an op", ops=None):
    return Tracer(shapes, Contents(), named_location(name), ([] if ops is None else ops).append)


class Counted:
    """A formula on tensors that counts its runs."""

    def __init__(self, function):
        self.function = function
        self.runs = 0

    def __call__(self, tracer, values):
        self.runs += 1
        return [self.function(*(Tensor(tracer, value) for value in values)).value]

    def traced(self, tracer, values):
        [result] = run_memoised(self, self, tracer, values)
        return result


def test_a_replay_has_the_operands_location_and_conditions_of_its_own_op():
    formula = Counted(lambda x, y: (x + y).apply(ap.ExpOp))
    for name in ("first", "second"):
        shapes = ShapeManager()
        a, b = shapes.fresh(), shapes.fresh()
        operands = arguments([a], [b])
        ops = []
        formula.traced(tracer_for(shapes, name, ops), operands)
        assert [op.name for op in ops] == ["ap.view", "ap.view", "ap.add", "ap.exp"]
        assert [op.source for op in ops[:2]] == operands
        assert {op.location for op in ops} == {named_location(name)}
        assert shapes.conditions == {(a, "broadcasts_with", b): name}
    assert formula.runs == 1


def test_other_facts_about_the_same_symbols_give_another_trace():
    formula = Counted(lambda x, y: x + y)
    sizes = []
    for least in (0, 2, 0):
        shapes = ShapeManager()
        a, b = shapes.fresh(), shapes.fresh()
        shapes.require_at_least(a, expr(least), "an earlier op")
        sizes += shape_of(formula.traced(tracer_for(shapes), arguments([a], [b])))
    assert list(map(str, sizes)) == ["broadcast(S0, S1)", "S0", "broadcast(S0, S1)"]
    assert formula.runs == 2


def test_a_replay_refuses_sizes_that_contradict_its_conditions():
    formula = Counted(lambda x: x.with_shape([4]))
    shapes = ShapeManager()
    formula.traced(tracer_for(shapes), arguments([shapes.fresh()]))
    shapes = ShapeManager()
    size = shapes.fresh()
    shapes.require_at_least(size, expr(5), "an earlier op")
    with pytest.raises(InvalidProgram, match="the sizes S0 and 4 differ"):
        formula.traced(tracer_for(shapes), arguments([size]))
    assert formula.runs == 1


def test_other_contents_give_another_trace():
    formula = Counted(lambda x, shape: x.reshape(shape.sizes()))
    for wanted in ((2, 6), (3, 4), (2, 6)):
        operands = [*arguments([12]), ap.ConstantOp(np.array(wanted)).result]
        assert shape_of(formula.traced(tracer_for(ShapeManager()), operands)) == wanted
    assert formula.runs == 2


def test_a_formula_that_looks_at_a_producer_sees_the_real_one():
    formula = Counted(lambda x: x if isinstance(x.value.owner, ap.AbsOp) else abs(x))
    [x] = arguments([4])
    once = formula.traced(tracer_for(ShapeManager()), [x])
    assert once is not x
    assert formula.traced(tracer_for(ShapeManager()), [once]) is once


def test_attributes_that_only_compare_equal_do_not_share_a_trace():
    signs = []
    for value in (0.0, -0.0):
        settings = {**pd_op.FullOp.SIGNATURE.defaults, "value": value}
        [result] = trace(tracer_for(ShapeManager()), pd_op.FullOp, [], settings)
        signs.append(np.signbit(result.owner.number))
    assert signs == [False, True]


@pytest.mark.usefixtures("own_registrations")
def test_an_outside_rule_runs_for_every_op():
    scales = [3.0, 2.0]
    decomposes(pd_op.ReluOp)(lambda x: x * scales.pop())
    for expected in (2.0, 3.0):
        [result] = trace(tracer_for(ShapeManager()), pd_op.ReluOp, arguments([4]), {})
        assert result.owner.operands[1].owner.number == expected
