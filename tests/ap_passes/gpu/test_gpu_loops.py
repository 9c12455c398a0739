"""Elementwise kernels, windows and the GPU's own functions."""

import numpy as np
import pytest

import apc
from ap_dialects import ap
from ap_dialects.errors import Unsupported
from ap_dialects.expr import ceil_div, expr
from ap_dialects.interpreter import interpret
from ap_dialects.target import CUDA
from ap_passes.gpu.kernel import schedules
from ap_passes.tracing.tensor import concat, elementwise
from gpu.checking import assert_assembles, check, kinds, ptx_of, scheduled
from gpu.simulator import simulate
from graphs import Graph


def test_vectors_where_sizes_allow_and_single_elements_where_not():
    g = Graph()
    rows, columns = g.size(), g.size()
    y = (g.input(rows, columns) * g.input(rows, 1) + g.input(columns)).maximum(0)
    kernels, ran = check(g, [y], [3, 8], [70, 52], [70, 53], [1, 1], [0, 4], [4, 0])
    assert ran == [["loop_0"], ["loop_0"], ["loop_1"], ["loop_1"], [], []]
    wide, narrow = assert_assembles(kernels).split(".entry")[1:]
    assert "ld.global.nc.v4" in wide and "st.global.v4" in wide
    assert ".v4" not in narrow


def test_a_broadcast_that_may_happen():
    g = Graph()
    y = g.input(g.size(), g.size()) + g.input(g.size(), g.size())
    check(g, [y], [5, 8, 5, 8], [5, 8, 1, 1], [5, 1, 1, 12], [1, 7, 3, 7], [2, 3, 2, 4])


def test_transpose():
    g = Graph()
    n, h, w = g.size(), g.size(), g.size()
    y = g.input(n, h, w).move_axis(-1, -2) + g.input(n, w, h)
    check(g, [y], [1, 1, 1], [2, 36, 70], [3, 33, 5])


@pytest.mark.parametrize("channels", [58, 16, 5])
def test_concats_shuffles_and_slices(channels):
    g = Graph()
    rows = g.size()
    joined = concat([g.input(rows, channels), g.input(rows, channels).maximum(0)], 1)
    shuffled = joined.reshape([rows, 2, channels]).transpose(0, 2, 1).reshape([rows, 2 * channels])
    longer = concat([g.input(rows, g.size()), joined], 1)
    kernels, _ = check(g, [shuffled, longer * 2], [1, 4], [37, 3], [5, 2], [2, 0])
    assert_assembles(kernels)


def test_bad_indices_and_divisors_are_errors_and_not_crashes():
    g = Graph()
    positions = g.input(g.size(), dtype="int64")
    rows = g.weight(4, 12).take(positions, 0)
    module = g.module([rows, elementwise(ap.FloorDivOp, -(2**63), positions - 2)])
    kernels = scheduled(module)
    for values, cause in (([0, 4], "out of range"), ([-(2**62)], "out of range"), ([2], "by zero")):
        with pytest.raises(apc.InputError, match=cause):
            simulate(kernels, [np.array(values)])
    feed = [np.array([1, 0, 3, 1])]
    for result, wanted in zip(simulate(kernels, feed), interpret(module, feed), strict=True):
        np.testing.assert_array_equal(result, wanted)


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int32", "int64", "float64"])
def test_other_element_types(dtype):
    g = Graph()
    rows = g.size()
    x, y = g.input(rows, 76, dtype=dtype), g.input(76, dtype=dtype)
    outputs = [x * y - x, x.maximum(y), x < y, x.reduce("min", [1]), x.reduce("add", [0])]
    outputs += [x.cast(np.dtype("float32")), g.matmul(x, g.input(76, 11, dtype=dtype))]
    kernels, _ = check(g, outputs, [1], [70], tolerance=1e-12)
    assert_assembles(kernels)


@pytest.mark.parametrize(
    ("channels", "options"),
    [
        (24, {"size": 3}),
        (27, {"size": 3, "stride": 2}),
        (10, {"size": 5, "stride": 2, "dilation": 2}),
        (4, {"size": 13}),
    ],
)
def test_depthwise_convolution(channels, options):
    g = Graph()
    y = g.conv(
        g.input(g.size(), g.size(), g.size(), channels), channels, groups=channels, **options
    )
    _, ran = check(g, [(y + g.weight(channels)).maximum(0)], [1, 1, 1], [0, 4, 4], [2, 9, 23])
    assert kinds(ran[-1]) == ["window"]


