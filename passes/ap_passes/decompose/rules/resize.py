"""Nearest, linear and cubic resizing.

A program may compare a resized mask with 1, or cast a resized image to integers, so every step is
rounded as Paddle rounds it: in the same type, and in the same order. The exception is the linear
resize of a trained layer's output, which differs from Paddle's in its last bits anyway.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from typing import Any, NamedTuple

from ap_dialects import pd_op
from ap_dialects.expr import Expr, ceil_div, expr, maximum, total
from ap_dialects.expr.indexing import exprs
from ap_dialects.tensors import FLOAT32, FLOAT64, INT64, DType
from ap_passes.decompose.registry import decomposes
from ap_passes.decompose.rules.arithmetic import add_n, floor, round_away
from ap_passes.decompose.rules.axes import ravel, unstack, with_trailing_axes
from ap_passes.decompose.rules.layouts import from_channels_last, to_channels_last
from ap_passes.decompose.rules.provenance import may_be_exact
from ap_passes.tracing.tensor import Tensor, Tracer

_EXACT_FACTORS = (1, 2, 4, 8, 16, 32)
"""Scales whose steps involve no rounding, so that nearest resizing just repeats each element."""
_BICUBIC_A = -0.75
_ANTIALIASED_BICUBIC_A = -0.5
"""The parameter of Keys's cubic kernel."""


@dataclass(frozen=True)
class _Axis:
    """How one spatial axis of a channels-last tensor is resized."""

    tracer: Tracer
    number: int
    """The first spatial axis is 1."""
    spatial_rank: int
    in_size: Expr
    out_size: Expr
    scale: float | Tensor | None
    align_corners: bool
    align_mode: int
    total_change: Expr
    """0 where no axis changes its size. Paddle then copies, whatever the scale."""

    def _float32(self, value: Expr | float | Tensor) -> Tensor:
        return self.tracer.full(value, (), FLOAT32)

    def _is_resized(self) -> Tensor:
        return self._float32(self.total_change) > 0

    def _unless_single(self, step: Tensor) -> Tensor:
        """0 if there is only one output."""
        return (self._float32(self.out_size) > 1).where(step, 0)

    def step(self) -> Tensor:
        """How far apart in the input two outputs lie."""
        if self.align_corners:
            out_gaps = maximum(self.out_size - 1, 1)
            return self._unless_single(self._float32(self.in_size - 1) / self._float32(out_gaps))
        if self.scale:
            return self._is_resized().where(self._float32(1 / self.scale), 1)
        return self._float32(self.in_size) / self._float32(self.out_size)

    def _sampling_step(self) -> Tensor:
        """In two dimensions only, Paddle puts a single output at the first input."""
        return self._unless_single(self.step()) if self.spatial_rank == 2 else self.step()

    def asymmetric_positions(self) -> Tensor:
        """Where in the input each output lies, if the first lies at 0."""
        return self.tracer.arange(self.out_size, FLOAT32) * self._sampling_step()

    def half_pixel_positions(self, dtype: DType) -> Tensor:
        """Where in the input each output lies, if the outer edges of the two coincide."""
        step = self._sampling_step().cast(dtype)
        return (self.tracer.arange(self.out_size, dtype) + 0.5) * step - 0.5

    def unless_copied(self, blend: Tensor, copy: Tensor) -> Tensor:
        """The copy if no size changes. A neighbour that is not finite would spoil a blend, even
        with a weight of 0."""
        if self.tracer.shapes.ranges.proves(1, self.total_change):
            return blend
        return self._is_resized().where(blend, copy)

    def take(self, x: Tensor, positions: Tensor) -> Tensor:
        return x.take(positions.cast(INT64).clamp(0, self.in_size - 1), self.number)

    def aligned(self, values: Tensor) -> Tensor:
        """Values that start at this axis, shaped to broadcast against the later ones."""
        return with_trailing_axes(values, self.spatial_rank + 1 - self.number)

    def weighted(self, x: Tensor, weights: Tensor) -> Tensor:
        return x * self.aligned(weights.cast(x.dtype))


def _blend_dtype(x: Tensor) -> DType:
    return FLOAT64 if x.dtype == FLOAT64 else FLOAT32


def _separably(
    resample: Callable[[Tensor, _Axis], Tensor], x: Tensor, axes: Sequence[_Axis]
) -> Tensor:
    for axis in reversed(axes):
        x = resample(x, axis)
    return x


def _nearest(x: Tensor, axis: _Axis) -> Tensor:
    if axis.align_corners:
        return axis.take(x, round_away(axis.asymmetric_positions()))
    for factor in _EXACT_FACTORS:
        if axis.out_size == axis.in_size * factor and axis.scale in (None, factor):
            return x.repeat(axis.number, factor)
    return axis.take(x, axis.asymmetric_positions())


