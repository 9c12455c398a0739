"""Writing at positions that a tensor gives. One that is out of range is an error at run time."""

from collections.abc import Sequence

from ap_dialects import ap, pd_op
from ap_dialects.errors import InvalidProgram, Unsupported
from ap_dialects.expr import Expr, Int, product
from ap_dialects.expr.indexing import Shape, coordinates, exprs, flatten, replaced
from ap_dialects.tensors import BOOL, INT64
from ap_passes.decompose.registry import decomposes
from ap_passes.decompose.rules.arithmetic import floor_divide
from ap_passes.decompose.rules.convolution import sliding
from ap_passes.decompose.rules.gathering import from_either_end, offsets, offsets_along
from ap_passes.decompose.rules.selection import nonzero
from ap_passes.decompose.rules.shapes import with_rank
from ap_passes.tracing.tensor import Tensor

_UPDATES: dict[str, ap.Update] = {
    "assign": "replace",
    "add": "add",
    "mean": "add",
    "mul": "mul",
    "multiply": "mul",
    "amax": "max",
    "amin": "min",
}


def _filled(x: Tensor, positions: Tensor, value: float) -> Tensor:
    return x.scatter(positions, x.tracer.full(value, (), x.dtype), 0)


def _front(x: Tensor, sizes: Shape) -> Tensor:
    """Updates may be more than there are positions for."""
    for axis, size in enumerate(sizes):
        x.tracer.at_least(x.shape[axis], size)
        x = x.part(axis, 0, size)
    return x


def owners(counts: Tensor, total: Int) -> Tensor:
    """For runs of these lengths laid end to end, the run that each place belongs to."""
    tracer, ends = counts.tracer, counts.cast(INT64).scan("add", 0)
    marks = tracer.full(0, [total + 1], INT64).scatter(ends, tracer.full(1, (), INT64), 0, "add")
    return marks.part(0, 0, total).scan("add", 0)


@decomposes(pd_op.ScatterOp)
def scatter(x: Tensor, index: Tensor, updates: Tensor, *, overwrite: bool) -> Tensor:
    """Without `overwrite`, a row that is named becomes the sum of its updates."""
    rows = from_either_end(index.squeeze([1]) if index.rank == 2 else index, x.shape[0])
    updates = _front(updates, rows.shape).reshape(rows.shape + x.shape[1:])
    if overwrite:
        return x.scatter(rows, updates, 0)
    return _filled(x, rows, 0).scatter(rows, updates, 0, "add")


def _put(x: Tensor, positions: Sequence[Tensor], values: Tensor, update: ap.Update) -> Tensor:
    """There is a tensor of positions for each of the first axes."""
    rows = offsets(positions, x.shape[: len(positions)])
    return x.merge_axes(0, len(positions)).scatter(rows, values, 0, update).reshape(x.shape)


@decomposes(pd_op.ScatterNdAddOp, limits="The last size of `index` is static.")
def scatter_nd_add(x: Tensor, index: Tensor, updates: Tensor) -> Tensor:
    positions = [index.at(-1, axis) for axis in range(int(index.shape[-1]))]
    if not positions:
        return x + updates.reduce("add", range(index.rank - 1)).reshape(x.shape)
    return _put(x, positions, updates, "add")


@decomposes(pd_op.IndexAddOp)
def index_add(x: Tensor, index: Tensor, value: Tensor, *, axis: int) -> Tensor:
    return x.scatter(from_either_end(index, x.shape[axis]), value, axis, "add")


@decomposes(pd_op.IndexPutOp)
def index_put(x: Tensor, indices: Sequence[Tensor], value: Tensor, *, accumulate: bool) -> Tensor:
    mask, rest = indices[0], x.rank - indices[0].rank
    spare = value.shape[: max(value.rank - rest, 0)]
    if len(indices) == 1 and mask.dtype == BOOL and product(spare) == 1:
        # One value for every place that is chosen, so they need not be listed.
        chosen = mask.with_shape(x.shape[: mask.rank]).reshape([*mask.shape, *[1] * rest])
        value = with_rank(value.squeeze(range(len(spare))), x.rank).expand(x.shape)
        return chosen.expand(x.shape).where(x + value if accumulate else value, x)
    positions: list[Tensor] = []
    for index in indices:
        if index.dtype == BOOL:
            places = nonzero(index.with_shape(x.shape[len(positions) :][: index.rank]))
            positions += [places.at(1, axis) for axis in range(index.rank)]
        else:
            positions.append(index if index.rank else index.unsqueeze(0))
    return _put(x, positions, value, "add" if accumulate else "replace")


