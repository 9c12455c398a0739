"""Ops that make a tensor from numbers."""

from collections.abc import Sequence
from typing import TypeGuard

import numpy as np

from ap_dialects import pd_op
from ap_dialects.expr import Expr, Int, ceil_div, expr, maximum
from ap_dialects.expr.indexing import coordinates, exprs, replaced
from ap_dialects.tensors import INT64, DType, named_dtype
from ap_passes.decompose.registry import decomposes
from ap_passes.decompose.rules.arithmetic import FLOAT64, ceil, elementwise_pow, saturated
from ap_passes.decompose.rules.elementary import cos, sin
from ap_passes.tracing.tensor import Operand, Tensor, Tracer, concat


@decomposes(pd_op.FullOp)
def full(tracer: Tracer, *, shape: Sequence[Expr | int], value: Operand, dtype: str) -> Tensor:
    kind = named_dtype(dtype)
    return tracer.full(saturated(value, kind), shape, kind)


@decomposes(pd_op.FullIntArrayOp)
def full_int_array(tracer: Tracer, *, value: Sequence[int], dtype: str) -> Tensor:
    return tracer.constant(np.array(value, named_dtype(dtype)))


@decomposes(pd_op.AssignValueOp)
def assign_value(
    tracer: Tracer, *, shape: Sequence[int], dtype: str, values: Sequence[float]
) -> Tensor:
    return tracer.constant(np.array(values, named_dtype(dtype)).reshape(shape))


@decomposes(pd_op.FullWithTensorOp)
def full_with_tensor(value: Tensor, shape: Tensor, *, dtype: str) -> Tensor:
    return full(value.tracer, shape=shape.sizes(), value=value.scalar(), dtype=dtype)


@decomposes(pd_op.FullLikeOp, pd_op.FillOp)
def full_like(x: Tensor, value: Tensor, *, dtype: str = "") -> Tensor:
    return full(x.tracer, shape=x.shape, value=value.scalar(), dtype=dtype or x.dtype.name)


@decomposes(pd_op.FullBatchSizeLikeOp)
def full_batch_size_like(
    x: Tensor,
    *,
    shape: Sequence[int],
    dtype: str,
    value: float,
    input_dim_idx: int,
    output_dim_idx: int,
) -> Tensor:
    sizes = replaced(exprs(shape), output_dim_idx, x.shape[input_dim_idx])
    return full(x.tracer, shape=sizes, value=value, dtype=dtype)


@decomposes(pd_op.EmptyOp, limits="It gives zeros.")
def empty(shape: Tensor, *, dtype: str) -> Tensor:
    return full(shape.tracer, shape=shape.sizes(), value=0, dtype=dtype)


@decomposes(pd_op.EmptyLikeOp, limits="It gives zeros.")
def empty_like(x: Tensor, *, dtype: str) -> Tensor:
    return full(x.tracer, shape=x.shape, value=0, dtype=dtype or x.dtype.name)


def _is_whole(number: Operand) -> TypeGuard[Int]:
    return isinstance(number, Expr | int) or (isinstance(number, float) and number.is_integer())


def _sums_exactly(x: Tensor) -> bool:
    """Whether it is known to be in halves, as the centres of pixels are."""
    number = x.scalar()
    return not isinstance(number, Tensor) and _is_whole(number * 2)


@decomposes(pd_op.ArangeOp)
def arange(start: Tensor, end: Tensor, step: Tensor, *, dtype: str) -> Tensor:
    tracer, kind = start.tracer, named_dtype(dtype)
    first, last, stride = (bound.scalar() for bound in (start, end, step))
    if start.dtype.kind == end.dtype.kind == "i" and _is_whole(stride) and not expr(stride).symbols:
        [first], [last] = start.sizes(), end.sizes()
    if _is_whole(first) and _is_whole(last) and _is_whole(stride) and not expr(stride).symbols:
        sign = 1 if int(stride) > 0 else -1
        count = tracer.size(
            maximum(ceil_div((expr(last) - expr(first)) * sign, expr(stride) * sign), 0)
        )
        return tracer.iota(coordinates(1)[0] * expr(stride) + expr(first), [count]).cast(kind)
    first, last, stride = (bound.reshape(()).cast(kind) for bound in (start, end, step))
    real = kind if kind.kind == "f" else FLOAT64
    steps = ceil((last - first).cast(real) / stride.cast(real)).maximum(0)
    [count] = steps.cast(INT64).sizes()
    if kind.kind != "f" or all(map(_sums_exactly, (first, stride))):
        return tracer.arange(count, kind) * stride + first
    is_first = tracer.arange(count) < 1  # Paddle adds the step again and again, rounding each sum
    return is_first.where(first, stride).scan("add", 0)


def _evenly_spaced(start: Tensor, stop: Tensor, number: Tensor, real: DType) -> Tensor:
    """Each half counts from its own end, so that both ends are exact."""
    count = start.tracer.size(*number.sizes())
    index = start.tracer.arange(count, real)
    step = (stop - start).cast(real) / maximum(count - 1, 1)
    from_start = start.cast(real) + step * index
    from_end = stop.cast(real) - step * (-index + (count - 1))
    return (index < maximum(count // 2, 1)).where(from_start, from_end)


@decomposes(pd_op.LinspaceOp)
def linspace(start: Tensor, stop: Tensor, number: Tensor, *, dtype: str) -> Tensor:
    kind = named_dtype(dtype)
    start, stop = (x.reshape(()).cast(kind) for x in (start, stop))
    return _evenly_spaced(start, stop, number, kind if kind.kind == "f" else FLOAT64).cast(kind)


@decomposes(pd_op.LogspaceOp)
def logspace(start: Tensor, stop: Tensor, number: Tensor, base: Tensor, *, dtype: str) -> Tensor:
    kind = named_dtype(dtype)
    start, stop, base = (x.reshape(()).cast(kind) for x in (start, stop, base))
    exponents = _evenly_spaced(start, stop, number, FLOAT64)
    return elementwise_pow(base.cast(FLOAT64), exponents).cast(kind)


@decomposes(
    pd_op.AddPositionEncodingOp, limits="The last size is static, and sequences are not packed."
)
def add_position_encoding(x: Tensor, *, alpha: float, beta: float) -> Tensor:
    """Sines and then cosines of the position, with periods that grow to 10000."""
    half = int(x.shape[2]) // 2
    periods = x.tracer.constant(np.geomspace(10000 if half == 1 else 1, 10000, half))
    angles = x.tracer.arange(x.shape[1], FLOAT64).unsqueeze(1) / periods
    return x * alpha + concat([sin(angles), cos(angles)], 1).cast(x.dtype) * beta


@decomposes(pd_op.EyeOp)
def eye(num_rows: Tensor, num_columns: Tensor, *, dtype: str) -> Tensor:
    tracer, [rows], [columns] = num_rows.tracer, num_rows.sizes(), num_columns.sizes()
    shape, (row, column) = (
        map(tracer.size, (rows, rows if columns == -1 else columns)),
        coordinates(2),
    )
    return tracer.iota(row - column, shape).equals(0).cast(named_dtype(dtype))


@decomposes(pd_op.SequenceMaskOp)
def sequence_mask(x: Tensor, max_len: Tensor, *, out_dtype: str) -> Tensor:
    [length] = max_len.sizes()
    if x.tracer.shapes.ranges.proves(length, -1):
        [length] = x.tracer.find(x.cast(INT64).reduce("max", range(x.rank)).maximum(0))
    positions = x.tracer.arange(x.tracer.size(length), INT64)
    return (positions.cast(x.dtype) < x.unsqueeze(-1)).cast(named_dtype(out_dtype))
