"""Reductions."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from ap_dialects import ap, pd_op
from ap_dialects.expr import product
from ap_dialects.tensors import BOOL, INT32, INT64, named_dtype
from ap_passes.decompose.registry import decomposes
from ap_passes.decompose.rules.arithmetic import power
from ap_passes.decompose.rules.axes import other_axes, ravel, reduced_shape
from ap_passes.decompose.rules.diagonals import diagonal
from ap_passes.decompose.rules.elementary import exp, floating, log, sqrt
from ap_passes.decompose.rules.logic import equal, isclose
from ap_passes.decompose.rules.operands import integers_of, is_float
from ap_passes.tracing.tensor import Tensor


def reduce_with(
    formula: Callable[[Tensor, Sequence[int]], Tensor],
    x: Tensor,
    axis: Tensor | Sequence[int] = (),
    *,
    keepdim: bool = False,
    reduce_all: bool = False,
) -> Tensor:
    """Applies a formula that leaves its axes with size 1. Naming no axes means all of them."""
    named = () if reduce_all else integers_of(axis)
    axes = sorted(set(map(x.axis, named))) if named and x.rank else list(range(x.rank))
    result = formula(x, axes)
    return result if keepdim else result.squeeze(axes)


def _sum(x: Tensor, axes: Sequence[int]) -> Tensor:
    return x.reduce("add", axes)


def _product(x: Tensor, axes: Sequence[int]) -> Tensor:
    return x.reduce("mul", axes)


def _extreme(combiner: ap.Combiner, x: Tensor, axes: Sequence[int]) -> Tensor:
    for axis in axes:
        x.tracer.at_least(x.shape[axis], 1)
    return x.reduce(combiner, axes)


def _any(x: Tensor, axes: Sequence[int]) -> Tensor:
    return x.cast(BOOL).cast(INT32).reduce("max", axes) > 0


def _all(x: Tensor, axes: Sequence[int]) -> Tensor:
    return ~_any(~x.cast(BOOL), axes)


def _mean(x: Tensor, axes: Sequence[int]) -> Tensor:
    return floating(x).mean(axes).cast(x.dtype)


def _logsumexp(x: Tensor, axes: Sequence[int]) -> Tensor:
    greatest = x.reduce("max", axes)
    return log(_sum(exp(x - greatest), axes)) + greatest


def _norm(order: float, x: Tensor, axes: Sequence[int]) -> Tensor:
    if order == 0:
        return _sum(x.cast(BOOL).cast(x.dtype), axes)
    if math.isinf(order):
        return _extreme("max" if order > 0 else "min", abs(x), axes)
    if order == 2:
        return sqrt(_sum(x * x, axes))
    root = float(np.float32(1 / order))  # Paddle computes it in float32
    return power(_sum(power(abs(x), y=order), axes), y=root)


decomposes(pd_op.MaxOp, pd_op.AmaxOp)(partial(reduce_with, partial(_extreme, "max")))
decomposes(pd_op.MinOp, pd_op.AminOp)(partial(reduce_with, partial(_extreme, "min")))
decomposes(pd_op.ProdOp)(partial(reduce_with, _product))
decomposes(pd_op.MeanOp, pd_op.MeanAllOp)(partial(reduce_with, _mean))
decomposes(pd_op.AnyOp)(partial(reduce_with, _any))
decomposes(pd_op.AllOp)(partial(reduce_with, _all))
decomposes(pd_op.LogsumexpOp)(partial(reduce_with, _logsumexp))


@decomposes(pd_op.SumOp)
def sum_(x: Tensor, axis: Tensor | Sequence[int], *, dtype: str, keepdim: bool) -> Tensor:
    if dtype:
        x = x.cast(named_dtype(dtype))
    elif x.dtype in (BOOL, INT32):
        x = x.cast(INT64)
    return reduce_with(_sum, x, axis, keepdim=keepdim)


@decomposes(pd_op.NansumOp)
def nansum(x: Tensor, *, axis: Sequence[int], dtype: str, keepdim: bool) -> Tensor:
    return sum_(x.is_nan().where(0, x), axis, dtype=dtype, keepdim=keepdim)


@decomposes(pd_op.VarOp)
def variance(x: Tensor, *, axis: Sequence[int], keepdim: bool, correction: float) -> Tensor:
    def formula(x: Tensor, axes: Sequence[int]) -> Tensor:
        centred = x - x.mean(axes)
        count = x.tracer.full(product(x.shape[axis] for axis in axes), (), x.dtype)
        return _sum(centred * centred, axes) / (count - correction).maximum(0)

    return reduce_with(formula, x, axis, keepdim=keepdim)


@decomposes(pd_op.StdOp)
def std(x: Tensor, *, axis: Sequence[int], keepdim: bool, correction: float) -> Tensor:
    return sqrt(variance(x, axis=axis, keepdim=keepdim, correction=correction))


@decomposes(pd_op.AllcloseOp)
def allclose(x: Tensor, y: Tensor, rtol: Tensor, atol: Tensor, *, equal_nan: bool) -> Tensor:
    return reduce_with(_all, isclose(x, y.with_shape(x.shape), rtol, atol, equal_nan=equal_nan))


@decomposes(pd_op.EqualAllOp, limits="The shapes must be the same.")
def equal_all(x: Tensor, y: Tensor) -> Tensor:
    return reduce_with(_all, equal(x, y.with_shape(x.shape)))


@decomposes(pd_op.SquaredL2NormOp)
def squared_l2_norm(x: Tensor) -> Tensor:
    return (x * x).reduce("add", range(x.rank)).reshape([1])


@decomposes(pd_op.ClipByNormOp)
def clip_by_norm(x: Tensor, *, max_norm: float) -> Tensor:
    norm = reduce_with(partial(_norm, 2), x)
    return x * (norm > max_norm).where(max_norm / norm, 1)


@decomposes(pd_op.L1NormOp)
def l1_norm(x: Tensor) -> Tensor:
    return reduce_with(partial(_norm, 1), x)


@decomposes(pd_op.PNormOp)
def p_norm(x: Tensor, *, porder: float, axis: int, keepdim: bool, asvector: bool) -> Tensor:
    return reduce_with(partial(_norm, porder), x, [axis], keepdim=keepdim, reduce_all=asvector)


@decomposes(pd_op.FrobeniusNormOp)
def frobenius_norm(x: Tensor, axis: Tensor, *, keep_dim: bool, reduce_all: bool) -> Tensor:
    return reduce_with(partial(_norm, 2), x, axis, keepdim=keep_dim, reduce_all=reduce_all)


@decomposes(pd_op.DistOp)
def dist(x: Tensor, y: Tensor, *, p: float) -> Tensor:
    return reduce_with(partial(_norm, p), x - y)


@decomposes(pd_op.TraceOp)
def trace(x: Tensor, **plane: int) -> Tensor:
    return reduce_with(_sum, diagonal(x, **plane), [-1])


def first_extreme(
    combiner: ap.Combiner, x: Tensor, positions: Tensor, axes: Sequence[int]
) -> Tensor:
    """The least of the positions where x has its extreme, NaN aside. The axes stay, with size 1."""
    if is_float(x):
        x = x.is_nan().where(ap.neutral(combiner, x.dtype), x)
    extreme = x.reduce(combiner, axes)
    is_beaten = x < extreme if combiner == "max" else x > extreme
    return is_beaten.where(ap.neutral("min", positions.dtype), positions).reduce("min", axes)


def _arg_extreme(
    combiner: ap.Combiner, x: Tensor, axis: Tensor, *, keepdims: bool, flatten: bool, dtype: str
) -> Tensor:
    if flatten or not x.rank:
        reduced_axes = list(range(x.rank))
        values = ravel(x)
        along = 0
    else:
        along = x.axis(*axis.integers())
        reduced_axes = [along]
        values = x
    x.tracer.at_least(values.shape[along], 1)
    positions = first_extreme(combiner, values, values.coordinate(along), [along])
    if keepdims:
        shape = reduced_shape(x, reduced_axes)
    else:
        shape = [x.shape[kept] for kept in other_axes(x, reduced_axes)]
    return positions.reshape(shape).cast(named_dtype(dtype or "int64"))


decomposes(pd_op.ArgmaxOp)(partial(_arg_extreme, "max"))
decomposes(pd_op.ArgminOp)(partial(_arg_extreme, "min"))
