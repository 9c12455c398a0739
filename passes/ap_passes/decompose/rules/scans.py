"""Running sums, products and extremes."""

from functools import partial

import numpy as np

from ap_dialects import ap, pd_op
from ap_dialects.tensors import DType, named_dtype
from ap_passes.decompose.registry import decomposes
from ap_passes.decompose.rules.axes import ravel
from ap_passes.tracing.tensor import Tensor


def _initial_value(accumulation: ap.Accumulation, dtype: DType) -> float:
    if accumulation == "logaddexp":
        return float(np.finfo(dtype).min)  # Paddle does not start from minus infinity
    return 1.0 if accumulation == "mul" else 0.0


def _scan(
    accumulation: ap.Accumulation,
    x: Tensor,
    axis: Tensor | int,
    *,
    flatten: bool = False,
    exclusive: bool,
    reverse: bool,
) -> Tensor:
    if flatten or not x.rank:
        vector = _scan(accumulation, ravel(x), 0, exclusive=exclusive, reverse=reverse)
        return vector if flatten else vector.reshape(())
    axis = x.axis(*axis.integers()) if isinstance(axis, Tensor) else x.axis(axis)
    initial = _initial_value(accumulation, x.dtype)
    if reverse:
        x = x.flip(axis)
    if exclusive:
        x = x.pad(axis, 1, 0, initial).part(axis, 0, x.shape[axis])
    if accumulation == "logaddexp":
        x = x.maximum(initial)
    totals = x.scan(accumulation, axis)
    return totals.flip(axis) if reverse else totals


decomposes(pd_op.CumsumOp)(partial(_scan, "add"))
decomposes(pd_op.LogcumsumexpOp)(partial(_scan, "logaddexp"))


@decomposes(pd_op.CumprodOp)
def cumprod(x: Tensor, *, dim: int, exclusive: bool, reverse: bool) -> Tensor:
    return _scan("mul", x, dim, exclusive=exclusive, reverse=reverse)


def _running_extreme(combiner: ap.Combiner, x: Tensor, *, axis: int, dtype: str) -> list[Tensor]:
    """The extreme so far, and the last position that had it or had NaN."""
    if not x.rank:
        return [x, x.tracer.full(0, (), named_dtype(dtype))]
    extremes = x.scan(combiner, axis)
    positions = (x.equals(extremes) | x.is_nan()).where(x.coordinate(axis), 0)
    return [extremes, positions.scan("max", axis).cast(named_dtype(dtype))]


decomposes(pd_op.CummaxOp)(partial(_running_extreme, "max"))
decomposes(pd_op.CumminOp)(partial(_running_extreme, "min"))