@pytest.mark.parametrize("combiner", ["max", "add"])
def test_pooling(combiner):
    g = Graph()
    x = g.input(2, g.size(), g.size(), g.size())
    sizes = tuple(ceil_div(size, 2) for size in x.shape[1:3])
    pooled = g.tracer.emit(ap.WindowOp(x.value, combiner, [ap.Slide(3, 2, 1, expr(1))] * 2, sizes))
    check(g, [pooled], [1, 1, 1], [7, 18, 5])


SPECIAL = [0.0, -0.0, 1, -1, 2, -3, 0.5, -0.5, np.inf, -np.inf, np.nan]


@pytest.mark.parametrize(("dtype", "error"), [("float32", 5e-7), ("float64", 3e-15)])
def test_functions(dtype, error):
    g = Graph()
    x = g.input(g.size(), dtype=dtype)
    kinds = ap.ExpOp, ap.LogOp, ap.Log2Op, ap.Log10Op, ap.TanhOp, ap.ErfOp, ap.SinOp, ap.CosOp
    module = g.module([x.apply(kind) for kind in kinds])
    sizes = np.concatenate([np.geomspace(1e-30, 1e14, 3000), np.linspace(0, 90, 3000)])
    values = np.concatenate([sizes, -sizes, SPECIAL]).astype(dtype)
    exact, kernels = interpret(module, [values]), scheduled(module)
    for kind, result, wanted in zip(kinds, simulate(kernels, [values]), exact, strict=True):
        # The exponential is that of an argument which is off in its last place.
        limit = error * np.maximum(np.abs(values) / 4, 1) if kind is ap.ExpOp else error
        close = np.isclose(result, wanted, np.nan_to_num(limit, posinf=0), 2e-38, equal_nan=True)
        assert close.all(), (kind.name, values[~close], result[~close], wanted[~close])
    assert_assembles(kernels)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_remainders_and_whole_logarithms_are_exact(dtype):
    g = Graph()
    size = g.size()
    x, y = g.input(size, dtype=dtype), g.input(size, dtype=dtype)
    outputs = [elementwise(kind, x, y) for kind in (ap.FmodOp, ap.FmaxOp)]
    outputs += [x.apply(kind).apply(ap.FloorOp) for kind in (ap.Log2Op, ap.Log10Op)]
    module, info = g.module(outputs), np.finfo(dtype)
    extremes = [info.max**0.9, info.tiny**0.9]  # the simulator's fma is inexact at the very ends
    values = [*SPECIAL, *10.0 ** np.arange(-9, 19), 2**20 - 1, *extremes]
    inputs = [grid.ravel().astype(dtype) for grid in np.meshgrid(values, values)]
    results = simulate(scheduled(module), inputs)
    for result, wanted in zip(results, interpret(module, inputs), strict=True):
        np.testing.assert_array_equal(result, wanted)


def test_only_a_sigmoid_divides_approximately():
    g = Graph()
    x = g.input(12)
    kernels, _ = check(g, [x / (1 + (x * -60).apply(ap.ExpOp)), x / (x.apply(ap.ExpOp) - 1)])
    sigmoid, other = ptx_of(kernels).split(".entry")[1:]
    assert "rcp.approx" in sigmoid and "div.rn" not in sigmoid
    assert "div.rn" in other and "rcp.approx" not in other


@pytest.mark.parametrize(("dtype", "error"), [("float32", 1.2e-7), ("float64", 1e-13)])
def test_power(dtype, error):
    g = Graph()
    module = g.module(
        [elementwise(ap.PowOp, g.input(41, 1, dtype=dtype), g.input(41, dtype=dtype))]
    )
    values = np.array([*SPECIAL, *np.linspace(-17.3, 29, 30)], dtype)
    feed = [values[:, None], values]
    np.testing.assert_allclose(
        simulate(scheduled(module), feed), interpret(module, feed), error, 1e-44
    )


def test_a_kernel_with_too_much_shared_memory_is_refused(own_registrations):
    @schedules(None)
    def greedy(site, _):
        for k in site.kernels("greedy", 32):
            k.shared(CUDA.cache_bytes + 1, np.dtype("int8"))

    g = Graph()
    with pytest.raises(Unsupported, match="greedy needs 98432 bytes of shared memory"):
        scheduled(g.module([g.input(4) + 1]))
