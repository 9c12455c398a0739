"""Convolution and pooling."""

from exporting import F, op, paddle
from inputs import weight
from tables import comparisons

SAME, VALID = {"padding_algorithm": "SAME"}, {"padding_algorithm": "VALID"}
NHWC = {"data_format": "NHWC"}


def conv(x, *shape, kind="conv2d", **attributes):
    return getattr(op, kind)(Input=x, Filter=weight(*shape), **attributes)


def transposed(x, *shape, **attributes):
    return conv(x, *shape, kind="conv2d_transpose", **attributes)


def pools(x, ksize, kind="pool2d", **attributes):
    pool = getattr(op, kind)
    return [pool(X=x, ksize=ksize, pooling_type=t, **attributes) for t in ("max", "avg")]


def adaptive(x, ksize, **attributes):
    pool = getattr(op, f"pool{len(ksize)}d")
    return pool(X=x, ksize=ksize, pooling_type="avg", adaptive=True, **attributes)


def indexed(x, ksize, **attributes):
    pool = getattr(op, f"max_pool{len(ksize)}d_with_index")
    return pool(X=op.floor(X=x), ksize=ksize, outputs="Out Mask", **attributes)


def deformable(image, masked):
    window = {"strides": [2, 1], "paddings": [1, 0], "dilations": [1, 2]}
    inputs = {"Input": image, "Offset": op.scale(X=conv(image, 24, 4, 3, 2, **window), scale=0.2)}
    inputs |= {"Mask": conv(image, 12, 4, 3, 2, **window)} if masked else {}
    append = op.deformable_conv if masked else op.deformable_conv_v1
    return append(**inputs, Filter=weight(6, 2, 3, 2), groups=2, deformable_groups=2, **window)


