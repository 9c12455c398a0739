"""Products, convolutions and attention. Inputs and weights are small multiples of 1/4, which every
precision holds exactly, so the tensor cores are held to the tolerance of float32."""

from collections import Counter

import numpy as np
import pytest

from ap_dialects import ap
from ap_dialects.expr import expr
from ap_dialects.tensors import named_dtype
from ap_passes.gpu import gemm
from ap_passes.gpu.warps import PRECISIONS
from ap_passes.tracing.tensor import concat
from gpu.checking import ARCHITECTURES, assert_assembles, check, kinds, scheduled
from gpu.simulator import simulate
from graphs import Graph
from support import slow, slow_after

every_precision = pytest.mark.parametrize("precision", PRECISIONS)
every_unit = pytest.mark.parametrize("precision", ["float32", slow("tf32"), "float16"])
FLOAT32 = np.dtype("float32")
ROUNDING = {"float32": 2e-5, "tf32": 2**-10, "float16": 2**-10, "bfloat16": 2**-7}
"""For what is not exact: a half result, and the weights of attention."""


class ExactGraph(Graph):
    def weight(self, *shape, fan_in=1):
        return self.tracer.constant(self.rng.integers(-8, 9, [*map(int, shape)]).astype("f") / 4)


@pytest.fixture
def few_blocks(monkeypatch):
    """So that small products reach the large tiles."""
    monkeypatch.setattr(gemm, "ENOUGH_BLOCKS", 3)


@every_precision
@pytest.mark.parametrize(("depth", "columns"), [(5, 3), slow(72, 58), (300, 120)])
def test_layer_with_two_results(few_blocks, precision, depth, columns):
    g = ExactGraph()
    rows = g.size()
    y = g.matmul(g.input(rows, depth), g.weight(depth, columns)) + g.weight(columns)
    outputs = [y, y.apply(ap.TanhOp) * g.input(rows, 1) + g.input(rows, columns)]
    _, ran = check(g, outputs, [0], [1], [67], [259], precision=precision)
    assert list(map(kinds, ran)) == [[], ["matmul"], ["matmul"], ["matmul"]]
    if depth == 300:
        assert len({name for [name] in ran[1:]}) == (2 if precision == "float32" else 3)


@every_unit
@pytest.mark.parametrize("turned", slow_after(1, [(0, 1), (), (0,), (1,)]))
def test_product_of_two_inputs(few_blocks, precision, turned):
    g = Graph()
    batch, m, k, n = (g.size() for _ in range(4))
    left, right = (
        g.input(batch, b, a).move_axis(-1, -2) if i in turned else g.input(batch, a, b)
        for i, (a, b) in enumerate([(m, k), (k, n)])
    )
    cases = (
        [1, 1, 1, 1],
        [2, 7, 0, 5],
        [1, 13, 133, 35],
        [1, 8, 72, 24],
        [3, 12, 76, 20],
        [3, 9, 70, 3],
    )
    check(g, [g.matmul(left, right)], *cases, precision=precision)


@pytest.mark.parametrize("half", [slow("float16"), "bfloat16"])
@pytest.mark.parametrize("turned", [False, True])
def test_half_operands_are_copied_straight_to_the_tensor_cores(few_blocks, half, turned):
    g = Graph()
    left, right = g.input(g.size(), 264, dtype=half), g.input(264, 136, dtype=half)
    right = g.input(136, 264, dtype=half).move_axis(0, 1) if turned else right
    y = (g.matmul(left, right).cast(FLOAT32) + g.weight(136)).maximum(0).cast(named_dtype(half))
    kernels, _ = check(g, [y], [1], [150], tolerance=ROUNDING[half])
    ptx = assert_assembles(kernels)
    assert "cp.async.cg" in ptx and "mma.sync.aligned.m16n8k16" in ptx
    assert ("ldmatrix.sync.aligned.m8n8.x4.trans" in ptx) != turned


@pytest.mark.parametrize("dtype", [slow("float32"), "float16"])
def test_large_tiles_have_no_bank_conflicts_and_no_spills(few_blocks, dtype):
    for precision in ("float32", "tf32") if dtype == "float32" else ("float32",):
        g, counts = Graph(), Counter()
        y = g.matmul(g.input(300, 512, dtype=dtype), g.input(512, 128, dtype=dtype))
        kernels, _ = check(
            g, [y.cast(FLOAT32)], precision=precision, tolerance=2**-10, counts=counts
        )
        assert counts["shared"] and not counts["conflicts"]
        assert_assembles(kernels, ARCHITECTURES)


def test_blocks_in_bands_cover_a_wide_product():
    g = Graph()
    check(g, [g.matmul(g.input(g.size(), 3), g.input(3, 1100))], [1], [1200])


@every_unit
def test_computed_operands_and_a_transposed_result(precision):
    g = ExactGraph()
    batch, rows = g.size(), g.size()
    left = concat([g.input(batch, rows, 22) * g.input(batch, 1, 22), g.input(batch, rows, 150)], 2)
    y = g.matmul(left, g.input(172, 40).maximum(0)).move_axis(1, 2)
    _, ran = check(g, [y], [1, 1], [3, 23], precision=precision)
    assert kinds(ran[1]) == ["matmul"]


def test_an_operand_that_is_computed_element_by_element_does_not_spill():
    g = Graph()
    depth = g.size()
    left = concat([g.input(3, 3, 19, depth), g.input(3, 1, 19, depth) * 0.5], 1)
    y = g.matmul(left + g.input(3, 1, 19, depth), g.input(depth, 1))
    assert_assembles(check(g, [y], [37], precision="bfloat16")[0])


