"""Resizing, sampling, pooling and boxes: rounded as in Paddle, and with a pixel that is not finite
reaching only the outputs that it reaches there."""

import numpy as np
from exporting import F, op, paddle
from inputs import INPUTS, floats, int32, weight
from tables import Twin, comparisons

vision = paddle.vision.ops
BOXES = floats(1, 2, 20, 9, -6, -5, 9, 30, 3, 3, 3.5, 4, 7.3, 0.9, 26, 13.1).reshape(4, 4)


def _with_gaps(share, *values):
    def draw(rng, shape):
        gaps = rng.choice(values, shape)
        return np.where(rng.random(shape) < share, gaps, rng.standard_normal(shape))

    return draw


def _level_edges(rng, shape):
    """Squares within a few roundings of where each level starts, and one that is NaN."""
    sides = floats(112, 224, 448)[:, None] * (1 + np.arange(-30, 0) * 2**-24)
    return np.append(sides, np.nan)[:, None] * floats(0, 0, 1, 1)


INPUTS |= {
    "ramp": ("float32", "1 1 h 300", lambda rng, shape: np.indices(shape)[-1]),
    "stencil": ("uint8", "n 1 h w", lambda rng, shape: (rng.random(shape) < 0.9) * 255),
    "spoiled": ("float32", "n 4 h w", _with_gaps(0.02, np.nan, -np.inf)),
    "sparse": ("float32", "1 8 6 12", _with_gaps(0.8, np.nan, -np.inf)),
    "masked": ("float32", "n 4 h w", _with_gaps(0.98, -np.inf)),
    "lattice": ("float32", "n m k 2", lambda rng, shape: rng.integers(-90, 90, shape) / 30),
    "spoiled_grid": ("float32", "n m k 2", _with_gaps(0.1, np.nan, np.inf, 1e30)),
    "half_steps": ("float32", "n 18 h w", lambda rng, shape: rng.integers(-4, 4, shape) / 2),
    "tangled": ("float32", "2 40 4", lambda rng, shape: rng.integers(0, 6, shape)),
    "chances": ("float32", "2 3 40", lambda rng, shape: rng.random(shape) * [[[1]], [[0.6]]]),
    "squares": ("float32", "91 4", _level_edges),
}


def digits(y):
    """As integers, which must be equal."""
    return (y * 2.0**40).astype("int64")


def nearest(x, factors):
    return [F.interpolate(x, scale_factor=[1.0, s]).astype("int32") for s in factors]


def resized(x, mode, **arguments):
    layout = {3: "NCW", 4: "NCHW", 5: "NCDHW"}[x.ndim]
    return digits(F.interpolate(x, mode=mode, data_format=layout, **arguments))


def same_size(image, mode, **arguments):
    """Only at run time is it known that Paddle copies."""
    return F.interpolate(image, [7, 10], mode=mode, **arguments)


def resized_features(spoiled):
    """These have no exact value, and are blended along one axis at a time."""
    return same_size(F.conv2d(spoiled, paddle.assign(weight(3, 4, 1, 1))), "bilinear")


def resized_counts(tile):
    counts = F.conv2d((tile > 0).astype("float32"), paddle.ones([1, 4, 3, 3]))
    return resized(counts, "bilinear", size=[7, 13])


def regions(pool, tile, **arguments):
    return pool(tile[:1], paddle.assign(BOXES), paddle.assign(int32(4)), 3, 0.4, **arguments)


def deformed(spoiled, half_steps):
    return vision.deform_conv2d(spoiled, half_steps, paddle.ones([2, 4, 3, 3]), padding=1)


def transposed(image, size, **arguments):
    return F.conv2d_transpose(image, paddle.assign(weight(4, 2, size, size)), **arguments)


def priors(image, tile):
    sizes = [30.0, 61.3], [77.7, 111.0], [2.0, 3.0, 1.7, 0.3]
    return digits(vision.prior_box(tile, image, *sizes, flip=True, offset=0.3)[0])


def shifted_boxes(x):
    code = x[:, :, :4] * paddle.assign(floats(1, 1, 0, 0))
    return digits(vision.box_coder(paddle.assign(BOXES), [0.1] * 4, code, "decode_center_size"))


