"""Tensor arrays whose length is not known at compile time.

An array is two tensors: `data`, which holds its elements end to end, and `shapes`, which has a row
for each element's shape. The elements differ in size only along the `ragged` axes.
"""

from collections.abc import Sequence

from ap_dialects import pd_op
from ap_dialects.errors import Unsupported
from ap_dialects.expr import Expr, minimum, product
from ap_dialects.expr.indexing import Shape
from ap_dialects.tensors import INT32, INT64
from ap_passes.decompose.registry import decomposes
from ap_passes.decompose.rules.axes import ravel
from ap_passes.decompose.rules.operands import one_if_negative
from ap_passes.decompose.rules.shapes import shape_as_tensor
from ap_passes.tracing.tensor import Tensor, concat


def _position(shapes: Tensor, index: Tensor) -> Expr:
    """The position of an existing element. A negative index counts from the end."""
    tracer = shapes.tracer
    length = shapes.shape[0]
    [given] = index.sizes()
    position = tracer.size(given + length * tracer.shapes.ranges.simplify(one_if_negative(given)))
    tracer.at_least(length, position + 1)
    return position


def _span(shapes: Tensor, position: Expr) -> Shape:
    """Where an element starts and ends in the data."""
    length, rank = shapes.shape
    counts = shapes.tracer.full(1, [length, 1], INT64) if rank == 0 else shapes.reduce("mul", [1])

    def start_of(element: Expr) -> Tensor:
        return (counts.coordinate(0) < element).where(counts, 0).reduce("add", [0])

    return shapes.tracer.find(concat([start_of(position), start_of(position + 1)], 0))


def _spliced(x: Tensor, start: Expr, end: Expr, replacement: Sequence[Tensor]) -> Tensor:
    """x with x[start:end] replaced."""
    x.tracer.at_least(x.shape[0], end)
    x.tracer.at_least(x.shape[0], start)
    return concat([x.part(0, 0, start), *replacement, x.part(0, end, x.shape[0] - end)], 0)


@decomposes(pd_op.PackedWriteOp)
def packed_write(data: Tensor, shapes: Tensor, x: Tensor, index: Tensor) -> list[Tensor]:
    """Replaces an element, or appends one if the index is the array's length."""
    elements = ravel(x)
    row = shape_as_tensor(x, INT64).unsqueeze(0)
    [position] = index.sizes()
    length = shapes.shape[0]
    if position == length:
        return [concat([data, elements], 0), concat([shapes, row], 0)]
    start, end = _span(shapes, position)
    return [
        _spliced(data, start, end, [elements]),
        _spliced(shapes, position, minimum(position + 1, length), [row]),
    ]


@decomposes(pd_op.PackedPopOp)
def packed_pop(data: Tensor, shapes: Tensor, index: Tensor) -> list[Tensor]:
    position = _position(shapes, index)
    start, end = _span(shapes, position)
    return [_spliced(data, start, end, []), _spliced(shapes, position, position + 1, [])]


@decomposes(pd_op.PackedReadOp)
def packed_read(
    data: Tensor, shapes: Tensor, like: Tensor, index: Tensor, *, ragged: Sequence[int]
) -> Tensor:
    position = _position(shapes, index)
    sizes = list(like.shape[1:])
    for axis in ragged:
        [sizes[axis]] = data.tracer.find(shapes.at(0, position).at(0, axis))
    count = product(sizes)
    start = _span(shapes, position)[0] if ragged else position * count
    data.tracer.at_least(data.shape[0], start + count)
    return data.part(0, start, count).reshape(sizes)


@decomposes(
    pd_op.PackedJoinOp, limits="Elements of different sizes join only along their first axis."
)
def packed_join(
    data: Tensor, shapes: Tensor, like: Tensor, *, ragged: Sequence[int], axis: int, use_stack: bool
) -> list[Tensor]:
    """The elements stacked or concatenated, and the size of each along the axis."""
    tracer = data.tracer
    length = shapes.shape[0]
    sizes = list(like.shape[1:])
    axis = like.axis(axis) if use_stack else axis % len(sizes)
    joins_ragged_axis = axis in ragged and not use_stack
    tracer.at_least(length, 1)
    for ragged_axis in ragged:
        column = shapes.at(1, ragged_axis)
        if joins_ragged_axis and ragged_axis == axis:
            [sizes[axis]] = tracer.find(column.reduce("add", [0]))
        else:  # along any other axis the elements must agree after all
            [sizes[ragged_axis]] = tracer.find(column.at(0, 0))
            tracer.check(column.equals(sizes[ragged_axis]))

    if joins_ragged_axis:
        if any(size != 1 for size in sizes[:axis]):
            raise Unsupported(
                "tensors of different sizes can only be joined along their first axis"
            )
        return [data.reshape(sizes), shapes.at(1, axis).cast(INT32)]
    stacked = data.reshape([length, *sizes]).move_axis(0, axis)
    sections = tracer.full(sizes[axis] if axis < len(sizes) else 1, [length], INT32)
    return [stacked if use_stack else stacked.merge_axes(axis, axis + 2), sections]
