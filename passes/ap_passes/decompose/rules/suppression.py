"""Non-maximum suppression.

Only the boxes that pass the score threshold are sorted, so the time depends on what the image
shows. Boxes are kept in one [rows, 4] table, and the steps pass their row numbers around.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from ap_dialects import ap, pd_op
from ap_dialects.ap.suppression import overlap
from ap_dialects.errors import Unsupported
from ap_dialects.expr import Expr, maximum, minimum
from ap_dialects.tensors import INT32, INT64
from ap_passes.decompose.registry import decomposes
from ap_passes.decompose.rules.axes import ravel, unstack
from ap_passes.decompose.rules.elementary import exp
from ap_passes.decompose.rules.selection import count_true, true_positions
from ap_passes.tracing.tensor import Tensor, concat, elementwise

_POLYGON_SIZES = (8, 16, 24, 32)
"""How many coordinates Paddle takes in the place of a box's 4."""


class _Candidates(NamedTuple):
    """The boxes that pass the threshold. Tensors are [image, class, slot], by falling score."""

    scores: Tensor
    """Minus infinity in the slots that a class does not fill."""
    positions: Tensor
    """Among the image's boxes."""
    per_image: Expr
    """The most candidates that any image has."""

    @property
    def per_class(self) -> Expr:
        return self.scores.shape[2]

    def class_of(self, slots: Tensor) -> Tensor:
        """For positions along the merged axes of class and slot."""
        return elementwise(ap.FloorDivOp, slots, maximum(self.per_class, 1))


def _at_most(size: Expr, limit: int) -> Expr:
    """A negative limit means none."""
    return size if limit < 0 else minimum(size, limit)


def _candidates(scores: Tensor, threshold: float, background: int, limit: int) -> _Candidates:
    """`scores` is [image, class, box]. Each class keeps up to `limit` boxes."""
    passes = (scores > threshold) & ~scores.coordinate(1).equals(background)
    class_counts = count_true(passes, 2).cast(INT64)
    if limit >= 0:
        class_counts = class_counts.minimum(limit)
    image_counts = class_counts.reduce("add", [1])
    greatest = [x.reduce("max", range(3)).maximum(0) for x in (class_counts, image_counts)]
    per_class, per_image = scores.tracer.find(concat(greatest, 0))
    masked = passes.where(scores, -math.inf)
    positions = masked.argsort(2, descending=True, count=per_class)
    return _Candidates(masked.take_along(positions, 2), positions, per_image)


def _box_table(boxes: Tensor, outer: Expr, inner: Expr) -> Tensor:
    """Boxes of [outer, inner, 4] as [rows, 4]."""
    if boxes.shape[-1].static in _POLYGON_SIZES:
        raise Unsupported("polygons are not supported, only boxes of 4 numbers")
    return boxes.with_shape([outer, inner, 4]).merge_axes(0, 2)


def _detections(
    is_kept: Tensor, labels: Tensor, scores: Tensor, rows: Tensor, table: Tensor
) -> list[Tensor]:
    """Paddle's results, from tensors of [image, n]: a (label, score, box) for each kept box, its
    row in the table, and each image's count."""
    kept = true_positions(is_kept)
    labels, scores, rows = (ravel(x).take(kept, 0) for x in (labels, scores, rows))
    columns = [labels.cast(scores.dtype).unsqueeze(1), scores.unsqueeze(1), table.take(rows, 0)]
    counts = count_true(is_kept, 1).squeeze([1])
    return [concat(columns, 1), rows.cast(INT32).unsqueeze(1), counts]


def suppress(
    boxes: Tensor, groups: Tensor, count: Expr, *, threshold: float, decay: float, border: int
) -> Tensor:
    """Greedy suppression, as `ap.suppress` defines it."""
    settings = {"threshold": threshold, "decay": decay, "border": border}
    return boxes.tracer.emit(ap.SuppressOp(boxes.value, groups.value, count, **settings))


