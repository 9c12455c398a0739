"""Reading and overwriting parts of a tensor. Bounds may depend on shapes and on data."""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from ap_dialects import pd_op
from ap_dialects.errors import InvalidProgram
from ap_dialects.expr import Expr, ceil_div, expr, maximum, minimum, total
from ap_dialects.expr.indexing import coordinates, replaced
from ap_passes.decompose.registry import decomposes
from ap_passes.tracing.tensor import Tensor

MAX_PARTS = 65536
_TO_THE_END = 2**31 - 1


class _Range(NamedTuple):
    axis: int
    first: Expr
    size: Expr
    step: int


def _range(x: Tensor, axis: int, start: Expr, end: Expr, step: int, is_index: bool) -> _Range:
    """Bounds mean what they do in Python."""
    ranges, length = x.tracer.shapes.ranges, x.shape[axis]
    if is_index and start.static is not None and end == start + 1:
        x.tracer.at_least(length, max(int(end), -int(start)))
        return _Range(axis, start + length * (int(start) < 0), expr(1), 1)
    if is_index and end == start + 1:
        first = ranges.simplify(start + length * minimum(maximum(-start, 0), 1))
        x.tracer.at_least(length, x.tracer.size(first) + 1)
        return _Range(axis, first, expr(1), 1)
    low, high = (expr(0), length) if step > 0 else (expr(-1), length - 1)

    def clamp(bound: Expr) -> Expr:
        if ranges.proves(_TO_THE_END, bound):
            return high
        if ranges.proves(bound, -_TO_THE_END):
            return low
        is_negative = ranges.simplify(minimum(maximum(-bound, 0), 1))
        return ranges.simplify(minimum(maximum(bound + length * is_negative, low), high))

    distance = (clamp(end) - clamp(start)) * (1 if step > 0 else -1)
    size = ceil_div(x.tracer.size(maximum(distance, 0)), abs(step))
    return _Range(axis, clamp(start), x.tracer.size(size), step)


def _ranges(
    x: Tensor,
    axes: Sequence[int],
    starts: Tensor,
    ends: Tensor,
    steps: Sequence[int],
    indexed: Sequence[int] = (),
) -> list[_Range]:
    columns = zip(map(x.axis, axes), starts.sizes(), ends.sizes(), steps, strict=True)
    return [_range(x, *column, column[0] in map(x.axis, indexed)) for column in columns]


def _sliced(x: Tensor, ranges: Sequence[_Range]) -> Tensor:
    for part in ranges:
        x = x.part(*part)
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
        left = x.shape[axis] - x.tracer.size(offset)
        x.tracer.at_least(left, size)
        x = x.part(axis, offset, left if size == -1 else size)
    return x


@decomposes(pd_op.DiagonalOp)
def diagonal(x: Tensor, *, offset: int, axis1: int, axis2: int) -> Tensor:
    plane = [x.axis(axis1), x.axis(axis2)]
    x = x.transpose(*(axis for axis in range(x.rank) if axis not in plane), *plane)
    row, column = max(-offset, 0), max(offset, 0)
    size = x.tracer.size(maximum(minimum(x.shape[-2] - row, x.shape[-1] - column), 0))
    return x.view(lambda i: [*i[:-1], i[-1] + row, i[-1] + column], [*x.shape[:-2], size])


@decomposes(pd_op.FrameOp)
def frame(x: Tensor, *, frame_length: int, hop_length: int, axis: int) -> Tensor:
    """[..., frame length, frames], or for the axis 0 [frames, frame length, ...]."""
    x.tracer.at_least(x.shape[axis], frame_length)
    x.tracer.at_least(hop_length, 1)
    count = (x.shape[axis] - frame_length) // hop_length + 1
    if axis == 0:
        return x.view(
            lambda i: [i[0] * hop_length + i[1], *i[2:]], [count, frame_length, *x.shape[1:]]
        )
    return x.view(
        lambda i: [*i[:-2], i[-1] * hop_length + i[-2]], [*x.shape[:-1], frame_length, count]
    )


