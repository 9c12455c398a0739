"""Ops that read a shape, or change it and keep the order of the elements."""

from collections.abc import Sequence
from functools import partial

from ap_dialects import ap, pd_op
from ap_dialects.errors import Unsupported
from ap_dialects.expr import Expr, divide_exactly, expr, minimum, product
from ap_dialects.expr.indexing import Shape, exprs
from ap_dialects.tensors import INT32, INT64, DType
from ap_passes.decompose.registry import decomposes
from ap_passes.decompose.rules.axes import ravel, with_rank, with_trailing_axes
from ap_passes.decompose.rules.operands import one_if_negative
from ap_passes.tracing.tensor import Tensor, Tracer, concat, elementwise


@decomposes(pd_op.AssignOp, pd_op.ShareDataOp, pd_op.MemcpyOp)
def assign(x: Tensor) -> Tensor:
    return x


def shape_as_tensor(x: Tensor, dtype: DType) -> Tensor:
    x.tracer.contents.trust(x.shape)
    sizes = [x.tracer.full(size, [1], dtype) for size in x.shape]
    return concat(sizes, 0) if sizes else x.tracer.full(0, [0], dtype)


decomposes(pd_op.ShapeOp)(partial(shape_as_tensor, dtype=INT32))
decomposes(pd_op.Shape64Op)(partial(shape_as_tensor, dtype=INT64))


def _may_be_negative_data(tracer: Tracer, size: Expr) -> bool:
    """Whether a requested size depends on data, and so could turn out to be -1."""
    shapes = tracer.shapes
    return bool(size.symbols & shapes.data_dependent) and not shapes.ranges.proves(0, size)


def _resolved_at_run_time(x: Tensor, sizes: Sequence[Expr]) -> list[Expr]:
    """As `_resolved`, for sizes of which any may turn out to be 0 or -1."""
    tracer = x.tracer
    count = product(x.shape)
    requested = [tracer.full(size, [1], INT64) for size in sizes]
    for axis, input_size in enumerate(x.shape[: len(sizes)]):
        copied = input_size * minimum(count, 1)
        requested[axis] = requested[axis].equals(0).where(copied, requested[axis])
    others = abs(concat(requested, 0)).reduce("mul", [0]).maximum(1)
    inferred = elementwise(ap.FloorDivOp, count, others)
    resolved = list(sizes)
    for axis, size in enumerate(requested):
        if not sizes[axis].static:
            [resolved[axis]] = tracer.find(size.equals(-1).where(inferred, size))
    return resolved


def _resolved(x: Tensor, sizes: Sequence[Expr]) -> list[Expr]:
    """A size of 0 copies the input's, unless the input is empty. -1 is what the others leave."""
    count = product(x.shape)
    resolved = list(sizes)
    copied_axes = [axis for axis, size in enumerate(sizes) if size == 0 and count != 0]
    dynamic_axes = [axis for axis, size in enumerate(x.shape) if size.symbols]
    # If the input can only be empty along the one copied axis, both readings of 0 agree.
    readings_agree = len(copied_axes) == 1 and dynamic_axes == copied_axes
    if copied_axes and not readings_agree:
        for axis in dynamic_axes:
            x.tracer.at_least(x.shape[axis], 1)
    for axis in copied_axes:
        resolved[axis] = x.shape[axis]
    if -1 in resolved:
        axis = resolved.index(expr(-1))
        others = resolved[:axis] + resolved[axis + 1 :]
        for size in others:
            x.tracer.at_least(size, 1)
        resolved[axis] = divide_exactly(count, product(others)) or count // product(others)
    return resolved


@decomposes(pd_op.ReshapeOp)
def reshape(x: Tensor, shape: Tensor) -> Tensor:
    sizes = shape.sizes()
    is_ambiguous = any(_may_be_negative_data(x.tracer, size) for size in sizes)
    if (is_ambiguous or x.tracer.found_more_before) and -1 not in sizes:
        return x.reshape(_resolved_at_run_time(x, sizes))
    return x.reshape(_resolved(x, sizes))


@decomposes(pd_op.FlattenOp)
def flatten(x: Tensor, *, start_axis: int, stop_axis: int) -> Tensor:
    if not x.rank:
        return ravel(x)
    return x.merge_axes(x.axis(start_axis), x.axis(stop_axis) + 1)


@decomposes(
    pd_op.SqueezeOp, limits="An axis of unknown size must be 1, unless only an output follows."
)
def squeeze(x: Tensor, axis: Tensor) -> Tensor:
    """An axis that is not 1 stays. A named axis of unknown size has to be 1."""
    named = axis.integers()
    if not x.rank:
        return x
    dropped: list[int] = []
    for candidate in named or range(x.rank):
        is_one = x.tracer.shapes.equal(x.shape[candidate], 1)
        if is_one is None and not named:
            raise Unsupported("with no axes named, the result's rank depends on the input's sizes")
        if is_one is not False:
            dropped.append(candidate)
    return x.squeeze(dropped)


@decomposes(pd_op.UnsqueezeOp)
def unsqueeze(x: Tensor, axis: Tensor) -> Tensor:
    for new_axis in axis.integers():
        x = x.unsqueeze(new_axis)
    return x


@decomposes(pd_op.NumelOp)
def numel(x: Tensor) -> Tensor:
    return x.tracer.full(product(x.shape), (), INT64)


@decomposes(pd_op.IsEmptyOp)
def is_empty(x: Tensor) -> Tensor:
    return numel(x) < 1


def _expanded_size(tracer: Tracer, old: Expr, requested: Expr) -> Expr:
    """-1 keeps the old size."""
    if _may_be_negative_data(tracer, requested):
        tracer.at_least(requested, -1)
        return tracer.size(requested + (old + 1) * one_if_negative(requested))
    return old if requested == -1 else tracer.size(requested)


def _expanded(x: Tensor, requested: Shape) -> Tensor:
    x = with_rank(x, len(requested))
    pairs = zip(x.shape, requested, strict=True)
    return x.expand(_expanded_size(x.tracer, old, new) for old, new in pairs)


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
    lines = [with_trailing_axes(ravel(x), len(xs) - 1 - axis) for axis, x in enumerate(xs)]
    return broadcast_tensors(lines)
