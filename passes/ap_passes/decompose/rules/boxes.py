"""The boxes of object detectors. A box is its least corner (x, y), then its greatest."""

import math
from collections.abc import Sequence

import numpy as np

from ap_dialects import pd_op
from ap_dialects.errors import Unsupported
from ap_dialects.expr import Expr
from ap_passes.decompose.registry import decomposes
from ap_passes.decompose.rules.activations import sigmoid
from ap_passes.decompose.rules.arithmetic import floor, power
from ap_passes.decompose.rules.elementary import exp, log
from ap_passes.tracing.tensor import Operand, Tensor, concat, stack

MAX_DENSITY = 64


def _pair(like: Tensor, x: Operand, y: Operand) -> Tensor:
    return stack([like.tracer.full(value, (), like.dtype) for value in (x, y)], 0)


def _constant(like: Tensor, values: Sequence[float] | Sequence[Sequence[float]]) -> Tensor:
    return like.tracer.constant(np.array(values, like.dtype))


def _single(value: float) -> float:
    """Paddle works on attributes in float32."""
    return float(np.float32(value))


def _cells(like: Tensor, height: Expr, width: Expr) -> Tensor:
    """The (x, y) of each cell of a feature map."""
    plane = like.tracer.full(0, [height, width], like.dtype)
    return stack([plane.coordinate(1), plane.coordinate(0)], 2).cast(like.dtype)


def _halves(boxes: Tensor) -> tuple[Tensor, Tensor]:
    boxes = boxes.with_shape([*boxes.shape[:-1], 4])
    return boxes.part(-1, 0, 2), boxes.part(-1, 2, 2)


def _grid(
    x: Tensor, image: Tensor, step_w: float, step_h: float, offset: float
) -> tuple[Tensor, Tensor, Tensor]:
    """In pixels: the image's size, a cell's size, and the cells' centres as [y, x, 1, 2]."""
    (height, width), frame = x.shape[2:], _pair(x, image.shape[3], image.shape[2])
    step = _pair(x, step_w, step_h) if step_w and step_h else frame / _pair(x, width, height)
    return frame, step, ((_cells(x, height, width) + offset) * step).unsqueeze(2)


@decomposes(pd_op.PriorBoxOp)
def prior_box(
    x: Tensor,
    image: Tensor,
    *,
    min_sizes: Sequence[float],
    max_sizes: Sequence[float],
    aspect_ratios: Sequence[float],
    variances: Sequence[float],
    flip: bool,
    clip: bool,
    step_w: float,
    step_h: float,
    offset: float,
    min_max_aspect_ratios_order: bool,
) -> list[Tensor]:
    ratios = [1.0]
    for ratio in aspect_ratios:
        if all(abs(ratio - known) >= 1e-6 for known in ratios):
            ratios += [ratio, _single(1 / ratio)] if flip else [ratio]
    roots = [_single(math.sqrt(ratio)) for ratio in ratios]
    extents: list[tuple[float, float]] = []
    for number, size in enumerate(min_sizes):
        shapes = [(size * root, size / root) for root in roots]
        if max_sizes:
            side = math.sqrt(_single(size * max_sizes[number]))
            shapes.insert(1 if min_max_aspect_ratios_order else len(shapes), (side, side))
        extents += shapes

    frame, _, centres = _grid(x, image, step_w, step_h, offset)
    reach = _constant(x, extents) * 0.5
    boxes = concat([(centres - reach) / frame, (centres + reach) / frame], 3)
    return [boxes.clamp(0, 1) if clip else boxes, _constant(x, variances).expand(boxes.shape)]


@decomposes(pd_op.DensityPriorBoxOp, limits=f"A density is at most {MAX_DENSITY}.")
def density_prior_box(
    x: Tensor,
    image: Tensor,
    *,
    fixed_sizes: Sequence[float],
    fixed_ratios: Sequence[float],
    densities: Sequence[int],
    variances: Sequence[float],
    clip: bool,
    flatten_to_2d: bool,
    **steps: float,
) -> list[Tensor]:
    """Each size has a square of `density` by `density` boxes in a cell, whole pixels apart."""
    if max(densities) > MAX_DENSITY:
        raise Unsupported(f"a density is {max(densities)}, and the limit is {MAX_DENSITY}")
    table = [
        (
            density,
            density,
            column + 0.5,
            row + 0.5,
            size * math.sqrt(ratio),
            size / math.sqrt(ratio),
        )
        for size, density in zip(fixed_sizes, densities, strict=True)
        for ratio in fixed_ratios
        for row, column in np.ndindex(density, density)
    ]
    counts, places, extents = (_constant(x, table).part(1, first, 2) for first in (0, 2, 4))
    frame, step, centres = _grid(x, image, **steps)
    side = floor(step.mean([0]))
    centres += floor(side / counts) * places - side * 0.5
    low, high = (centres - extents * 0.5) / frame, (centres + extents * 0.5) / frame
    boxes = concat([low.maximum(0), high.minimum(1)], 3)
    results = [boxes.clamp(0, 1) if clip else boxes, _constant(x, variances).expand(boxes.shape)]
    return [y.merge_axes(0, 3) for y in results] if flatten_to_2d else results


