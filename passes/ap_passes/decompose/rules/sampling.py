"""Reading an image between its pixels, at places that a tensor gives."""

import itertools
from collections.abc import Sequence

from ap_dialects import ap, pd_op
from ap_dialects.expr import Expr, maximum
from ap_dialects.indexing import coordinates
from ap_dialects.tensors import INT64
from ap_passes.decompose.registry import decomposes
from ap_passes.decompose.rules.arithmetic import add_n, floor
from ap_passes.decompose.rules.convolution import sliding
from ap_passes.decompose.rules.products import matmul
from ap_passes.decompose.tensor import Tensor, stack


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


def interpolated(x: Tensor, places: Sequence[Tensor], images: Tensor | None = None) -> Tensor:
    """As `pixels`, but linear between the corners around each place."""
    sides = [((floor(p), floor(p) + 1 - p), (floor(p) + 1, p - floor(p))) for p in places]
    terms: list[Tensor] = []
    for corner in itertools.product(*sides):
        weight, *others = (share for _, share in corner)
        for share in others:
            weight *= share
        terms.append(pixels(x, [place for place, _ in corner], images) * weight.unsqueeze(-1))
    return add_n(terms)


def _place(grid: Tensor, size: Expr, padding_mode: str, align_corners: bool) -> Tensor:
    """The grid runs from -1 to 1 between the outer pixels' centres, or between their edges."""
    span, margin = (size - 1, 0) if align_corners else (size, 0.5)
    place = (grid + 1) * (grid.tracer.full(span, (), grid.dtype) * 0.5)
    if padding_mode == "reflection":
        period = maximum(2 * span, 1)
        phase = abs(place) - floor(abs(place) / period) * period
        place = phase.minimum(-phase + period)
    place -= margin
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
        return interpolated(x, places).move_axis(-1, 1)
    return pixels(x, [place.apply(ap.RoundOp) for place in places]).move_axis(-1, 1)


@decomposes(pd_op.AffineGridOp)
def affine_grid(theta: Tensor, output_shape: Tensor, *, align_corners: bool) -> Tensor:
    tracer, sizes = theta.tracer, tuple(map(theta.tracer.size, output_shape.sizes()[2:]))
    rank = len(sizes)
    theta = theta.reshape([theta.shape[0], *[1] * rank, rank, rank + 1])
    grid = theta.at(-1, rank)
    for axis, size in enumerate(sizes):  # theta's columns start from the last axis
        doubled = 2 * coordinates(rank)[axis] + 1 - size
        steps = tracer.iota(doubled, [*sizes, 1]).cast(theta.dtype)
        grid += theta.at(-1, rank - 1 - axis) * (steps / (size - 1 if align_corners else size))
    return grid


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
    batch, taps = x.shape[0], [x.shape[0] * deformable_groups, *window]
    shifts = offset.reshape([*taps, 2, *sizes])
    _, *index = coordinates(5)
    places = [
        x.tracer.iota(slide.position(index[axis + 2], index[axis]), [*taps, *sizes]).cast(x.dtype)
        + shifts.at(3, axis)
        for axis, slide in enumerate(slides)
    ]
    images = x.split_axis(3, deformable_groups, -1).move_axis(3, 1).merge_axes(0, 2)
    samples = interpolated(images, places)
    samples = samples * mask.reshape([*taps, *sizes, 1]) if mask else samples
    by_pixel = samples.split_axis(0, batch, deformable_groups).transpose(0, 4, 5, 1, 6, 2, 3)
    patches = by_pixel.merge_axes(3, 7).split_axis(3, groups, -1)
    weights = filter.merge_axes(1, 4).split_axis(0, groups, -1)
    parts = [matmul(patches.at(3, g), weights.at(0, g), transpose_y=True) for g in range(groups)]
    return stack(parts, 3).merge_axes(3, 5).move_axis(-1, 1)
