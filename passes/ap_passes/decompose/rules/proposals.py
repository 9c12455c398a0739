"""The first stage of a two-stage detector: boxes that may hold something."""

import math

from ap_dialects import ap, pd_op
from ap_dialects.errors import InvalidProgram, Unsupported
from ap_dialects.expr import minimum, total
from ap_dialects.tensors import INT32, INT64
from ap_passes.decompose.registry import decomposes
from ap_passes.decompose.rules.arithmetic import FLOAT64, floor
from ap_passes.decompose.rules.elementary import exp, log2, sqrt
from ap_passes.decompose.rules.regions import images_of
from ap_passes.decompose.rules.selection import true_positions
from ap_passes.tracing.contents import MAX_ELEMENTS
from ap_passes.tracing.tensor import Tensor, concat

_GREATEST_GROWTH = math.log(1000 / 16)


def _both(pairs: Tensor) -> Tensor:
    return pairs.at(-1, 0) & pairs.at(-1, 1)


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
    """The best anchors are moved, clipped to the image, and suppressed. An image with no box that
    is large enough gets one of zeros."""
    if nms_thresh <= 0:
        raise Unsupported("without suppression, Paddle leaves the boxes in no particular order")
    tracer, pixel, scores = (
        scores.tracer,
        int(pixel_offset),
        scores.move_axis(1, -1).merge_axes(1, 4),
    )
    images, cells = scores.shape
    count = minimum(cells, pre_nms_top_n) if pre_nms_top_n > 0 else cells
    order = scores.argsort(1, descending=True, count=count)
    rows = scores.offsets_along(order, 1)
    anchors, variances = (x.reshape([cells, 4]).take(order, 0) for x in (anchors, variances))
    code = deltas.move_axis(1, -1).reshape([images * cells, 4]).take(rows, 0) * variances
    size = anchors.part(2, 2, 2) - anchors.part(2, 0, 2) + pixel
    centre = code.part(2, 0, 2) * size + (anchors.part(2, 0, 2) + size * 0.5)
    reach = exp(code.part(2, 2, 2).minimum(_GREATEST_GROWTH)) * size * 0.5
    frame = im_shape.with_shape([images, im_shape.shape[1]]).part(1, 0, 2).flip(1).unsqueeze(1)
    low, high = (
        x.minimum(frame - pixel).maximum(0) for x in (centre - reach, centre + reach - pixel)
    )
    size = high - low + pixel
    is_good = _both(size >= max(min_size, 1))
    is_good = is_good & _both(low + size * 0.5 <= frame) if pixel_offset else is_good

    has_none = is_good.cast(INT32).reduce("add", [1]).equals(0)
    groups = concat([is_good, has_none], 1).cast(INT64) - 1
    boxes = concat([low, high], 2).pad(1, 0, 1)
    most = minimum(groups.shape[1], post_nms_top_n) if post_nms_top_n > 0 else groups.shape[1]
    settings = {"threshold": nms_thresh, "decay": eta, "border": pixel}
    kept = tracer.emit(ap.SuppressOp(boxes.value, groups.value, most, **settings))
    chosen = groups.offsets_along(kept, 1).merge_axes(0, 2).take(true_positions(kept >= 0), 0)
    best = scores.merge_axes(0, 2).take(rows, 0).pad(1, 0, 1).unsqueeze(2)
    counts = (kept >= 0).cast(INT32).reduce("add", [1]).squeeze([1])
    return [*(x.merge_axes(0, 2).take(chosen, 0) for x in (boxes, best)), counts]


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
    tracer, levels, [images] = rois.tracer, max_level - min_level + 1, rois_num.shape
    if not 0 < levels <= MAX_ELEMENTS:
        raise InvalidProgram(f"it has {levels} levels")
    rois = rois.with_shape([rois.shape[0], 4])
    size = rois.part(1, 2, 2) - rois.part(1, 0, 2)
    area = _both(size >= 0).where(
        (size.at(1, 0) + pixel_offset) * (size.at(1, 1) + pixel_offset), 0
    )
    # The logarithm is rounded once, so that a box next to a level's limit stays on its side.
    octaves = log2((sqrt(area) / refer_scale + 1e-6).cast(FLOAT64)).cast(rois.dtype)
    level = floor(octaves + refer_level)
    level = (level > min_level).where(level.minimum(max_level), min_level).cast(INT64) - min_level
    places, one = level * images + images_of(rois, rois_num), tracer.full(1, (), INT32)
    counts = tracer.full(0, [levels * images], INT32).scatter(places, one, 0, "add")
    counts = counts.split_axis(0, levels, images)
    order, sizes = level.argsort(0), tracer.find(counts.reduce("add", [1]))
    tracer.at_least(rois.shape[0], total(sizes))
    parts = [rois.take(order.part(0, total(sizes[:n]), sizes[n]), 0) for n in range(levels)]
    restore = order.argsort(0).cast(INT32).unsqueeze(1)
    return [*parts, *(counts.at(0, n) for n in range(levels)), restore]
