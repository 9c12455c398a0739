"""Ops that keep the elements where a mask is true, so that their sizes depend on data."""

from ap_dialects import ap, pd_op
from ap_dialects.expr import product
from ap_dialects.tensors import BOOL, INT64
from ap_passes.decompose.registry import decomposes
from ap_passes.tracing.tensor import Tensor, elementwise, stack


def true_positions(mask: Tensor) -> Tensor:
    """The row-major offsets of the true elements. The false ones go to one spare place."""
    tracer, flags = mask.tracer, mask.merge_axes(0, mask.rank)
    counted = flags.cast(INT64).pad(0, 1, 0).scan("add", 0)
    [count] = tracer.find(counted.at(0, flags.shape[0]))
    places = flags.where(counted.part(0, 0, flags.shape[0]), count)
    spread = tracer.full(0, [count + 1], INT64).scatter(places, flags.coordinate(0), 0)
    return spread.part(0, 0, count)


@decomposes(pd_op.NonzeroOp)
def nonzero(x: Tensor) -> Tensor:
    offsets, columns = true_positions(x.cast(BOOL)), list[Tensor]()
    for axis in range(x.rank):
        step = product(x.shape[axis + 1 :])
        columns.append(elementwise(ap.FloorDivOp, offsets, step))
        offsets = offsets - columns[-1] * step
    return stack(columns, 1) if columns else x.tracer.full(0, [*offsets.shape, 0], INT64)


@decomposes(pd_op.MaskedSelectOp)
def masked_select(x: Tensor, mask: Tensor) -> Tensor:
    shape = x.tracer.broadcast(x.shape, mask.shape)
    positions = true_positions(mask.broadcast_to(shape))
    return x.broadcast_to(shape).merge_axes(0, len(shape)).take(positions, 0)
