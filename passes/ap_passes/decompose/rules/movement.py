"""Ops that rearrange elements, and those that read a shape."""

from collections.abc import Sequence
from functools import partial
from itertools import accumulate

from ap_dialects import pd_op
from ap_dialects.errors import InvalidProgram, Unsupported
from ap_dialects.expr import Expr, divide_exactly, expr, maximum, minimum, product, total
from ap_dialects.indexing import coordinates
from ap_dialects.tensors import INT32, INT64, DType
from ap_passes.decompose.registry import decomposes
from ap_passes.decompose.tensor import Tensor, concat

_TO_THE_END = 2**31 - 1


@decomposes(pd_op.AssignOp)
def assign(x: Tensor) -> Tensor:
    return x


def shape(dtype: DType, x: Tensor) -> Tensor:
    sizes = [x.tracer.full(size, [1], dtype) for size in x.shape]
    return concat(sizes, 0) if sizes else x.tracer.full(0, [0], dtype)


decomposes(pd_op.ShapeOp)(partial(shape, INT32))
decomposes(pd_op.Shape64Op)(partial(shape, INT64))


@decomposes(pd_op.ReshapeOp)
def reshape(x: Tensor, shape: Tensor) -> Tensor:
    sizes, count = list(shape.sizes()), product(x.shape)
    copied = [axis for axis, size in enumerate(sizes) if size == 0 and count != 0]
    unknown = [axis for axis, size in enumerate(x.shape) if size.symbols]
    if copied and not (len(copied) == 1 and unknown == copied):
        for axis in unknown:  # on an empty input, 0 would not copy a size but be one
            x.tracer.at_least(x.shape[axis], 1)
    for axis in copied:
        sizes[axis] = x.shape[axis]
    if -1 in sizes:
        axis = sizes.index(expr(-1))
        others = sizes[:axis] + sizes[axis + 1 :]
        for size in others:
            x.tracer.at_least(size, 1)
        sizes[axis] = divide_exactly(count, product(others)) or count // product(others)
    return x.reshape(sizes)


@decomposes(pd_op.FlattenOp)
def flatten(x: Tensor, *, start_axis: int, stop_axis: int) -> Tensor:
    start, stop = (x.axis(start_axis), x.axis(stop_axis) + 1) if x.rank else (0, 0)
    return x.reshape([*x.shape[:start], product(x.shape[start:stop]), *x.shape[stop:]])


@decomposes(pd_op.SqueezeOp)
def squeeze(x: Tensor, axis: Tensor) -> Tensor:
    """An axis that is not 1 stays. A named axis of unknown size has to be 1."""
    named = axis.integers()
    is_one = {a: x.tracer.shapes.equal(x.shape[a], 1) for a in named or range(x.rank) if x.rank}
    if not named and None in is_one.values():
        raise Unsupported("with no axes named, the result's rank depends on the input's sizes")
    return x.squeeze(a for a, verdict in is_one.items() if verdict is not False)


@decomposes(pd_op.UnsqueezeOp)
def unsqueeze(x: Tensor, axis: Tensor) -> Tensor:
    for number in axis.integers():
        x = x.unsqueeze(number)
    return x


@decomposes(pd_op.TransposeOp)
def transpose(x: Tensor, *, perm: Sequence[int]) -> Tensor:
    return x.transpose(*perm)


@decomposes(pd_op.ExpandOp)
def expand(x: Tensor, shape: Tensor) -> Tensor:
    asked = shape.sizes()
    x = x.reshape([*[1] * (len(asked) - x.rank), *x.shape])
    sizes = tuple(
        old if new == -1 else x.tracer.size(new) for old, new in zip(x.shape, asked, strict=True)
    )
    joint = x.tracer.broadcast(x.shape, sizes)
    for size, wanted in zip(joint, sizes, strict=True):
        x.tracer.equal(size, wanted)
    return x.broadcast_to(sizes)


