"""Moves broadcasts that may not happen out of the way of fusion.

Where two unknown sizes meet, each side is viewed with a stride that is 0 if its size is 1. Such a
view would end an epilogue. Computing the producer at the larger size costs nothing when the
sizes are equal, and repeats work but stays right when they are not.
"""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern

from ap_dialects import ap
from ap_dialects.expr import Expr, varies
from ap_dialects.expr.indexing import coordinates, replaced
from ap_dialects.shape import data_dependent_symbols
from ap_dialects.tensors import shape_of
from ap_passes.simplify.patterns import simplifications
from ap_passes.support.rewriting import emit, emit_view, rewrite, users


def _stretched_by(view: ap.ViewOp, axis: int) -> tuple[Expr, Expr] | None:
    """The view's coordinate and size, where it may broadcast this axis of its source."""
    stride = varies(shape_of(view.source)[axis])
    pairs = zip(coordinates(len(view.shape)), view.shape, strict=True)
    matches = ((i, size) for i, size in pairs if view.index[axis] == i * stride)
    return next(matches, None) if stride.symbols else None


def _operands_along(op: Operation, axis: int) -> list[int] | None:
    """The operands that carry a result axis, if the op treats its positions independently."""
    if isinstance(op, ap.MatmulOp):
        if axis == len(op.shape) - 1:
            return [1]
        return [0, 1] if len(shape_of(op.rhs)) > 2 and axis < len(op.shape) - 2 else [0]
    independent = isinstance(op, ap.ElementwiseOp | ap.ReduceOp) or (
        isinstance(op, ap.ConcatOp) and op.axis != axis
    )
    return list(range(len(op.operands))) if independent else None


def _feeds_a_layer(view: Operation) -> bool:
    """Widening stops after one layer, so a true broadcast never repeats a whole network."""
    readers = users(view.results[0])
    return any(isinstance(op, ap.MatmulOp) and len(shape_of(op.rhs)) == 2 for op in readers)


@dataclass
class WidenProducer(RewritePattern):
    data_dependent: set[str]
    """The symbols that get their values in mid-run, which may be after the producer."""

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter, /) -> None:
        if not isinstance(op, ap.Primitive):
            return
        readers = users(op.result)
        views = [view for view in readers if isinstance(view, ap.ViewOp)]
        if len(views) < len(readers) or any(map(_feeds_a_layer, views)):
            return
        for axis in range(len(op.shape)):
            if not op.shape[axis].symbols:
                continue
            stretches = list(filter(None, (_stretched_by(view, axis) for view in views)))
            sizes = {size for _, size in stretches}
            carriers = _operands_along(op, axis)
            if len(stretches) < len(views) or len(sizes) != 1 or carriers is None:
                continue
            [size] = sizes
            if (size.symbols - op.shape[axis].symbols) & self.data_dependent:
                continue
            operands = [
                _stretch(rewriter, operand, axis - len(op.shape), size)
                if i in carriers
                else operand
                for i, operand in enumerate(op.operands)
            ]
            wide = emit(rewriter, op.rebuilt(operands, replaced(op.shape, axis, size)))
            for view, (coordinate, _) in zip(views, stretches, strict=True):
                index = replaced(view.index, axis, coordinate)
                rewriter.replace(view, [], [emit_view(rewriter, wide, index, view.shape)])
            rewriter.erase(op)
            return


def _stretch(rewriter: PatternRewriter, value: SSAValue, axis: int, size: Expr) -> SSAValue:
    shape = shape_of(value)
    own = coordinates(len(shape))
    index = replaced(own, axis, own[axis] * varies(shape[axis]))
    return emit_view(rewriter, value, index, replaced(shape, axis, size))


@dataclass(frozen=True)
class WidenBroadcastsPass(ModulePass):
    """Compute a value at the size that all its users may broadcast it to, so that they fuse."""

    name = "ap-widen-broadcasts"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        rewrite(op, [*simplifications(), WidenProducer(data_dependent_symbols(op))], reverse=True)
