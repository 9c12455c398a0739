"""The boxes of object detectors: laying out priors and anchors, and decoding predictions.

A box is its low corner (x, y), then its high one. Points and sizes are (x, y) along the last axis.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ap_dialects import pd_op
from ap_dialects.errors import Unsupported
from ap_passes.decompose.registry import decomposes
from ap_passes.decompose.rules.activations import sigmoid
from ap_passes.decompose.rules.arithmetic import floor, power
from ap_passes.decompose.rules.elementary import exp, log
from ap_passes.decompose.rules.operands import constant_like
from ap_passes.tracing.tensor import Operand, Tensor, concat, stack

MAX_DENSITY = 64


def _pair(x: Operand, y: Operand, like: Tensor) -> Tensor:
    return stack([like.tracer.full(value, (), like.dtype) for value in (x, y)], 0)


def _float32(value: float) -> float:
    """Paddle computes on attributes in float32."""
    return float(np.float32(value))


def _grid_points(x: Tensor) -> Tensor:
    """[height, width, 2]: the position of each element of an NCHW feature map."""
    height, width = x.shape[2:]
    plane = x.tracer.full(0, [height, width], x.dtype)
    return stack([plane.coordinate(1), plane.coordinate(0)], 2).cast(x.dtype)


def box_halves(boxes: Tensor) -> tuple[Tensor, Tensor]:
    """The two corners of each box, or the two parts of its code."""
    boxes = boxes.with_shape([*boxes.shape[:-1], 4])
    return boxes.part(-1, 0, 2), boxes.part(-1, 2, 2)


def _centre_and_size(boxes: Tensor, border: int) -> tuple[Tensor, Tensor]:
    """The border is 1 where coordinates count pixels, since a box then includes both its ends."""
    low, high = box_halves(boxes)
    size = high - low + border
    return low + size * 0.5, size


def decoded_corners(
    priors: Tensor, shift: Tensor, log_growth: Tensor, border: int
) -> tuple[Tensor, Tensor]:
    """The corners of priors that are moved and resized, both in proportion to their sizes."""
    centre, size = _centre_and_size(priors, border)
    centre = shift * size + centre
    half_size = exp(log_growth) * size * 0.5
    return centre - half_size, centre + half_size - border


class _PriorGrid(NamedTuple):
    """Where the elements of a feature map lie in the image, in pixels."""

    image_size: Tensor
    step: Tensor
    centres: Tensor
    """[height, width, 1, 2]"""


def _prior_grid(
    x: Tensor, image: Tensor, step_w: float, step_h: float, offset: float
) -> _PriorGrid:
    height, width = x.shape[2:]
    image_size = _pair(image.shape[3], image.shape[2], x)
    step = _pair(step_w, step_h, x) if step_w and step_h else image_size / _pair(width, height, x)
    centres = (_grid_points(x) + offset) * step
    return _PriorGrid(image_size, step, centres.unsqueeze(2))


def _with_variances(boxes: Tensor, variances: Sequence[float]) -> list[Tensor]:
    return [boxes, constant_like(variances, boxes).expand(boxes.shape)]


def _distinct_ratios(aspect_ratios: Sequence[float], flip: bool) -> list[float]:
    ratios = [1.0]
    for ratio in aspect_ratios:
        if all(abs(ratio - known) >= 1e-6 for known in ratios):
            ratios.append(ratio)
            if flip:
                ratios.append(_float32(1 / ratio))
    return ratios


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
    """SSD's priors: for each least size, a box of each ratio and perhaps a larger square."""
    roots = [_float32(math.sqrt(ratio)) for ratio in _distinct_ratios(aspect_ratios, flip)]
    sizes: list[tuple[float, float]] = []
    for number, min_size in enumerate(min_sizes):
        family = [(min_size * root, min_size / root) for root in roots]
        if max_sizes:
            side = math.sqrt(_float32(min_size * max_sizes[number]))
            family.insert(1 if min_max_aspect_ratios_order else len(family), (side, side))
        sizes += family

    image_size, _, centres = _prior_grid(x, image, step_w, step_h, offset)
    half_sizes = constant_like(sizes, x) * 0.5
    boxes = concat([(centres - half_sizes) / image_size, (centres + half_sizes) / image_size], 3)
    return _with_variances(boxes.clamp(0, 1) if clip else boxes, variances)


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
    step_w: float,
    step_h: float,
    offset: float,
) -> list[Tensor]:
    """Around each centre, every size and ratio has a lattice of `density` by `density` boxes,
    which are a whole number of pixels apart."""
    if max(densities) > MAX_DENSITY:
        raise Unsupported(f"a density is {max(densities)}, and the limit is {MAX_DENSITY}")
    box_densities: list[tuple[int, int]] = []
    lattice_points: list[tuple[float, float]] = []
    sizes: list[tuple[float, float]] = []
    for size, density in zip(fixed_sizes, densities, strict=True):
        for root in map(math.sqrt, fixed_ratios):
            for row, column in np.ndindex(density, density):
                box_densities.append((density, density))
                lattice_points.append((column + 0.5, row + 0.5))
                sizes.append((size * root, size / root))

    image_size, step, centres = _prior_grid(x, image, step_w, step_h, offset)
    lattice_side = floor(step.mean([0]))
    spacing = floor(lattice_side / constant_like(box_densities, x))
    centres += spacing * constant_like(lattice_points, x) - lattice_side * 0.5
    half_sizes = constant_like(sizes, x) * 0.5
    low = ((centres - half_sizes) / image_size).maximum(0)
    high = ((centres + half_sizes) / image_size).minimum(1)
    boxes = concat([low, high], 3)
    results = _with_variances(boxes.clamp(0, 1) if clip else boxes, variances)
    return [result.merge_axes(0, 3) for result in results] if flatten_to_2d else results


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
    """Faster R-CNN's anchors. Each ratio has a box of whole pixels with about the area of one
    step, which is then scaled to each size."""
    step_w, step_h = stride
    area = _float32(step_w * step_h)
    sizes: list[tuple[float, float]] = []
    for ratio in aspect_ratios:
        width = math.floor(math.sqrt(_float32(area / ratio)) + 0.5)
        height = math.floor(_float32(width * ratio) + 0.5)
        for size in anchor_sizes:
            sizes.append((_float32(size / step_w) * width, _float32(size / step_h) * height))

    step = constant_like(stride, x)
    half_sizes = (constant_like(sizes, x) - 1) * 0.5
    centres = (_grid_points(x) * step + (step - 1) * offset).unsqueeze(2)
    return _with_variances(concat([centres - half_sizes, centres + half_sizes], 3), variances)


