"""Ops that keep the elements where a mask is true, so that their sizes depend on data."""

from ap_dialects import ap, pd_op
from ap_dialects.expr import product
from ap_dialects.tensors import BOOL, INT32, INT64, DType
from ap_passes.decompose.registry import decomposes
from ap_passes.decompose.rules.axes import ravel
from ap_passes.tracing.tensor import Tensor, elementwise, stack


def count_true(mask: Tensor, axis: int, dtype: DType = INT32) -> Tensor:
    """The axis stays, with size 1."""
    return mask.cast(dtype).reduce("add", [axis])


def true_positions(mask: Tensor) -> Tensor:
    """The row-major offsets of the true elements, by stream compaction: each is scattered to the
    number of true ones before it, and all the false ones to a spare element at the end."""
    flags = ravel(mask)
    [size] = flags.shape
    true_before = flags.cast(INT64).pad(0, 1, 0).scan("add", 0)
    [count] = mask.tracer.find(true_before.at(0, size))
    destinations = flags.where(true_before.part(0, 0, size), count)
    compacted = mask.tracer.full(0, [count + 1], INT64).scatter(
        destinations, flags.coordinate(0), 0
    )
    return compacted.part(0, 0, count)


@decomposes(pd_op.NonzeroOp)
def nonzero(x: Tensor) -> Tensor:
    offsets = true_positions(x.cast(BOOL))
    columns: list[Tensor] = []
    for axis in range(x.rank):
        stride = product(x.shape[axis + 1 :])
        column = elementwise(ap.FloorDivOp, offsets, stride)
        offsets -= column * stride
        columns.append(column)
    return stack(columns, 1) if columns else x.tracer.full(0, [*offsets.shape, 0], INT64)


@decomposes(pd_op.MaskedSelectOp)
def masked_select(x: Tensor, mask: Tensor) -> Tensor:
    shape = x.tracer.broadcast(x.shape, mask.shape)
    positions = true_positions(mask.broadcast_to(shape))
    return ravel(x.broadcast_to(shape)).take(positions, 0)
