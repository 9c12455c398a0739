"""Sorting, and what follows from an order. NaN is the greatest."""

from collections.abc import Sequence

from ap_dialects import ap, pd_op
from ap_dialects.expr import Int
from ap_dialects.tensors import INT32, INT64, DType
from ap_passes.decompose.registry import decomposes
from ap_passes.decompose.rules.axes import other_axes, ravel, reduced_shape
from ap_passes.decompose.rules.elementary import floating
from ap_passes.decompose.rules.logic import isfinite
from ap_passes.decompose.rules.operands import check_choice, is_float
from ap_passes.decompose.rules.reductions import reduce_with
from ap_passes.tracing.tensor import Tensor

_TIES = "Equal elements keep their order, which Paddle leaves open."


def _sorted(x: Tensor, axis: int, *, descending: bool, count: Int | None = None) -> list[Tensor]:
    """The elements in order, or the first `count` of them, and their positions."""
    if not x.rank:
        return [x, x.tracer.full(0, (), INT64)]
    order = x.argsort(axis, descending, count)
    return [x.take_along(order, axis), order]


@decomposes(pd_op.TopkOp, limits=_TIES)
def topk(x: Tensor, k: Tensor, *, axis: int, largest: bool) -> list[Tensor]:
    [count] = k.sizes()
    return _sorted(x, axis, descending=largest, count=count)


@decomposes(pd_op.ArgsortOp, limits=_TIES)
def argsort(x: Tensor, *, axis: int, descending: bool) -> list[Tensor]:
    return _sorted(x, axis, descending=descending)


@decomposes(pd_op.KthvalueOp, limits=_TIES)
def kthvalue(x: Tensor, *, k: int, axis: int, keepdim: bool) -> list[Tensor]:
    x.tracer.at_least(k, 1)
    smallest = _sorted(x, axis, descending=False, count=k)
    if not x.rank:
        return smallest
    return [y.part(axis, k - 1, 1) if keepdim else y.at(axis, k - 1) for y in smallest]


@decomposes(pd_op.MedianOp, limits="It gives no positions.")
def median(x: Tensor, *, axis: Sequence[int], keepdim: bool, mode: str) -> Tensor:
    """Of two middle elements, the mode takes the average or the lesser. Any NaN gives NaN."""
    check_choice("mode", mode, ("avg", "min"))

    def formula(x: Tensor, axes: Sequence[int]) -> Tensor:
        kept = other_axes(x, axes)
        rows = x.transpose(*kept, *axes).merge_axes(len(kept), x.rank)
        length = rows.shape[-1]
        x.tracer.at_least(length, 1)
        rows, _ = _sorted(rows, -1, descending=False)
        middle = rows.at(-1, (length - 1) // 2)
        if mode == "avg":
            middle = (floating(middle) + floating(rows.at(-1, length // 2))) / 2
        last = rows.at(-1, length - 1)
        return last.is_nan().where(last.cast(middle.dtype), middle).reshape(reduced_shape(x, axes))

    return reduce_with(formula, x, axis, keepdim=keepdim)


def _common_dtype(a: Tensor, b: Tensor) -> DType:
    """As in C, a float wins over any integer, and else the wider type."""
    return max(a, b, key=lambda x: (is_float(x), x.dtype.itemsize)).dtype


@decomposes(pd_op.SearchsortedOp)
def searchsorted(bounds: Tensor, values: Tensor, *, out_int32: bool, right: bool) -> Tensor:
    """One vector of bounds serves all the values. Otherwise each row of values has its own."""
    rows = ravel(values) if bounds.rank == 1 else values
    rows = rows.with_shape([*bounds.shape[:-1], rows.shape[-1]])
    keys = rows.cast(_common_dtype(bounds, rows))
    positions = bounds.tracer.emit(ap.SearchOp(bounds.value, keys.value, right))
    positions = isfinite(rows).where(positions, bounds.shape[-1])  # Paddle puts even -inf last
    return positions.reshape(values.shape).cast(INT32 if out_int32 else INT64)
