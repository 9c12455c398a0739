"""Ops that read a shape, or change it and keep the order of the elements."""

from collections.abc import Sequence
from functools import partial
from itertools import starmap

from ap_dialects import ap, pd_op
from ap_dialects.errors import Unsupported
from ap_dialects.expr import Expr, divide_exactly, expr, maximum, minimum, product
from ap_dialects.expr.indexing import Shape, exprs
from ap_dialects.tensors import INT32, INT64, DType
from ap_passes.decompose.registry import decomposes
from ap_passes.tracing.tensor import Tensor, concat, elementwise


@decomposes(pd_op.AssignOp, pd_op.ShareDataOp, pd_op.MemcpyOp)
def assign(x: Tensor) -> Tensor:
    return x


def shape(dtype: DType, x: Tensor) -> Tensor:
    x.tracer.contents.trust(x.shape)
    sizes = [x.tracer.full(size, [1], dtype) for size in x.shape]
    return concat(sizes, 0) if sizes else x.tracer.full(0, [0], dtype)


decomposes(pd_op.ShapeOp)(partial(shape, INT32))
decomposes(pd_op.Shape64Op)(partial(shape, INT64))


def _is_signed_data(x: Tensor, size: Expr) -> bool:
    shapes = x.tracer.shapes
    return bool(size.symbols & shapes.data_dependent) and not shapes.ranges.proves(0, size)


def _resolved_at_run_time(x: Tensor, sizes: Sequence[Expr]) -> Shape:
    """Any size from data may be 0, for the input's own, or -1, for what the others leave."""
    tracer, count = x.tracer, product(x.shape)
    asked = [tracer.full(size, [1], INT64) for size in sizes]
    for axis, own in enumerate(x.shape[: len(sizes)]):
        asked[axis] = asked[axis].equals(0).where(own * minimum(count, 1), asked[axis])
    others = abs(concat(asked, 0)).reduce("mul", [0]).maximum(1)
    rest = elementwise(ap.FloorDivOp, count, others)
    return tuple(
        size if size.static else tracer.find(given.equals(-1).where(rest, given))[0]
        for size, given in zip(sizes, asked, strict=True)
    )


@decomposes(pd_op.ReshapeOp)
def reshape(x: Tensor, shape: Tensor) -> Tensor:
    sizes, count = list(shape.sizes()), product(x.shape)
    may_be_signed = x.tracer.found_more_before or any(_is_signed_data(x, size) for size in sizes)
    if may_be_signed and -1 not in sizes:
        return x.reshape(_resolved_at_run_time(x, sizes))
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
    return x.merge_axes(start, stop)


@decomposes(
    pd_op.SqueezeOp, limits="An axis of unknown size must be 1, unless only an output follows."
)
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


@decomposes(pd_op.NumelOp)
def numel(x: Tensor) -> Tensor:
    return x.tracer.full(product(x.shape), (), INT64)


@decomposes(pd_op.IsEmptyOp)
def is_empty(x: Tensor) -> Tensor:
    return numel(x) < 1


def with_rank(x: Tensor, rank: int) -> Tensor:
    """With axes of size 1 in front, if it has fewer."""
    return x.reshape([*[1] * (rank - x.rank), *x.shape])


def _expanded(x: Tensor, asked: Shape) -> Tensor:
    x = with_rank(x, len(asked))
    pairs = zip(x.shape, asked, strict=True)

    def size(old: Expr, new: Expr) -> Expr:
        if _is_signed_data(x, new):
            x.tracer.at_least(new, -1)
            return x.tracer.size(new + (old + 1) * minimum(maximum(-new, 0), 1))
        return old if new == -1 else x.tracer.size(new)

    return x.expand(starmap(size, pairs))


@decomposes(pd_op.ExpandOp)
def expand(x: Tensor, shape: Tensor) -> Tensor:
    return _expanded(x, shape.sizes())


@decomposes(pd_op.ExpandAsOp)
def expand_as(x: Tensor, y: Tensor | None, *, target_shape: Sequence[int]) -> Tensor:
    return _expanded(x, y.shape if y else exprs(target_shape))


@decomposes(pd_op.BroadcastTensorsOp)
def broadcast_tensors(xs: Sequence[Tensor]) -> list[Tensor]:
    joint = xs[0].tracer.broadcast(*(x.shape for x in xs))
    return [x.broadcast_to(joint) for x in xs]


@decomposes(pd_op.MeshgridOp)
def meshgrid(xs: Sequence[Tensor]) -> list[Tensor]:
    lines = [x.merge_axes(0, x.rank) for x in xs]
    return broadcast_tensors(
        [x.reshape([*x.shape, *[1] * (len(xs) - 1 - axis)]) for axis, x in enumerate(lines)]
    )