class _Tap(NamedTuple):
    positions: Tensor
    weights: Tensor


class _Corner(NamedTuple):
    pixels: Tensor
    weights: tuple[Tensor, ...]
    """One for each axis."""


def _linear_taps(axis: _Axis, dtype: DType) -> list[_Tap]:
    """The two neighbours of each output. Their weights are float32, except in one dimension."""
    weight_dtype = dtype if axis.spatial_rank == 1 else FLOAT32
    is_half_pixel = axis.align_mode == 0 and not axis.align_corners
    if is_half_pixel:
        precise = axis.half_pixel_positions(FLOAT64).maximum(0)
        first = floor(precise).cast(FLOAT32)
        # Paddle works in float32 along an image's width and in a volume, and else rounds once.
        if axis.spatial_rank == 3 or axis.number == 2:
            positions = axis.half_pixel_positions(FLOAT32).maximum(0)
        else:
            positions = precise.cast(weight_dtype)
    else:
        positions = axis.asymmetric_positions()
        first = floor(positions)
    fraction = (positions - first.cast(positions.dtype)).cast(weight_dtype)
    return [_Tap(first, 1 - fraction), _Tap(first + 1, fraction)]


def _blend_along(x: Tensor, axis: _Axis) -> Tensor:
    first, second = _linear_taps(axis, x.dtype)
    before = axis.take(x, first.positions)
    after = axis.take(x, second.positions)
    blend = axis.weighted(before, first.weights) + axis.weighted(after, second.weights)
    return axis.unless_copied(blend, before)


def _blend_corners(x: Tensor, axes: Sequence[_Axis]) -> Tensor:
    """The sum over the corners, each times one weight after another. The last axis is gathered
    first, so that the large step reads whole rows."""
    corners = [_Corner(x, ())]
    for axis in reversed(axes):
        taps = _linear_taps(axis, x.dtype)
        if (
            axis.spatial_rank == 2
        ):  # an image's corners are summed by columns, and a volume's by rows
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
    pixels = x.cast(_blend_dtype(x))
    if may_be_exact(x):
        return _blend_corners(pixels, axes).cast(x.dtype)
    return _separably(_blend_along, pixels, axes).cast(x.dtype)


def _cubic_near(distance: Tensor, a: float) -> Tensor:
    """Keys's cubic kernel for distances up to 1."""
    return (distance * (a + 2) - (a + 3)) * distance * distance + 1


def _cubic_far(distance: Tensor, a: float) -> Tensor:
    """Keys's cubic kernel for distances from 1 to 2."""
    return ((distance * a - 5 * a) * distance + 8 * a) * distance - 4 * a


def _cubic(x: Tensor, axis: _Axis) -> Tensor:
    if axis.align_corners:
        positions = axis.asymmetric_positions().cast(x.dtype)
    else:
        positions = axis.half_pixel_positions(FLOAT64).cast(x.dtype)
    base = floor(positions.cast(FLOAT32))
    fraction = positions - base.cast(x.dtype)
    weights = {
        -1: _cubic_far(fraction + 1, _BICUBIC_A),
        0: _cubic_near(fraction, _BICUBIC_A),
        1: _cubic_near(1 - fraction, _BICUBIC_A),
        2: _cubic_far(1 - fraction + 1, _BICUBIC_A),
    }
    terms = {tap: axis.weighted(axis.take(x, base + tap), weights[tap]) for tap in weights}
    return axis.unless_copied(add_n(list(terms.values())), terms[0])


class _Kernel(NamedTuple):
    radius: int
    weight: Callable[[Tensor], Tensor]
    """For a distance within the radius."""


def _triangle_weight(distance: Tensor) -> Tensor:
    return 1 - distance


def _antialiased_cubic_weight(distance: Tensor) -> Tensor:
    a = _ANTIALIASED_BICUBIC_A
    return (distance < 1).where(_cubic_near(distance, a), _cubic_far(distance, a))


_ANTIALIASING_KERNELS = {
    "bilinear": _Kernel(1, _triangle_weight),
    "bicubic": _Kernel(2, _antialiased_cubic_weight),
}