def _scores_by_image(scores: Tensor, rois_num: Tensor) -> tuple[Tensor, Tensor]:
    """Scores of [region, class] as [image, class, region], padded with minus infinity. The second
    result is each image's first region, as [image, 1]."""
    tracer = scores.tracer
    counts = rois_num.cast(INT64).unsqueeze(1)
    [longest] = tracer.find(counts.reduce("max", [0]).maximum(0))
    starts = counts.scan("add", 0) - counts
    region = tracer.arange(longest)
    exists = region < counts
    padded = scores.take(exists.where(starts + region, 0), 0)
    return exists.unsqueeze(2).where(padded, -math.inf).transpose(0, 2, 1), starts


@decomposes(pd_op.MulticlassNms3Op, limits="No polygons. Scores of rank 2 need `rois_num`.")
def multiclass_nms3(
    bboxes: Tensor,
    scores: Tensor,
    rois_num: Tensor | None,
    *,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    normalized: bool,
    background_label: int,
    nms_threshold: float,
    nms_eta: float,
) -> list[Tensor]:
    """Scores of [image, class, box] share an image's boxes among the classes. Scores of
    [region, class] come with a box for each region and class."""
    if scores.rank == 3:
        table = _box_table(bboxes, scores.shape[0], scores.shape[2])
        first_regions = None
    elif rois_num is None:
        raise Unsupported("its boxes are a LoD sequence, and those are not supported")
    else:
        table = _box_table(bboxes, *scores.shape)
        scores, first_regions = _scores_by_image(scores, rois_num)
    _, classes, box_count = scores.shape
    candidates = _candidates(scores, score_threshold, background_label, nms_top_k)
    positions = candidates.positions
    labels = positions.coordinate(1)
    # Paddle lists its results by class, and within a class by score or else by region.
    if first_regions is None:
        rows = positions + positions.coordinate(0) * box_count
        sort_keys = labels * candidates.per_class + positions.coordinate(2)
    else:
        rows = (positions + first_regions.unsqueeze(2)) * classes + labels
        sort_keys = labels * box_count + positions
    scores, rows, sort_keys = (x.merge_axes(1, 3) for x in (candidates.scores, rows, sort_keys))

    # All classes go through suppression together, by falling score, so it can stop at `keep_top_k`.
    # Without that limit they go class by class, so that a box meets only those of its own class.
    priority = scores if keep_top_k >= 0 else scores > -math.inf
    queue = priority.argsort(1, descending=True, count=candidates.per_image)
    is_box = scores.take_along(queue, 1) > -math.inf
    kept = suppress(
        table.take(is_box.where(rows.take_along(queue, 1), 0), 0),
        is_box.where(candidates.class_of(queue), -1),
        _at_most(candidates.per_image, keep_top_k),
        threshold=nms_threshold,
        decay=nms_eta,
        border=0 if normalized else 1,
    )

    is_kept = kept >= 0
    slots = queue.take_along(kept.maximum(0), 1)
    kept_keys = is_kept.where(sort_keys.take_along(slots, 1), ap.neutral("min", INT64))
    slots = slots.take_along(kept_keys.argsort(1), 1)
    scores, rows = (x.take_along(slots, 1) for x in (scores, rows))
    return _detections(is_kept, candidates.class_of(slots), scores, rows, table)


@decomposes(pd_op.MulticlassNmsOp, limits="No polygons, and scores of rank 3.")
def multiclass_nms(bboxes: Tensor, scores: Tensor, **attributes: Any) -> Tensor:
    """With no box, the result is [[-1]]."""
    detections, _, _ = multiclass_nms3(bboxes, scores, None, **attributes)
    count = detections.shape[0]
    columns = 1 + 5 * minimum(count, 1)
    return detections.pad(0, 0, 1, -1).view(lambda i: i, [maximum(count, 1), columns])


