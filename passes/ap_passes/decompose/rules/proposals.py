"""The first stage of a two-stage detector: region proposals, and their feature pyramid levels."""

import math

from ap_dialects import pd_op
from ap_dialects.errors import InvalidProgram, Unsupported
from ap_dialects.expr import Expr, minimum, total
from ap_dialects.tensors import FLOAT64, INT32, INT64
from ap_passes.decompose.registry import decomposes
from ap_passes.decompose.rules.arithmetic import floor
from ap_passes.decompose.rules.axes import consecutive_parts, ravel, unstack
from ap_passes.decompose.rules.boxes import box_halves, decoded_corners
from ap_passes.decompose.rules.elementary import log2, sqrt
from ap_passes.decompose.rules.regions import image_numbers
from ap_passes.decompose.rules.scattering import histogram
from ap_passes.decompose.rules.selection import count_true, true_positions
from ap_passes.decompose.rules.suppression import suppress
from ap_passes.tracing.contents import MAX_ELEMENTS
from ap_passes.tracing.tensor import Tensor, concat

_MAX_LOG_GROWTH = math.log(1000 / 16)
"""Paddle's limit on how much an anchor may grow."""


def _in_x_and_y(conditions: Tensor) -> Tensor:
    return conditions.at(-1, 0) & conditions.at(-1, 1)


def _top_n(size: Expr, limit: int) -> Expr:
    """A limit of 0 or less means none."""
    return minimum(size, limit) if limit > 0 else size


@decomposes(pd_op.GenerateProposalsOp, limits="`nms_thresh` is positive.")
def generate_proposals(
    scores: Tensor,
    deltas: Tensor,
    im_shape: Tensor,
    anchors: Tensor,
    variances: Tensor,
    *,
    pre_nms_top_n: int,
    post_nms_top_n: int,
    nms_thresh: float,
    min_size: float,
    eta: float,
    pixel_offset: bool,
) -> list[Tensor]:
    """The best anchors are decoded, clipped to the image, and suppressed. The results are the
    boxes, their scores, and each image's count."""
    if nms_thresh <= 0:
        raise Unsupported("without suppression, Paddle leaves the boxes in no particular order")
    border = 1 if pixel_offset else 0
    scores = scores.move_axis(1, -1).merge_axes(1, 4)
    images, anchor_count = scores.shape
    best = scores.argsort(1, descending=True, count=_top_n(anchor_count, pre_nms_top_n))
    best_offsets = scores.offsets_along(best, 1)
    anchors, variances = (x.reshape([anchor_count, 4]).take(best, 0) for x in (anchors, variances))
    deltas = deltas.move_axis(1, -1).reshape([images * anchor_count, 4]).take(best_offsets, 0)

    shift, log_growth = box_halves(deltas * variances)
    corners = decoded_corners(anchors, shift, log_growth.minimum(_MAX_LOG_GROWTH), border)
    height_and_width = im_shape.with_shape([images, im_shape.shape[1]]).part(1, 0, 2)
    image_size = height_and_width.flip(1).unsqueeze(1)
    low, high = (corner.minimum(image_size - border).maximum(0) for corner in corners)
    size = high - low + border
    is_valid = _in_x_and_y(size >= max(min_size, 1))
    if pixel_offset:
        is_valid &= _in_x_and_y(low + size * 0.5 <= image_size)

    # Each image gets one more box, of zeros, which counts only if no other is valid.
    boxes = concat([low, high], 2).pad(1, 0, 1)
    scores = ravel(scores).take(best_offsets, 0).pad(1, 0, 1)
    is_valid = concat([is_valid, count_true(is_valid, 1).equals(0)], 1)
    groups = is_valid.cast(INT64) - 1  # suppression skips the group -1
    limit = _top_n(groups.shape[1], post_nms_top_n)
    kept = suppress(boxes, groups, limit, threshold=nms_thresh, decay=eta, border=border)

    is_kept = kept >= 0
    rows = ravel(groups.offsets_along(kept, 1)).take(true_positions(is_kept), 0)
    boxes, scores = (x.merge_axes(0, 2).take(rows, 0) for x in (boxes, scores.unsqueeze(2)))
    return [boxes, scores, count_true(is_kept, 1).squeeze([1])]


def _box_scales(boxes: Tensor, border: int) -> Tensor:
    """The root of each box's area, which is 0 if its corners are the wrong way round."""
    low, high = box_halves(boxes)
    size = high - low
    width, height = unstack(size, 1)
    return sqrt(_in_x_and_y(size >= 0).where((width + border) * (height + border), 0))


@decomposes(pd_op.DistributeFpnProposalsOp, limits="`rois_num` must be given.")
def distribute_fpn_proposals(
    rois: Tensor,
    rois_num: Tensor | None,
    *,
    min_level: int,
    max_level: int,
    refer_level: int,
    refer_scale: int,
    pixel_offset: bool,
) -> list[Tensor]:
    """The boxes of each level, then each level's counts by image, then where each box went."""
    if rois_num is None:
        raise Unsupported("its boxes are a LoD sequence, and those are not supported")
    [images] = rois_num.shape
    level_count = max_level - min_level + 1
    if not 0 < level_count <= MAX_ELEMENTS:
        raise InvalidProgram(f"it has {level_count} levels")
    rois = rois.with_shape([rois.shape[0], 4])
    ratios = _box_scales(rois, border=1 if pixel_offset else 0) / refer_scale + 1e-6
    # The logarithm is rounded once, so that a box next to a level's limit stays on its side.
    levels = floor(log2(ratios.cast(FLOAT64)).cast(rois.dtype) + refer_level)
    levels = (levels > min_level).where(levels.minimum(max_level), min_level)  # for NaN too
    levels = levels.cast(INT64) - min_level

    bins = levels * images + image_numbers(rois, rois_num)
    counts = histogram(bins, level_count * images, INT32).split_axis(0, level_count, images)
    sizes = rois.tracer.find(counts.reduce("add", [1]))
    rois.tracer.at_least(rois.shape[0], total(sizes))
    order = levels.argsort(0)
    by_level = [rois.take(part, 0) for part in consecutive_parts(order, 0, sizes)]
    restore = order.argsort(0).cast(INT32).unsqueeze(1)
    return [*by_level, *unstack(counts, 0), restore]
