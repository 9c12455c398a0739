"""Pooling the regions that boxes mark in an image.

A box is divided into bins, and each bin is read at a grid of taps. The taps of all the boxes form
one list, so boxes of very different sizes each cost only what they need. Pairs are (y, x).
"""

from typing import NamedTuple

import numpy as np

from ap_dialects import pd_op
from ap_dialects.expr import Expr, maximum
from ap_dialects.expr.indexing import coordinates
from ap_dialects.tensors import INT64
from ap_passes.decompose.registry import decomposes
from ap_passes.decompose.rules.arithmetic import ceil, floor, floor_divide, round_away
from ap_passes.decompose.rules.axes import unstack, with_trailing_axes
from ap_passes.decompose.rules.operands import constant_like
from ap_passes.decompose.rules.sampling import OUTSIDE, sample_bilinear, sample_pixels
from ap_passes.decompose.rules.scattering import segment_ids
from ap_passes.tracing.tensor import Tensor, stack

_ONE_IMAGE = "Without `boxes_num`, there is one image."
_NOWHERE = -1
"""A coordinate outside every image."""


class _Taps(NamedTuple):
    boxes: Tensor
    """[tap]: the box that each belongs to."""
    positions: Tensor
    """[tap, 2]: its row and column in that box's grid."""

    def per_tap(self, values: Tensor) -> Tensor:
        """A value for each box, repeated for each of its taps."""
        return values.take(self.boxes, 0)


def image_numbers(boxes: Tensor, boxes_num: Tensor | None) -> Tensor:
    """The image that each box is in."""
    if boxes_num is None:
        return boxes.tracer.full(0, boxes.shape[:1], INT64)
    return segment_ids(boxes_num, boxes.shape[0])


def _checked_image_numbers(x: Tensor, boxes: Tensor, boxes_num: Tensor | None) -> Tensor:
    x.tracer.equal(x.shape[0], boxes_num.shape[0] if boxes_num else 1)
    return image_numbers(boxes, boxes_num)


def _corners(boxes: Tensor) -> Tensor:
    """[box, corner, (y, x)]"""
    return boxes.split_axis(1, 2, 2).flip(2)


def _square_taps(boxes: Tensor, side: int) -> _Taps:
    """For grids that all have this side."""
    count = boxes.shape[0] * side**2
    tap, is_column = coordinates(2)
    row, column = tap // side % side, tap % side
    positions = boxes.tracer.iota(row * (1 - is_column) + column * is_column, [count, 2])
    return _Taps(boxes.tracer.iota(tap // side**2, [count]), positions.cast(boxes.dtype))


def _varying_taps(grids: Tensor) -> _Taps:
    """`grids` has the number of rows and of columns for each box."""
    rows, columns = (side.cast(INT64) for side in unstack(grids, 1))
    counts = rows * columns
    [count] = grids.tracer.find(counts.reduce("add", [0]))
    box = segment_ids(counts, count)
    first_taps = counts.scan("add", 0) - counts
    number = grids.tracer.arange(count) - first_taps.take(box, 0)
    width = columns.take(box, 0)
    row = floor_divide(number, width)
    return _Taps(box, stack([row, number - row * width], 1).cast(grids.dtype))


def _bin_numbers(like: Tensor, axis: int, count: int) -> Tensor:
    """Along y or x, shaped to broadcast against [tap, bin row, bin column]."""
    return with_trailing_axes(like.tracer.arange(count, like.dtype), 1 - axis)


def _component(pairs: Tensor, axis: int) -> Tensor:
    """The y or x of each tap's pair, shaped to broadcast against [tap, bin row, bin column]."""
    return with_trailing_axes(pairs.at(1, axis), 2)


def _roi_align_weight(position: Tensor, side: Tensor, size: Expr) -> Tensor:
    before = floor(position) + 1 - position
    return (position >= 0).where((side > 0).where(1 - before, before), OUTSIDE)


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
    images = _checked_image_numbers(x, boxes, boxes_num)
    x = x.move_axis(1, -1)
    bins = (pooled_height, pooled_width)
    low, high = unstack(_corners(boxes) * spatial_scale - (0.5 if aligned else 0.0), 1)
    box_size = high - low if aligned else (high - low).maximum(1)
    bin_size = box_size / constant_like(bins, x)
    if sampling_ratio > 0:
        grids = x.tracer.full(sampling_ratio, bin_size.shape, x.dtype)
        taps = _square_taps(grids, sampling_ratio)
    else:
        grids = (bin_size > 0).where(ceil(bin_size), 0)
        taps = _varying_taps(grids)

    origin = taps.per_tap(low)
    step = taps.per_tap(bin_size)
    within_bin = (taps.positions + 0.5) / taps.per_tap(grids)
    positions: list[Tensor] = []
    for axis, size in enumerate(x.shape[1:3]):
        in_bins = _bin_numbers(x, axis, bins[axis]) + _component(within_bin, axis)
        position = _component(origin, axis) + _component(step, axis) * in_bins
        is_near = (position >= -1) & (position <= size)  # the image's edge goes on for a pixel
        positions.append(is_near.where(position.clamp(0, size - 1), _NOWHERE))
    images = with_trailing_axes(taps.per_tap(images), 2)
    samples = sample_bilinear(x, positions, images, _roi_align_weight)

    zeros = x.tracer.full(0, [boxes.shape[0], *bins, x.shape[3]], x.dtype)
    sums = zeros.scatter(taps.boxes, samples, 0, "add")
    weights = 1 / grids.reduce("mul", [1])  # Paddle multiplies by the reciprocal
    return sums.move_axis(-1, 1) * with_trailing_axes(weights, 2)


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
    images = _checked_image_numbers(x, boxes, boxes_num)
    x = x.move_axis(1, -1)
    bins = (pooled_height, pooled_width)
    low, high = unstack(round_away(_corners(boxes) * spatial_scale), 1)
    bin_size = (high - low + 1).maximum(1) / constant_like(bins, x)
    # The grid covers the widest bin. A narrower one reads its last pixel again.
    grids = (bin_size > 0).where(ceil(bin_size) + 1, 1).minimum(maximum(*x.shape[1:3]))
    taps = _varying_taps(grids)

    origin = taps.per_tap(low)
    step = taps.per_tap(bin_size)
    positions: list[Tensor] = []
    for axis, size in enumerate(x.shape[1:3]):
        number = _bin_numbers(x, axis, bins[axis])
        start = (floor(number * _component(step, axis)) + _component(origin, axis)).clamp(0, size)
        end = (ceil((number + 1) * _component(step, axis)) + _component(origin, axis)).clamp(
            0, size
        )
        position = (start + _component(taps.positions, axis)).minimum(end - 1)
        positions.append((start < end).where(position, _NOWHERE))
    lowest = float(np.finfo(x.dtype).min)
    images = with_trailing_axes(taps.per_tap(images), 2)
    samples = sample_pixels(x.is_nan().where(lowest, x), positions, images)

    maxima = x.tracer.full(lowest, [boxes.shape[0], *bins, x.shape[3]], x.dtype)
    return maxima.scatter(taps.boxes, samples, 0, "max").move_axis(-1, 1)