def _antialiased(kernel: _Kernel, x: Tensor, axis: _Axis) -> Tensor:
    """When shrinking, the kernel is stretched by the step. The weights are [output, tap]."""
    dtype = _blend_dtype(x)
    step = axis.step().cast(dtype)
    stretch = step.maximum(1)
    support = stretch * kernel.radius
    centres = (x.tracer.arange(axis.out_size, dtype) + 0.5).unsqueeze(1) * step
    first = floor(centres - support + 0.5).maximum(0)
    end = floor(centres + support + 0.5).minimum(axis.in_size)
    max_stretch = ceil_div(axis.in_size, maximum(axis.out_size - 1, 1))
    taps = x.tracer.arange(x.tracer.size(2 * kernel.radius * max_stretch + 1), dtype)
    positions = first + taps
    is_inside = positions < end

    distance = abs((taps + (first - centres) + 0.5) * (1 / stretch))
    weights = (is_inside & (distance < kernel.radius)).where(kernel.weight(distance), 0)
    weights /= weights.reduce("add", [1])
    is_read = axis.unless_copied(is_inside, weights > 0)
    terms = axis.aligned(is_read).where(axis.weighted(axis.take(x, positions), weights), 0)
    tap_axis = axis.number + 1
    return terms.reduce("add", [tap_axis]).squeeze([tap_axis])


def _given_scales(operand: Tensor | None, attribute: Sequence[float]) -> list[float | Tensor]:
    """The operand overrides the attribute. Constant scales count only if all are positive."""
    scales = attribute
    if operand is not None:
        known = operand.tracer.contents.of(operand.value)
        if known is None or known.dtype == object:  # they depend on data, or on sizes
            return list(unstack(ravel(operand), 0))
        scales = operand.numbers()
    return list(scales) if scales and min(scales) > 0 else []


def _as_fraction(scale: float) -> Fraction | None:
    """A fraction whose exact products truncate as the scale's float64 products do.

    That is the scale itself if it has up to 30 bits. One such as 0.3 or 1/3 acts as the fraction
    that it stands for, unless it falls short by over half of a product's last place: 90 * 0.7
    gives 62.
    """
    ratio = Fraction(scale)
    intended = ratio.limit_denominator(1000)
    if float(intended) == scale and intended - ratio <= intended / 2**54:
        ratio = intended
    return ratio if max(ratio.numerator, ratio.denominator) <= 2**30 else None


def _scaled_size(tracer: Tracer, size: Expr, scale: float | Tensor) -> Expr:
    """Paddle truncates a float64 product. Where no expression can, that is left to run time."""
    if not isinstance(scale, Tensor):
        if not size.symbols:
            return expr(math.floor(int(size) * scale))
        ratio = _as_fraction(scale)
        if ratio is not None:
            return size * ratio.numerator // ratio.denominator
    [scaled] = tracer.find(tracer.full(size, (), FLOAT64) * tracer.full(scale, (), FLOAT64))
    return scaled


def _resize(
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
    """The sizes come from `size_tensor`, else `out_size`, else the scales, else `out_h` and its
    like. The scales also set the steps, unless there is a `size_tensor`."""
    x = to_channels_last(x, data_format)
    tracer = x.tracer
    in_sizes = x.shape[1:-1]
    rank = len(in_sizes)
    scales = [] if size_tensor else _given_scales(scale_tensor, scale)
    scales = scales * rank if len(scales) == 1 else scales[:rank]
    given_sizes = size_tensor or out_size
    if given_sizes:
        out_sizes = given_sizes.sizes()
    elif scales:
        out_sizes = [_scaled_size(tracer, *pair) for pair in zip(in_sizes, scales, strict=True)]
    else:
        out_sizes = exprs([out_d, out_h, out_w][-rank:])

    changes: list[Expr] = []
    for old, new in zip(in_sizes, out_sizes, strict=True):
        tracer.at_least(old, 1)
        tracer.at_least(new, 1)
        changes.append(maximum(old - new, new - old, 0))
    change = tracer.size(total(changes))
    factors = scales or [None] * rank
    per_axis = zip(in_sizes, out_sizes, factors, strict=True)
    axes = [
        _Axis(tracer, number, rank, old, new, factor, align_corners, align_mode, change)
        for number, (old, new, factor) in enumerate(per_axis, start=1)
    ]
    return from_channels_last(x if change == 0 else resample(x, axes), data_format)


@decomposes(pd_op.NearestInterpOp)
def nearest_interp(*operands: Any, **attributes: Any) -> Tensor:
    return _resize(partial(_separably, _nearest), *operands, **attributes)


@decomposes(pd_op.LinearInterpOp, pd_op.BilinearInterpOp, pd_op.TrilinearInterpOp)
def linear_interp(*operands: Any, **attributes: Any) -> Tensor:
    return _resize(_linear, *operands, **attributes)


@decomposes(pd_op.BicubicInterpOp)
def bicubic_interp(*operands: Any, **attributes: Any) -> Tensor:
    return _resize(partial(_separably, _cubic), *operands, **attributes)


@decomposes(pd_op.InterpAntialiasOp)
def interp_antialias(*operands: Any, interp_method: str, **attributes: Any) -> Tensor:
    resample = partial(_antialiased, _ANTIALIASING_KERNELS[interp_method])
    return _resize(partial(_separably, resample), *operands, **attributes)
