"""Nearest, linear and cubic resizing.

A program may compare a resized mask with 1, or cast a resized image to integers, so every step is
rounded as Paddle rounds it: in the same type, and in the same order. Only a linear blend of what
follows from a trained layer takes a shorter way.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from typing import Any, NamedTuple

from ap_dialects import pd_op
from ap_dialects.expr import Expr, ceil_div, expr, maximum, total
from ap_dialects.tensors import FLOAT32, INT64, DType
from ap_passes.decompose.registry import decomposes
from ap_passes.decompose.rules.arithmetic import FLOAT64, add_n, floor, round_away
from ap_passes.decompose.rules.layouts import from_channels_last, to_channels_last
from ap_passes.decompose.rules.provenance import may_be_exact
from ap_passes.tracing.tensor import Tensor, Tracer


@dataclass(frozen=True)
class _Axis:
    tracer: Tracer
    number: int
    rank: int
    """How many spatial axes there are."""
    length: Expr
    size: Expr
    scale: float | Tensor | None
    align_corners: bool
    align_mode: int
    change: Expr
    """0 where no axis changes its size. Paddle then copies, whatever the scale."""

    def _number(self, value: Expr | float | Tensor) -> Tensor:
        return self.tracer.full(value, (), FLOAT32)

    def step(self) -> Tensor:
        """How far apart in the input two outputs lie."""
        if self.align_corners:
            span = self._number(self.length - 1) / self._number(maximum(self.size - 1, 1))
            return (self._number(self.size) > 1).where(span, 0)
        if self.scale:
            return (self._number(self.change) > 0).where(self._number(1 / self.scale), 1)
        return self._number(self.length) / self._number(self.size)

    def _sampling_step(self) -> Tensor:
        """One output of an image lies at the first input."""
        if self.rank != 2:
            return self.step()
        return (self._number(self.size) > 1).where(self.step(), 0)

    def origins(self) -> Tensor:
        """Where in the input each output lies, if the first lies at 0."""
        return self.tracer.arange(self.size, FLOAT32) * self._sampling_step()

    def centres(self, dtype: DType) -> Tensor:
        """Where in the input each output lies, if the outer edges of the two coincide."""
        step = self._sampling_step().cast(dtype)
        return (self.tracer.arange(self.size, dtype) + 0.5) * step - 0.5

    def unless_copied(self, blend: Tensor, copy: Tensor) -> Tensor:
        """A neighbour that is not finite would spoil a blend, even with a weight of 0."""
        if self.tracer.shapes.ranges.proves(1, self.change):
            return blend
        return (self._number(self.change) > 0).where(blend, copy)

    def take(self, x: Tensor, positions: Tensor) -> Tensor:
        return x.take(positions.cast(INT64).clamp(0, self.length - 1), self.number)

    def weighted(self, x: Tensor, weights: Tensor) -> Tensor:
        """The weights start at this axis of x."""
        shape = [*weights.shape, *[1] * (self.rank + 1 - self.number)]
        return x * weights.cast(x.dtype).reshape(shape)


def _real(dtype: DType) -> DType:
    """The type in which pixels are blended."""
    return FLOAT64 if dtype == FLOAT64 else FLOAT32


def _separably(
    resample: Callable[[Tensor, _Axis], Tensor], x: Tensor, axes: Sequence[_Axis]
) -> Tensor:
    for axis in reversed(axes):
        x = resample(x, axis)
    return x


def _nearest(x: Tensor, axis: _Axis) -> Tensor:
    for factor in () if axis.align_corners else (1, 2, 4, 8, 16, 32):  # exact in floating point
        if axis.size == axis.length * factor and axis.scale in (None, factor):
            return x.repeat(axis.number, factor)
    return axis.take(x, round_away(axis.origins()) if axis.align_corners else axis.origins())


class _Tap(NamedTuple):
    positions: Tensor
    weights: Tensor


class _Corner(NamedTuple):
    pixels: Tensor
    weights: tuple[Tensor, ...]
    """For each axis."""


def _linear_taps(axis: _Axis, dtype: DType) -> list[_Tap]:
    """The two neighbours of each output. Their weights are float32, except along a line."""
    weight_dtype = dtype if axis.rank == 1 else FLOAT32
    if axis.align_corners or axis.align_mode != 0:
        positions = axis.origins()
        first = floor(positions)
    else:
        precise = axis.centres(FLOAT64).maximum(0)
        first = floor(precise).cast(FLOAT32)
        # Paddle works in float32 along an image's width and in a volume, and else rounds once.
        if axis.rank == 3 or axis.number == 2:
            positions = axis.centres(FLOAT32).maximum(0)
        else:
            positions = precise.cast(weight_dtype)
    share = (positions - first.cast(positions.dtype)).cast(weight_dtype)
    return [_Tap(first, 1 - share), _Tap(first + 1, share)]


def _blend_along(x: Tensor, axis: _Axis) -> Tensor:
    taps = _linear_taps(axis, x.dtype)
    before, after = (axis.take(x, tap.positions) for tap in taps)
    blend = axis.weighted(before, taps[0].weights) + axis.weighted(after, taps[1].weights)
    return axis.unless_copied(blend, before)


def _blend_corners(x: Tensor, axes: Sequence[_Axis]) -> Tensor:
    """The sum over the corners, each times one weight after another. The last axis is gathered
    first, so that the large step reads whole rows."""
    corners = [_Corner(x, ())]
    for axis in reversed(axes):
        taps = _linear_taps(axis, x.dtype)
        if axis.rank == 2:  # an image's corners are summed by columns, and a volume's by rows
            pairs = [(corner, tap) for corner in corners for tap in taps]
        else:
            pairs = [(corner, tap) for tap in taps for corner in corners]
        corners = [
            _Corner(axis.take(corner.pixels, tap.positions), (tap.weights, *corner.weights))
            for corner, tap in pairs
        ]
    terms: list[Tensor] = []
    for term, weights in corners:
        for axis, weight in zip(axes, weights, strict=True):
            term = axis.weighted(term, weight)
        terms.append(term)
    return axes[0].unless_copied(add_n(terms), corners[0].pixels)


def _linear(x: Tensor, axes: Sequence[_Axis]) -> Tensor:
    """One axis after another is up to twice as fast, and differs only in rounding."""
    blend = _blend_corners if may_be_exact(x) else partial(_separably, _blend_along)
    return blend(x.cast(_real(x.dtype)), axes).cast(x.dtype)


def _near(distance: Tensor, a: float) -> Tensor:
    """Keys's cubic kernel up to a distance of 1, and in `_far` from there to 2."""
    return (distance * (a + 2) - (a + 3)) * distance * distance + 1


