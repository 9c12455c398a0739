"""Reading and overwriting parts of a tensor. Bounds may depend on shapes and on data."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ap_dialects import pd_op
from ap_dialects.errors import InvalidProgram
from ap_dialects.expr import Expr, Int, ceil_div, expr, maximum, total
from ap_dialects.expr.indexing import Shape, coordinates, replaced
from ap_passes.decompose.registry import decomposes
from ap_passes.decompose.rules.axes import consecutive_parts
from ap_passes.decompose.rules.operands import clamped, one_if_negative
from ap_passes.tracing.tensor import Tensor

MAX_PARTS = 65536
_TO_THE_END = 2**31 - 1
"""Paddle writes an omitted bound as at least this, or as its negative."""


class _Range(NamedTuple):
    """The positions `first + i * step` along an axis, for i below `size`."""

    axis: int
    first: Expr
    size: Expr
    step: int


def _index_range(x: Tensor, axis: int, index: Expr) -> _Range:
    """As Python's x[index]: it may count from the end, and must be in range."""
    length = x.shape[axis]
    if index.static is None:
        first = x.tracer.shapes.ranges.simplify(index + length * one_if_negative(index))
        x.tracer.at_least(length, x.tracer.size(first) + 1)
    elif index.static < 0:
        first = length + index
        x.tracer.at_least(length, -index)
    else:
        first = index
        x.tracer.at_least(length, index + 1)
    return _Range(axis, first, expr(1), 1)


def _slice_range(x: Tensor, axis: int, start: Expr, end: Expr, step: int) -> _Range:
    """As Python's x[start:end:step]: bounds may count from the end, and are clamped."""
    ranges = x.tracer.shapes.ranges
    length = x.shape[axis]
    low, high = (expr(0), length) if step > 0 else (expr(-1), length - 1)

    def position(bound: Expr) -> Expr:
        if ranges.proves(_TO_THE_END, bound):
            return high
        if ranges.proves(bound, -_TO_THE_END):
            return low
        from_start = bound + length * ranges.simplify(one_if_negative(bound))
        return ranges.simplify(clamped(from_start, low, high))

    first, limit = position(start), position(end)
    distance = limit - first if step > 0 else first - limit
    size = ceil_div(x.tracer.size(maximum(distance, 0)), abs(step))
    return _Range(axis, first, x.tracer.size(size), step)


def _ranges(
    x: Tensor,
    axes: Sequence[int],
    starts: Tensor,
    ends: Tensor,
    steps: Sequence[int],
    dropped_axes: Sequence[int] = (),
) -> list[_Range]:
    """Paddle saves x[i] as x[i : i + 1], with the axis dropped."""
    dropped = set(map(x.axis, dropped_axes))
    ranges: list[_Range] = []
    bounds = zip(map(x.axis, axes), starts.sizes(), ends.sizes(), steps, strict=True)
    for axis, start, end, step in bounds:
        if axis in dropped and end == start + 1:
            ranges.append(_index_range(x, axis, start))
        else:
            ranges.append(_slice_range(x, axis, start, end, step))
    return ranges


def _sliced(x: Tensor, ranges: Sequence[_Range]) -> Tensor:
    for axis, first, size, step in ranges:
        x = x.part(axis, first, size, step)
    return x


@decomposes(pd_op.SliceOp)
def slice_(
    x: Tensor, starts: Tensor, ends: Tensor, *, axes: Sequence[int], decrease_axis: Sequence[int]
) -> Tensor:
    ranges = _ranges(x, axes, starts, ends, [1] * len(axes), decrease_axis)
    return _sliced(x, ranges).squeeze(decrease_axis)


@decomposes(pd_op.StridedSliceOp)
def strided_slice(
    x: Tensor, starts: Tensor, ends: Tensor, strides: Tensor, *, axes: Sequence[int]
) -> Tensor:
    return _sliced(x, _ranges(x, axes, starts, ends, strides.integers()))


@decomposes(pd_op.CropOp)
def crop(x: Tensor, shape: Tensor, offsets: Tensor) -> Tensor:
    for axis, offset, size in zip(range(x.rank), offsets.sizes(), shape.sizes(), strict=True):
        remaining = x.shape[axis] - x.tracer.size(offset)
        x.tracer.at_least(remaining, size)
        x = x.part(axis, offset, remaining if size == -1 else size)
    return x


