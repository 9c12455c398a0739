"""The kernels of sort, search, scan and scatter, at the sizes where they change their method."""

import numpy as np
import pytest

import apc
from ap_dialects import ap
from ap_dialects.expr import minimum
from ap_dialects.expr.indexing import replaced
from ap_dialects.interpreter import interpret
from graphs import EVERY_SCHEDULE, HOST, Graph, compile_module, run_guarded
from support import slow


def kernels(model):
    return [launch.kernel.rpartition("_")[0] for launch in model.interface.launches]


def awkward_rows(rng, length, dtype):
    """Random, rising, falling, constant, and full of ties between extreme values."""
    if dtype.kind == "f":
        values = (rng.standard_normal(length) * 10 ** rng.uniform(-3, 3, length)).astype(dtype)
        extremes = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-45, -1]
    else:
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        values, extremes = rng.integers(low, high, length, dtype), [low, high, low + 1, 0]
    extremes = np.array(extremes, dtype)
    constant = [np.full(length, value) for value in extremes[:2]]
    ordered = np.sort(values)
    return np.stack([values, ordered, ordered[::-1], *constant, rng.choice(extremes, length)])


@pytest.mark.parametrize(
    ("dtype", "descending", "processor"),
    [
        ("float32", True, HOST),
        ("float64", False, HOST),
        *map(slow, ("float32", "int64", "int32", "uint8"), (False, True) * 2, EVERY_SCHEDULE),
    ],
)
def test_sort(dtype, descending, processor):
    g = Graph()
    x, limit = g.input(6, g.size(), dtype=dtype), g.input(g.size())
    module = g.module([x.argsort(1, descending, minimum(x.shape[1], limit.shape[0]))])
    model = compile_module(module.clone(), processor)
    for length in (0, 1, 31, 32, 33, 128, 129, 1024, 1025, 5000):
        rows = awkward_rows(g.rng, length, x.dtype)
        for count in (0, 1, 5, 48, 300, length):
            feed = [rows, np.zeros(count, "float32")]
            np.testing.assert_array_equal(run_guarded(model, feed)[0], interpret(module, feed)[0])


def test_sort_keeps_ties_in_order_and_takes_nan_for_the_greatest():
    g = Graph()
    x = g.input(6)
    module, feed = g.module([x.argsort(0), x.argsort(0, True, 5)]), [0.0, np.nan, 2, -0.0, 2, -1]
    rising, falling = interpret(module, [np.array(feed, "float32")])
    assert (rising.tolist(), falling.tolist()) == ([5, 0, 3, 2, 4, 1], [1, 2, 4, 0, 3])


def test_sort_takes_in_the_ops_around_it():
    g = Graph()
    order = (g.input(g.size(), 3, 50) * 2).merge_axes(1, 3).argsort(1, True, 20)
    outputs = [order.cast(np.dtype("int32")), (order * 3).transpose(1, 0)]
    assert kernels(g.check(outputs, [0], [1], [70])) == ["sort"]


@pytest.mark.parametrize(("dtype", "side"), [("float32", "left"), ("int64", "right")])
def test_search(dtype, side):
    g = Graph()
    bounds, keys = (g.input(2, g.size(), dtype=dtype) for _ in range(2))
    found = bounds.tracer.emit(ap.SearchOp(bounds.flip(1).value, (keys + 1).value, side == "right"))
    model = compile_module(g.module([found * 2]))
    assert kernels(model) == ["search"]
    for length, count in (0, 3), (1, 17), (5, 0), (64, 256), (1000, 300):
        rows = np.sort(g.rng.integers(-99, 99, (2, length))).astype(dtype)
        values = g.rng.integers(-110, 110, (2, count)).astype(dtype)
        expected = [2 * np.searchsorted(*pair, side) for pair in zip(rows, values + 1, strict=True)]
        [result] = run_guarded(model, [rows[:, ::-1].copy(), values])
        np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize("axis", [slow(0), 1])
@pytest.mark.parametrize(
    ("accumulation", "dtype"),
    [("add", "float32"), ("mul", "int64"), ("max", "int8"), ("logaddexp", "float64")],
)
def test_scan(accumulation, dtype, axis):
    g = Graph()
    x = g.input(g.size(), g.size(), dtype=dtype)
    cases = [0, 3], [3, 0], [1, 1], [5, 150], [67, 9]
    assert kernels(g.check([(x + 1).scan(accumulation, axis) * x], *cases)) == ["scan"]


@pytest.mark.parametrize("axis", [slow(0), 1, slow(2)])
@pytest.mark.parametrize(
    ("update", "dtype"), [("replace", "bool"), ("add", "float32"), ("mul", "int32")]
)
def test_scatter(update, dtype, axis):
    """There are few different positions, so most are repeated. A short axis makes them fail."""
    g = Graph()
    base, positions = g.input(g.size(), 9, g.size(), dtype=dtype), g.input(g.size(), dtype="int64")
    updates = g.input(*replaced(base.shape, axis, positions.shape[0]), dtype=dtype)
    cases = [9, 9, 0], [9, 11, 1], [10, 300, 40], [2, 2, 30]
    model = g.check([base.scatter(abs(positions), updates, axis, update)], *cases)
    assert kernels(model) == ["loop", "scatter"]


@pytest.mark.parametrize("position", [-1, 4, 2**40])
def test_scatter_out_of_range(position):
    g = Graph()
    base, positions = g.input(4), g.input(1, dtype="int64")
    model = compile_module(g.module([base.scatter(positions, base.part(0, 0, 1), 0)]))
    with pytest.raises(apc.InputError, match="out of range"):
        run_guarded(model, [np.zeros(4, "float32"), np.array([position])])
