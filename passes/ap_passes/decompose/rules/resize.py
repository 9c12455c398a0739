"""Nearest, linear and cubic resizing. Positions are in float32, as in Paddle."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from typing import Any

from ap_dialects import pd_op
from ap_dialects.expr import Expr, ceil_div, expr, maximum, total
from ap_dialects.tensors import FLOAT32, INT64
from ap_passes.decompose.registry import decomposes
from ap_passes.decompose.rules.arithmetic import FLOAT64, add_n, floor, round_away
from ap_passes.decompose.rules.layouts import from_channels_last, to_channels_last
from ap_passes.decompose.tensor import Tensor


@dataclass(frozen=True)
class _Axis:
    number: int
    length: Expr
    size: Expr
    scale: float | Tensor | None
    align_corners: bool
    align_mode: int
    change: Expr
    """0 where no axis changes its size. Paddle then copies, whatever the scale."""

    def step(self, x: Tensor) -> Tensor:
        """How far apart in the input two outputs lie."""
        number = partial(x.tracer.full, shape=(), dtype=FLOAT32)
        if self.align_corners:
            return number(self.length - 1) / number(maximum(self.size - 1, 1))
        if self.scale:
            return (number(self.change) > 0).where(1 / number(self.scale), 1)
        return number(self.length) / number(self.size)

    def positions(self, x: Tensor, *, between_centres: bool = False) -> Tensor:
        """Where in the input each output lies."""
        shift = 0.5 if between_centres and not self.align_corners else 0
        step = (x.tracer.full(self.size, (), FLOAT32) > 1).where(self.step(x), 0)
        return (x.tracer.arange(self.size, FLOAT32) + shift) * step - shift

    def take(self, x: Tensor, positions: Tensor) -> Tensor:
        return x.take(positions.cast(INT64).clamp(0, self.length - 1), self.number)

    def blend(self, x: Tensor, first: Tensor, weights: Sequence[Tensor]) -> Tensor:
        """A weighted sum of the neighbours from `first` on."""
        shape = [self.size, *[1] * (x.rank - 1 - self.number)]
        return add_n(
            [
                self.take(x, first + tap) * weight.cast(x.dtype).reshape(shape)
                for tap, weight in enumerate(weights)
            ]
        )


def _nearest(x: Tensor, axis: _Axis) -> Tensor:
    for factor in () if axis.align_corners else (1, 2, 4, 8, 16, 32):  # exact in floating point
        if axis.size == axis.length * factor and axis.scale in (None, factor):
            return x.repeat(axis.number, factor)
    positions = axis.positions(x)
    return axis.take(x, round_away(positions) if axis.align_corners else positions)


def _linear(x: Tensor, axis: _Axis) -> Tensor:
    positions = axis.positions(x, between_centres=axis.align_mode == 0).maximum(0)
    share = positions - floor(positions)
    return axis.blend(x, floor(positions), [1 - share, share])


def _near(distance: Tensor, a: float) -> Tensor:
    """Keys's cubic kernel up to a distance of 1, and in `_far` from there to 2."""
    return (distance * (a + 2) - (a + 3)) * distance * distance + 1


def _far(distance: Tensor, a: float) -> Tensor:
    return ((distance * a - 5 * a) * distance + 8 * a) * distance - 4 * a


def _cubic(x: Tensor, axis: _Axis) -> Tensor:
    positions = axis.positions(x, between_centres=True)
    share, near, far = positions - floor(positions), partial(_near, a=-0.75), partial(_far, a=-0.75)
    weights = [far(share + 1), near(share), near(1 - share), far(2 - share)]
    return axis.blend(x, floor(positions) - 1, weights)


