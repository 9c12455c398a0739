"""Simulated quantisation, and the boxes of detectors."""

import numpy as np
from exporting import each, op, paddle
from inputs import floats, weight
from tables import Twin, comparisons

TIES = np.arange(-130, 130, 0.5, dtype="float32")
RUNNING = "fake_quantize_moving_average_abs_max fake_quantize_dequantize_moving_average_abs_max"
PRIORS = np.cumsum(abs(weight(6, 2, 2)), 1).reshape(6, 4)
DENSE_PRIORS = [[0, 1, 7.5, 3], [4.5, 1, 12.5, 3], [0, 6, 7.5, 8], [4.5, 6, 12.5, 8], [0, 3, 13, 7]]


def running(x, scale, **attributes):
    return each(RUNNING, X=x, InScale=floats(scale), is_test=True, **attributes)


def linear(x, scale, **attributes):
    attributes |= {"Scale": scale, "ZeroPoint": scale * 0, "is_test": True}
    levels = op.quantize_linear(X=x, **attributes)
    return [levels, op.dequantize_linear(X=levels, **attributes)]


def linear_in_pir(x, by_formula=False):
    scale, one = paddle.assign(floats(1, 2, 3, 4)), paddle.ones([1])
    arguments = scale, scale * 0, one, one, 1, 8, -128, 127, 0, True, False
    levels = paddle._pir_ops.quantize_linear(x, *arguments)[0]
    if by_formula:  # from PIR, Paddle 3.3.1 runs dequantize_linear as quantize_linear
        return [levels, levels * scale.unsqueeze(1) / 127]
    return [levels, paddle._pir_ops.dequantize_linear(levels, *arguments)[0]]


def keeps_its_input(x):
    """Only the scale is overwritten, although PIR calls the op in-place."""
    scale, one = paddle.assign(floats(3)), paddle.ones([1])
    ops, x = paddle._pir_ops, x * 2
    levels = ops.fake_quantize_moving_average_abs_max_(x, scale, one, one, 0.9, 8, True, 1)[0]
    return [levels, x + 1]


def through_levels(x):
    levels, scale = op.fake_quantize_abs_max(X=x, outputs="Out OutScale")
    return op.fake_dequantize_max_abs(X=levels, Scale=scale, max_range=127.0)


def priors(x, image, **attributes):
    sizes = {"min_sizes": [2.0, 4.0], "aspect_ratios": [2.0, 1.0, 0.5, 3.0]}
    attributes |= sizes | {"variances": [0.1, 0.1, 0.2, 0.2], "outputs": "Boxes Variances"}
    return op.prior_box(Input=x, Image=image, **attributes)


def dense_priors():
    """Paddle 3 no longer has this op. The answer is that of 2.6.2."""
    settings = {"fixed_sizes": [4.0, 8.0], "fixed_ratios": [4.0], "densities": [2, 1]}
    settings |= {"variances": [1.0] * 4, "flatten_to_2d": True, "clip": False, "offset": 0.5}
    images = {"Input": weight(1, 1, 1, 1), "Image": weight(1, 1, 10, 13)}
    return op.density_prior_box(**images, **settings, outputs="Boxes Variances")[0]


def decoded(**arguments):
    return op.box_coder(
        PriorBox=PRIORS, TargetBox=weight(6, 6, 4), code_type="decode_center_size", **arguments
    )


def yolo(image, channels, **attributes):
    head = op.conv2d(Input=image, Filter=weight(channels, 4, 1, 1) * 0.2)
    frames = op.elementwise_add(
        X=op.fill_constant_batch_size_like(Input=image, shape=[-1, 2], dtype=2),
        Y=np.array([200, 320], "int32"),
    )
    attributes |= {"anchors": [10, 13, 60, 30], "class_num": 3, "outputs": "Boxes Scores"}
    return op.yolo_box(X=head, ImgSize=frames, conf_thresh=0.4, **attributes)