@decomposes(pd_op.TileOp)
def tile(x: Tensor, repeat_times: Tensor) -> Tensor:
    times = repeat_times.sizes()
    x = x.reshape([*[1] * (len(times) - x.rank), *x.shape])
    for axis, count in enumerate(times, x.rank - len(times)):
        size = x.shape[axis]
        if count != 1 and size != 0:
            x = x.along(axis, lambda i, size=size: i % size, size * x.tracer.size(count))
    return x


@decomposes(pd_op.FlipOp)
def flip(x: Tensor, *, axis: Sequence[int]) -> Tensor:
    for number in {x.axis(a) for a in axis}:
        size = x.shape[number]
        x = x.along(number, lambda i, size=size: size - 1 - i, size)
    return x


def _part(x: Tensor, axis: int, start: Expr, size: Expr) -> Tensor:
    return x.along(axis, lambda i: i + start, x.tracer.size(size))


@decomposes(pd_op.SliceOp)
def slice_(
    x: Tensor, starts: Tensor, ends: Tensor, *, axes: Sequence[int], decrease_axis: Sequence[int]
) -> Tensor:
    ranges = x.tracer.shapes.ranges

    def clamp(bound: Expr, size: Expr) -> Expr:
        if ranges.proves(_TO_THE_END, bound):
            return size
        if ranges.proves(bound, -_TO_THE_END):
            return expr(0)
        is_negative = ranges.simplify(minimum(maximum(-bound, 0), 1))
        return ranges.simplify(minimum(maximum(bound + size * is_negative, 0), size))

    dropped = [x.axis(axis) for axis in decrease_axis]
    for axis, start, end in zip(map(x.axis, axes), starts.sizes(), ends.sizes(), strict=True):
        size = x.shape[axis]
        if axis in dropped and start.static is not None and end == start + 1:
            x.tracer.at_least(size, max(int(end), -int(start)))
            end = size if end == 0 else end
        first = clamp(start, size)
        x = _part(x, axis, first, maximum(clamp(end, size) - first, 0))
    return x.squeeze(dropped)


def _split(x: Tensor, axis: int, sizes: Sequence[Expr]) -> list[Tensor]:
    x.tracer.equal(total(sizes), x.shape[axis])
    starts = accumulate(sizes, initial=expr(0))
    return [_part(x, axis, start, size) for start, size in zip(starts, sizes, strict=False)]


@decomposes(pd_op.SplitOp)
def split(x: Tensor, sections: Tensor, axis: Tensor) -> list[Tensor]:
    number, sizes = x.axis(*axis.integers()), sections.sizes()
    rest = x.shape[number] - total(size for size in sizes if size != -1)
    return _split(x, number, [rest if size == -1 else size for size in sizes])


@decomposes(pd_op.SplitWithNumOp)
def split_with_num(x: Tensor, axis: Tensor, *, num: int) -> list[Tensor]:
    if not 0 < num <= 65536:
        raise InvalidProgram(f"a tensor is split into {num} parts")
    number = x.axis(*axis.integers())
    return _split(x, number, [x.shape[number] // num] * num)


@decomposes(pd_op.ConcatOp)
def concatenate(xs: Sequence[Tensor], axis: Tensor) -> Tensor:
    return concat(xs, *axis.integers())


@decomposes(pd_op.StackOp)
def stack(xs: Sequence[Tensor], *, axis: int) -> Tensor:
    return concat([x.unsqueeze(axis) for x in xs], axis)


def triangle(side: int, x: Tensor, *, diagonal: int) -> Tensor:
    *_, row, column = coordinates(x.rank)
    return (x.tracer.iota((column - row - diagonal) * side, x.shape) >= 0).where(x, 0)


decomposes(pd_op.TriuOp)(partial(triangle, 1))
decomposes(pd_op.TrilOp)(partial(triangle, -1))


@decomposes(pd_op.EmbeddingOp)
def embedding(x: Tensor, weight: Tensor, *, padding_idx: int) -> Tensor:
    rows = weight.take(x, 0)
    return rows if padding_idx == -1 else x.unsqueeze(-1).equals(padding_idx).where(0, rows)
