"""Reading an image at positions that a tensor gives, which may lie between its pixels.

The image is [batch, spatial axes..., channels]. `positions` has a tensor for each spatial axis, and
`images` says where in the batch each position is. What lies outside the image is 0.
"""

import itertools
import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import TypeAlias

from ap_dialects import ap, pd_op
from ap_dialects.expr import Expr, maximum
from ap_dialects.expr.indexing import coordinates
from ap_dialects.tensors import INT64
from ap_passes.decompose.registry import decomposes
from ap_passes.decompose.rules.arithmetic import add_n, floor
from ap_passes.decompose.rules.axes import unstack, with_trailing_axes
from ap_passes.decompose.rules.linear_algebra import matmul
from ap_passes.decompose.rules.operands import check_choice
from ap_passes.decompose.rules.windows import conv_slides, filter_window
from ap_passes.tracing.tensor import Tensor, concat

OUTSIDE = -1
"""The weight of a corner that counts as 0. A weight of 0 would not do, as a pixel may be NaN."""

_WeightRule: TypeAlias = Callable[[Tensor, Tensor, Expr], Tensor]
"""Along one axis: from the positions, the sides and the image's size, a weight or `OUTSIDE`."""


def sample_pixels(x: Tensor, positions: Sequence[Tensor], images: Tensor) -> Tensor:
    """The positions are whole numbers."""
    rows = images
    is_inside = images >= 0
    for position, size in zip(positions, x.shape[1:-1], strict=True):
        x.tracer.at_least(size, 1)
        is_in_range = (position >= 0) & (position < size)
        rows = rows * size + is_in_range.where(position, 0).cast(INT64)
        is_inside &= is_in_range
    return is_inside.unsqueeze(-1).where(x.merge_axes(0, x.rank - 1).take(rows, 0), 0)


def _sides(position: Tensor, axis: int, rank: int) -> Tensor:
    """[corner, ...]: along one of `rank` axes, 0 for the corners before a position and 1 for those
    after it. The corners are in row-major order."""
    [corner] = coordinates(1)
    side = corner // 2 ** (rank - 1 - axis) % 2
    return position.tracer.iota(side, [2**rank, *position.shape])


def _is_inside(position: Tensor, side: Tensor, size: Expr) -> Tensor:
    pixel = floor(position) + side.cast(position.dtype)
    return (pixel >= 0) & (pixel < size)


def _blend_corners(
    x: Tensor, positions: Sequence[Tensor], images: Tensor, weights: Sequence[Sequence[Tensor]]
) -> Tensor:
    """The sum over the corners around each position, each times its weights one after another.
    All the corners' rows are computed first, so that the work on the channels is a short kernel."""
    rows = images
    for axis, (position, size) in enumerate(zip(positions, x.shape[1:-1], strict=True)):
        x.tracer.at_least(size, 1)
        before = floor(position)
        # What is far outside, or NaN, comes closer so that it fits an integer.
        before = (before > -2).where(before.minimum(size), -2).cast(INT64)
        pixels = _sides(position, axis, len(positions)) + before
        rows = rows * size + pixels.clamp(0, size - 1)
    terms: list[Tensor] = []
    for corner, corner_weights in enumerate(weights):
        values = x.merge_axes(0, x.rank - 1).take(rows.at(0, corner), 0)
        factors = [weight.unsqueeze(-1).broadcast_to(values.shape) for weight in corner_weights]
        is_outside = reduce(Tensor.__or__, [factor.equals(OUTSIDE) for factor in factors])
        terms.append(reduce(operator.mul, factors, is_outside.where(0, values)))
    return add_n(terms)


def sample_bilinear(
    x: Tensor, positions: Sequence[Tensor], images: Tensor, weight: _WeightRule
) -> Tensor:
    """A corner's two weights are multiplied together first."""
    down, across = (
        weight(position, _sides(position, axis, rank=2), x.shape[axis + 1])
        for axis, position in enumerate(positions)
    )
    weights = (down.equals(OUTSIDE) | across.equals(OUTSIDE)).where(OUTSIDE, down * across)
    return _blend_corners(x, positions, images, [[corner] for corner in unstack(weights, 0)])


def _grid_weights(position: Tensor, size: Expr) -> list[Tensor]:
    """The weights of the pixels before and after. A position that is not finite gives NaN."""
    side = _sides(position, axis=0, rank=1)
    weights = (side > 0).where(position - floor(position), floor(position) + 1 - position)
    is_read = _is_inside(position, side, size) | weights.is_nan()
    return unstack(is_read.where(weights, OUTSIDE), 0)


def _grid_to_pixels(grid: Tensor, size: Expr, padding_mode: str, align_corners: bool) -> Tensor:
    """The grid runs from -1 to 1 between the outer pixels' centres, or between their edges."""
    span = size - 1 if align_corners else size
    margin = 0 if align_corners else 0.5
    position = (grid + 1) * (grid.tracer.full(span, (), grid.dtype) * 0.5) - margin
    if padding_mode == "zeros":
        return position
    if padding_mode == "reflection":
        period = maximum(2 * span, 1)
        distance = abs(position + margin)
        phase = distance - floor(distance / period) * period
        position = phase.minimum(-phase + period) - margin
    return position.clamp(0, size - 1)