def _antialiased(radius: int, x: Tensor, axis: _Axis) -> Tensor:
    """The linear or cubic kernel, stretched by the step where that is over 1."""
    tracer, step = x.tracer, axis.step(x)
    if axis.align_corners:
        step = (tracer.full(axis.size, (), FLOAT32) > 1).where(step, 0)
    stretch, centres = (
        step.maximum(1),
        (tracer.arange(axis.size, FLOAT32) + 0.5).unsqueeze(1) * step,
    )
    taps = tracer.size(2 * radius * ceil_div(axis.length, maximum(axis.size - 1, 1)) + 1)
    places = floor(centres - stretch * radius + 0.5).maximum(0) + tracer.arange(taps, FLOAT32)
    distance = abs(places - centres + 0.5) / stretch
    cubic = (distance < 1).where(_near(distance, -0.5), _far(distance, -0.5))
    counts = (distance < radius) & (places < axis.length)
    weights = counts.where(cubic if radius == 2 else 1 - distance, 0)
    weights = (weights / weights.reduce("add", [1])).cast(x.dtype)
    terms = axis.take(x, places) * weights.reshape(
        [*weights.shape, *[1] * (x.rank - 1 - axis.number)]
    )
    return terms.reduce("add", [axis.number + 1]).squeeze([axis.number + 1])


def _scales(given: Tensor | None, scale: Sequence[float]) -> list[float | Tensor]:
    if given is None:
        return list(scale) if scale and min(scale) > 0 else []
    known = given.tracer.contents.of(given.value)
    if known is not None and known.dtype != object:
        return _scales(None, given.numbers())
    flat = given.merge_axes(0, given.rank)
    return [flat.at(0, number) for number in range(int(flat.shape[0]))]


def _scaled(x: Tensor, length: Expr, scale: float | Tensor) -> Expr:
    """Paddle truncates a float64 product, which is exact for a scale of up to 30 bits. One such as
    0.3 or 1/3 acts as the fraction that it stands for, unless it falls short by over half of a
    product's last place: 90 * 0.7 gives 62. Only then is the size left to run time."""
    if not isinstance(scale, Tensor):
        if not length.symbols:
            return expr(math.floor(int(length) * scale))
        ratio, meant = Fraction(scale), Fraction(scale).limit_denominator(1000)
        if float(meant) == scale and meant - ratio <= meant / 2**54:
            ratio = meant
        if max(ratio.numerator, ratio.denominator) <= 2**30:
            return length * ratio.numerator // ratio.denominator
    number = partial(x.tracer.full, shape=(), dtype=FLOAT64)
    return x.tracer.find(number(length) * number(scale))[0]


def resize(
    resample: Callable[[Tensor, _Axis], Tensor],
    x: Tensor,
    out_size: Tensor | None,
    size_tensor: Tensor | None,
    scale_tensor: Tensor | None,
    *,
    data_format: str,
    out_d: int,
    out_h: int,
    out_w: int,
    scale: Sequence[float],
    align_corners: bool,
    align_mode: int,
) -> Tensor:
    x, count = to_channels_last(x, data_format), x.rank - 2
    scales = [] if size_tensor else _scales(scale_tensor, scale)
    scales = scales * count if len(scales) == 1 else scales[:count]
    if given := size_tensor or out_size:
        sizes = given.sizes()
    elif scales:
        sizes = list(map(partial(_scaled, x), x.shape[1:-1], scales))
    else:
        sizes = [expr(out_d), expr(out_h), expr(out_w)][-count:]
    pairs = list(zip(x.shape[1:-1], sizes, strict=True))
    for length, size in pairs:
        x.tracer.at_least(length, 1)
        x.tracer.at_least(size, 1)
    change = x.tracer.size(total(maximum(a - b, b - a, 0) for a, b in pairs))
    for number, (length, size) in reversed([] if change == 0 else list(enumerate(pairs))):
        factor = scales[number] if scales else None
        x = resample(x, _Axis(number + 1, length, size, factor, align_corners, align_mode, change))
    return from_channels_last(x, data_format)


decomposes(pd_op.NearestInterpOp)(partial(resize, _nearest))
decomposes(pd_op.LinearInterpOp, pd_op.BilinearInterpOp, pd_op.TrilinearInterpOp)(
    partial(resize, _linear)
)
decomposes(pd_op.BicubicInterpOp)(partial(resize, _cubic))


@decomposes(pd_op.InterpAntialiasOp)
def interp_antialias(*operands: Any, interp_method: str, **settings: Any) -> Tensor:
    radius = {"bilinear": 1, "bicubic": 2}[interp_method]
    return resize(partial(_antialiased, radius), *operands, **settings)