def _split(x: Tensor, axis: int, sizes: Sequence[Expr]) -> list[Tensor]:
    x.tracer.equal(total(sizes), x.shape[axis])
    return consecutive_parts(x, axis, sizes)


def _split_evenly(x: Tensor, axis: int, count: int) -> list[Tensor]:
    if not 0 < count <= MAX_PARTS:
        raise InvalidProgram(f"a tensor is split into {count} parts")
    return _split(x, axis, [x.shape[axis] // count] * count)


@decomposes(pd_op.SplitOp)
def split(x: Tensor, sections: Tensor, axis: Tensor) -> list[Tensor]:
    """A section of -1 takes what the others leave."""
    split_axis = x.axis(*axis.integers())
    sizes = sections.sizes()
    rest = x.shape[split_axis] - total(size for size in sizes if size != -1)
    return _split(x, split_axis, [rest if size == -1 else size for size in sizes])


@decomposes(pd_op.SplitWithNumOp)
def split_with_num(x: Tensor, axis: Tensor, *, num: int) -> list[Tensor]:
    return _split_evenly(x, x.axis(*axis.integers()), num)


@decomposes(pd_op.UnbindOp, pd_op.UnstackOp, limits="The axis is static unless `num` is given.")
def unbind(x: Tensor, *, axis: int, num: int = 0) -> list[Tensor]:
    axis = x.axis(axis)
    count = num or int(x.shape[axis])
    x = x.with_shape(replaced(x.shape, axis, count))
    return [part.squeeze([axis]) for part in _split_evenly(x, axis, count)]


def _indexed_shape(
    region: Shape, dropped_axes: Sequence[int], new_axes: Sequence[int]
) -> list[Int]:
    """The shape that a Python index gives, where an integer drops an axis and None adds one."""
    shape: list[Int] = []
    for axis, size in enumerate(region):
        shape += [1] * new_axes.count(axis)
        if axis not in dropped_axes:
            shape.append(size)
    return shape + [1 for axis in new_axes if axis >= len(region)]


def _overwritten(x: Tensor, values: Tensor, ranges: Sequence[_Range]) -> Tensor:
    """Every element of x reads the nearest of the values, and takes it if it is in the ranges."""
    miss = expr(0)  # stays 0 for the elements that are in every range
    for axis, first, size, step in ranges:
        position = coordinates(x.rank)[axis]
        distance = position - first if step > 0 else first - position
        number = distance // abs(step)
        miss += distance % abs(step) + maximum(-number, number + 1 - size, 0)
        if not x.tracer.shapes.ranges.proves(1, size):  # make sure that there is a nearest value
            values = values.pad(axis, 0, 1)
            size += 1
        nearest = clamped(number, 0, size - 1)
        values = values.along(axis, lambda _, nearest=nearest: nearest, x.shape[axis])
    return x.tracer.iota(miss, x.shape).equals(0).where(values, x)


@decomposes(pd_op.SetValueWithTensorOp)
def set_value_with_tensor(
    x: Tensor,
    values: Tensor,
    starts: Tensor,
    ends: Tensor,
    steps: Tensor,
    *,
    axes: Sequence[int],
    decrease_axes: Sequence[int],
    none_axes: Sequence[int],
) -> Tensor:
    """x[index] = values, for an index of slices, integers and None."""
    ranges = _ranges(x, axes, starts, ends, steps.integers(), decrease_axes)
    region = _sliced(x, ranges).shape
    shape = _indexed_shape(region, decrease_axes, none_axes)
    values = values.cast(x.dtype).squeeze(range(values.rank - len(shape)))
    values = values.expand(shape).reshape(region)

    data_dependent = x.tracer.shapes.data_dependent
    moving = next((part for part in ranges if part.first.symbols & data_dependent), None)
    if moving is None:
        return _overwritten(x, values, ranges)
    # A scatter lets a loop that fills a tensor piece by piece do so in place.
    others = [part for part in ranges if part is not moving]
    if others:
        values = _overwritten(_sliced(x, [moving]), values, others)
    [number] = coordinates(1)
    positions = x.tracer.iota(moving.first + number * moving.step, [moving.size])
    return x.scatter(positions, values, moving.axis)


@decomposes(pd_op.SetValueOp)
def set_value(
    x: Tensor, *bounds: Tensor, shape: Sequence[int], values: Sequence[float], **axes: Sequence[int]
) -> Tensor:
    constant = x.tracer.constant(np.array(values).astype(x.dtype).reshape(shape))
    return set_value_with_tensor(x, constant, *bounds, **axes)