BOTH = [
    lambda image: conv(image, 5, 4, 3, 2, strides=[2, 1], paddings=[1, 2], dilations=[1, 2]),
    lambda image: conv(image, 5, 4, 3, 3, paddings=[0, 1, 2, 3]),
    lambda image: conv(image, 5, 4, 4, 3, strides=[2, 3], dilations=[2, 2], **SAME),
    lambda image: conv(image, 5, 4, 3, 3, paddings=[2, 2], **VALID),
    lambda image: conv(image, 5, 4, 1, 1, strides=[2, 3]),
    lambda image: conv(image, 5, 4, 1, 1, paddings=[0, 1, 0, 2]),
    lambda pixels: conv(pixels, 6, 2, 2, 3, groups=2, **NHWC),
    lambda image: conv(image, 4, 1, 3, 3, kind="depthwise_conv2d", groups=4, paddings=[1, 1]),
    lambda image: conv(image, 12, 1, 2, 3, kind="depthwise_conv2d", groups=4, strides=[2, 2]),
    lambda volume: conv(volume, 6, 2, 2, 3, 2, kind="conv3d", groups=2, paddings=[1, 0, 1]),
    lambda volume: conv(volume, 3, 4, 3, 1, 2, kind="conv3d", strides=[2, 1, 3], **SAME),
    lambda image: transposed(image, 4, 3, 2, 2, strides=[2, 2]),
    lambda image: transposed(image, 4, 3, 3, 4, strides=[2, 3], paddings=[1, 0, 2, 1]),
    lambda image: transposed(image, 4, 3, 3, 2, strides=[2, 1], dilations=[2, 3], groups=2),
    lambda image: transposed(image, 4, 2, 1, 2, strides=[3, 3], output_padding=[2, 1]),
    lambda image: transposed(
        image, 4, 2, 3, 3, strides=[2, 2], paddings=[1, 1], output_padding=[1, 1]
    ),
    lambda tile: transposed(tile, 4, 2, 3, 3, strides=[2, 3], output_size=[14, 38]),
    lambda image: transposed(image, 4, 2, 3, 4, strides=[2, 2], dilations=[2, 2], **SAME),
    lambda pixels: transposed(pixels, 4, 2, 3, 3, paddings=[1, 1], **VALID, **NHWC),
    lambda image: conv(
        image, 4, 1, 4, 4, kind="depthwise_conv2d_transpose", groups=4, strides=[2, 2]
    ),
    lambda volume: conv(volume, 4, 2, 2, 3, 2, kind="conv3d_transpose", strides=[2, 2, 1]),
    lambda image: deformable(image, masked=True),
    lambda image: op.unfold(
        X=image, kernel_sizes=[2, 3], strides=[2, 1], paddings=[1, 0, 2, 3], dilations=[1, 2]
    ),
    lambda image: pools(image, [3, 2], strides=[2, 1], paddings=[1, 0]),
    lambda image: pools(image, [3, 3], strides=[2, 2], paddings=[0, 1, 2, 1], exclusive=False),
    lambda image: pools(image, [3, 3], strides=[2, 3], ceil_mode=True),
    lambda image: pools(
        image, [3, 4], strides=[3, 3], paddings=[1, 1], ceil_mode=True, exclusive=False
    ),
    lambda image: pools(image, [1, 2], strides=[4, 3], paddings=[0, 1], ceil_mode=True),
    lambda image: pools(image, [1, 1], strides=[4, 4], ceil_mode=True, exclusive=False),
    lambda image: pools(image, [7, 9], paddings=[3, 4]),
    lambda image: pools(image, [8, 11], strides=[2, 3]),
    lambda image: pools(image, [8, 11], strides=[2, 3], exclusive=False),
    lambda tile: pools(tile, [6, 12], strides=[2, 2], ceil_mode=True),
    lambda pixels: pools(pixels, [4, 3], strides=[2, 2], **SAME, **NHWC),
    lambda image: pools(image, [2, 3], strides=[3, 2], ceil_mode=True, exclusive=False, **SAME),
    lambda image: pools(image, [2, 2], paddings=[1, 1], **VALID),
    lambda image: pools(image, [2, 2], paddings=[1, 1], global_pooling=True),
    lambda image: adaptive(image, [3, 4]),
    lambda pixels: adaptive(pixels, [13, 1], **NHWC),
    lambda tile: adaptive(tile, [3, 5], exclusive=False),
    lambda volume: pools(volume, [2, 3, 2], "pool3d", strides=[1, 2, 3], paddings=[1, 1, 0]),
    lambda volume: adaptive(volume, [3, 2, 4]),
    lambda image: indexed(image, [3, 2], strides=[2, 1], paddings=[1, 1]),
    lambda image: indexed(image, [2, 2], strides=[3, 3], ceil_mode=True),
    lambda image: indexed(image, [3, 4], adaptive=True),
    lambda image: indexed(image, [2, 2], global_pooling=True),
    lambda volume: indexed(volume, [2, 2, 3], strides=[2, 2, 2]),
]
LEGACY = [
    lambda image: deformable(image, masked=False),
    lambda image: conv(image, 2, 4, 1, 1, fuse_activation="", fuse_relu=False),
]
PIR = [
    lambda image: [
        F.lp_pool2d(image, 2, 3, 2, 1),
        F.lp_pool2d(image.abs(), 1.5, [2, 3], ceil_mode=True),
    ],
    lambda line: F.conv1d(line, paddle.assign(weight(3, 4, 3)), stride=2, padding=[2, 0]),
    lambda line: F.conv1d_transpose(line, paddle.assign(weight(4, 3, 3)), stride=2, padding=1),
    lambda line: [F.avg_pool1d(line, 3, 2), F.adaptive_max_pool1d(line, 4)],
    lambda image: F.adaptive_avg_pool2d(image, [paddle.shape(image)[0], paddle.shape(image)[2]]),
    lambda image: F.conv2d(image, paddle.assign(weight(4, 1, 3, 3)), paddle.ones([4]), groups=4),
]

test_interpreted, test_compiled = comparisons(BOTH, LEGACY, PIR)