def regions(kind, tile, **attributes):
    """Boxes in two images, of every size, and partly or wholly outside."""
    boxes = floats(1, 2, 20, 9, -6, -5, 9, 30, 3, 3, 3.5, 4, 40, 30, 45, 37, 0, 0, 23, 11).reshape(
        5, 4
    )
    image = op.slice(Input=op.concat(X=[tile, op.abs(X=tile)]), axes=[0], starts=[0], ends=[2])
    bins = {"pooled_height": 2, "pooled_width": 3, "spatial_scale": 0.5}
    return kind(X=image, ROIs=boxes, RoisNum=np.array([2, 3], "int32"), **bins, **attributes)


BOTH = [
    lambda x: running(x, 3),
    lambda x: running(x, 3, bit_length=4, round_type=0),
    lambda: [*running(TIES, 127), *running(TIES, 127, round_type=0), *running(TIES, 0)],
    lambda x: op.fake_quantize_dequantize_abs_max(X=x),
    lambda x: [op.fake_channel_wise_quantize_dequantize_abs_max(X=x, quant_axis=a) for a in (0, 1)],
    through_levels,
    lambda: op.fake_channel_wise_dequantize_max_abs(
        X=weight(3, 4), Scales=[weight(4)], quant_axis=1
    ),
    lambda image: op.fake_channel_wise_dequantize_max_abs(
        X=image, Scales=[weight(4), floats(2)], quant_bits=[8, 4]
    ),
    lambda image, tile: priors(image, tile, max_sizes=[3.0, 5.0]),
    lambda image, tile: priors(tile, image, max_sizes=[3.0, 5.0], min_max_aspect_ratios_order=True),
    lambda image: priors(image, image, flip=False, clip=False, step_w=2.0, step_h=3.0, offset=0.2),
    lambda: decoded(PriorBoxVar=abs(weight(6, 4)), axis=1),
    lambda: decoded(variance=[0.1, 0.2, 0.3, 0.4], box_normalized=False),
    lambda: op.box_coder(PriorBox=PRIORS, TargetBox=PRIORS[:3] + 1, variance=[0.1, 0.2, 0.3, 0.4]),
    lambda image: yolo(image, 16, scale_x_y=1.2, downsample_ratio=8),
    lambda image: yolo(image, 18, iou_aware=True, iou_aware_factor=0.3, clip_bbox=False),
    lambda tile: regions(op.roi_align, tile, sampling_ratio=2, aligned=True),
    lambda tile: regions(op.roi_align, tile),
    lambda tile: regions(op.roi_pool, tile),
    lambda image: op.anchor_generator(
        Input=image,
        anchor_sizes=[32.0, 50.0],
        aspect_ratios=[0.5, 1.0, 3.0],
        variances=[1.0, 2.0, 3.0, 4.0],
        stride=[16.0, 8.0],
        outputs="Anchors Variances",
    ),
    lambda x: op.fake_channel_wise_quantize_abs_max(X=x, quant_axis=1, outputs="Out OutScale"),
    lambda ints: op.dequantize_abs_max(
        X=op.cast(X=ints, in_dtype=2, out_dtype=21), Scale=floats(3), max_range=127.0
    ),
]
LEGACY = [
    Twin(dense_priors, lambda: op.assign(X=floats(*DENSE_PRIORS) / floats(13, 10, 13, 10))),
    lambda x: linear(x, floats(2.5), quant_axis=-1),
    lambda x: linear(x, floats(1, 2, 3, 4), quant_axis=1, round_type=1),
    lambda x: linear(x, floats(2.5), quant_axis=-1, bit_length=4, qmin=-8, qmax=7),
    lambda x: linear(x, floats(2.5), quant_axis=-1, only_observer=True),
    lambda x: op.fake_quantize_range_abs_max(X=x, InScale=floats(3), is_test=True),
    lambda x: op.moving_average_abs_max_scale(X=x, is_test=True),
]
PIR = [
    Twin(linear_in_pir, lambda x: linear_in_pir(x, by_formula=True)),
    keeps_its_input,
    lambda x: paddle._pir_ops.fake_quantize_range_abs_max(
        x, paddle.full([1], 3.0), None, 100, 8, True, 1
    )[0],
]

test_interpreted, test_compiled = comparisons(BOTH, LEGACY, PIR)
