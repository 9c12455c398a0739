"""Non-maximum suppression. Only the boxes that pass the score's threshold are sorted, so the time
follows the picture."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ap_dialects import ap, pd_op
from ap_dialects.ap.suppression import overlap
from ap_dialects.errors import Unsupported
from ap_dialects.expr import Expr, maximum, minimum
from ap_dialects.tensors import INT32, INT64
from ap_passes.decompose.registry import decomposes
from ap_passes.decompose.rules.selection import true_positions
from ap_passes.tracing.tensor import Tensor, concat, elementwise


class _Candidates(NamedTuple):
    """[images, classes, n], by falling score in each class."""

    scores: Tensor
    """Minus infinity where a class has fewer."""
    places: Tensor
    most: Expr
    """How many one image has at most."""


def _at_most(size: Expr, limit: int) -> Expr:
    return size if limit < 0 else minimum(size, limit)


def _candidates(scores: Tensor, threshold: float, background: int, limit: int) -> _Candidates:
    passes = (scores > threshold) & ~scores.coordinate(1).equals(background)
    counts = passes.cast(INT32).reduce("add", [2]).cast(INT64)
    counts = counts if limit < 0 else counts.minimum(limit)
    totals = [x.reduce("max", range(3)).maximum(0) for x in (counts, counts.reduce("add", [1]))]
    per_class, per_image = scores.tracer.find(concat(totals, 0))
    masked = passes.where(scores, -np.inf)
    places = masked.argsort(2, descending=True, count=per_class)
    return _Candidates(masked.take_along(places, 2), places, per_image)


def _divided(x: Tensor, size: Expr) -> Tensor:
    return elementwise(ap.FloorDivOp, x, maximum(size, 1))


def _rows(
    is_kept: Tensor, labels: Tensor, scores: Tensor, numbers: Tensor, boxes: Tensor
) -> list[Tensor]:
    """The results of an op, from tensors of [images, n]. `numbers` say which row of the boxes."""
    kept = true_positions(is_kept)
    labels, scores, numbers = (x.merge_axes(0, 2).take(kept, 0) for x in (labels, scores, numbers))
    columns = [labels.cast(scores.dtype).unsqueeze(1), scores.unsqueeze(1), boxes.take(numbers, 0)]
    counts = is_kept.cast(INT32).reduce("add", [1]).squeeze([1])
    return [concat(columns, 1), numbers.cast(INT32).unsqueeze(1), counts]


def _listed(boxes: Tensor, *sizes: Expr) -> Tensor:
    if boxes.shape[-1].static in (8, 16, 24, 32):
        raise Unsupported("polygons are not supported, only boxes of 4 numbers")
    return boxes.with_shape([*sizes, 4]).merge_axes(0, 2)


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
    """All classes of an image go through suppression together, by falling score, which can then
    stop at `keep_top_k`. Without that limit they go class by class, so that a box meets only its
    own. With scores of rank 2, each class has its own boxes."""
    tracer, starts = scores.tracer, None
    if scores.rank == 3:
        boxes = _listed(bboxes, scores.shape[0], scores.shape[2])
    elif rois_num is None:
        raise Unsupported("its boxes are a LoD sequence, and those are not supported")
    else:
        boxes, counts = _listed(bboxes, *scores.shape), rois_num.cast(INT64).unsqueeze(1)
        [most] = tracer.find(counts.reduce("max", [0]).maximum(0))
        starts, steps = counts.scan("add", 0) - counts, tracer.arange(most)
        is_there = steps < counts
        scores = scores.take(is_there.where(starts + steps, 0), 0)
        scores = is_there.unsqueeze(2).where(scores, -np.inf).transpose(0, 2, 1)
    found = _candidates(scores, score_threshold, background_label, nms_top_k)
    (_, classes, size), per_class = scores.shape, found.scores.shape[2]
    labels = found.places.coordinate(1)
    if starts is None:
        numbers, order = (
            found.places + found.places.coordinate(0) * size,
            labels * per_class + found.places.coordinate(2),
        )
    else:
        numbers, order = (
            (found.places + starts.unsqueeze(2)) * classes + labels,
            labels * size + found.places,
        )
    best, numbers, order = (x.merge_axes(1, 3) for x in (found.scores, numbers, order))

    ranks = best if keep_top_k >= 0 else best > -np.inf
    ranking = ranks.argsort(1, descending=True, count=found.most)
    is_box = best.take_along(ranking, 1) > -np.inf
    ranked = boxes.take(is_box.where(numbers.take_along(ranking, 1), 0), 0)
    groups, count = is_box.where(_divided(ranking, per_class), -1), _at_most(found.most, keep_top_k)
    settings = {"threshold": nms_threshold, "decay": nms_eta, "border": not normalized}
    kept = tracer.emit(ap.SuppressOp(ranked.value, groups.value, count, **settings))

    chosen = ranking.take_along(kept.maximum(0), 1)
    by_class = (kept >= 0).where(order.take_along(chosen, 1), ap.neutral("min", INT64)).argsort(1)
    chosen = chosen.take_along(by_class, 1)
    picked = (x.take_along(chosen, 1) for x in (best, numbers))
    return _rows(kept >= 0, _divided(chosen, per_class), *picked, boxes=boxes)


@decomposes(pd_op.MulticlassNmsOp, limits="No polygons, and scores of rank 3.")
def multiclass_nms(bboxes: Tensor, scores: Tensor, **settings: Any) -> Tensor:
    """With no box, the result is [[-1]]."""
    rows = multiclass_nms3(bboxes, scores, None, **settings)[0]
    count = rows.shape[0]
    return rows.pad(0, 0, 1, -1).view(lambda i: i, [maximum(count, 1), minimum(count, 1) * 5 + 1])


def _overlaps(a: Sequence[Tensor], b: Sequence[Tensor], border: float) -> Tensor:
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
    """A score decays by the box's overlap with each better one, relative to that one's own."""
    boxes = _listed(bboxes, scores.shape[0], scores.shape[2])
    found = _candidates(scores, score_threshold, background_label, nms_top_k)
    per_class = found.scores.shape[2]
    numbers = found.places + found.places.coordinate(0) * scores.shape[2]
    # Each candidate of an image meets those of its class, so a class with few costs little.
    listed = (found.scores > -np.inf).merge_axes(1, 3).argsort(1, True, found.most)
    labels = _divided(listed, per_class)
    offsets = numbers.merge_axes(1, 3).offsets_along(listed, 1)
    rows = labels + labels.coordinate(0) * scores.shape[1]

    def own(x: Tensor) -> Tensor:
        return x.merge_axes(0, 3).take(offsets, 0)

    def in_class(x: Tensor) -> Tensor:
        return x.merge_axes(0, 2).take(rows, 0)

    corners = [boxes.at(1, side).take(numbers, 0) for side in range(4)]
    own_corners = [own(corner).unsqueeze(2) for corner in corners]
    shared = _overlaps(own_corners, list(map(in_class, corners)), not normalized)
    is_better = shared.coordinate(2) < (listed - labels * per_class).unsqueeze(2)
    counts = is_better & ~shared.is_nan()
    worst = counts.where(shared, 0).reduce("max", [2]).maximum(0).squeeze([2])
    blank = scores.tracer.full(0, numbers.shape, worst.dtype).merge_axes(0, 3)
    worst = in_class(blank.scatter(offsets, worst, 0).reshape(numbers.shape))
    if use_gaussian:
        decay = ((worst * worst - shared * shared) * gaussian_sigma).apply(ap.ExpOp)
    else:
        decay = (1 - shared) / (1 - worst)
    least = (counts & (decay < 1)).where(decay, 1).reduce("min", [2]).squeeze([2])
    decayed = own(found.scores) * least
    best = ((decayed > post_threshold) & (own(found.scores) > -np.inf)).where(decayed, -np.inf)
    chosen = best.argsort(1, descending=True, count=_at_most(found.most, keep_top_k))
    labels, best, numbers = (x.take_along(chosen, 1) for x in (labels, best, own(numbers)))
    return _rows(best > -np.inf, labels, best, numbers, boxes)


@decomposes(pd_op.NmsOp)
def nms(x: Tensor, *, threshold: float) -> Tensor:
    """The boxes are in order already. One with no area meets no other."""
    x = x.with_shape([x.shape[0], 4]).unsqueeze(0)
    has_area = (x.at(2, 2) > x.at(2, 0)) & (x.at(2, 3) > x.at(2, 1))
    groups = has_area.where(0, has_area.coordinate(1) + 1)
    settings = {"threshold": threshold, "decay": 1, "border": 0}
    kept = x.tracer.emit(ap.SuppressOp(x.value, groups.value, x.shape[1], **settings)).at(0, 0)
    [count] = x.tracer.find((kept >= 0).cast(INT64).reduce("add", [0]))
    return kept.part(0, 0, count)
