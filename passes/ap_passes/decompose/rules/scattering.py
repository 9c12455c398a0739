"""Writing at positions that a tensor gives. One that is out of range is an error at run time."""

from collections.abc import Sequence

from ap_dialects import ap, pd_op
from ap_dialects.errors import Unsupported
from ap_dialects.expr import Int, product
from ap_dialects.expr.indexing import Shape
from ap_dialects.tensors import BOOL, INT64, DType
from ap_passes.decompose.registry import decomposes
from ap_passes.decompose.rules.arithmetic import floor_divide
from ap_passes.decompose.rules.axes import ravel, unstack, with_rank, with_trailing_axes
from ap_passes.decompose.rules.gathering import (
    checked_offsets,
    checked_offsets_along,
    index_vector,
    wrap_negative,
)
from ap_passes.decompose.rules.layouts import channel_axis
from ap_passes.decompose.rules.operands import check_choice, is_float, sizes_of
from ap_passes.decompose.rules.selection import nonzero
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


def _fill_rows(x: Tensor, rows: Tensor, value: float) -> Tensor:
    return x.scatter(rows, x.tracer.full(value, (), x.dtype), 0)


def _count_into(counts: Tensor, positions: Tensor) -> Tensor:
    """Adds 1 at each position."""
    return counts.scatter(positions, counts.tracer.full(1, (), counts.dtype), 0, "add")


def histogram(positions: Tensor, size: Int, dtype: DType) -> Tensor:
    """How often each position below `size` occurs."""
    return _count_into(positions.tracer.full(0, [size], dtype), positions)


def segment_ids(lengths: Tensor, size: Int) -> Tensor:
    """For segments of these lengths laid end to end, the segment that each element is in."""
    ends = lengths.cast(INT64).scan("add", 0)
    return histogram(ends, size + 1, INT64).part(0, 0, size).scan("add", 0)


def _cropped(updates: Tensor, sizes: Shape) -> Tensor:
    """Paddle allows more updates than positions, and uses the first."""
    for axis, size in enumerate(sizes):
        updates.tracer.at_least(updates.shape[axis], size)
        updates = updates.part(axis, 0, size)
    return updates


@decomposes(pd_op.ScatterOp)
def scatter(x: Tensor, index: Tensor, updates: Tensor, *, overwrite: bool) -> Tensor:
    """Without `overwrite`, a row that is named becomes the sum of its updates."""
    rows = wrap_negative(index_vector(index), x.shape[0])
    updates = _cropped(updates, rows.shape).reshape(rows.shape + x.shape[1:])
    if overwrite:
        return x.scatter(rows, updates, 0)
    return _fill_rows(x, rows, 0).scatter(rows, updates, 0, "add")


def _scatter_nd(
    x: Tensor, positions: Sequence[Tensor], values: Tensor, update: ap.Update
) -> Tensor:
    """There is a tensor of positions for each of the first axes."""
    rows = checked_offsets(positions, x.shape[: len(positions)])
    return x.merge_axes(0, len(positions)).scatter(rows, values, 0, update).reshape(x.shape)


@decomposes(pd_op.ScatterNdAddOp, limits="The last size of `index` is static.")
def scatter_nd_add(x: Tensor, index: Tensor, updates: Tensor) -> Tensor:
    positions = unstack(index, -1)
    if not positions:  # each update goes to the whole of x
        return x + updates.reduce("add", range(index.rank - 1)).reshape(x.shape)
    return _scatter_nd(x, positions, updates, "add")


@decomposes(pd_op.IndexAddOp)
def index_add(x: Tensor, index: Tensor, value: Tensor, *, axis: int) -> Tensor:
    return x.scatter(wrap_negative(index, x.shape[axis]), value, axis, "add")


def _batch_shape(x: Tensor, mask: Tensor, value: Tensor) -> Shape:
    """The sizes of `value` in front of those that belong to one slice of x under the mask."""
    slice_rank = x.rank - mask.rank
    return value.shape[: max(value.rank - slice_rank, 0)]


def _put_under_mask(x: Tensor, mask: Tensor, value: Tensor, accumulate: bool) -> Tensor:
    """All the chosen slices get the same value, so their positions need not be listed."""
    is_chosen = with_trailing_axes(mask.with_shape(x.shape[: mask.rank]), x.rank - mask.rank)
    value = value.squeeze(range(len(_batch_shape(x, mask, value))))
    value = with_rank(value, x.rank).expand(x.shape)
    return is_chosen.expand(x.shape).where(x + value if accumulate else value, x)


@decomposes(pd_op.IndexPutOp)
def index_put(x: Tensor, indices: Sequence[Tensor], value: Tensor, *, accumulate: bool) -> Tensor:
    """x[indices] = value, as in NumPy. A mask stands for a tensor of positions for each axis."""
    is_one_mask = len(indices) == 1 and indices[0].dtype == BOOL
    if is_one_mask and product(_batch_shape(x, indices[0], value)) == 1:
        return _put_under_mask(x, indices[0], value, accumulate)
    positions: list[Tensor] = []
    for index in indices:
        if index.dtype == BOOL:
            axis = len(positions)
            mask = index.with_shape(x.shape[axis : axis + index.rank])
            positions += unstack(nonzero(mask), 1)
        else:
            positions.append(index if index.rank else index.unsqueeze(0))
    return _scatter_nd(x, positions, value, "add" if accumulate else "replace")


@decomposes(pd_op.PutAlongAxisOp)
def put_along_axis(
    x: Tensor, indices: Tensor, values: Tensor, *, axis: int, reduce: str, include_self: bool
) -> Tensor:
    """Without `include_self`, an element that is updated does not count in its own reduction."""
    check_choice("reduce", reduce, _UPDATES)
    update = _UPDATES[reduce]
    result = ravel(x)
    offsets = checked_offsets_along(x, indices, axis)
    if not include_self and update != "replace":
        result = _fill_rows(result, offsets, ap.neutral(update, x.dtype))
    result = result.scatter(offsets, _cropped(values, indices.shape), 0, update)
    if reduce == "mean":
        own_counts = x.tracer.full(1 if include_self else 0, result.shape, x.dtype)
        counts = _count_into(own_counts, offsets).maximum(1)
        result = result / counts if is_float(x) else floor_divide(result, counts)
    return result.reshape(x.shape)


@decomposes(pd_op.UnpoolOp, pd_op.Unpool3dOp, limits="Channels come first.")
def unpool(
    x: Tensor, indices: Tensor, output_size: Tensor | Sequence[int], *, data_format: str
) -> Tensor:
    """Each element goes to its offset in a plane of zeros."""
    if channel_axis(x, data_format) != 1:
        raise Unsupported(f"the data format {data_format}")
    spatial_rank = x.rank - 2
    sizes = sizes_of(output_size)[-spatial_rank:]
    planes = x.tracer.full(0, [*x.shape[:2], product(sizes)], x.dtype)
    offsets = checked_offsets_along(planes, indices.with_shape(x.shape).merge_axes(2, x.rank), 2)
    filled = ravel(planes).scatter(offsets, x.merge_axes(2, x.rank), 0)
    return filled.reshape([*x.shape[:2], *sizes])
