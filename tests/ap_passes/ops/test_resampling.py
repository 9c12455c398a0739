"""Resizing and sampling."""

from exporting import F, op, paddle
from inputs import floats, int32, weight
from tables import comparisons

CENTRES = {"align_corners": False, "align_mode": 0}
ORIGINS = {"align_corners": False, "align_mode": 1}


def resized(x, methods="nearest bilinear bicubic", version="_v2", **arguments):
    return [
        getattr(op, f"{method}_interp{version}")(X=x, interp_method=method, **arguments)
        for method in methods.split()
    ]


def first_version(x, **arguments):
    return resized(x, "nearest bilinear", "", **arguments)


def sampled(x, grid, mode, **attributes):
    return [
        op.grid_sampler(X=x, Grid=grid, mode=mode, align_corners=align, **attributes)
        for align in (True, False)
    ]


BOTH = [
    lambda image: resized(image, out_h=13, out_w=7),
    lambda image: resized(image, out_h=5, out_w=22, **CENTRES),
    lambda pixels: resized(
        pixels, "nearest bilinear", out_h=9, out_w=4, data_layout="NHWC", **ORIGINS
    ),
    lambda image: resized(image, out_h=1, out_w=1, **CENTRES),
    lambda image: resized(image, scale=[1.5, 0.75], out_h=3, out_w=3, **CENTRES),
    lambda image: resized(image, "nearest bilinear", scale=[2.0, 4.0], **ORIGINS),
    lambda image: resized(image, "nearest", scale=[3.0, 2.0]),
    lambda image: resized(image, "bilinear", scale=[1.0625, 1.0625], **CENTRES),
    lambda image: resized(image, "bilinear", scale=[1.0625, 2.0], **CENTRES),
    lambda tile: resized(tile, "nearest bilinear", scale=[5 / 6, 1.7], **ORIGINS),
    lambda image: resized(image, "nearest", scale=[1 / 3, 0.7], **ORIGINS),
    lambda image: resized(image, "bilinear", Scale=floats(1.5), scale=[3.0, 3.0], **CENTRES),
    lambda image: resized(image, "bilinear", OutSize=int32(4, 6), out_h=9, out_w=9, **CENTRES),
    lambda image: resized(image, "bilinear", OutSize=int32(4, 6), scale=[2.0, 2.0], **CENTRES),
    lambda image: resized(image, "nearest", SizeTensor=[int32(3), int32(8)], OutSize=int32(4, 6)),
    lambda line: resized(line, "linear", out_w=17, **CENTRES),
    lambda line: resized(line, "linear", scale=[2.5], **ORIGINS),
    lambda volume: resized(volume, "nearest trilinear", out_d=6, out_h=3, out_w=11, **CENTRES),
    lambda image, grid: sampled(image, grid, "bilinear"),
    lambda image, grid: sampled(image, grid, "bilinear", padding_mode="border"),
    lambda image, grid: sampled(image, grid, "bilinear", padding_mode="reflection"),
    lambda image, grid: sampled(image, grid, "nearest"),
    lambda: sampled(weight(1, 2, 2, 6), floats(0, 0, 0.4, 1).reshape(1, 1, 2, 2), "nearest"),
    lambda: op.affine_grid(Theta=weight(2, 2, 3), output_shape=[2, 1, 3, 5]),
    lambda: op.affine_grid(
        Theta=weight(2, 2, 3), OutputShape=int32(2, 1, 4, 1), align_corners=False
    ),
]
LEGACY = [
    lambda image: first_version(image, out_h=5, out_w=13, **CENTRES),
    lambda image: first_version(image, scale=2.0, **ORIGINS),
    lambda image: first_version(image, scale=1.5, **CENTRES),
]
PIR = [
    lambda image: [
        F.interpolate(image, size, mode=mode, align_corners=align, antialias=True)
        for size, mode, align in (
            ([3, 14], "bilinear", False),
            ([9, 1], "bicubic", False),
            ([1, 4], "bilinear", True),
        )
    ],
    lambda image: F.interpolate(image, scale_factor=0.45, mode="bicubic", antialias=True),
    lambda image, picks: F.interpolate(
        image, scale_factor=picks[:2].reshape([2]).astype("float32") + 0.6, mode="bilinear"
    ),
    lambda image: [F.interpolate(image, scale_factor=s) for s in (0.3, 1 / 3, 0.6, 1.1)],
    lambda image, matrix: F.interpolate(image, paddle.shape(matrix), mode="bilinear"),
    lambda image, matrix: F.interpolate(image, [paddle.shape(matrix)[1], 4]),
    lambda tile: F.interpolate(tile, scale_factor=[5 / 6, 7 / 12], mode="bilinear"),
    lambda image: F.interpolate(image.astype("float64"), scale_factor=2, mode="bicubic"),
    lambda image: F.interpolate(image, [3, 2], mode="area"),
    lambda volume: F.grid_sample(volume[:1], paddle.assign(weight(1, 2, 3, 4, 3)) * 0.7),
    lambda image: F.affine_grid(
        image[:, :2, :3, 0].reshape([-1, 2, 3]), paddle.shape(image), align_corners=False
    ),
    lambda: F.affine_grid(paddle.assign(weight(2, 3, 4)), [2, 1, 2, 3, 4]),
]

test_interpreted, test_compiled = comparisons(BOTH, LEGACY, PIR)