def _encoded(boxes: Tensor, priors: Tensor, border: int) -> Tensor:
    """The inverse of `decoded_corners`."""
    centre, size = _centre_and_size(priors, border)
    low, high = box_halves(boxes)
    shift = ((low + high) * 0.5 - centre) / size
    log_growth = log(abs((high - low + border) / size))
    return concat([shift, log_growth], 2)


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
    if variances is None:
        variances = constant_like(variance or [1, 1, 1, 1], priors)
    variances = variances.expand(priors.shape)
    border = 0 if box_normalized else 1
    if code_type == "encode_center_size":
        return _encoded(targets.unsqueeze(1), priors, border) / variances
    if code_type != "decode_center_size":
        raise Unsupported(f"the code type {code_type}")
    if axis == 1:  # a prior for each row of the targets, not for each column
        priors = priors.unsqueeze(1)
        variances = variances.unsqueeze(1)
    shift, log_growth = box_halves(targets * variances)
    return concat(decoded_corners(priors, shift, log_growth, border), 2)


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
    """For each anchor, x has channels for a box's code (4), its confidence (1) and the classes.
    With `iou_aware`, a channel for each anchor's predicted IoU comes before all those."""
    batch, _, height, width = x.shape
    anchor_count = len(anchors) // 2
    iou_channels = anchor_count if iou_aware else 0
    field_channels = anchor_count * (5 + class_num)
    x = x.with_shape([batch, iou_channels + field_channels, height, width])
    # [batch, anchor, height, width, field]
    fields = (
        x.part(1, iou_channels, field_channels).split_axis(1, anchor_count, -1).move_axis(2, -1)
    )
    confidence = sigmoid(fields.part(-1, 4, 1))
    if iou_aware:
        iou = sigmoid(x.part(1, 0, iou_channels)).unsqueeze(-1)
        confidence = power(confidence, y=1 - iou_aware_factor) * power(iou, y=iou_aware_factor)

    image_size = img_size.with_shape([batch, 2]).flip(1).cast(x.dtype).reshape([batch, 1, 1, 1, 2])
    grid_size = _pair(width, height, x)
    shift, log_growth = box_halves(fields.part(-1, 0, 4))
    bias = -0.5 * _float32(scale_x_y - 1)
    centre = (_grid_points(x) + sigmoid(shift) * scale_x_y + bias) * image_size / grid_size
    size = exp(log_growth) * constant_like(anchors, x).reshape([anchor_count, 1, 1, 2])
    half_size = size * image_size / (grid_size * downsample_ratio) * 0.5
    low, high = centre - half_size, centre + half_size
    if clip_bbox:  # unlike `clamp`, this moves NaN to the edge
        low = (low > 0).where(low, 0)
        high = (high < image_size - 1).where(high, image_size - 1)
    boxes = concat([low, high], 4)
    scores = sigmoid(fields.part(-1, 5, class_num)) * confidence
    is_dropped = confidence < conf_thresh
    return [is_dropped.where(0, result).merge_axes(1, 4) for result in (boxes, scores)]
