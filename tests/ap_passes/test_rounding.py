"""Rewrites and fast algorithms keep the digits, the zeros and the windows that a program has."""

import numpy as np
import pytest

from ap_dialects import ap
from ap_dialects.expr import ceil_div, expr
from ap_dialects.interpreter import interpret
from ap_passes.support.exactness import looks_trained
from bounds import assert_within, bounds_of
from graphs import EVERY_SCHEDULE, HOST, Graph, compile_module, run_guarded
from support import assert_same, slow

RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.standard_normal(shape, np.float32)


def run(g, outputs, *feed):
    """The compiled results, and the interpreter's."""
    module = g.module(outputs)
    expected = interpret(module, feed)
    return run_guarded(compile_module(module), feed), expected


def convolve(g, x, weights, strides=(1, 1), dilations=(1, 1)):
    columns = zip(weights.shape[:-2], strides, dilations, strict=True)
    slides = [ap.Slide(size, step, gap, expr(size // 2 * gap)) for size, step, gap in columns]
    sizes = tuple(ceil_div(n, step) for n, step in zip(x.shape[1:-1], strides, strict=True))
    filter = g.tracer.constant(np.float32(weights))
    return g.tracer.emit(ap.ConvOp(x.value, filter.value, slides, sizes, 1))


def uses_winograd(model):
    return any(launch.kernel.startswith("winograd") for launch in model.interface.launches)


@pytest.mark.parametrize(
    ("window", "strides", "dilations", "processor"),
    [
        ((3, 3), (1, 1), (1, 1), HOST),
        *(slow((3, 3), (1, 1), (1, 1), p) for p in EVERY_SCHEDULE if p.name != HOST.name),
        slow((1, 3), (1, 1), (1, 2), HOST),
        slow((5, 5), (1, 1), (1, 1), HOST),
        ((9, 1), (2, 1), (1, 1), HOST),
        slow((7, 8), (1, 2), (2, 1), HOST),
        slow((2, 3, 3), (1, 1, 1), (1, 1, 1), HOST),
    ],
    ids=lambda value: getattr(value, "name", str(value)),
)
def test_winograd_keeps_each_input_within_its_windows(window, strides, dilations, processor):
    g = Graph()
    x = g.input(2, *(g.size() for _ in window), 24)
    module = g.module([convolve(g, x, normal(*window, 24, 74) / 16, strides, dilations)])
    model = compile_module(module.clone(), processor)
    assert uses_winograd(model)
    for size, value in enumerate([1e3, 1e5, 1e9, -3.4e38, np.nan, np.inf, 0], 13):
        for place in np.s_[1, ..., 6, 7, 3], np.s_[0, ..., 5:, 9:, :]:
            image = normal(2, *(3, size, 17)[-len(window) :], 24)
            image[place] = value
            [result] = run_guarded(model, [image])
            assert_within(result, *bounds_of(module, [image]), f"{value} at {place}")


@pytest.mark.parametrize("outputs", [1, 17])
def test_winograd_guards_a_lone_output(outputs):
    g = Graph()
    module = g.module([convolve(g, g.input(1, g.size(), 30, 64), normal(3, 3, 64, outputs) / 24)])
    model = compile_module(module.clone())
    assert uses_winograd(model)
    image = normal(1, 30, 30, 64)
    image[0, 5, 6, 7] = 1e6
    image[0, 14:, 17:] = 0
    assert_within(*model.run({"x0": image}), *bounds_of(module, [image]))


def test_winograd_weighs_channels_as_the_filter_does():
    """A channel in large units must not hide another's outlier, nor a blank region."""
    weights = normal(3, 3, 16, 24) / 12
    weights[:, :, 0] *= 1e-7
    weights[:, :, 1] = 0
    image = normal(1, 12, 12, 16)
    image[..., :2] *= 1e7
    image[0, 2, 2, 5] = 1e7
    image[0, 6:, 6:, np.arange(16) != 1] = 0
    g = Graph()
    module = g.module([convolve(g, g.input(1, g.size(), 12, 16), weights)])
    [expected] = interpret(module, [image])
    model = compile_module(module)
    [result] = model.run({"x0": image})
    assert uses_winograd(model)
    assert_same([result[0, 0]], [expected[0, 0]])
    assert not result[0, 7:, 7:].any()


def test_masked_and_block_diagonal_filters_read_only_what_they_name():
    causal = normal(3, 3, 16, 16)
    causal[2] = 0
    blocks = normal(3, 3, 16, 16) * np.kron(np.eye(2), np.ones((8, 8)))
    future, mixed = normal(2, 1, 12, 12, 16)
    future[:, 5:] = 1e9
    mixed[..., :8] *= 1e9
    mixed[0, 1, 1, 8:] = 1e9
    g = Graph()
    outputs = [convolve(g, g.input(1, 12, 12, 16), weights) for weights in (causal, blocks)]
    results, expected = run(g, outputs, future, mixed)
    assert_same([results[0][0, :5]], [expected[0][0, :5]])
    assert_same([results[1][0, 3, ..., 8:]], [expected[1][0, 3, ..., 8:]])


def test_equal_windows_stay_equal_where_they_are_compared():
    weights = normal(3, 3, 16, 24) / 12
    g = Graph()
    before, after, flat = (convolve(g, g.input(1, g.size(), 20, 16), weights) for _ in range(3))
    slides = [ap.Slide(3, 1, 1, expr(1))] * 2
    nearby = g.tracer.emit(ap.WindowOp(flat.value, "max", slides, flat.shape[1:3]))
    image = normal(1, 20, 20, 16)
    changed = image.copy()
    changed[0, 9, 9] += 1
    plain = np.broadcast_to(normal(16), image.shape).copy()
    outputs = [abs(after - before) > 0, flat.equals(nearby)]
    (differs, is_peak), _ = run(g, outputs, image, changed, plain)
    assert differs.sum() == 9 * 24
    assert is_peak[0, 2:-2, 2:-2].all()


def test_counts_and_differences_are_exact():
    ones = np.ones((3, 3, 16, 16))
    beside_trained = normal(3, 3, 16, 16)
    beside_trained[..., 5] = 1
    integers = RNG.integers(-127, 128, (3, 3, 16, 16))
    g = Graph()
    x = g.input(1, g.size(), 20, 16)
    outputs = [
        convolve(g, x, ones) / 144,
        convolve(g, x * 49, integers) / 49,
        convolve(g, x, beside_trained).at(3, 5),
        g.matmul(x, g.tracer.constant(np.ones((16, 4), np.float32))).reduce("add", [1]) / 41,
        convolve(g, x, ones) / 3 + convolve(g, x, -ones) / 3,
    ]
    mask = np.ones((1, 41, 20, 16), np.float32)
    mask[:, 9:14, 6:12] = 0
    for result, wanted in zip(*run(g, outputs, mask), strict=True):
        np.testing.assert_array_equal(result, wanted)


def test_a_large_mean_is_subtracted_before_the_product():
    g = Graph()
    end, start = g.input(4, 64), g.input(4, 64)
    centred = [(end - 8_640_000) * 0.5, (end - start) - 8_640_000, start / 49 - 1000]
    outputs = [g.matmul(x, g.weight(64, 8)) for x in centred]
    starts = (np.round(normal(4, 64)) + 1000) * 49
    assert_same(*run(g, outputs, starts + 8_640_000 + np.round(normal(4, 64)), starts))


def test_adding_and_subtracting_a_large_number_rounds():
    g = Graph()
    x = g.input(64, 16)

    def layer():
        return g.matmul(x, g.weight(16, 8))

    outputs = [
        (layer() + 12582912) - 12582912,
        (layer() * 4 + 0.3 + 12582912) - 12582912,
        g.matmul((layer() + 12582912) - 12582912, g.weight(8, 2)),
        (layer() * 1e-5 + 768) - 768,
    ]
    assert_same(*run(g, outputs, normal(64, 16)))


def test_elementwise_arithmetic_rounds_after_each_op():
    g = Graph()
    x, y = g.input(g.size()), g.input(g.size())
    outputs = [x * 0.1 + 12582912, x * x + y * y * -1, x / 49, x / 41 * 41, 1 / (x * -1 + 0)]
    values = np.arange(-500, 4000, dtype=np.float32)
    for result, wanted in zip(*run(g, outputs, values, values * np.float32(1.1)), strict=True):
        np.testing.assert_array_equal(result, wanted)


def test_a_saturated_or_masked_layer_is_divided_exactly():
    g = Graph()
    y = g.matmul(g.input(9, 16), g.weight(16, 8))
    outputs = [(y * y + 50).minimum(41) / 41, (y * 0 + 41) / 41, (y > 1e9).where(y, 41) / 41]
    results, _ = run(g, outputs, normal(9, 16))
    assert all((result == 1).all() for result in results)


def test_scales_that_would_leave_the_range_of_weights_stay():
    g = Graph()
    x = g.input(4, 16)
    uneven = g.tracer.constant(np.float32([1e-42] * 8 + [1e-38] * 7 + [0]))
    outputs = [g.matmul(x * uneven, g.weight(16, 8)), g.matmul(x, g.weight(16, 8)) * 1e-42]
    assert_same(*run(g, outputs, normal(4, 16) * np.float32(1e36)))


@pytest.mark.parametrize(
    ("weights", "is_trained"),
    [
        (normal(3, 3, 8, 8), True),
        (normal(1, 20000), True),
        (normal(200, 8).astype(np.float16).astype(np.float32), True),
        (normal(64, 8) * np.float32([1, 1, 1, 0, 1e-42, 1, 1, 1]), True),
        (np.round(normal(64, 8) * 40) * np.float32(0.012345678), True),
        (np.round(normal(64, 8) * 40), False),
        (np.float32([[1e6], [1000], [1]]), False),
        (np.float32([[0.299], [0.587], [0.114]]), False),
        (np.full((49, 8), 1 / 49, np.float32), False),
        (np.float32(2.0 ** np.arange(20))[:, None], False),
        (np.eye(40, dtype=np.float32) * np.float32(0.1), False),
        (np.float32([[3, 5, 0, 7]]), False),
        (normal(8, 8) * np.float32([1] * 7 + [np.inf]), False),
        (normal(8, 8) * np.float32(1e-20), False),
        (np.zeros((8, 8), np.float32), False),
    ],
)
def test_which_weights_look_trained(weights, is_trained):
    assert looks_trained(weights) == is_trained


def test_the_bounds_see_a_leak_a_lost_digit_and_a_flipped_comparison():
    g = Graph()
    x = g.input(1, 8, 8, 8)
    y = g.conv(x, 8, 3)
    module = g.module([y, g.softmax(x.reshape([512]), [0]), x / 49 < 1, y.equals(0)])
    image = normal(1, 8, 8, 8)
    image[0, 0, 0], image[0, 4:] = 49, 0
    for right, bounds in zip(interpret(module, [image]), bounds_of(module, [image]), strict=True):
        assert bounds.holds(right).all()
        wrong = ~right if right.dtype == bool else right * np.float32(1.01) + np.float32(1e-35)
        assert bounds.holds(wrong).mean() < 0.05