def _iou(a: Sequence[Tensor], b: Sequence[Tensor], border: int) -> Tensor:
    """The intersection over the union. A box is given as its four coordinates."""

    def unless_negative(test: Tensor, x: Tensor) -> Tensor:
        return (test < 0).where(0, x)

    return overlap(a, b, border, Tensor.minimum, Tensor.maximum, unless_negative)


@decomposes(pd_op.MatrixNmsOp, limits="No polygons.")
def matrix_nms(
    bboxes: Tensor,
    scores: Tensor,
    *,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    normalized: bool,
    background_label: int,
    post_threshold: float,
    use_gaussian: bool,
    gaussian_sigma: float,
) -> list[Tensor]:
    """A score decays with the box's IoU with each rival, a better box of its class. The decay is
    milder if that rival has a high IoU with a rival of its own."""
    images, classes, box_count = scores.shape
    table = _box_table(bboxes, images, box_count)
    candidates = _candidates(scores, score_threshold, background_label, nms_top_k)
    rows = candidates.positions + candidates.positions.coordinate(0) * box_count

    # Only the filled slots are listed, so a class with few candidates costs little.
    is_filled = (candidates.scores > -math.inf).merge_axes(1, 3)
    slots = is_filled.argsort(1, descending=True, count=candidates.per_image)
    labels = candidates.class_of(slots)
    slot_offsets = rows.merge_axes(1, 3).offsets_along(slots, 1)
    class_offsets = labels + labels.coordinate(0) * classes

    def listed(x: Tensor) -> Tensor:
        """[image, class, slot] as [image, candidate]."""
        return ravel(x).take(slot_offsets, 0)

    def classmates(x: Tensor) -> Tensor:
        """[image, class, slot] as [image, candidate, slot], for each candidate's class."""
        return x.merge_axes(0, 2).take(class_offsets, 0)

    edges = [column.take(rows, 0) for column in unstack(table, 1)]
    iou = _iou(
        [listed(edge).unsqueeze(2) for edge in edges],
        [classmates(edge) for edge in edges],
        border=0 if normalized else 1,
    )
    rank_in_class = slots - labels * candidates.per_class
    is_rival = (iou.coordinate(2) < rank_in_class.unsqueeze(2)) & ~iou.is_nan()
    max_iou = is_rival.where(iou, 0).reduce("max", [2]).maximum(0).squeeze([2])
    zeros = ravel(scores.tracer.full(0, rows.shape, iou.dtype))
    rival_iou = classmates(zeros.scatter(slot_offsets, max_iou, 0).reshape(rows.shape))
    if use_gaussian:
        decay = exp((rival_iou * rival_iou - iou * iou) * gaussian_sigma)
    else:
        decay = (1 - iou) / (1 - rival_iou)
    least_decay = (is_rival & (decay < 1)).where(decay, 1).reduce("min", [2]).squeeze([2])

    scores = listed(candidates.scores)
    decayed = scores * least_decay
    scores = ((decayed > post_threshold) & (scores > -math.inf)).where(decayed, -math.inf)
    best = scores.argsort(1, descending=True, count=_at_most(candidates.per_image, keep_top_k))
    labels, scores, rows = (x.take_along(best, 1) for x in (labels, scores, listed(rows)))
    return _detections(scores > -math.inf, labels, scores, rows, table)


@decomposes(pd_op.NmsOp)
def nms(x: Tensor, *, threshold: float) -> Tensor:
    """The boxes come sorted by score. One with no area gets a group of its own, so it stays."""
    boxes = x.with_shape([x.shape[0], 4]).unsqueeze(0)
    left, top, right, bottom = unstack(boxes, 2)
    has_area = (right > left) & (bottom > top)
    groups = has_area.where(0, has_area.coordinate(1) + 1)
    kept = suppress(boxes, groups, x.shape[0], threshold=threshold, decay=1, border=0).at(0, 0)
    [count] = x.tracer.find(count_true(kept >= 0, 0, INT64))
    return kept.part(0, 0, count)
