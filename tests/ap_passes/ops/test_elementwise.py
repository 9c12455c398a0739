"""Arithmetic, elementary functions, logic and activations."""

import numpy as np
from exporting import DTYPE, F, each, op, paddle
from inputs import floats, weight
from tables import comparisons


def overwritten(x):
    """An op in place changes what later ops read from its operand."""
    y = x + 1
    paddle._pir_ops.relu_(y)
    return y * 2


ARITHMETIC = "elementwise_add elementwise_sub elementwise_mul elementwise_max elementwise_min"
COMPARISONS = "equal not_equal less_than less_equal greater_than greater_equal"
ROUNDING = "floor ceil round trunc sign abs"
DIVISIONS = "elementwise_div elementwise_floordiv elementwise_mod"
SHIFTS = [
    (paddle.bitwise_left_shift, True),
    *((paddle.bitwise_right_shift, a) for a in (True, False)),
]

BOTH = [
    lambda x, y: each(ARITHMETIC, X=x, Y=y),
    lambda x, maybe_one: op.elementwise_sub(X=maybe_one, Y=x),
    lambda x, scalar: op.elementwise_div(X=scalar, Y=x),
    lambda maybe_empty: op.elementwise_add(X=maybe_empty, Y=weight(3)),
    lambda image: op.elementwise_add(X=image, Y=weight(4), axis=1),
    lambda x, y: each(DIVISIONS, X=x, Y=y),
    lambda edges: op.elementwise_mod(X=op.clip(X=edges, min=-99.0, max=99.0), Y=floats(0.1)),
    lambda edges: op.elementwise_floordiv(X=op.clip(X=edges, min=-9.0, max=9.0), Y=floats(0.1)),
    lambda longs, divisors: each(DIVISIONS, X=longs, Y=divisors),
    lambda huge: each(DIVISIONS, X=huge, Y=np.array([3])),
    lambda double: each(DIVISIONS, X=double, Y=op.flip(X=double, axis=[0, 1, 2])),
    lambda: [
        y for d in (0.1, -0.7) for y in each(DIVISIONS, X=np.arange(-50.0, 50), Y=np.array([d]))
    ],
    lambda longs, divisors: op.elementwise_pow(X=divisors, Y=longs),
    lambda x: [
        op.label_smooth(X=x, epsilon=0.1),
        op.print(
            In=op.memcpy(X=x, dst_place_type=0),
            first_n=0,
            message="",
            summarize=0,
            print_phase="BACKWARD",
        ),
    ],
    lambda ids: op.shard_index(
        X=op.unsqueeze2(X=ids, axes=[2]), index_num=3, nshards=2, shard_id=1
    ),
    lambda flags, mask: op.elementwise_mul(X=flags, Y=mask),
    lambda special: each("elementwise_fmax elementwise_fmin", X=special, Y=floats(0.5)),
    lambda special: each("elementwise_fmax elementwise_fmin", X=floats(0.5), Y=special),
    lambda edges: op.elementwise_heaviside(X=edges, Y=floats(0.25)),
    lambda positive, y: op.elementwise_pow(X=positive, Y=y),
    lambda x: op.elementwise_pow(X=x, Y=floats(3)),
    lambda longs: op.elementwise_pow(X=longs, Y=np.array([5])),
    lambda positive: [op.pow(X=positive, factor=y) for y in (0.5, -0.5, -1.0, 2.5)],
    lambda edges: [op.pow(X=edges, factor=y) for y in (0.0, 2.0, -2.0, 6.0)],
    lambda edges: op.pow(X=edges, factor=4.0),
    lambda ints: op.pow(X=ints, factor=3.0),
    lambda x, y: op.sum(X=[x, y, x]),
    lambda x, y: op.lerp(X=x, Y=y, Weight=floats(0.3)),
    lambda x: op.scale(X=x, scale=1.5, bias=-2.0),
    lambda x: op.scale(X=x, scale=1.5, bias=-2.0, bias_after_scale=False),
    lambda x, scalar: op.scale(X=x, ScaleTensor=scalar, scale=9.0),
    lambda ints: op.scale(X=ints, scale=2.7, bias=-1.9),
    lambda huge: op.scale(X=huge, scale=1.0, bias=1.0),
    lambda scalar: op.increment(X=op.assign(X=scalar), step=2.0),
    lambda edges: op.clip(X=edges, min=-1.0, max=float("inf")),
    lambda x, scalar: op.clip(
        X=x, Min=op.scale(X=scalar, bias=-9.0), Max=floats(1), min=0.0, max=0.0
    ),
    lambda ints: op.clip(X=ints, min=-2.5, max=3.9),
    lambda x: [op.cast(X=x, in_dtype=5, out_dtype=DTYPE[t]) for t in ("int64", "int8", "float64")],
    lambda special: op.cast(X=special, in_dtype=5, out_dtype=DTYPE["bool"]),
    lambda huge: [op.cast(X=huge, in_dtype=3, out_dtype=DTYPE[t]) for t in ("int32", "float32")],
    lambda octets, flags: [op.cast(X=x, in_dtype=0, out_dtype=5) for x in (octets, flags)],
    lambda edges: each(ROUNDING, X=edges),
    lambda special: each("floor round abs square", X=special),
    lambda longs: each("abs sign square", X=longs),
    lambda x: [op.round(X=op.scale(X=x, scale=50.0), decimals=d) for d in (1, -1)],
    lambda positive: each("sqrt rsqrt reciprocal log log2 log10 log1p", X=positive),
    lambda x: each("exp expm1 erf sin cos tan atan sinh cosh tanh asinh", X=x),
    lambda unit: each("asin acos atanh log1p", X=unit),
    lambda tiny: each("expm1 log1p sinh asinh atanh asin", X=tiny),
    lambda special: each("exp expm1 log log1p atan asin asinh acosh sinh", X=special),
    lambda double: each("atan expm1 tanh", X=double),
    lambda positive: op.acosh(X=op.scale(X=positive, bias=1.0)),
    lambda: op.floor(X=op.log2(X=floats(*2.0 ** np.arange(-40, 41)))),
    lambda x, y: op.atan2(X1=x, X2=y),
    lambda edges: op.atan2(X1=edges, X2=op.flip(X=edges, axis=[1])),
    lambda unit: [op.logit(X=unit, eps=eps) for eps in (0.1, 0.0)],
    lambda special: each(COMPARISONS, X=special, Y=floats(1)),
    lambda huge: op.equal(X=huge, Y=np.array([2**53])),
    lambda special: each("isnan_v2 isinf_v2 isfinite_v2", X=special),
    lambda flags, mask: each("logical_and logical_or logical_xor", X=flags, Y=mask),
    lambda ints: op.logical_not(X=ints),
    lambda longs, divisors: each("bitwise_and bitwise_or bitwise_xor", X=longs, Y=divisors),
    lambda octets, flags: [op.bitwise_not(X=x) for x in (octets, flags)],
    lambda flags, x, y: op.where(Condition=flags, X=x, Y=y),
    lambda x: each("relu relu6 brelu leaky_relu elu celu selu sigmoid silu swish gelu", X=x),
    lambda x: each("hard_sigmoid hard_swish hard_shrink softshrink thresholded_relu", X=x),
    lambda x: each("logsigmoid softplus softsign mish stanh tanh_shrink", X=x),
    lambda edges: each("relu6 sigmoid hard_sigmoid hard_shrink softplus elu", X=edges),
    lambda x: op.brelu(X=x, t_min=-1.0, t_max=0.5),
    lambda x: each("leaky_relu elu celu", X=x, alpha=1.7),
    lambda x: op.selu(X=x, scale=1.5, alpha=0.4),
    lambda x: op.gelu(X=x, approximate=True),
    lambda x: op.hard_sigmoid(X=x, slope=1 / 6, offset=0.4),
    lambda x: op.softplus(X=x, beta=2.0, threshold=1.0),
    lambda x: each("mish hard_shrink", X=x, threshold=1.0),
    lambda edges, double: [op.mish(X=edges), op.mish(X=op.scale(X=double, scale=8.0))],
    lambda x: op.softshrink(X=x, **{"lambda": 1.2}),
    lambda x: op.thresholded_relu(X=x, threshold=0.3, value=-2.0),
    lambda x: op.stanh(X=x, scale_a=0.3, scale_b=2.0),
    lambda x: op.rrelu(X=x, lower=0.1, upper=0.6, is_test=True),
    lambda image: op.prelu(X=image, Alpha=weight(1), mode="all"),
    lambda image: op.prelu(X=image, Alpha=weight(4), mode="channel"),
    lambda pixels: op.prelu(X=pixels, Alpha=weight(4), mode="channel", data_format="NHWC"),
    lambda tile: op.prelu(X=tile, Alpha=weight(1, 4, 6, 12), mode="element"),
    lambda image, pixels: [op.maxout(X=image, groups=2), op.maxout(X=pixels, groups=2, axis=-1)],
    lambda x: op.dropout(X=x, dropout_prob=0.3, is_test=True),
    lambda x: op.dropout(X=x, is_test=True, dropout_implementation="upscale_in_train"),
]
LEGACY = [
    lambda x, tiny: [
        close(Input=x, Other=op.sum(X=[x, tiny]), atol=atol, rtol="0")
        for close in (op.allclose, op.isclose)
        for atol in ("1e-4", "1e-9")
    ],
    lambda positive, scalar: op.pow(X=positive, FactorTensor=scalar),
    lambda image: op.elementwise_sub(X=weight(4, 1), Y=image, axis=1),
    lambda x: [op.relu6(X=x, threshold=6.0), op.swish(X=x, beta=1.0)],
    lambda x: op.relu(X=x, X0_threshold=3.0, out_threshold=3.0),
]
PIR = [
    lambda longs, ints: [shift(x, x.flip(0) * 8, a) for x in (longs, ints) for shift, a in SHIFTS],
    lambda ints: [
        shift(ints.cast(dtype), ints.flip(0).cast(dtype), a)
        for dtype in ("int8", "uint8")
        for shift, a in SHIFTS
    ],
    lambda huge: [shift(huge, paddle.assign(np.array([0, 1, 62, 63])), a) for shift, a in SHIFTS],
    lambda edges: paddle._pir_ops.rint(edges),
    lambda longs: [paddle.round(longs), paddle.round(longs, 1), paddle.round(longs * 7, -1)],
    lambda special: [
        paddle.isclose(special, special * 1.1, rtol, equal_nan=True) for rtol in (0.2, 0.01)
    ],
    lambda x, y, longs, divisors: [
        paddle.divide(*pair, rounding_mode="trunc") for pair in ((x, y), (longs, divisors))
    ],
    lambda x, double: [x + double, x > double],
    lambda x, longs: [x * longs.astype("float32"), longs * 0.5, 1 - longs],
    lambda longs, divisors: [longs / divisors, longs // divisors, longs % divisors],
    lambda ints: [paddle.exp(ints), paddle.sqrt(ints), paddle.floor(ints), paddle.isnan(ints)],
    lambda double: paddle.scale(double, 1 / 3, 0.1),
    lambda x: [2**x, x**2, 1 / x, -x],
    lambda x, longs: [paddle.clip(x, min=0.5), paddle.clip(longs, max=3), paddle.clip(longs, -2)],
    lambda x, y: paddle.copysign(x, y),
    lambda x, mask: [paddle.masked_fill(x, mask, -np.inf), paddle.where(mask, x, 2.0)],
    lambda special: paddle.nan_to_num(special, posinf=9.0, neginf=-9.0),
    lambda x: [F.hardsigmoid(x), F.hardswish(x), F.hardtanh(x), F.mish(x), F.leaky_relu(x)],
    lambda pixels: [F.glu(pixels), paddle._pir_ops.swiglu(pixels, None)],
    lambda x, y: paddle._pir_ops.swiglu(x, y),
    lambda x: F.dropout(x, 0.3, training=False, mode="downscale_in_infer"),
    overwritten,
]

test_interpreted, test_compiled = comparisons(BOTH, LEGACY, PIR)