def _far(distance: Tensor, a: float) -> Tensor:
    return ((distance * a - 5 * a) * distance + 8 * a) * distance - 4 * a


def _cubic(x: Tensor, axis: _Axis) -> Tensor:
    positions = (axis.origins() if axis.align_corners else axis.centres(FLOAT64)).cast(x.dtype)
    second = floor(positions.cast(FLOAT32))
    share = positions - second.cast(x.dtype)
    near, far = (partial(piece, a=-0.75) for piece in (_near, _far))
    weights = [far(share + 1), near(share), near(1 - share), far(1 - share + 1)]
    terms = [axis.weighted(axis.take(x, second + tap), w) for tap, w in enumerate(weights, -1)]
    return axis.unless_copied(add_n(terms), terms[1])


def _antialiased(radius: int, x: Tensor, axis: _Axis) -> Tensor:
    """The linear or cubic kernel, stretched by the step where that is over 1."""
    tracer, dtype = x.tracer, _real(x.dtype)
    step = axis.step().cast(dtype)
    stretch = step.maximum(1)
    centres = (tracer.arange(axis.size, dtype) + 0.5).unsqueeze(1) * step
    first = floor(centres - stretch * radius + 0.5).maximum(0)
    end = floor(centres + stretch * radius + 0.5).minimum(axis.length)
    count = tracer.size(2 * radius * ceil_div(axis.length, maximum(axis.size - 1, 1)) + 1)
    taps = tracer.arange(count, dtype)
    distance = abs((taps + (first - centres) + 0.5) * (1 / stretch))
    cubic = (distance < 1).where(_near(distance, -0.5), _far(distance, -0.5))
    is_inside = first + taps < end
    weights = (is_inside & (distance < radius)).where(cubic if radius == 2 else 1 - distance, 0)
    weights /= weights.reduce("add", [1])
    is_inside = axis.unless_copied(is_inside, weights > 0)
    terms = axis.weighted(axis.take(x, first + taps), weights)
    is_inside = is_inside.reshape([*is_inside.shape, *[1] * (x.rank - 1 - axis.number)])
    return is_inside.where(terms, 0).reduce("add", [axis.number + 1]).squeeze([axis.number + 1])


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
    resample: Callable[[Tensor, Sequence[_Axis]], Tensor],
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
    factors = scales or [None] * count
    axes = [
        _Axis(x.tracer, number, count, length, size, factor, align_corners, align_mode, change)
        for number, ((length, size), factor) in enumerate(zip(pairs, factors, strict=True), 1)
    ]
    return from_channels_last(x if change == 0 else resample(x, axes), data_format)


decomposes(pd_op.NearestInterpOp)(partial(resize, partial(_separably, _nearest)))
decomposes(pd_op.LinearInterpOp, pd_op.BilinearInterpOp, pd_op.TrilinearInterpOp)(
    partial(resize, _linear)
)
decomposes(pd_op.BicubicInterpOp)(partial(resize, partial(_separably, _cubic)))


@decomposes(pd_op.InterpAntialiasOp)
def interp_antialias(*operands: Any, interp_method: str, **settings: Any) -> Tensor:
    radius = {"bilinear": 1, "bicubic": 2}[interp_method]
    return resize(partial(_separably, partial(_antialiased, radius)), *operands, **settings)
