"""Ops that make a tensor from numbers."""

from collections.abc import Sequence

import numpy as np

from ap_dialects import pd_op
from ap_dialects.errors import Unsupported
from ap_dialects.expr import ceil_div, expr, maximum
from ap_dialects.indexing import coordinates
from ap_dialects.tensors import named_dtype
from ap_passes.decompose.registry import decomposes
from ap_passes.decompose.tensor import Tensor, Tracer


@decomposes(pd_op.FullOp)
def full(tracer: Tracer, *, shape: Sequence[int], value: float, dtype: str) -> Tensor:
    kind = named_dtype(dtype)
    if kind.kind == "i":  # as a float, the largest int64 has been rounded out of range
        return tracer.full(min(int(value), np.iinfo(kind).max), shape, kind)
    return tracer.full(value, shape, kind)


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
    return value.tracer.full(value.scalar(), shape.sizes(), named_dtype(dtype))


@decomposes(pd_op.FullLikeOp)
def full_like(x: Tensor, value: Tensor, *, dtype: str) -> Tensor:
    return x.tracer.full(value.scalar(), x.shape, named_dtype(dtype) if dtype else x.dtype)


@decomposes(pd_op.ArangeOp)
def arange(start: Tensor, end: Tensor, step: Tensor, *, dtype: str) -> Tensor:
    tracer, kind, [index] = start.tracer, named_dtype(dtype), coordinates(1)
    numbers = [bound.elements()[0] for bound in (start, end, step)]
    if all(isinstance(number, int | float) for number in numbers) and kind.kind == "f":
        count = max(int(np.ceil((numbers[1] - numbers[0]) / numbers[2])), 0)
        return tracer.iota(index, [count]).cast(kind) * numbers[2] + numbers[0]
    if any(isinstance(number, float) and not number.is_integer() for number in numbers):
        raise Unsupported("a range with a fractional bound or step, and a length that varies")
    first, last, stride = map(expr, numbers)
    sign = 1 if int(stride) > 0 else -1
    count = tracer.size(maximum(ceil_div((last - first) * sign, stride * sign), 0))
    return tracer.iota(first + index * stride, [count]).cast(kind)
