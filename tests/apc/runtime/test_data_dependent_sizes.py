"""What a run does when the data give sizes that do not fit, and what it reports about loops."""

from pathlib import Path

import numpy as np
import pytest

import apc
from ap_dialects.errors import Unsupported
from ap_dialects.tensors import FLOAT32
from ap_passes.tracing.loops import repeat
from apc.frontend.importer import import_program
from apc.frontend.schema import Declaration
from apc.frontend.source import MAX_NESTING, SourceProgram, check_nesting
from graphs import Graph, compile_module
from random_programs import Writer


def test_sizes_from_data_are_checked_and_the_model_stays_usable():
    g = Graph()
    x, sizes = g.input(g.size()), g.input(2, dtype="int64")
    rows, columns = sizes.sizes()
    model = compile_module(
        g.module([g.tracer.full(1, [rows, columns], FLOAT32), x.with_shape([columns]) * 2])
    )
    for given, cause in [
        ([-1, 3], "out of range"),
        ([2, 4], "fails for this input"),
        ([2**41, 3], "out of range"),
        ([2**40, 3], "not enough memory"),
    ]:
        with pytest.raises(apc.InputError, match=cause):
            model.run({"x0": np.ones(3), "x1": given})
        ones, doubled = model.run({"x0": np.ones(3), "x1": [2, 3]})
        assert (ones.tolist(), doubled.tolist()) == ([[1] * 3] * 2, [2] * 3)


def test_a_product_of_sizes_from_data_cannot_overflow():
    g = Graph()
    shape = g.input(4, dtype="int64").sizes()
    model = compile_module(g.module([g.tracer.full(1, shape, FLOAT32)]))
    with pytest.raises(apc.InputError, match="not enough memory"):
        model.run({"x0": [2**16] * 4})
    assert model.run({"x0": [2, 0, 3, 1]})[0].shape == (2, 0, 3, 1)


def test_a_long_loop_collects_its_results_and_is_profiled_by_launch():
    g = Graph()
    x = g.input(g.size(), 16)
    _, sums = repeat(x.shape[0], [g.weight(16) * 0], lambda i, s: ([s[0] + x.at(0, i)], s[0]))
    model, rows = compile_module(g.module([sums])), np.ones((200_000, 16), np.float32)
    [first], [second] = model.run({"x0": rows}), model.run({"x0": rows[:3] * 2})
    assert np.array_equal(first, rows.cumsum(0) - 1)
    assert second[:, 0].tolist() == [0, 2, 4]
    assert len(model.profile({"x0": rows})) == len(model.interface.launches) < 9


def imported(writer, *outputs):
    feeds = [("a", "a", Declaration("int64", (1,)))]
    fetches = [(name, name) for name in outputs]
    return import_program(SourceProgram(Path("test"), "legacy", writer.ops, feeds, fetches))


def branch_on_sign(w, then, otherwise):
    test, outer, blocks = w.op("less_than", "a", w.number(0)), w.ops, []
    for side in (then, otherwise):
        blocks.append([])
        w.ops = blocks[-1]
        side()
    w.ops = outer
    w.op("if", test, blocks=blocks)


def test_reading_what_the_branch_taken_did_not_assign_is_an_error():
    w = Writer(0)
    branch_on_sign(w, lambda: w.next("a", out="b"), lambda: None)
    model = apc.compile(imported(w, "b"))
    assert model.run({"a": [-5]}) == [-4]
    with pytest.raises(apc.InputError, match="reads 'b' that only some branches assign"):
        model.run({"a": [5]})


def test_branches_that_give_different_ranks_are_refused():
    w = Writer(0)
    pair = w.op("concat", "a", "a", axis=0)
    branch_on_sign(
        w,
        lambda: w.op("assign", pair, out="b"),
        lambda: w.op("reduce_sum", pair, dim=[0], keep_dim=False, out="b"),
    )
    with pytest.raises(Unsupported, match=r"assigns 'b': it is int64 \[2\] or int64 \[\]"):
        imported(w, "b")


def test_a_loop_whose_first_step_changes_a_rank():
    w = Writer(0)
    pair, step = w.op("concat", "a", "a", axis=0), w.number(0)
    w.op("fill_constant", shape=[], dtype=3, value=1.0, out="sum")
    test, outer, w.ops = w.op("less_than", step, w.number(3)), w.ops, []
    w.op("elementwise_add", "sum", pair, out="sum")
    w.op("less_than", w.next(step, out=step), "a", out=test)
    body, w.ops = w.ops, outer
    w.op("while", test, blocks=[body])
    assert apc.compile(imported(w, "sum")).run({"a": [4]})[0].tolist() == [17, 17]


def test_nesting_has_a_limit():
    check_nesting("7.0." * MAX_NESTING)
    with pytest.raises(Unsupported, match="nested over 16 deep"):
        check_nesting("7.0." * (MAX_NESTING + 1))