def yolo(head):
    frame = paddle.assign(int32(375, 501)[None])
    return vision.yolo_box(head, frame, [61, 30], 3, 0.5, 32, scale_x_y=1.05)[0]


def levels(squares):
    count = paddle.assign(int32(91))
    return vision.distribute_fpn_proposals(squares, 2, 5, 4, 224, rois_num=count)[1]


def anchors(image):
    boxes = op.anchor_generator(
        Input=image,
        anchor_sizes=[33.3, 50.0],
        aspect_ratios=[0.3, 0.7, 1.1],
        variances=[1.0] * 4,
        stride=[14.3, 7.7],
        offset=0.3,
        outputs="Anchors",
    )
    return op.cast(X=op.scale(X=boxes, scale=2.0**30), in_dtype=5, out_dtype=3)


def windows_with_nan(spoiled):
    """Paddle forgets what came before a NaN in a window, and then the NaN itself."""
    has_nan = F.max_pool2d(paddle.isnan(spoiled).astype("float32"), 3)
    return F.max_pool2d(spoiled, 3) + paddle.sqrt(-has_nan)


PIR = [
    lambda ramp: nearest(ramp, (0.55, 0.85, 1.1, 1.7, 2.3)),
    lambda image: resized(image, "bilinear", scale_factor=1.7),
    lambda tile: resized(tile.astype("float64"), "bilinear", size=[23, 5], align_corners=True),
    lambda stencil: F.interpolate(stencil, [9, 31], mode="bilinear"),
    lambda tile: resized(tile, "bicubic", scale_factor=2.3),
    lambda line: resized(line, "linear", size=[1]),
    lambda volume: resized(volume, "trilinear", size=[1, 9, 13]),
    lambda spoiled: same_size(spoiled, "bilinear"),
    lambda spoiled: same_size(spoiled, "bicubic"),
    lambda spoiled: same_size(spoiled, "bilinear", antialias=True),
    resized_features,
    resized_counts,
    lambda image, grid: digits(F.grid_sample(image, grid, "bilinear", "reflection", False)),
    lambda image, lattice: F.grid_sample(image, lattice, "nearest", "reflection", False),
    lambda spoiled, lattice: F.grid_sample(spoiled, lattice / 3),
    lambda image, spoiled_grid: F.grid_sample(image, spoiled_grid),
    lambda tile, image: digits(F.affine_grid(tile[:, :2, :3, 0], paddle.shape(image), False)),
    lambda tile: digits(regions(vision.roi_align, tile, sampling_ratio=3)),
    lambda sparse: regions(vision.roi_pool, sparse),
    deformed,
    lambda spoiled: transposed(spoiled, 3, stride=2, padding=1),
    lambda spoiled: transposed(spoiled, 2, stride=[3, 4], dilation=[1, 6], groups=2),
    lambda image: digits(F.avg_pool2d(image, 7, 1, 3)),
    lambda masked: [F.max_pool2d(masked, size, 1, size // 2) for size in (2, 7)],
    lambda sparse: F.max_pool2d(sparse, 2, return_mask=True),
    lambda sparse: F.adaptive_max_pool2d(sparse, 4, return_mask=True),
    Twin(lambda spoiled: F.max_pool2d(spoiled, 3), windows_with_nan),
    priors,
    shifted_boxes,
    lambda sparse: [digits(yolo(paddle.isnan(sparse).astype("float32") * 0)), yolo(sparse)],
    levels,
    lambda tangled, chances: vision.matrix_nms(tangled, chances, 0.3, 0.2, 30, -1)[0],
    lambda huge: paddle.searchsorted(paddle.sort(huge), huge - 1),
    lambda ints: paddle.bucketize(ints + 2**24, paddle.assign(floats(2, 4, 8) + 2**24), right=True),
    lambda vector, special: paddle.searchsorted(vector, special, right=True),
    lambda maybe_empty, x: paddle.searchsorted(maybe_empty[:, 0], x),
]

test_interpreted, test_compiled = comparisons(legacy=[anchors], pir=PIR)