@decomposes(pd_op.AnchorGeneratorOp)
def anchor_generator(
    x: Tensor,
    *,
    anchor_sizes: Sequence[float],
    aspect_ratios: Sequence[float],
    variances: Sequence[float],
    stride: Sequence[float],
    offset: float,
) -> list[Tensor]:
    extents: list[tuple[float, float]] = []
    for ratio in aspect_ratios:
        width = math.floor(math.sqrt(_single(_single(stride[0] * stride[1]) / ratio)) + 0.5)
        height = math.floor(_single(width * ratio) + 0.5)
        for size in anchor_sizes:
            extents.append((_single(size / stride[0]) * width, _single(size / stride[1]) * height))
    step, reach = _constant(x, stride), (_constant(x, extents) - 1) * 0.5
    centres = (_cells(x, *x.shape[2:]) * step + (step - 1) * offset).unsqueeze(2)
    boxes = concat([centres - reach, centres + reach], 3)
    return [boxes, _constant(x, variances).expand(boxes.shape)]


@decomposes(pd_op.BoxCoderOp)
def box_coder(
    priors: Tensor,
    variances: Tensor | None,
    targets: Tensor,
    *,
    code_type: str,
    box_normalized: bool,
    axis: int,
    variance: Sequence[float],
) -> Tensor:
    variances = (variances or _constant(priors, variance or [1] * 4)).expand(priors.shape)
    if code_type == "decode_center_size" and axis == 1:
        priors, variances = priors.unsqueeze(1), variances.unsqueeze(1)
    (low, high), pixel = _halves(priors), int(not box_normalized)  # pixels include both ends
    size = high - low + pixel
    centre = low + size * 0.5
    if code_type == "encode_center_size":
        low, high = _halves(targets.unsqueeze(1))
        code = [((low + high) * 0.5 - centre) / size, log(abs((high - low + pixel) / size))]
        return concat(code, 2) / variances
    if code_type != "decode_center_size":
        raise Unsupported(f"the code type {code_type}")
    shift, growth = _halves(targets * variances)
    centre = shift * size + centre
    reach = exp(growth) * size * 0.5
    return concat([centre - reach, centre + reach - pixel], 2)


@decomposes(pd_op.YoloBoxOp)
def yolo_box(
    x: Tensor,
    img_size: Tensor,
    *,
    anchors: Sequence[int],
    class_num: int,
    conf_thresh: float,
    downsample_ratio: int,
    clip_bbox: bool,
    scale_x_y: float,
    iou_aware: bool,
    iou_aware_factor: float,
) -> list[Tensor]:
    (batch, _, height, width), count = x.shape, len(anchors) // 2
    first = count * iou_aware
    x = x.with_shape([batch, first + count * (5 + class_num), height, width])
    fields = x.part(1, first, x.shape[1] - first).split_axis(1, count, -1).move_axis(2, -1)
    confidence = sigmoid(fields.part(-1, 4, 1))
    if iou_aware:
        overlap = sigmoid(x.part(1, 0, count)).unsqueeze(-1)
        confidence = power(confidence, y=1 - iou_aware_factor) * power(overlap, y=iou_aware_factor)

    frame = img_size.with_shape([batch, 2]).flip(1).cast(x.dtype).reshape([batch, 1, 1, 1, 2])
    cells = _pair(x, width, height)
    shift, growth = _halves(fields.part(-1, 0, 4))
    bias = -0.5 * _single(scale_x_y - 1)
    centre = (_cells(x, height, width) + sigmoid(shift) * scale_x_y + bias) * frame / cells
    size = exp(growth) * _constant(x, anchors).reshape([count, 1, 1, 2])
    reach = size * frame / (cells * downsample_ratio) * 0.5
    low, high = centre - reach, centre + reach
    if clip_bbox:  # which also puts NaN at the edge
        low = (low > 0).where(low, 0)
        high = (high < frame - 1).where(high, frame - 1)
    boxes = concat([low, high], 4)
    scores = sigmoid(fields.part(-1, 5, class_num)) * confidence
    return [(confidence < conf_thresh).where(0, y).merge_axes(1, 4) for y in (boxes, scores)]
