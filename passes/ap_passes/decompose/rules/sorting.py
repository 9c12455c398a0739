"""Sorting, and what follows from an order. NaN is the greatest."""

from collections.abc import Sequence

from ap_dialects import ap, pd_op
from ap_dialects.errors import InvalidProgram
from ap_dialects.expr import Int
from ap_dialects.tensors import INT32, INT64, DType
from ap_passes.decompose.registry import decomposes
from ap_passes.decompose.rules.elementary import floating
from ap_passes.decompose.rules.logic import isfinite
from ap_passes.decompose.rules.reductions import reduction
from ap_passes.tracing.tensor import Tensor

_TIES = "Equal elements keep their order, which Paddle leaves open."


def _ordered(x: Tensor, axis: int, descending: bool, count: Int | None = None) -> list[Tensor]:
    """The first elements in order, and their positions."""
    if not x.rank:
        return [x, x.tracer.full(0, (), INT64)]
    order = x.argsort(axis, descending, count)
    return [x.take_along(order, axis), order]


@decomposes(pd_op.TopkOp, limits=_TIES)
def topk(x: Tensor, k: Tensor, *, axis: int, largest: bool) -> list[Tensor]:
    return _ordered(x, axis, largest, *k.sizes())


@decomposes(pd_op.ArgsortOp, limits=_TIES)
def argsort(x: Tensor, *, axis: int, descending: bool) -> list[Tensor]:
    return _ordered(x, axis, descending)


@decomposes(pd_op.KthvalueOp, limits=_TIES)
def kthvalue(x: Tensor, *, k: int, axis: int, keepdim: bool) -> list[Tensor]:
    x.tracer.at_least(k, 1)
    least = _ordered(x, axis, False, k)
    return [y.part(axis, k - 1, 1).squeeze([axis] * (not keepdim)) if y.rank else y for y in least]


@decomposes(pd_op.MedianOp, limits="It gives no positions.")
def median(x: Tensor, *, axis: Sequence[int], keepdim: bool, mode: str) -> Tensor:
    if mode not in ("avg", "min"):
        raise InvalidProgram(f"the mode {mode} is unknown")

    def middle(x: Tensor, axes: Sequence[int]) -> Tensor:
        kept = [axis for axis in range(x.rank) if axis not in axes]
        rows = x.transpose(*kept, *axes).merge_axes(len(kept), x.rank)
        x.tracer.at_least(length := rows.shape[-1], 1)
        rows, _ = _ordered(rows, -1, False)
        low, high, last = (rows.at(-1, i) for i in ((length - 1) // 2, length // 2, length - 1))
        value = low if mode == "min" else (floating(low) + floating(high)) / 2
        shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
        return last.is_nan().where(last.cast(value.dtype), value).reshape(shape)

    return reduction(middle, x, axis, keepdim=keepdim)


def _common_dtype(a: DType, b: DType) -> DType:
    """As in C, a float wins over any integer, and else the wider type."""
    return max(a, b, key=lambda dtype: (dtype.kind == "f", dtype.itemsize))


@decomposes(pd_op.SearchsortedOp)
def searchsorted(bounds: Tensor, values: Tensor, *, out_int32: bool, right: bool) -> Tensor:
    flat = values.merge_axes(0, values.rank) if bounds.rank == 1 else values
    flat = flat.with_shape([*bounds.shape[:-1], flat.shape[-1]])
    keys = flat.cast(_common_dtype(bounds.dtype, flat.dtype))
    found = bounds.tracer.emit(ap.SearchOp(bounds.value, keys.value, right))
    found = isfinite(flat).where(found, bounds.shape[-1])  # Paddle puts even -inf at the end
    return found.reshape(values.shape).cast(INT32 if out_int32 else INT64)
