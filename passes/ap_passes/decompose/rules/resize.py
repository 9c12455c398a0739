"""Nearest and bilinear resizing. Positions are computed in float32, as Paddle computes them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import partial

import numpy as np

from ap_dialects import ap, pd_op
from ap_dialects.errors import Unsupported
from ap_dialects.expr import Expr, expr, maximum, symbol
from ap_dialects.indexing import axis_name
from ap_dialects.tensors import FLOAT32, INT64
from ap_passes.decompose.registry import decomposes
from ap_passes.decompose.rules.layouts import from_channels_last, to_channels_last
from ap_passes.decompose.tensor import Tensor


@dataclass(frozen=True)
class _Axis:
    number: int
    length: Expr
    size: Expr
    scale: float | None
    align_corners: bool
    align_mode: int

    def outputs(self, x: Tensor) -> Tensor:
        return x.tracer.iota(symbol(axis_name(0)), [self.size]).cast(FLOAT32)

    def step(self, x: Tensor) -> Tensor:
        """The distance in the input between neighbouring outputs."""
        number = partial(x.tracer.full, shape=(), dtype=FLOAT32)
        if self.align_corners:
            step = number(self.length - 1) / number(maximum(self.size - 1, 1))
        else:
            step = 1 / number(self.scale) if self.scale else number(self.length) / number(self.size)
        return (number(self.size) > 1).where(step, 0)

    def take(self, x: Tensor, positions: Tensor) -> Tensor:
        return x.take(positions.cast(INT64).maximum(0).minimum(self.length - 1), self.number)


def _nearest(x: Tensor, axis: _Axis) -> Tensor:
    for factor in () if axis.align_corners else (1, 2, 4, 8, 16, 32):  # exact in floating point
        if axis.size == axis.length * factor and axis.scale in (None, factor):
            return x.along(axis.number, lambda i, factor=factor: i // factor, axis.size)
    return axis.take(x, axis.outputs(x) * axis.step(x) + 0.5 * axis.align_corners)


def _linear(x: Tensor, axis: _Axis) -> Tensor:
    shift = 0.5 if axis.align_mode == 0 and not axis.align_corners else 0
    positions = ((axis.outputs(x) + shift) * axis.step(x) - shift).maximum(0)
    below = positions.apply(ap.FloorOp)
    share = (
        (positions - below).cast(x.dtype).reshape([axis.size, *[1] * (x.rank - 1 - axis.number)])
    )
    return axis.take(x, below) * (1 - share) + axis.take(x, below + 1) * share


def _scaled(length: Expr, scale: float) -> Expr:
    if not length.symbols:
        return expr(math.floor(np.float32(int(length)) * np.float32(scale)))
    ratio = Fraction(scale)
    if ratio.denominator > 256:
        raise Unsupported(f"resizing an axis of unknown size by {scale}, which float32 rounds")
    return length * ratio.numerator // ratio.denominator


def resize(
    resample: Callable[[Tensor, _Axis], Tensor],
    x: Tensor,
    out_size: Tensor | None,
    size_tensor: Tensor | None,
    scale_tensor: Tensor | None,
    *,
    data_format: str,
    out_h: int,
    out_w: int,
    scale: Sequence[float],
    align_corners: bool,
    align_mode: int,
) -> Tensor:
    x = to_channels_last(x, data_format)
    scales = [] if size_tensor else scale_tensor.elements() if scale_tensor else list(scale)
    scales = scales * 2 if len(scales) == 1 else scales
    if given := size_tensor or out_size:
        sizes = given.sizes()
    elif scales and min(scales) > 0:
        sizes = list(map(_scaled, x.shape[1:-1], scales))
    else:
        sizes = [expr(out_h), expr(out_w)]
    pairs = list(zip(x.shape[1:-1], sizes, strict=True))
    for length, size in pairs:
        x.tracer.at_least(length, 1)
        x.tracer.at_least(size, 1)
    unchanged = all(length == size for length, size in pairs)
    for number, (length, size) in reversed([] if unchanged else list(enumerate(pairs))):
        factor = scales[number] if scales and min(scales) > 0 else None
        x = resample(x, _Axis(number + 1, length, size, factor, align_corners, align_mode))
    return from_channels_last(x, data_format)


decomposes(pd_op.NearestInterpOp)(partial(resize, _nearest))
decomposes(pd_op.BilinearInterpOp)(partial(resize, _linear))
