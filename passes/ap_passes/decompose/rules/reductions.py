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
from ap_passes.decompose.rules.elementary import exp, floating, log, sqrt
from ap_passes.decompose.rules.logic import equal, isclose
from ap_passes.decompose.rules.slicing import diagonal
from ap_passes.tracing.tensor import Tensor


def reduction(
    formula: Callable[[Tensor, Sequence[int]], Tensor],
    x: Tensor,
    axis: Tensor | Sequence[int] = (),
    *,
    keepdim: bool = False,
    reduce_all: bool = False,
) -> Tensor:
    """No axes means all of them. The formula leaves its axes with size 1."""
    named = () if reduce_all else axis.integers() if isinstance(axis, Tensor) else axis
    axes = sorted({x.axis(a) for a in named or range(x.rank)}) if x.rank else []
    return formula(x, axes).squeeze([] if keepdim else axes)


def _combined(combiner: ap.Combiner, x: Tensor, axes: Sequence[int]) -> Tensor:
    for axis in axes if combiner in ("max", "min") else ():
        x.tracer.at_least(x.shape[axis], 1)
    return x.reduce(combiner, axes)


def _any(x: Tensor, axes: Sequence[int]) -> Tensor:
    return x.cast(BOOL).cast(INT32).reduce("max", axes) > 0


def _all(x: Tensor, axes: Sequence[int]) -> Tensor:
    return ~_any(~x.cast(BOOL), axes)


def _mean(x: Tensor, axes: Sequence[int]) -> Tensor:
    return floating(x).mean(axes).cast(x.dtype)


def _logsumexp(x: Tensor, axes: Sequence[int]) -> Tensor:
    most = x.reduce("max", axes)
    return log(exp(x - most).reduce("add", axes)) + most


def _norm(order: float, x: Tensor, axes: Sequence[int]) -> Tensor:
    if order == 0:
        return x.cast(BOOL).cast(x.dtype).reduce("add", axes)
    if math.isinf(order):
        return _combined("max" if order > 0 else "min", abs(x), axes)
    if order == 2:
        return sqrt((x * x).reduce("add", axes))
    return power(power(abs(x), y=order).reduce("add", axes), y=float(np.float32(1 / order)))


decomposes(pd_op.MaxOp, pd_op.AmaxOp)(partial(reduction, partial(_combined, "max")))
decomposes(pd_op.MinOp, pd_op.AminOp)(partial(reduction, partial(_combined, "min")))
decomposes(pd_op.ProdOp)(partial(reduction, partial(_combined, "mul")))
decomposes(pd_op.MeanOp, pd_op.MeanAllOp)(partial(reduction, _mean))
decomposes(pd_op.AnyOp)(partial(reduction, _any))
decomposes(pd_op.AllOp)(partial(reduction, _all))
decomposes(pd_op.LogsumexpOp)(partial(reduction, _logsumexp))


@decomposes(pd_op.SumOp)
def total(x: Tensor, axis: Tensor | Sequence[int], *, dtype: str, keepdim: bool) -> Tensor:
    wide = named_dtype(dtype) if dtype else INT64 if x.dtype in (BOOL, INT32) else x.dtype
    return reduction(partial(_combined, "add"), x.cast(wide), axis, keepdim=keepdim)


@decomposes(pd_op.NansumOp)
def nansum(x: Tensor, *, axis: Sequence[int], dtype: str, keepdim: bool) -> Tensor:
    return total(x.is_nan().where(0, x), axis, dtype=dtype, keepdim=keepdim)


@decomposes(pd_op.VarOp)
def variance(x: Tensor, *, axis: Sequence[int], keepdim: bool, correction: float) -> Tensor:
    def formula(x: Tensor, axes: Sequence[int]) -> Tensor:
        centred, count = x - x.mean(axes), product(x.shape[axis] for axis in axes)
        freedom = (x.tracer.full(count, (), x.dtype) - correction).maximum(0)
        return (centred * centred).reduce("add", axes) / freedom

    return reduction(formula, x, axis, keepdim=keepdim)


@decomposes(pd_op.StdOp)
def deviation(x: Tensor, *, axis: Sequence[int], keepdim: bool, correction: float) -> Tensor:
    return sqrt(variance(x, axis=axis, keepdim=keepdim, correction=correction))


@decomposes(pd_op.AllcloseOp)
def allclose(x: Tensor, y: Tensor, rtol: Tensor, atol: Tensor, *, equal_nan: bool) -> Tensor:
    return reduction(_all, isclose(x, y.with_shape(x.shape), rtol, atol, equal_nan=equal_nan))


@decomposes(pd_op.EqualAllOp, limits="The shapes must be the same.")
def equal_all(x: Tensor, y: Tensor) -> Tensor:
    return reduction(_all, equal(x, y.with_shape(x.shape)))


@decomposes(pd_op.SquaredL2NormOp)
def squared_l2_norm(x: Tensor) -> Tensor:
    return (x * x).reduce("add", range(x.rank)).reshape([1])


@decomposes(pd_op.ClipByNormOp)
def clip_by_norm(x: Tensor, *, max_norm: float) -> Tensor:
    norm = reduction(partial(_norm, 2), x)
    return x * (norm > max_norm).where(max_norm / norm, 1)


decomposes(pd_op.L1NormOp)(partial(reduction, partial(_norm, 1)))


@decomposes(pd_op.PNormOp)
def p_norm(x: Tensor, *, porder: float, axis: int, keepdim: bool, asvector: bool) -> Tensor:
    return reduction(partial(_norm, porder), x, [axis], keepdim=keepdim, reduce_all=asvector)


@decomposes(pd_op.FrobeniusNormOp)
def frobenius_norm(x: Tensor, axis: Tensor, *, keep_dim: bool, reduce_all: bool) -> Tensor:
    return reduction(partial(_norm, 2), x, axis, keepdim=keep_dim, reduce_all=reduce_all)


@decomposes(pd_op.DistOp)
def dist(x: Tensor, y: Tensor, *, p: float) -> Tensor:
    return reduction(partial(_norm, p), x - y)


@decomposes(pd_op.TraceOp)
def trace(x: Tensor, **plane: int) -> Tensor:
    return reduction(partial(_combined, "add"), diagonal(x, **plane), [-1])


def first_extreme(combiner: ap.Combiner, x: Tensor, places: Tensor, axes: Sequence[int]) -> Tensor:
    """The least of the places where x is greatest, or least, NaN aside. The axes stay."""
    if x.dtype.kind == "f":
        x = x.is_nan().where(ap.neutral(combiner, x.dtype), x)
    best = x.reduce(combiner, axes)
    beaten = x < best if combiner == "max" else x > best
    return beaten.where(ap.neutral("min", places.dtype), places).reduce("min", axes)


def arg_extreme(
    combiner: ap.Combiner, x: Tensor, axis: Tensor, *, keepdims: bool, flatten: bool, dtype: str
) -> Tensor:
    if flatten or not x.rank:
        flat, shape, number = x.merge_axes(0, x.rank), [1] * x.rank * keepdims, 0
    else:
        flat, number = x, x.axis(*axis.integers())
        shape = [*x.shape[:number], *[1] * keepdims, *x.shape[number + 1 :]]
    x.tracer.at_least(flat.shape[number], 1)
    places = first_extreme(combiner, flat, flat.coordinate(number), [number])
    return places.reshape(shape).cast(named_dtype(dtype or "int64"))


decomposes(pd_op.ArgmaxOp)(partial(arg_extreme, "max"))
decomposes(pd_op.ArgminOp)(partial(arg_extreme, "min"))
