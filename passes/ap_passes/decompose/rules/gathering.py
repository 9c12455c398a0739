"""Reading at positions that a tensor gives. One that is out of range is an error at run time."""

from collections.abc import Sequence

from ap_dialects import ap, pd_op
from ap_dialects.expr import Expr, ceil_div
from ap_dialects.tensors import FLOAT32, INT64
from ap_passes.decompose.registry import decomposes
from ap_passes.decompose.rules.axes import ravel, unstack
from ap_passes.tracing.tensor import Tensor, elementwise, stack

_NO_PADDING = -1


def wrap_negative(positions: Tensor, size: Expr) -> Tensor:
    """Negative positions count from the end. One out of range is left for the error to show."""
    positions = positions.cast(INT64)
    return ((positions < 0) & (positions >= -size)).where(positions + size, positions)


def _checked(positions: Tensor, size: Expr) -> Tensor:
    """For positions that become part of an offset, where one could reach into the next row."""
    return elementwise(ap.CheckIndexOp, positions.cast(INT64), size)


def checked_offsets(positions: Sequence[Tensor], sizes: Sequence[Expr]) -> Tensor:
    """Row-major offsets, from a tensor of positions for each axis."""
    if len(positions) == 1:  # the gather or the scatter checks it
        return wrap_negative(positions[0], sizes[0])
    offsets, *inner = (_checked(p, size) for p, size in zip(positions, sizes, strict=True))
    for position, size in zip(inner, sizes[1:], strict=True):
        offsets = offsets * size + position
    return offsets


def checked_offsets_along(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """As `Tensor.offsets_along`, with the indices checked."""
    for other, (size, indexed) in enumerate(zip(x.shape, indices.shape, strict=True)):
        if other != x.axis(axis):
            x.tracer.at_least(size, indexed)
    return x.offsets_along(_checked(indices, x.shape[axis]), axis)


def index_vector(index: Tensor) -> Tensor:
    """Paddle takes a column of positions for a vector of them."""
    return index.squeeze([1]) if index.rank == 2 else index


@decomposes(pd_op.EmbeddingOp)
def embedding(x: Tensor, weight: Tensor, *, padding_idx: int) -> Tensor:
    rows = weight.take(x, 0)
    if padding_idx == _NO_PADDING:
        return rows
    return x.unsqueeze(-1).equals(padding_idx).where(0, rows)


@decomposes(pd_op.IndexSelectOp)
def index_select(x: Tensor, index: Tensor, *, axis: int) -> Tensor:
    return x.take(wrap_negative(index_vector(index), x.shape[axis]), axis)


@decomposes(pd_op.GatherOp)
def gather(x: Tensor, index: Tensor, axis: Tensor) -> Tensor:
    return index_select(x, index, axis=x.axis(*axis.integers()))


@decomposes(pd_op.GatherNdOp, limits="The last size of `index` is static.")
def gather_nd(x: Tensor, index: Tensor) -> Tensor:
    depth = int(index.shape[-1])
    if depth == 0:
        return x.expand(index.shape[:-1] + x.shape)
    rows = checked_offsets(unstack(index, -1), x.shape[:depth])
    return x.merge_axes(0, depth).take(rows, 0)


@decomposes(pd_op.TakeAlongAxisOp)
def take_along_axis(x: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    return ravel(x).take(checked_offsets_along(x, indices, axis), 0)


@decomposes(pd_op.IndexSampleOp)
def index_sample(x: Tensor, index: Tensor) -> Tensor:
    return take_along_axis(x, index, axis=1)


@decomposes(pd_op.MultiplexOp)
def multiplex(xs: Sequence[Tensor], index: Tensor) -> Tensor:
    """Each row comes from the tensor that its index names."""
    choices = stack(xs, 1)
    index = index.reshape(xs[0].shape[:1])
    return gather_nd(choices, stack([index.coordinate(0), index.cast(INT64)], 1))


@decomposes(pd_op.ShardIndexOp)
def shard_index(
    x: Tensor, *, index_num: int, nshards: int, shard_id: int, ignore_value: int
) -> Tensor:
    shard_size = ceil_div(index_num, nshards)
    local = x - shard_id * shard_size
    return ((local >= 0) & (local < shard_size)).where(local, ignore_value)


@decomposes(pd_op.OneHotOp)
def one_hot(x: Tensor, num_classes: Tensor) -> Tensor:
    classes = x.tracer.arange(x.tracer.size(*num_classes.sizes()))
    checked = classes.take(x, 0)  # equal to x, but a class out of range is an error
    return checked.unsqueeze(-1).equals(classes).cast(FLOAT32)
