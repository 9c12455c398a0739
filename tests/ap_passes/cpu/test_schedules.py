"""Each schedule at ragged sizes, with each processor's tiles, against the interpreter."""

import math

import numpy as np
import pytest

import apc
from ap_dialects import ap
from ap_dialects.expr import ceil_div, expr
from ap_passes.tracing.tensor import concat, elementwise
from graphs import EVERY_SCHEDULE, HOST, Graph, compile_module, run_guarded
from support import slow

every_processor = pytest.mark.parametrize(
    "processor",
    [p if p.name == HOST.name else slow(p) for p in EVERY_SCHEDULE],
    ids=lambda p: p.name,
)


def kernels(model):
    return [launch.kernel.rpartition("_")[0] for launch in model.interface.launches]


@every_processor
@pytest.mark.parametrize(("depth", "columns"), [(5, 3), (24, 58), (200, 333)])
def test_layer_with_two_results(processor, depth, columns):
    g = Graph()
    rows = g.size()
    y = g.matmul(g.input(rows, depth), g.weight(depth, columns, fan_in=depth)) + g.weight(columns)
    outputs = [y, y.apply(ap.TanhOp) * g.input(rows, 1) + g.input(rows, columns)]
    model = g.check(outputs, [0], [1], [2], [7], [49], [530], processor=processor)
    assert kernels(model) == ["matmul"]


@every_processor
@pytest.mark.parametrize("transposed", [False, True])
def test_product_of_two_inputs(processor, transposed):
    g = Graph()
    batch, m, k, n = (g.size() for _ in range(4))
    right = g.input(batch, n, k).move_axis(-1, -2) if transposed else g.input(batch, k, n)
    cases = (
        [1, 1, 1, 1],
        [2, 7, 0, 5],
        [3, 13, 21, 35],
        [1, 1, 70, 300],
        [2, 2, 133, 19],
        [1, 290, 9, 17],
    )
    model = g.check([g.matmul(g.input(batch, m, k), right)], *cases, processor=processor)
    assert kernels(model) == ["matmul"]


@every_processor
@pytest.mark.parametrize(
    ("kernel", "inputs", "outputs", "options"),
    [
        ("winograd", 20, 26, {"size": 3}),
        ("winograd", 64, 40, {"size": 3, "dilation": 3}),
        ("winograd", 32, 48, {"size": 5}),
        ("conv", 19, 33, {"size": 3, "stride": 2}),
        ("conv", 12, 18, {"size": 5, "groups": 3}),
        ("window", 27, 27, {"size": 3, "groups": 27}),
        ("window", 40, 40, {"size": 5, "stride": 2, "dilation": 2, "groups": 40}),
        ("window", 6, 6, {"size": 13, "groups": 6}),
    ],
)
def test_convolution(processor, kernel, inputs, outputs, options):
    g = Graph()
    y = g.conv(g.input(g.size(), g.size(), g.size(), inputs), outputs, **options)
    cases = [1, 1, 1], [0, 4, 4], [2, 7, 9], [1, 30, 53]
    model = g.check([(y + g.weight(outputs)).maximum(0)], *cases, processor=processor)
    assert kernels(model) == [kernel]


