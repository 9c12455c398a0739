"""Running sums, products and extremes."""

from functools import partial

import numpy as np

from ap_dialects import ap, pd_op
from ap_dialects.tensors import named_dtype
from ap_passes.decompose.registry import decomposes
from ap_passes.tracing.tensor import Tensor


def _running(
    accumulation: ap.Accumulation,
    x: Tensor,
    axis: Tensor | int,
    *,
    flatten: bool = False,
    exclusive: bool,
    reverse: bool,
) -> Tensor:
    if flatten or not x.rank:
        line = _running(
            accumulation, x.merge_axes(0, x.rank), 0, exclusive=exclusive, reverse=reverse
        )
        return line if flatten else line.reshape(())
    number = x.axis(*axis.integers()) if isinstance(axis, Tensor) else x.axis(axis)
    x = x.flip(number) if reverse else x
    start = float(np.finfo(x.dtype).min if accumulation == "logaddexp" else accumulation == "mul")
    if exclusive:
        x = x.pad(number, 1, 0, start).part(number, 0, x.shape[number])
    if accumulation == "logaddexp":  # Paddle starts from the least finite number
        x = x.maximum(start)
    totals = x.scan(accumulation, number)
    return totals.flip(number) if reverse else totals


decomposes(pd_op.CumsumOp)(partial(_running, "add"))
decomposes(pd_op.LogcumsumexpOp)(partial(_running, "logaddexp"))


@decomposes(pd_op.CumprodOp)
def cumprod(x: Tensor, *, dim: int, exclusive: bool, reverse: bool) -> Tensor:
    return _running("mul", x, dim, exclusive=exclusive, reverse=reverse)


def _running_extreme(combiner: ap.Combiner, x: Tensor, *, axis: int, dtype: str) -> list[Tensor]:
    """With the last position that has the extreme, or NaN."""
    if not x.rank:
        return [x, x.tracer.full(0, (), named_dtype(dtype))]
    best = x.scan(combiner, axis)
    places = (x.equals(best) | x.is_nan()).where(x.coordinate(axis), 0)
    return [best, places.scan("max", axis).cast(named_dtype(dtype))]


decomposes(pd_op.CummaxOp)(partial(_running_extreme, "max"))
decomposes(pd_op.CumminOp)(partial(_running_extreme, "min"))
