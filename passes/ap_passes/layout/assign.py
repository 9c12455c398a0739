"""Keeps tensors in the order that their producers write them.

Convolutions are channels-last, so decomposition wraps each in two transposes. Sinking a
transpose through the ops that follow it lets it cancel against the next one.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, SSAValue
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ap_dialects import ap
from ap_dialects.ap.base import int_attr, ints_attr
from ap_dialects.expr import CACHE_SIZE, Expr
from ap_dialects.expr.evaluation import evaluate
from ap_dialects.expr.indexing import Shape, axis_name, coordinates
from ap_dialects.tensors import shape_of
from ap_passes.simplify.control import LiteralOp
from ap_passes.simplify.patterns import simplifications
from ap_passes.support.cse import cse
from ap_passes.support.estimates import TYPICAL_SIZE, typical
from ap_passes.support.rewriting import emit, emit_view, rewrite

_MAX_PROBES = 1024


@lru_cache(maxsize=CACHE_SIZE)
def _steps(offset: Expr, shape: Shape) -> dict[int, int]:
    """For each axis that is not 1, the shortest move in memory that going along it makes."""
    origin: dict[str, object] = dict.fromkeys(offset.symbols, TYPICAL_SIZE)
    origin |= {axis_name(axis): 0 for axis in range(len(shape))}
    steps: dict[int, int] = {}
    for axis, size in enumerate(shape):
        if size == 1:
            continue
        probes = np.arange(min(max(typical(size), 1), _MAX_PROBES))
        offsets = np.ravel(evaluate(offset, origin | {axis_name(axis): probes}))
        moves = np.abs(offsets - offsets[0])
        steps[axis] = int(moves[moves > 0].min()) if moves.any() else 0
    return steps


def _memory_order(value: SSAValue) -> list[int] | None:
    """The value's axes, outermost in memory first. None if it has no say: a constant, or a
    broadcast."""
    shape = shape_of(value)
    view = value.owner
    source = view.source if isinstance(view, ap.ViewOp) else value
    if isinstance(source.owner, LiteralOp):
        return None
    if not isinstance(view, ap.ViewOp):
        return list(range(len(shape)))
    steps = _steps(view.offset, shape)
    if 0 in steps.values():
        return None
    # Axes of size 1 go where the source has them, which makes a transpose's inverse exact.
    units = [axis for axis in range(len(shape)) if axis not in steps]
    places = [axis for axis, size in enumerate(shape_of(source)) if size == 1]
    if len(shape_of(source)) != len(shape) or len(places) != len(units):
        places = units
    unit_axes = iter(units)
    wide_axes = iter(sorted(steps, key=lambda axis: -steps[axis]))
    return [next(unit_axes if place in places else wide_axes) for place in range(len(shape))]


def _transposed(rewriter: PatternRewriter, value: SSAValue, order: list[int]) -> SSAValue:
    own = coordinates(len(order))
    shape = shape_of(value)
    index = tuple(own[order.index(axis)] for axis in range(len(order)))
    return emit_view(rewriter, value, index, tuple(shape[axis] for axis in order))


def _is_input(value: SSAValue) -> bool:
    view = value.owner
    return isinstance(view.source.owner if isinstance(view, ap.ViewOp) else view, Block)


class SinkTranspose(RewritePattern):
    """An op runs in the memory order of its first computed operand."""

    @op_type_rewrite_pattern
    def match_and_rewrite(
        self, op: ap.ElementwiseOp | ap.ConcatOp | ap.ReduceOp, rewriter: PatternRewriter
    ) -> None:
        orders = map(_memory_order, sorted(op.operands, key=_is_input))
        order = next((order for order in orders if order is not None), None)
        if order is None or order == sorted(order):
            return
        operands = [_transposed(rewriter, operand, order) for operand in op.operands]
        shape = tuple(op.shape[axis] for axis in order)
        if isinstance(op, ap.ConcatOp):
            moved = op.rebuilt(operands, shape, axis=int_attr(order.index(op.axis)))
        elif isinstance(op, ap.ReduceOp):
            moved = op.rebuilt(operands, shape, axes=ints_attr(sorted(map(order.index, op.axes))))
        else:
            moved = op.rebuilt(operands, shape)
        back = [order.index(axis) for axis in range(len(order))]
        rewriter.replace(op, [], [_transposed(rewriter, emit(rewriter, moved), back)])


@dataclass(frozen=True)
class AssignLayoutsPass(ModulePass):
    """Run elementwise ops, concats and reductions in their operands' memory order, so that a
    convolutional network stays channels-last from its first layer to its last."""

    name = "ap-assign-layouts"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        rewrite(op, [*simplifications(), SinkTranspose()])
        cse(op)