@pytest.mark.parametrize(("precision", "bits"), [("tf32", 11), ("float16", 11), ("bfloat16", 8)])
def test_a_precision_rounds_operands_to_the_nearest_and_not_the_sums(precision, bits):
    g = Graph()
    module = g.module([g.matmul(g.input(2, 64), g.tracer.constant(np.ones((64, 1), np.float32)))])
    x = np.zeros((2, 64), np.float32)
    x[0, 0], x[1] = 1 + 1.5 * 2.0**-bits, [2048, *[2**-10] * 63]
    [y] = simulate(scheduled(module, precision=precision), [x])
    assert y[:, 0].tolist() == [1 + 2 * 2.0**-bits, 2048 + 63 * 2**-10]
    assert simulate(scheduled(module), [x])[0][0, 0] == x[0, 0]


@every_unit
@pytest.mark.parametrize(
    ("inputs", "outputs", "options"),
    [
        slow(32, 72, {"size": 3}),
        (19, 33, {"size": 3, "stride": 2, "dilation": 2}),
        (12, 18, {"size": 5, "groups": 3}),
    ],
)
def test_convolution(few_blocks, precision, inputs, outputs, options):
    g = ExactGraph()
    y = g.conv(g.input(g.size(), g.size(), g.size(), inputs), outputs, **options)
    cases = [1, 1, 1], [0, 4, 4], [2, 7, 11]
    _, ran = check(g, [(y + g.weight(outputs)).maximum(0)], *cases, precision=precision)
    assert kinds(ran[-1]) == ["conv"]


@every_unit
def test_first_and_last_layers_use_planes_in_place(precision):
    g = ExactGraph()
    y = g.conv(g.input(g.size(), 3, g.size(), g.size()).move_axis(1, -1), 16, 3, stride=2)
    _, ran = check(g, [y.move_axis(-1, 1)], [1, 1, 1], [2, 19, 14], precision=precision)
    assert kinds(ran[-1]) == ["conv"]


@every_unit
def test_convolution_of_a_concat_with_a_filter_that_is_an_input(precision):
    g = Graph()
    length = g.size()
    x = concat([g.input(2, length, 6), g.input(2, length, 10)], 2)
    slides = [ap.Slide(3, 1, 1, expr(2))]
    y = g.tracer.emit(ap.ConvOp(x.value, g.input(3, 8, 12).value, slides, (length + 2,), 2))
    check(g, [y], [0], [1], [45], precision=precision)


def attend(g, head, normalise, dtype="float32"):
    batch, queries, keys, mask_batch = (g.size() for _ in range(4))
    q, k, v = (g.input(batch, 2, length, head, dtype=dtype) for length in (queries, keys, keys))
    scores = g.matmul(q, k.move_axis(-1, -2)).cast(FLOAT32) * 0.125
    weights = normalise(scores + g.input(mask_batch, 1, 1, keys)).cast(v.dtype)
    values = v.broadcast_to((weights.shape[0], *v.shape[1:]))
    return g.matmul(weights, values).transpose(0, 2, 1, 3)


ATTENTION_CASES = [1, 1, 1, 1], [2, 5, 19, 2], [1, 70, 133, 1], [1, 7, 64, 2], [1, 3, 0, 1]


@pytest.mark.parametrize(
    ("head", "precision"),
    [
        *((20, p) for p in PRECISIONS),
        slow(64, "float16"),
        slow(80, "float32"),
        slow(128, "float16"),
        (15, "tf32"),
    ],
)
def test_attention_is_one_kernel(head, precision):
    g = Graph()
    y = attend(g, head, lambda scores: g.softmax(scores, [-1]))
    _, ran = check(g, [y], *ATTENTION_CASES, precision=precision, tolerance=ROUNDING[precision])
    assert list(map(kinds, ran)) == [["attention"]] * len(ran)


def test_attention_in_half_precision():
    g = Graph()
    y = attend(g, 64, lambda scores: g.softmax(scores, [-1]) * 0.5, "float16")
    kernels, ran = check(g, [y], *ATTENTION_CASES, tolerance=2**-8)
    assert kinds(ran[2]) == ["attention"]
    assert "cp.async.cg" in assert_assembles(kernels)


@pytest.mark.parametrize(("keys", "precision"), [(200, "float16"), (203, "float32")])
def test_attention_with_whole_tiles_and_whole_rows_masked(keys, precision):
    g = Graph()
    q, k, v, mask = *(g.input(2, n, 8) for n in (3, keys, keys)), g.input(3, keys)
    module = g.module([g.matmul(g.softmax(g.matmul(q, k.move_axis(1, 2)) + mask, [2]), v)])
    *tensors, mask = g.feed([])
    mask[...], mask[0, 150], mask[1, 3] = -np.inf, 0, 0
    ran = []
    [y] = simulate(scheduled(module, precision=precision), [*tensors, mask], ran)
    assert kinds(ran) == ["attention"]
    np.testing.assert_allclose(y[:, :2], tensors[2][:, [150, 3]], 1e-6)
    uniform = tensors[2].mean(axis=1) if keys % 8 == 0 else np.nan
    np.testing.assert_allclose(y[:, 2], uniform, 1e-6)


@pytest.mark.parametrize(
    ("head", "is_softmax", "precision"), [slow(132, True, "float16"), (12, False, "float32")]
)
def test_other_attention_goes_through_memory(head, is_softmax, precision):
    def normalise(x):
        return g.softmax(x, [-1]) if is_softmax else x / ((x * x).reduce("add", [-1]) + 1)

    g = Graph()
    y, tolerance = attend(g, head, normalise), ROUNDING[precision]
    _, ran = check(g, [y], *ATTENTION_CASES, precision=precision, tolerance=tolerance)
    assert kinds(ran[2]) == ["matmul", "reduce", "matmul"]
