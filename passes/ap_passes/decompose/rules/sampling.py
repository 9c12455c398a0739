"""Reading an image between its pixels, at places that a tensor gives."""

from collections.abc import Sequence
from functools import partial

from ap_dialects import ap, pd_op
from ap_dialects.expr import Expr, expr, maximum
from ap_dialects.indexing import coordinates
from ap_dialects.tensors import INT64
from ap_passes.decompose.registry import decomposes
from ap_passes.decompose.rules.arithmetic import add_n, floor
from ap_passes.decompose.rules.convolution import sliding
from ap_passes.decompose.rules.products import matmul
from ap_passes.decompose.tensor import Tensor, concat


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
    """As `pixels`, but linear between the corners around each place. The corners' rows and weights
    come first, in one tensor each, so that the work on the channels is one short kernel."""
    tracer, corners = x.tracer, 2 ** len(places)
    shape = (expr(corners), *tracer.broadcast(*(place.shape for place in places)))
    rows, weights = images or tracer.iota(coordinates(2)[1], shape), tracer.full(1, shape, x.dtype)
    for axis, (place, size) in enumerate(zip(places, x.shape[1:-1], strict=True)):
        tracer.at_least(size, 1)
        side, low = tracer.iota(coordinates(1)[0] // 2**axis % 2, shape), floor(place)
        whole = (low > -2).where(low.minimum(size), -2).cast(INT64)
        rows = rows * size + (side + whole).clamp(0, size - 1)
        corner = side.cast(x.dtype) + low
        weights *= ((corner >= 0) & (corner < size)).where(1 - abs(corner - place), 0)
    terms: list[Tensor] = []
    for number in range(corners):
        values = x.merge_axes(0, x.rank - 1).take(rows.at(0, number), 0)
        weight = weights.at(0, number).unsqueeze(-1).broadcast_to(values.shape)
        terms.append(weight.equals(0).where(0, values * weight))  # a value may be infinite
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
    samples = interpolated(images, places, tabulate(index[0] * deformable_groups + index[5]))
    samples = samples * by_output(mask, 1).at(0, 0).unsqueeze(-1) if mask else samples
    patches = samples.merge_axes(5, 7).split_axis(5, groups, -1)
    weights = filter.transpose(2, 3, 1, 0).merge_axes(0, 3).split_axis(1, groups, -1)
    parts = [matmul(patches.at(5, g).merge_axes(3, 6), weights.at(1, g)) for g in range(groups)]
    return concat(parts, 3).move_axis(-1, 1)