@pytest.mark.parametrize(
    ("window", "strides", "dilations"),
    [
        slow((9, 1), (1, 1), (1, 1)),
        ((9, 1), (2, 1), (1, 1)),
        slow((1, 7), (2, 1), (1, 3)),
        slow((7, 8), (1, 1), (1, 1)),
        ((6, 3), (2, 2), (1, 2)),
        slow((2, 3, 3), (2, 1, 1), (1, 1, 1)),
    ],
)
def test_winograd_on_long_strided_and_deep_filters(window, strides, dilations):
    g = Graph()
    x = g.input(2, *(g.size() for _ in window), 24)
    slides = [
        ap.Slide(*a, expr(a[0] // 2 * a[2])) for a in zip(window, strides, dilations, strict=True)
    ]
    sizes = tuple(ceil_div(n, stride) for n, stride in zip(x.shape[1:-1], strides, strict=True))
    filter = g.weight(*window, 24, 72, fan_in=24 * math.prod(window))
    y = g.tracer.emit(ap.ConvOp(x.value, filter.value, slides, sizes, 1))
    cases = [sizes[: len(window)] for sizes in ([1, 1, 1], [5, 14, 6], [23, 9, 3])]
    assert kernels(g.check([y.maximum(0)], *cases)) == ["winograd"]


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("groups", [1, slow(3), slow(6)])
def test_parallel_layers_become_one(stride, groups):
    g = Graph()
    x = g.input(g.size(), g.size(), 9, 6)
    branches = [
        g.conv(x, 6, size, stride, dilation, groups)
        for size, dilation in [(1, 1), (5, 1), (3, 2), (3, 1)]
    ]
    if groups == 1:
        rows, columns = branches[0].shape[1:3]
        sampled = x.view(
            lambda i: [i[0], i[1] * stride, i[2] * stride, i[3]], [x.shape[0], rows, columns, 6]
        )
        branches.append(g.matmul(sampled, g.weight(6, 6)))
    branches += [x] * (stride == 1)
    first, *rest = (branch * g.weight(6) + g.weight(6) for branch in branches)
    assert len(kernels(g.check([sum(rest, first)], [2, 7], [1, 1]))) == 1


def test_winograd_with_small_tiles_where_weights_outweigh_pixels():
    g = Graph()
    assert kernels(g.check([g.conv(g.input(1, 5, 7, 256), 256, 3)])) == ["winograd"]


@every_processor
def test_first_layer_reads_planes_in_place(processor):
    g = Graph()
    y = g.conv(g.input(g.size(), 3, g.size(), g.size()).move_axis(1, -1), 16, 3, stride=2)
    model = g.check([y], [1, 1, 1], [2, 9, 14], [1, 5, 331], processor=processor)
    assert kernels(model) == ["conv"]


@every_processor
def test_attention_with_a_mask_that_may_broadcast(processor):
    g = Graph()
    batch, queries, keys, mask_batch, mask_keys = (g.size() for _ in range(5))
    q, k, v = (g.input(batch, 3, length, 20) for length in (queries, keys, keys))
    scores = g.matmul(q, k.move_axis(-1, -2)) * 0.1 + g.input(mask_batch, 1, 1, mask_keys)
    weights = g.softmax(scores, [-1])
    values = v.broadcast_to((weights.shape[0], *v.shape[1:]))
    mixed = g.matmul(weights, values.with_shape([*weights.shape[:2], weights.shape[-1], 20]))
    cases = [1, 1, 1, 1, 1], [2, 5, 19, 2, 19], [2, 30, 70, 1, 70], [1, 7, 9, 3, 1], [2, 3, 4, 3, 4]
    assert kernels(g.check([mixed.transpose(0, 2, 1, 3)], *cases, processor=processor)) == [
        "attention"
    ]


@every_processor
@pytest.mark.parametrize("axes", [[2], [1], [0, 1], [1, 2]])
@pytest.mark.parametrize("last", [slow(5), slow(77), None])
def test_softmax_is_one_kernel(processor, axes, last):
    g = Graph()
    x = g.input(g.size(), g.size(), last or g.size())
    cases = [
        case[: len(g.shapes.minimum)] for case in ([1, 1, 1], [3, 9, 41], [2, 300, 8], [0, 2, 2])
    ]
    assert kernels(g.check([g.softmax(x, axes)], *cases, processor=processor)) == ["reduce"]


def test_a_long_sum_stays_accurate():
    g = Graph()
    model = compile_module(g.module([g.input(g.size()).reduce("add", [0])]))
    [total] = model.run({"x0": np.full(20_000_001, 0.1, np.float32)})
    assert total[0] == pytest.approx(20_000_001 * float(np.float32(0.1)), rel=2e-5)


@every_processor
def test_channel_shuffle_of_a_concat(processor):
    g = Graph()
    rows = g.size()
    joined = concat([g.input(rows, 58), g.input(rows, 58).maximum(0)], 1)
    shuffled = joined.reshape([rows, 2, 58]).transpose(0, 2, 1).reshape([rows, 116])
    assert kernels(g.check([shuffled], [1], [37], processor=processor)) == ["loop"]


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_no_kernel_hides_a_value_that_is_not_finite(bad):
    g = Graph()
    x = g.input(1, 9, 9, 16)
    slides = [ap.Slide(3, 2, 1, expr(1))] * 2
    pooled = g.tracer.emit(ap.WindowOp((x * x).value, "max", slides, (ceil_div(9, 2),) * 2))
    convolved = g.conv(x, 16, 3), g.conv(x, 8, 3, stride=2), g.conv(x, 16, 3, groups=16)
    others = pooled, (x * x).reduce("max", [3]), x.reduce("add", [1, 2]), (x * x).maximum(0)
    model = compile_module(g.module([*convolved, *others]))
    image = np.ones((1, 9, 9, 16), np.float32)
    image[0, 4, 4, 7] = bad
    for output in model.run({"x0": image}):
        assert not np.isfinite(output).all()


@pytest.mark.parametrize("dtype", ["uint8", slow("int8"), slow("int32"), "int64", "float64"])
def test_other_element_types(dtype):
    g = Graph()
    rows = g.size()
    x, y = g.input(rows, 19, dtype=dtype), g.input(19, dtype=dtype)
    outputs = [x * y - x, x.maximum(y), x < y, x.reduce("min", [1]), x.cast(np.dtype("float32"))]
    outputs.append(g.matmul(x, g.input(19, 11, dtype=dtype)))
    if dtype == "float64":
        outputs += [x.apply(kind) for kind in (ap.ExpOp, ap.ErfOp, ap.TanhOp, ap.SinOp, ap.RoundOp)]
    else:
        outputs.append(elementwise(ap.FloorDivOp, x, y | 1))
    g.check(outputs, [1], [10], tolerance=1e-12)


def test_bad_indices_and_divisors_are_errors_and_not_crashes():
    g = Graph()
    positions = g.input(g.size(), dtype="int64")
    rows, quotients = (
        g.weight(4, 9).take(positions, 0),
        elementwise(ap.FloorDivOp, -(2**63), positions - 2),
    )
    model = compile_module(g.module([rows, quotients]))
    for values, cause in (([0, 4], "out of range"), ([-(2**62)], "out of range"), ([2], "by zero")):
        with pytest.raises(apc.InputError, match=cause):
            run_guarded(model, [np.array(values)])
    assert run_guarded(model, [np.array([1, 0])])[1].tolist() == [-(2**63), 2**62]
