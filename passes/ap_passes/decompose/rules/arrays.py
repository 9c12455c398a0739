"""Tensor arrays whose length is not known at compile time."""

from collections.abc import Sequence

from ap_dialects import pd_op
from ap_dialects.errors import Unsupported
from ap_dialects.expr import Expr, expr, maximum, minimum, product
from ap_dialects.expr.indexing import Shape
from ap_dialects.tensors import INT32, INT64
from ap_passes.decompose.registry import decomposes
from ap_passes.decompose.rules.shapes import shape
from ap_passes.tracing.tensor import Tensor, concat


def _position(shapes: Tensor, index: Tensor) -> Expr:
    """It may count from the end."""
    tracer, length, [position] = shapes.tracer, shapes.shape[0], index.sizes()
    position = tracer.size(
        position + length * tracer.shapes.ranges.simplify(minimum(maximum(-position, 0), 1))
    )
    tracer.at_least(length, position + 1)
    return position


def _span(shapes: Tensor, position: Expr) -> Shape:
    """Where an element starts and ends in the data."""
    counts = (
        shapes.reduce("mul", [1])
        if shapes.shape[1] != 0
        else shapes.tracer.full(1, [shapes.shape[0], 1], INT64)
    )
    ends = [
        (counts.coordinate(0) < position + n).where(counts, 0).reduce("add", [0]) for n in (0, 1)
    ]
    return shapes.tracer.find(concat(ends, 0))


def _spliced(x: Tensor, start: Expr, end: Expr, middle: Sequence[Tensor]) -> Tensor:
    x.tracer.at_least(x.shape[0], end)
    x.tracer.at_least(x.shape[0], start)
    return concat([x.part(0, 0, start), *middle, x.part(0, end, x.shape[0] - end)], 0)


@decomposes(pd_op.PackedWriteOp)
def packed_write(data: Tensor, shapes: Tensor, x: Tensor, index: Tensor) -> list[Tensor]:
    """The position is an element's, or just past the last."""
    elements, row, [position] = x.merge_axes(0, x.rank), shape(INT64, x).unsqueeze(0), index.sizes()
    if position == shapes.shape[0]:
        return [concat([data, elements], 0), concat([shapes, row], 0)]
    following = minimum(position + 1, shapes.shape[0])
    return [
        _spliced(data, *_span(shapes, position), middle=[elements]),
        _spliced(shapes, position, following, [row]),
    ]


@decomposes(pd_op.PackedPopOp)
def packed_pop(data: Tensor, shapes: Tensor, index: Tensor) -> list[Tensor]:
    position = _position(shapes, index)
    return [
        _spliced(data, *_span(shapes, position), middle=[]),
        _spliced(shapes, position, position + 1, []),
    ]


@decomposes(pd_op.PackedReadOp)
def packed_read(
    data: Tensor, shapes: Tensor, like: Tensor, index: Tensor, *, ragged: Sequence[int]
) -> Tensor:
    tracer, position, sizes = data.tracer, _position(shapes, index), list(like.shape[1:])
    for axis in ragged:
        [sizes[axis]] = tracer.find(shapes.at(0, position).at(0, axis))
    start = _span(shapes, position)[0] if ragged else position * product(sizes)
    tracer.at_least(data.shape[0], start + product(sizes))
    return data.part(0, start, product(sizes)).reshape(sizes)


@decomposes(
    pd_op.PackedJoinOp, limits="Elements of different sizes join only along their first axis."
)
def packed_join(
    data: Tensor, shapes: Tensor, like: Tensor, *, ragged: Sequence[int], axis: int, use_stack: bool
) -> list[Tensor]:
    """The elements stacked or concatenated, and the size of each along the axis."""
    tracer, length, sizes = data.tracer, shapes.shape[0], list(like.shape[1:])
    axis = like.axis(axis) if use_stack else axis % len(sizes)
    varies = axis in ragged and not use_stack
    tracer.at_least(length, 1)
    for other in ragged:
        column = shapes.at(1, other)
        if varies and other == axis:
            [sizes[axis]] = tracer.find(column.reduce("add", [0]))
        else:
            [sizes[other]] = tracer.find(column.at(0, 0))
            tracer.check(column.equals(sizes[other]))
    if varies and any(size != expr(1) for size in sizes[:axis]):
        raise Unsupported("tensors of different sizes can only be joined along their first axis")
    if varies:
        return [data.reshape(sizes), shapes.at(1, axis).cast(INT32)]
    stacked = data.reshape([length, *sizes]).move_axis(0, axis)
    each = tracer.full(sizes[axis] if axis < len(sizes) else 1, [length], INT32)
    return [stacked if use_stack else stacked.merge_axes(axis, axis + 2), each]