@decomposes(pd_op.GridSampleOp)
def grid_sample(
    x: Tensor, grid: Tensor, *, mode: str, padding_mode: str, align_corners: bool
) -> Tensor:
    """The grid's coordinates start from the last spatial axis."""
    check_choice("mode", mode, ("nearest", "bilinear"))
    check_choice("padding_mode", padding_mode, ("zeros", "border", "reflection"))
    x = x.move_axis(1, -1)
    sizes = x.shape[1:-1]
    grid = grid.with_shape([x.shape[0], *grid.shape[1:-1], len(sizes)])
    positions = [
        _grid_to_pixels(along, size, padding_mode, align_corners)
        for along, size in zip(unstack(grid.flip(-1), -1), sizes, strict=True)
    ]
    images = positions[0].coordinate(0)
    if mode == "nearest":
        samples = sample_pixels(x, [position.apply(ap.RoundOp) for position in positions], images)
    else:
        corners = itertools.product(*map(_grid_weights, positions, sizes))
        # Paddle multiplies by the weight along the last axis first.
        samples = _blend_corners(x, positions, images, [weights[::-1] for weights in corners])
    return samples.move_axis(-1, 1)


def _grid_line(like: Tensor, size: Expr, align_corners: bool) -> Tensor:
    """From -1 to 1, between the outer pixels' centres or between their edges."""
    count = like.tracer.full(size, (), like.dtype)
    start = -1 if align_corners else -((count - 1) / count)
    step = 2 / (count - 1 if align_corners else count)
    return like.tracer.arange(size, like.dtype) * step + start


@decomposes(pd_op.AffineGridOp)
def affine_grid(theta: Tensor, output_shape: Tensor, *, align_corners: bool) -> Tensor:
    """theta has a column for each spatial axis, starting from the last, and one for the shift."""
    sizes = [theta.tracer.size(size) for size in output_shape.sizes()[2:]]
    rank = len(sizes)
    *columns, shift = unstack(theta.reshape([theta.shape[0], *[1] * rank, rank, rank + 1]), -1)
    terms: list[Tensor] = []
    for number, size in enumerate(reversed(sizes)):
        line = with_trailing_axes(_grid_line(theta, size, align_corners), number + 1)
        terms.append(columns[number] * line)
    return add_n(terms) + shift


def _deformable_weight(position: Tensor, side: Tensor, size: Expr) -> Tensor:
    fraction = position - floor(position)
    is_read = _is_inside(position, side, size) & (position > -1)
    return is_read.where((side > 0).where(fraction, 1 - fraction), OUTSIDE)


@decomposes(pd_op.DeformableConvOp, limits="The window is static, and no padding is negative.")
def deformable_conv(
    x: Tensor,
    offset: Tensor,
    filter: Tensor,
    mask: Tensor | None,
    *,
    strides: Sequence[int],
    paddings: Sequence[int],
    dilations: Sequence[int],
    deformable_groups: int,
    groups: int,
) -> Tensor:
    """im2col with displaced taps, and then a matmul. There is a sample for each
    [batch, output y, output x, tap y, tap x, deformable group], with the channels behind."""
    x = x.move_axis(1, -1)
    batch = x.shape[0]
    window = filter_window(filter)
    (down, across), sizes = conv_slides(x, window, strides, dilations, paddings, "EXPLICIT")
    image, output_y, output_x, tap_y, tap_x, group = coordinates(6)

    def per_sample(value: Expr) -> Tensor:
        return x.tracer.iota(value, [batch, *sizes, *window, deformable_groups])

    def components(operand: Tensor, count: int) -> list[Tensor]:
        """Paddle's channels are [deformable group, tap y, tap x, component]."""
        operand = operand.reshape([batch, deformable_groups, *window, count, *sizes])
        return unstack(operand.transpose(4, 0, 5, 6, 2, 3, 1), 0)

    offset_y, offset_x = components(offset, 2)
    positions = [
        per_sample(down.position(output_y, tap_y)).cast(x.dtype) + offset_y,
        per_sample(across.position(output_x, tap_x)).cast(x.dtype) + offset_x,
    ]
    # Each deformable group's channels are sampled as an image of their own.
    x_by_group = x.split_axis(3, deformable_groups, -1).move_axis(3, 1).merge_axes(0, 2)
    images = per_sample(image * deformable_groups + group)
    samples = sample_bilinear(x_by_group, positions, images, _deformable_weight)
    if mask:
        [modulation] = components(mask, 1)
        samples *= modulation.unsqueeze(-1)

    patches = samples.merge_axes(5, 7).split_axis(5, groups, -1)
    weights = filter.transpose(2, 3, 1, 0).merge_axes(0, 3).split_axis(1, groups, -1)
    pairs = zip(unstack(patches, 5), unstack(weights, 1), strict=True)
    return concat([matmul(a.merge_axes(3, 6), b) for a, b in pairs], 3).move_axis(-1, 1)
