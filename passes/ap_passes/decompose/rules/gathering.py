"""Reading at positions that a tensor gives. One that is out of range is an error at run time."""

from collections.abc import Sequence
from functools import reduce

from ap_dialects import ap, pd_op
from ap_dialects.expr import Expr
from ap_dialects.tensors import FLOAT32, INT64
from ap_passes.decompose.registry import decomposes
from ap_passes.tracing.tensor import Tensor, elementwise, stack


def from_either_end(positions: Tensor, size: Expr) -> Tensor:
    """One that is out of range stays as it is, for the error to show."""
    positions = positions.cast(INT64)
    return ((positions < 0) & (positions >= -size)).where(positions + size, positions)


def _checked(positions: Tensor, size: Expr) -> Tensor:
    """For positions that become part of an offset, where one could reach into the next row."""
    return elementwise(ap.CheckIndexOp, positions.cast(INT64), size)


def offsets(positions: Sequence[Tensor], sizes: Sequence[Expr]) -> Tensor:
    """Row-major."""
    if len(positions) == 1:  # the gather or the scatter checks it
        return from_either_end(positions[0], sizes[0])
    pairs = [(_checked(p, size), size) for p, size in zip(positions, sizes, strict=True)]
    return reduce(lambda outer, pair: outer * pair[1] + pair[0], pairs[1:], pairs[0][0])


def offsets_along(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """As `Tensor.offsets_along`, with the indices checked."""
    for other, (size, read) in enumerate(zip(x.shape, indices.shape, strict=True)):
        if other != x.axis(axis):
            x.tracer.at_least(size, read)
    return x.offsets_along(_checked(indices, x.shape[axis]), axis)


@decomposes(pd_op.EmbeddingOp)
def embedding(x: Tensor, weight: Tensor, *, padding_idx: int) -> Tensor:
    rows = weight.take(x, 0)
    return rows if padding_idx == -1 else x.unsqueeze(-1).equals(padding_idx).where(0, rows)


@decomposes(pd_op.IndexSelectOp)
def index_select(x: Tensor, index: Tensor, *, axis: int) -> Tensor:
    index = index.squeeze([1]) if index.rank == 2 else index
    return x.take(from_either_end(index, x.shape[axis]), axis)


@decomposes(pd_op.GatherOp)
def gather(x: Tensor, index: Tensor, axis: Tensor) -> Tensor:
    return index_select(x, index, axis=x.axis(*axis.integers()))


@decomposes(pd_op.GatherNdOp, limits="The last size of `index` is static.")
def gather_nd(x: Tensor, index: Tensor) -> Tensor:
    depth = int(index.shape[-1])
    if depth == 0:
        return x.expand(index.shape[:-1] + x.shape)
    rows = offsets([index.at(-1, axis) for axis in range(depth)], x.shape[:depth])
    return x.merge_axes(0, depth).take(rows, 0)


@decomposes(pd_op.TakeAlongAxisOp, pd_op.IndexSampleOp)
def take_along_axis(x: Tensor, indices: Tensor, *, axis: int = 1) -> Tensor:
    return x.merge_axes(0, x.rank).take(offsets_along(x, indices, axis), 0)


@decomposes(pd_op.MultiplexOp)
def multiplex(xs: Sequence[Tensor], index: Tensor) -> Tensor:
    """Each row comes from the tensor that its index names."""
    choices, index = stack(xs, 1), index.reshape([xs[0].shape[0]])
    return gather_nd(choices, stack([index.coordinate(0), index.cast(INT64)], 1))


@decomposes(pd_op.ShardIndexOp)
def shard_index(
    x: Tensor, *, index_num: int, nshards: int, shard_id: int, ignore_value: int
) -> Tensor:
    size = -(-index_num // nshards)
    local = x - shard_id * size
    return ((local >= 0) & (local < size)).where(local, ignore_value)


@decomposes(pd_op.OneHotOp)
def one_hot(x: Tensor, num_classes: Tensor) -> Tensor:
    classes = x.tracer.arange(x.tracer.size(*num_classes.sizes()))
    checked = classes.take(x, 0)
    return checked.unsqueeze(-1).equals(classes).cast(FLOAT32)
