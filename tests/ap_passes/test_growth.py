"""Long programs stay right, and what the compiler makes of them grows no faster than they do."""

from functools import reduce

import numpy as np
import pytest
from xdsl.context import Context
from xdsl.ir import Block

import apc
import growth
from ap_dialects import ap
from ap_dialects.expr import broadcast, symbol, total
from ap_dialects.expr.indexing import MAX_WEIGHT, weight
from ap_dialects.index.translation import Translator
from ap_dialects.ranges import Ranges
from ap_dialects.shape_manager import ShapeManager
from ap_dialects.shape_manager.resizing import sizes_in
from ap_passes.indices.derive import DeriveIndicesPass
from ap_passes.pipelines import CpuPipeline
from apc.modules import parse_module
from apc.tools.sizes import value_of

ROWS = np.arange(7 * 60, dtype=np.float32).reshape(7, 60)
LENGTHS = dict.fromkeys(growth.STEPS, 8) | {growth.shuffle: 16, growth.concat_halves: 4}


def derived(module):
    for step in CpuPipeline().passes():
        step.apply(Context(), module)
        if step == DeriveIndicesPass():
            return module


def longest_size(module):
    return max(len(str(size)) for size in sizes_in(module))


@pytest.mark.parametrize(
    ("rows", "between"), [(None, False), pytest.param(7, True, marks=pytest.mark.slow)]
)
def test_chains_of_views_are_right(rows, between):
    t = growth.Text()
    x = t.input(rows, 60)
    chains = [growth.chain(t, x, ROWS, step, count, between) for step, count in LENGTHS.items()]
    results = apc.compile(t.module(*(y for y, _ in chains))).run({"input0": ROWS})
    for result, (_, expected) in zip(results, chains, strict=True):
        np.testing.assert_array_equal(result, expected)


def test_shuffles_around_anchors_are_right():
    """An epilogue, a row of a reduction and a prologue each stop before they get too heavy."""
    t = growth.Text()
    x = t.op("matmul", t.input(None, 60), t.constant(np.eye(60, dtype=np.float32)))
    x, array = growth.chain(t, x, ROWS, growth.shuffle, 7, between=True)
    x = t.op("subtract", x, t.op("max", x, t.ints(1), keepdim=True))
    x, array = growth.chain(t, x, array - array.max(1, keepdims=True), growth.shuffle, 7, True)
    module = t.module(t.op("cumsum", x, t.ints(1)))
    [result] = apc.compile(module).run({"input0": ROWS})
    np.testing.assert_array_equal(result, array.cumsum(1))


@pytest.mark.parametrize("between", [False, True])
def test_indices_stay_light_and_still_fuse(between):
    t = growth.Text()
    y, _ = growth.chain(t, t.input(None, 60), ROWS, growth.shuffle, 60, between)
    ops = list(derived(t.module(y)).walk())
    assert (
        max(weight((op.expression,)) for op in ops if isinstance(op, ap.LoadOp)) <= 2 * MAX_WEIGHT
    )
    assert sum(isinstance(op, ap.FusionOp) for op in ops) <= 20


@pytest.mark.parametrize("step", [growth.concat_halves, growth.resize])
def test_sizes_stay_short(step):
    t = growth.Text()
    y, _ = growth.chain(t, t.input(None, 60), ROWS, step, 12)
    module = derived(t.module(y))
    assert longest_size(module) < 1000
    again = parse_module(str(module))
    again.verify()
    assert str(again) == str(module)


def test_sizes_that_depend_on_data_stay_short():
    t = growth.Text()
    x = t.input(None, 60)
    mask = t.op("greater_than", x, t.op("full", rank=0, value=59.5), dtype="bool")
    kept = t.op("reshape", t.op("masked_select", x, mask, rank=1), t.ints(-1, 60))
    y, expected = growth.chain(t, kept, ROWS[1:], growth.concat_halves, 6)
    module = derived(t.module(y))
    assert longest_size(module) < 4000
    np.testing.assert_array_equal(apc.compile(module).run({"input0": ROWS})[0], expected)


def test_sizes_in_a_branch_stay_short():
    shapes = ShapeManager()
    long = total(shapes.fresh() for _ in range(30))
    short = shapes.within(Block()).shorten(long)
    assert shapes.definitions == {str(short): long}


def test_a_definition_never_divides_by_zero():
    shapes = ShapeManager()
    quotient = shapes.define(shapes.fresh() // shapes.fresh())
    definition = shapes.definitions[str(quotient)].python()
    assert value_of(definition, {"S0": 7, "S1": 2}) == 3
    assert value_of(definition, {"S0": 0, "S1": 0}) == 0


class Counter(Translator):
    ranges = Ranges()
    ops = 0

    def index_constant(self, value):
        return value

    def index_binary(self, kind, a, b):
        self.ops += 1
        return a

    def given(self, atom):
        return 0 if atom.kind == "symbol" else None


def test_a_broadcast_takes_a_few_ops_for_each_size():
    counter = Counter()
    counter.translate(broadcast(*(symbol(f"S{number}") for number in range(9))))
    assert counter.ops <= 2 * 9


def test_many_unknown_batches_are_right():
    count, t = 27, growth.Text()
    products, weights = growth.layers(t, [t.input(None, 4) for _ in range(count)])
    added = reduce(lambda a, b: t.op("add", a, b), products)
    largest = reduce(lambda a, b: t.op("maximum", a, b), products)
    model = apc.compile(t.module(added, largest, t.op("concat", products, t.ints(0))))
    rng = np.random.default_rng(0)
    some = rng.integers(0, 2, count)
    for batches in ([5] * count, [1] * count, 1 + 4 * some, some, [1] * (count - 1) + [3]):
        inputs = [rng.integers(-4, 5, (batch, 4)).astype(np.float32) for batch in batches]
        parts = [x @ w for x, w in zip(inputs, weights, strict=True)]
        expected = sum(parts), reduce(np.maximum, parts), np.concatenate(parts)
        results = model.run({f"input{number}": x for number, x in enumerate(inputs)})
        for result, wanted in zip(results, expected, strict=True):
            np.testing.assert_array_equal(result, wanted, strict=True)
    inputs[0] = np.zeros((2, 4), np.float32)
    with pytest.raises(apc.InputError, match="broadcast the sizes 2 and 3"):
        model.run({f"input{number}": x for number, x in enumerate(inputs)})


def test_a_concat_of_unknown_sizes_grows_linearly():
    def ops(count):
        t = growth.Text()
        parts = [t.input(None, 4) for _ in range(count)]
        return sum(1 for _ in derived(t.module(t.op("concat", parts, t.ints(0)))).walk())

    assert ops(100) < 2.3 * ops(50)
