"""Features of the regions that boxes mark in an image."""

import numpy as np

from ap_dialects import pd_op
from ap_dialects.expr import Expr, maximum
from ap_dialects.expr.indexing import coordinates
from ap_dialects.tensors import INT64
from ap_passes.decompose.registry import decomposes
from ap_passes.decompose.rules.arithmetic import ceil, floor, floor_divide, round_away
from ap_passes.decompose.rules.sampling import OUTSIDE, bilinear, pixels
from ap_passes.decompose.rules.scattering import owners
from ap_passes.tracing.tensor import Tensor, stack

_ONE_IMAGE = "Without `boxes_num`, there is one image."


def images_of(boxes: Tensor, boxes_num: Tensor | None) -> Tensor:
    """The image that each box is in."""
    if boxes_num is None:
        return boxes.tracer.full(0, boxes.shape[:1], INT64)
    return owners(boxes_num, boxes.shape[0])


def _prepared(x: Tensor, boxes: Tensor, boxes_num: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
    """x with channels last, the boxes as [box, corner, (y, x)], and their images."""
    x.tracer.equal(x.shape[0], boxes_num.shape[0] if boxes_num else 1)
    return x.move_axis(1, -1), boxes.split_axis(1, 2, 2).flip(2), images_of(boxes, boxes_num)


def _taps(grid: Tensor, fixed: int = 0) -> tuple[Tensor, Tensor]:
    """Each box has a grid of taps, of its own size unless that is `fixed`. For one list of all the
    taps: the box of each, and its (row, column) there. Boxes of very different sizes so cost only
    what each needs."""
    tracer, rows, columns = grid.tracer, grid.at(1, 0).cast(INT64), grid.at(1, 1).cast(INT64)
    if fixed:
        (tap, side), total = coordinates(2), grid.shape[0] * fixed * fixed
        within = tap // fixed % fixed * (1 - side) + tap % fixed * side
        return tracer.iota(tap // fixed**2, [total]), tracer.iota(within, [total, 2]).cast(
            grid.dtype
        )
    counts = rows * columns
    [total] = tracer.find(counts.reduce("add", [0]))
    box = owners(counts, total)
    number = tracer.arange(total) - (counts.scan("add", 0) - counts).take(box, 0)
    row = floor_divide(number, width := columns.take(box, 0))
    return box, stack([row, number - row * width], 1).cast(grid.dtype)


def _bins(like: Tensor, axis: int, count: int) -> Tensor:
    """The bins' numbers along the rows or the columns of [tap, row, column]."""
    return like.tracer.arange(count, like.dtype).reshape([count, 1][: 2 - axis])


def _side(pairs: Tensor, axis: int) -> Tensor:
    return pairs.at(1, axis).reshape([pairs.shape[0], 1, 1])


def _aligned_weight(place: Tensor, side: Tensor, _: Expr) -> Tensor:
    share = floor(place) + 1 - place
    return (place >= 0).where((side > 0).where(1 - share, share), OUTSIDE)


@decomposes(pd_op.RoiAlignOp, limits=_ONE_IMAGE)
def roi_align(
    x: Tensor,
    boxes: Tensor,
    boxes_num: Tensor | None,
    *,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float,
    sampling_ratio: int,
    aligned: bool,
) -> Tensor:
    """The mean over a grid of samples in each bin, by default about one for each pixel."""
    (x, boxes, images), bins = _prepared(x, boxes, boxes_num), (pooled_height, pooled_width)
    corners = boxes * spatial_scale - 0.5 * aligned
    start, extent = corners.at(1, 0), corners.at(1, 1) - corners.at(1, 0)
    step = (extent if aligned else extent.maximum(1)) / x.tracer.constant(np.array(bins, x.dtype))
    fixed = max(sampling_ratio, 0)
    grid = x.tracer.full(fixed, step.shape, x.dtype) if fixed else (step > 0).where(ceil(step), 0)
    box, tap = _taps(grid, fixed)
    start, step, tap = start.take(box, 0), step.take(box, 0), (tap + 0.5) / grid.take(box, 0)
    places: list[Tensor] = []
    for axis, count in enumerate(bins):
        distance = _side(step, axis) * (_bins(x, axis, count) + _side(tap, axis))
        place = _side(start, axis) + distance
        size = x.shape[axis + 1]
        is_near = (place >= -1) & (place <= size)  # the image's border goes on for a pixel
        places.append(is_near.where(place.clamp(0, size - 1), -1))
    samples = bilinear(x, places, images.take(box, 0).reshape([*box.shape, 1, 1]), _aligned_weight)
    sums = x.tracer.full(0, [boxes.shape[0], *bins, x.shape[3]], x.dtype).scatter(
        box, samples, 0, "add"
    )
    shares = 1 / grid.reduce("mul", [1])  # Paddle does not divide the sums
    return sums.move_axis(-1, 1) * shares.reshape([boxes.shape[0], 1, 1, 1])


@decomposes(pd_op.RoiPoolOp, limits=f"{_ONE_IMAGE} It gives no positions.")
def roi_pool(
    x: Tensor,
    boxes: Tensor,
    boxes_num: Tensor | None,
    *,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float,
) -> Tensor:
    """The greatest pixel of each bin, NaN aside, or 0 for a bin outside the image."""
    (x, boxes, images), bins = _prepared(x, boxes, boxes_num), (pooled_height, pooled_width)
    corners = round_away(boxes * spatial_scale)
    extent = (corners.at(1, 1) - corners.at(1, 0) + 1).maximum(1)
    step = extent / x.tracer.constant(np.array(bins, x.dtype))
    box, tap = _taps((step > 0).where(ceil(step) + 1, 1).minimum(maximum(*x.shape[1:3])))
    start, step, places = corners.at(1, 0).take(box, 0), step.take(box, 0), list[Tensor]()
    for axis, size in enumerate(x.shape[1:3]):
        number, first = _bins(x, axis, bins[axis]), _side(start, axis)
        low = (floor(number * _side(step, axis)) + first).clamp(0, size)
        high = (ceil((number + 1) * _side(step, axis)) + first).clamp(0, size)
        places.append((low < high).where((low + _side(tap, axis)).minimum(high - 1), -1))
    lowest = float(np.finfo(x.dtype).min)
    x = x.is_nan().where(lowest, x)
    samples = pixels(x, places, images.take(box, 0).reshape([*box.shape, 1, 1]))
    greatest = x.tracer.full(lowest, [boxes.shape[0], *bins, x.shape[3]], x.dtype)
    return greatest.scatter(box, samples, 0, "max").move_axis(-1, 1)
