"""Results that a comparison, a floor or a cast can tell from their neighbours. They must equal
Paddle's to the bit."""

import numpy as np
import pytest
from exporting import F, op, paddle, paddle_answers, save_pir
from inputs import floats
from tables import comparisons
from xdsl.context import Context

import apc
from ap_dialects.shape import data_dependent_symbols
from ap_passes.shapes.inference import InferShapesPass
from apc.modules import load_module
from support import assert_same

raw = paddle._pir_ops
TYPES = ("float32", "float64")


def digits(powers):
    """By each logarithm, and by a quotient of natural ones."""
    xs = [powers.astype(dtype) for dtype in TYPES]
    direct = [log(x) for x in xs for log in (paddle.log2, paddle.log10)]
    quotients = [x.log() / paddle.full_like(x, base).log() for x in xs for base in (2, 3, 10)]
    return [rounding(y) for y in direct + quotients for rounding in (paddle.floor, paddle.ceil)]


def divisions(outliers):
    pairs = [(x.reshape([-1, 1]), x.flatten()) for x in map(outliers.astype, TYPES)]
    return [divide(*pair) for pair in pairs for divide in (paddle.remainder, paddle.floor_divide)]


def equalities(outliers):
    x, y = outliers.reshape([-1, 1]), outliers.flatten()
    return [x == y, x != y, paddle.isclose(outliers, outliers * 1e-3, 0.0, 0.0)]


def angles(ints):
    """The negation of 0 is +0, which decides the side of the cut."""
    y, x = ints.astype("float32"), ints.flip(2).astype("float32")
    radians = [paddle.atan2(-y, x), paddle.acos(x.clip(-2, 2) / 2), paddle.asin(x.clip(-2, 2) / 2)]
    octants = paddle.atan2(y.astype("float64"), x.astype("float64")) / (np.pi / 4)
    return [*(paddle.rad2deg(angle).floor() for angle in radians), octants.floor()]


def signs():
    """Rows whose deviation is exactly the size of their elements."""
    return paddle.assign(np.arange(100, 300, dtype="float32")[:, None] * floats(1, -1, 1, -1))


PIR = [
    digits,
    divisions,
    equalities,
    angles,
    lambda outliers: [F.relu(outliers), paddle.fmax(outliers, outliers.flip(1))],
    lambda ints: 1 / -ints.astype("float32"),
    lambda ints: F.hardswish(ints.astype("float32") / 2),
    lambda ints: [((ints.astype("float32") / 10) ** y * 100).floor() for y in (-2, 0.5, -0.5)],
    lambda special: [(special**y).isinf() for y in (0.5, -0.5)],
    lambda ints: [raw.pow(ints, y) for y in (70, 2.5, 0.5)],
    lambda ints: [paddle.pow(ints, ints.flip(2)), paddle.copysign(ints, ints.flip(2))],
    lambda ints, octets: [ints * 2654435761, -octets, ints.mean(1), (ints > 5).mean(1)],
    lambda ints: paddle.atan2(ints, ints.flip(2)).floor(),
    lambda edges: [f(edges.clip(-89, 89)).isinf() for f in (paddle.sinh, paddle.cosh)],
    lambda outliers: [f(outliers).floor() for f in (paddle.asinh, paddle.acosh)],
    lambda scalar: F.layer_norm(signs() + scalar * 0, [4]),
    lambda: raw.p_norm(paddle.assign(np.array([3.0, 4, 5])), 3.0, 0, 0.0, False, False).floor(),
    lambda: paddle.logcumsumexp(paddle.assign(floats(-np.inf, -np.inf, 1))),
    lambda: [paddle.arange(-1, 9, step, dtype) for dtype in TYPES for step in (0.1, 0.5)],
    lambda matrix: paddle.arange(0, matrix.max() + 9, 0.3, "float32"),
    lambda: [paddle.linspace(-3.3, 1000, 101, dtype) for dtype in TYPES],
    lambda vector: paddle.linspace(vector[0], vector[1], 64),
]
LEGACY = [
    lambda ints: op.fake_channel_wise_dequantize_max_abs(
        X=op.cast(X=ints, in_dtype=2, out_dtype=5),
        Scales=[floats(3, 7, 0.1, 49), floats(0.3)],
        quant_bits=[8, 8],
    ),
]

test_interpreted, test_compiled = comparisons(legacy=LEGACY, pir=PIR, tolerance=0)


def wrapping_sizes(vector):
    n = paddle.shape(vector)[0]
    narrow, real = n.astype("int32"), n.astype("float32")
    numbers = [
        (n * 2654435761).astype("int32"),
        narrow * 1103515245 + 12345,
        n * 6364136223846793005,
        narrow * narrow,
        paddle.stack([narrow] * 3).prod(),
        (narrow * 100000).astype("int64"),
        (narrow * 100000 > 0).astype("int64"),
        n.astype("int8").astype("int64"),
        *(x.astype("int64") for x in (real * 0.7, real * 1001, real * real, real // 4)),
    ]
    return [paddle.ones([number % 7 + 1]) for number in numbers]


def test_arithmetic_on_sizes_wraps_and_rounds_as_its_type_does(tmp_path):
    graph = save_pir([wrapping_sizes], tmp_path)
    model = apc.compile(graph)
    for size in (10, 201, 50_001):
        feed = {"vector": np.zeros(size, "float32")}
        assert_same(model.run(feed), paddle_answers(graph, feed))


def test_a_size_that_wraps_only_for_huge_inputs_refuses_those(tmp_path):
    def hashed(vector):
        number = paddle.shape(vector)[0].astype("int32") * 1000
        return [paddle.ones([number % 7 + 1]), number.reshape([1])]

    graph = save_pir([hashed], tmp_path)
    model = apc.compile(graph)
    feed = {"vector": np.zeros(2_147_483, "float32")}
    assert_same(model.run(feed), paddle_answers(graph, feed))
    with pytest.raises(apc.InputError, match="32-bit arithmetic on sizes"):
        model.run({"vector": np.zeros(2_147_484, "float32")})


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_ordinary_arithmetic_on_sizes_is_not_left_to_run_time(dtype, tmp_path):
    def ordinary_sizes(image):
        n, _, h, w = (paddle.shape(image)[axis].astype(dtype) for axis in range(4))
        wide = paddle.shape(image.tile([1, 100_000, 1, 1]).flatten())[0].astype(dtype)
        real = h.astype("float32")
        halves = [x.astype(dtype) for x in (real / 2, real // 2, real % 2)]
        return [paddle.ones([size]) for size in (n * h * w * 768 // 7, h % 7, wide, *halves)]

    module = load_module(str(save_pir([ordinary_sizes], tmp_path)))
    InferShapesPass().apply(Context(), module)
    assert not data_dependent_symbols(module)


def test_multi_dot_makes_no_large_intermediate(tmp_path):
    def chains(matrix, vector):
        tall = matrix[:, :4].reshape([-1, 4])
        wide = tall.transpose([1, 0])
        products = [tall, wide, tall], [vector[:4].reshape([4]), wide, tall, wide, tall[:, 0]]
        return [paddle.linalg.multi_dot(chain) for chain in products]

    graph = save_pir([chains], tmp_path)
    model = apc.compile(graph)
    rng = np.random.default_rng(0)
    feed = {"matrix": rng.random((500, 4), np.float32), "vector": rng.random(4, np.float32)}
    assert_same(model.run(feed), paddle_answers(graph, feed))
    assert not any("S0 * S0" in launch.flops for launch in model.interface.launches)