@decomposes(pd_op.PutAlongAxisOp)
def put_along_axis(
    x: Tensor, indices: Tensor, values: Tensor, *, axis: int, reduce: str, include_self: bool
) -> Tensor:
    if reduce not in _UPDATES:
        raise InvalidProgram(f"the reduction {reduce} is unknown")
    flat, places, update = (
        x.merge_axes(0, x.rank),
        offsets_along(x, indices, axis),
        _UPDATES[reduce],
    )
    if not include_self and update != "replace":
        flat = _filled(flat, places, ap.neutral(update, x.dtype))
    flat = flat.scatter(places, _front(values, indices.shape), 0, update)
    if reduce == "mean":
        counts, one = (
            x.tracer.full(include_self, flat.shape, x.dtype),
            x.tracer.full(1, (), x.dtype),
        )
        counts = counts.scatter(places, one, 0, "add").maximum(1)
        flat = flat / counts if x.dtype.kind == "f" else floor_divide(flat, counts)
    return flat.reshape(x.shape)


@decomposes(pd_op.UnpoolOp, pd_op.Unpool3dOp, limits="Channels come first.")
def unpool(
    x: Tensor,
    indices: Tensor,
    output_size: Tensor | Sequence[int],
    *,
    data_format: str,
) -> Tensor:
    """Each element goes to its offset in a plane of zeros."""
    if not data_format.startswith("NC"):
        raise Unsupported(f"the data format {data_format}")
    asked = output_size.sizes() if isinstance(output_size, Tensor) else exprs(output_size)
    sizes = asked[2 - x.rank :]
    planes = x.tracer.full(0, [*x.shape[:2], product(sizes)], x.dtype)
    places = offsets_along(planes, indices.with_shape(x.shape).merge_axes(2, x.rank), 2)
    filled = planes.merge_axes(0, 3).scatter(places, x.merge_axes(2, x.rank), 0)
    return filled.reshape([*x.shape[:2], *sizes])


@decomposes(pd_op.FoldOp)
def fold(
    x: Tensor,
    *,
    output_sizes: Sequence[int],
    kernel_sizes: Sequence[int],
    strides: Sequence[int],
    paddings: Sequence[int],
    dilations: Sequence[int],
) -> Tensor:
    """The reverse of `unfold`, where the windows that overlap add up."""
    (top, left, bottom, right), (height, width) = paddings, output_sizes
    x, plane = x.split_axis(1, -1, *kernel_sizes), [top + height + bottom, left + width + right]
    image = x.tracer.full(0, [*x.shape[:2], *plane], x.dtype)
    slides, sizes = sliding(
        image.move_axis(1, -1), kernel_sizes, strides, dilations, [0, 0], "VALID"
    )
    i = coordinates(4)
    places: list[Expr] = [s.position(i[axis + 2], i[axis]) for axis, s in enumerate(slides)]
    offset = x.tracer.iota(flatten(places, plane), [*kernel_sizes, *sizes])
    sums = image.merge_axes(2, 4).scatter(offset, x.split_axis(4, *sizes), 2, "add")
    return sums.reshape(image.shape).part(2, top, height).part(3, left, width)


@decomposes(pd_op.OverlapAddOp)
def overlap_add(x: Tensor, *, hop_length: int, axis: int) -> Tensor:
    """x is [..., frame length, frames], or for the axis 0 [frames, frame length, ...]."""
    first = 0 if axis == 0 else x.rank - 2
    frames = x if axis == 0 else x.move_axis(-1, -2)
    count, length = frames.shape[first : first + 2]
    x.tracer.at_least(count, 1)
    shape = replaced(
        x.shape[:first] + x.shape[first + 1 :], first, (count - 1) * hop_length + length
    )
    places = x.tracer.iota(flatten(coordinates(2), [count, hop_length]), [count, length])
    return x.tracer.full(0, shape, x.dtype).scatter(places, frames, first, "add")
