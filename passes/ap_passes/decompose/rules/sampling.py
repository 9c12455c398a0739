"""Reading an image between its pixels, at places that a tensor gives."""

import itertools
import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce

from ap_dialects import ap, pd_op
from ap_dialects.expr import Expr, maximum
from ap_dialects.expr.indexing import coordinates
from ap_dialects.tensors import INT64
from ap_passes.decompose.registry import decomposes
from ap_passes.decompose.rules.arithmetic import add_n, floor
from ap_passes.decompose.rules.convolution import sliding
from ap_passes.decompose.rules.products import matmul
from ap_passes.tracing.tensor import Tensor, concat


def pixels(x: Tensor, places: Sequence[Tensor], images: Tensor | None = None) -> Tensor:
    """x is [batch, ..., channels]. Each of `places` is [batch, ...], with whole numbers along one
    spatial axis, or else `images` says where in the batch it is. What lies outside is 0."""
    row = images or places[0].coordinate(0)
    inside = row >= 0
    for place, size in zip(places, x.shape[1:-1], strict=True):
        x.tracer.at_least(size, 1)
        within = (place >= 0) & (place < size)
        row, inside = row * size + within.where(place, 0).cast(INT64), inside & within
    return inside.unsqueeze(-1).where(x.merge_axes(0, x.rank - 1).take(row, 0), 0)


OUTSIDE = -1
"""The weight of a corner that counts as 0. A weight of 0 would not do, as a pixel may be NaN."""


def _sides(place: Tensor, count: int = 2, period: int = 1) -> Tensor:
    """[count, ...], which is 0 for the pixel before each place and 1 for that after it, in turn."""
    side = coordinates(1)[0] // period % 2
    return place.tracer.iota(side, [count, *place.shape])


def _is_inside(place: Tensor, side: Tensor, size: Expr) -> Tensor:
    pixel = floor(place) + side.cast(place.dtype)
    return (pixel >= 0) & (pixel < size)


def _interpolated(
    x: Tensor, places: Sequence[Tensor], images: Tensor | None, weights: Sequence[Sequence[Tensor]]
) -> Tensor:
    """As `pixels`, but the sum over the corners around each place, where the last axis alternates
    fastest. Each corner is multiplied by its weights, one after another. The corners' rows come
    first, in one tensor, so that the work on the channels is one short kernel."""
    rank, count = len(places), len(weights)
    rows = images or places[0].coordinate(0)
    for axis, (place, size) in enumerate(zip(places, x.shape[1:-1], strict=True)):
        x.tracer.at_least(size, 1)
        low = floor(place)
        whole = (low > -2).where(low.minimum(size), -2).cast(INT64)
        rows = rows * size + (_sides(place, count, 2 ** (rank - 1 - axis)) + whole).clamp(
            0, size - 1
        )
    terms: list[Tensor] = []
    for corner, own in enumerate(weights):
        values = x.merge_axes(0, x.rank - 1).take(rows.at(0, corner), 0)
        factors = [weight.unsqueeze(-1).broadcast_to(values.shape) for weight in own]
        is_outside = reduce(Tensor.__or__, (factor.equals(OUTSIDE) for factor in factors))
        terms.append(reduce(operator.mul, factors, is_outside.where(0, values)))
    return add_n(terms)


def bilinear(
    x: Tensor,
    places: Sequence[Tensor],
    images: Tensor,
    weight: Callable[[Tensor, Tensor, Expr], Tensor],
) -> Tensor:
    """Reads an image between its pixels. A corner has the product of two weights, each of which
    `weight` gives from the places, the sides and the size along an axis. It may give `OUTSIDE`."""
    down, across = (
        weight(place, _sides(place, 4, period), size)
        for place, period, size in zip(places, (2, 1), x.shape[1:3], strict=True)
    )
    products = (down.equals(OUTSIDE) | across.equals(OUTSIDE)).where(OUTSIDE, down * across)
    return _interpolated(x, places, images, [[products.at(0, corner)] for corner in range(4)])


def _grid_weights(place: Tensor, size: Expr) -> list[Tensor]:
    """Of the pixel before and of the one after. A place that is not finite has NaN."""
    side = _sides(place)
    weights = (side > 0).where(place - floor(place), floor(place) + 1 - place)
    weights = (_is_inside(place, side, size) | weights.is_nan()).where(weights, OUTSIDE)
    return [weights.at(0, 0), weights.at(0, 1)]