def _split(x: Tensor, axis: int, sizes: Sequence[Expr]) -> list[Tensor]:
    x.tracer.equal(total(sizes), x.shape[axis])
    starts = accumulate(sizes, initial=expr(0))
    return [x.part(axis, start, size) for start, size in zip(starts, sizes, strict=False)]


def _split_evenly(x: Tensor, axis: int, count: int) -> list[Tensor]:
    if not 0 < count <= MAX_PARTS:
        raise InvalidProgram(f"a tensor is split into {count} parts")
    return _split(x, axis, [x.shape[axis] // count] * count)


@decomposes(pd_op.SplitOp)
def split(x: Tensor, sections: Tensor, axis: Tensor) -> list[Tensor]:
    number, sizes = x.axis(*axis.integers()), sections.sizes()
    rest = x.shape[number] - total(size for size in sizes if size != -1)
    return _split(x, number, [rest if size == -1 else size for size in sizes])


@decomposes(pd_op.SplitWithNumOp)
def split_with_num(x: Tensor, axis: Tensor, *, num: int) -> list[Tensor]:
    return _split_evenly(x, x.axis(*axis.integers()), num)


@decomposes(pd_op.UnbindOp, pd_op.UnstackOp, limits="The axis is static unless `num` is given.")
def unbind(x: Tensor, *, axis: int, num: int = 0) -> list[Tensor]:
    axis = x.axis(axis)
    count = num or int(x.shape[axis])
    x = x.with_shape(replaced(x.shape, axis, count))
    return [part.squeeze([axis]) for part in _split_evenly(x, axis, count)]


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
    ranges = _ranges(x, axes, starts, ends, steps.integers(), decrease_axes)
    found = x.tracer.shapes.data_dependent
    moving = [part for part in ranges if part.first.symbols & found]
    region, written = _sliced(x, ranges).shape, list[Expr]()
    for axis, size in enumerate(region):  # the shape that the Python index gives
        written += [expr(1)] * none_axes.count(axis) + [size] * (axis not in decrease_axes)
    written += [expr(1)] * sum(axis >= x.rank for axis in none_axes)
    values = values.cast(x.dtype).squeeze(range(values.rank - len(written)))
    values = values.expand(written).reshape(region)
    if not moving:
        return _overwritten(x, values, ranges)
    # A loop that fills a tensor piece by piece can then do so in place.
    axis, first, size, step = moving[0]
    rest = [part for part in ranges if part is not moving[0]]
    slices = _overwritten(x.part(*moving[0]), values, rest) if rest else values
    return x.scatter(x.tracer.iota(first + coordinates(1)[0] * step, [size]), slices, axis)


def _overwritten(x: Tensor, values: Tensor, ranges: Sequence[_Range]) -> Tensor:
    """Every element chooses between x and the value that is nearest to its place."""
    misses = expr(0)
    for axis, first, size, step in ranges:
        distance = (coordinates(x.rank)[axis] - first) * (1 if step > 0 else -1)
        number = distance // abs(step)
        misses += distance % abs(step) + maximum(-number, number + 1 - size, 0)
        if not x.tracer.shapes.ranges.proves(1, size):
            values, size = values.pad(axis, 0, 1), size + 1  # so that there is a nearest value
        place = minimum(maximum(number, 0), size - 1)
        shape = replaced(values.shape, axis, x.shape[axis])
        values = values.view(lambda i, axis=axis, place=place: replaced(i, axis, place), shape)
    return x.tracer.iota(misses, x.shape).equals(0).where(values, x)


@decomposes(pd_op.SetValueOp)
def set_value(
    x: Tensor, *bounds: Tensor, shape: Sequence[int], values: Sequence[float], **axes: Sequence[int]
) -> Tensor:
    constant = x.tracer.constant(np.array(values).astype(x.dtype).reshape(shape))
    return set_value_with_tensor(x, constant, *bounds, **axes)