def _place(grid: Tensor, size: Expr, padding_mode: str, align_corners: bool) -> Tensor:
    """The grid runs from -1 to 1 between the outer pixels' centres, or between their edges."""
    span, margin = (size - 1, 0) if align_corners else (size, 0.5)
    place = (grid + 1) * (grid.tracer.full(span, (), grid.dtype) * 0.5) - margin
    if padding_mode == "reflection":
        period = maximum(2 * span, 1)
        distance = abs(place + margin)
        phase = distance - floor(distance / period) * period
        place = phase.minimum(-phase + period) - margin
    is_clamped = {"zeros": False, "border": True, "reflection": True}[padding_mode]
    return place.clamp(0, size - 1) if is_clamped else place


@decomposes(pd_op.GridSampleOp)
def grid_sample(
    x: Tensor, grid: Tensor, *, mode: str, padding_mode: str, align_corners: bool
) -> Tensor:
    x, grid = x.move_axis(1, -1), grid.with_shape([x.shape[0], *grid.shape[1:-1], x.rank - 2])
    places = [
        _place(grid.flip(-1).at(-1, axis), size, padding_mode, align_corners)
        for axis, size in enumerate(x.shape[1:-1])
    ]
    if {"bilinear": True, "nearest": False}[mode]:
        corners = itertools.product(*map(_grid_weights, places, x.shape[1:-1]))
        return _interpolated(x, places, None, [own[::-1] for own in corners]).move_axis(-1, 1)
    return pixels(x, [place.apply(ap.RoundOp) for place in places]).move_axis(-1, 1)


def _grid_line(like: Tensor, size: Expr, align_corners: bool) -> Tensor:
    """From -1 to 1, between the outer pixels' centres or between their edges."""
    count = like.tracer.full(size, (), like.dtype)
    start = -1 if align_corners else -((count - 1) / count)
    step = 2 / (count - 1 if align_corners else count)
    return like.tracer.arange(size, like.dtype) * step + start


@decomposes(pd_op.AffineGridOp)
def affine_grid(theta: Tensor, output_shape: Tensor, *, align_corners: bool) -> Tensor:
    """theta's columns start from the last axis, and end in the shift."""
    sizes = tuple(map(theta.tracer.size, output_shape.sizes()[2:]))
    rank = len(sizes)
    theta = theta.reshape([theta.shape[0], *[1] * rank, rank, rank + 1])
    terms = [
        theta.at(-1, column)
        * _grid_line(theta, size, align_corners).reshape([size, *[1] * (column + 1)])
        for column, size in enumerate(reversed(sizes))
    ]
    return add_n(terms) + theta.at(-1, rank)


def _deformed_weight(place: Tensor, side: Tensor, size: Expr) -> Tensor:
    share = place - floor(place)
    is_read = _is_inside(place, side, size) & (place > -1)
    return is_read.where((side > 0).where(share, 1 - share), OUTSIDE)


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
    """Samples every tap of every window, and multiplies that matrix by the filter."""
    x, window = x.move_axis(1, -1), [int(size) for size in filter.shape[2:]]
    slides, sizes = sliding(x, window, strides, dilations, paddings, "EXPLICIT")
    # [batch, outputs..., window..., deformable group], which leaves the channels last
    shape = [x.shape[0], *sizes, *window, deformable_groups]

    def by_output(y: Tensor, parts: int) -> Tensor:
        y = y.reshape([x.shape[0], deformable_groups, *window, parts, *sizes])
        return y.transpose(4, 0, 5, 6, 2, 3, 1)

    index, tabulate = coordinates(6), partial(x.tracer.iota, shape=shape)
    places = [
        tabulate(slide.position(index[axis + 1], index[axis + 3])).cast(x.dtype)
        + by_output(offset, 2).at(0, axis)
        for axis, slide in enumerate(slides)
    ]
    images = x.split_axis(3, deformable_groups, -1).move_axis(3, 1).merge_axes(0, 2)
    numbers = tabulate(index[0] * deformable_groups + index[5])
    samples = bilinear(images, places, numbers, _deformed_weight)
    samples = samples * by_output(mask, 1).at(0, 0).unsqueeze(-1) if mask else samples
    patches = samples.merge_axes(5, 7).split_axis(5, groups, -1)
    weights = filter.transpose(2, 3, 1, 0).merge_axes(0, 3).split_axis(1, groups, -1)
    parts = [matmul(patches.at(5, g).merge_axes(3, 6), weights.at(1, g)) for g in range(groups)]
    return concat(parts, 3).move_axis(-1, 1)
