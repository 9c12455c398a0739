"""Constant folding, and the algebra of views."""

import math
from dataclasses import dataclass

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import ReturnOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern
from xdsl.utils.exceptions import InterpretationError

from ap_dialects import ap
from ap_dialects.ap.elementwise import ComparisonOp
from ap_dialects.expr import expr
from ap_dialects.expr.indexing import compose_if_light, ranges_of, replaced
from ap_dialects.interpreter import fold
from ap_dialects.shape import data_dependent_symbols
from ap_dialects.tensors import shape_of, static_shape
from ap_passes.simplify.control import LiteralOp, control_simplifications
from ap_passes.support.cse import cse
from ap_passes.support.rewriting import emit, emit_view, rewrite

MAX_GENERATED = 4096
"""A constant that is larger than what it is made from is only stored up to this size."""
_MAX_GROWTH = 16
"""Or up to this many times the size of the stored constants that it is made from."""
_MAX_FOLLOWED = 64
_SIGNLESS = (ReturnOp, ap.MatmulOp, ap.ConvOp, ap.ExpOp, ap.AbsOp, ComparisonOp)
"""Ops after which 0 and -0 cannot be told apart."""


def replace(rewriter: PatternRewriter, old: Operation, new: ap.Primitive) -> None:
    rewriter.replace(old, [], [emit(rewriter, new, like=old)])


class FoldConstants(RewritePattern):
    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter, /) -> None:
        if not isinstance(op, ap.Primitive):
            return
        known: list[LiteralOp] = []
        for operand in op.operands:
            source = operand.owner
            if not isinstance(source, LiteralOp):
                return
            known.append(source)
        if not known:
            return
        splats = [source for source in known if isinstance(source, ap.SplatOp)]
        try:
            if isinstance(op, ap.ElementwiseOp | ap.ViewOp) and len(splats) == len(known):
                numbers = [np.asarray(splat.number, splat.dtype) for splat in splats]
                number = numbers[0] if isinstance(op, ap.ViewOp) else fold(op, numbers)
                replace(rewriter, op, ap.SplatOp(number.item(), op.shape, op.dtype))
            elif self._is_worth_storing(op, known):
                arrays = [fold(source, []) for source in known]
                replace(rewriter, op, ap.ConstantOp(fold(op, arrays)))
        except InterpretationError:
            return  # it fails at run time too, where that is reported

    @staticmethod
    def _is_worth_storing(op: ap.Primitive, sources: list[LiteralOp]) -> bool:
        shapes = [static_shape(value) for value in (op.result, *op.operands)]
        if None in shapes or any(isinstance(s, ap.IotaOp) and _has_sizes(s) for s in sources):
            return False
        if isinstance(op, ap.ViewOp) and op.offset.depends_on_sizes:
            return False
        counts = [math.prod(shape or ()) for shape in shapes]
        pairs = zip(sources, counts[1:], strict=True)
        stored = sum(count for source, count in pairs if isinstance(source, ap.ConstantOp))
        if isinstance(op, ap.ViewOp):
            return counts[0] <= stored
        return max(counts) <= max(MAX_GENERATED, _MAX_GROWTH * stored)


def _has_sizes(iota: ap.IotaOp) -> bool:
    return iota.element.depends_on_sizes


def _is_fused(constant: ap.ConstantOp) -> bool:
    """A fusion reads its operands from memory, so a splat there would need a kernel."""
    return any(isinstance(use.operation, ap.FusionOp) for use in constant.result.uses)


class SingleValueToSplat(RewritePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ap.ConstantOp | ap.IotaOp, rewriter: PatternRewriter) -> None:
        if isinstance(op, ap.IotaOp):
            if not op.element.symbols:
                replace(rewriter, op, ap.SplatOp(int(op.element), op.shape, op.dtype))
        elif all(size == 1 for size in op.shape) and not _is_fused(op):
            replace(rewriter, op, ap.SplatOp(op.read().item(), op.shape, op.dtype))


class SimplifyView(RewritePattern):
    """Views compose, and a view that stays within one part of a concat reads that part."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ap.ViewOp, rewriter: PatternRewriter) -> None:
        source = op.source.owner
        if op.is_identity:
            rewriter.replace(op, [], [op.source])
        elif isinstance(source, ap.ViewOp):
            if compose_if_light(source.index, op.index, op.shape) is not None:
                rewriter.replace(op, [], [emit_view(rewriter, op.source, op.index, op.shape)])
        elif isinstance(source, ap.IotaOp):
            if element := compose_if_light((source.element,), op.index, op.shape):
                replace(rewriter, op, ap.IotaOp(element[0], op.shape))
        elif isinstance(source, ap.ConcatOp):
            ranges = ranges_of(op.shape)
            start = expr(0)
            for part in source.parts:
                position = op.index[source.axis] - start
                size = shape_of(part)[source.axis]
                if ranges.within(position, size):
                    index = replaced(op.index, source.axis, position)
                    rewriter.replace(op, [], [emit_view(rewriter, part, index, op.shape)])
                    return
                if not ranges.proves(size, position):
                    return  # nor can it stay within a later part
                start += size


class DropNeutralOperand(RewritePattern):
    """x + 0, x - 0, x * 1 and x / 1. Adding 0 turns -0 into 0, so it stays where that may show."""

    @op_type_rewrite_pattern
    def match_and_rewrite(
        self, op: ap.AddOp | ap.SubOp | ap.MulOp | ap.DivOp, rewriter: PatternRewriter
    ) -> None:
        neutral = 1 if isinstance(op, (ap.MulOp, ap.DivOp)) else 0
        left, right = op.operands
        sides = [(left, right)]
        if isinstance(op, (ap.AddOp, ap.MulOp)):
            sides.append((right, left))
        for kept, other in sides:
            if isinstance(other.owner, ap.SplatOp) and other.owner.number == neutral:
                if neutral or op.dtype.kind in "iu" or not _may_show_sign_of_zero(op.result):
                    rewriter.replace(op, [], [kept])
                return


def _may_show_sign_of_zero(value: SSAValue) -> bool:
    """Whether a zero may reach a divisor or a power, and so become an infinity of its sign."""
    seen = {value}
    pending = [value]
    while pending and len(seen) <= _MAX_FOLLOWED:
        for use in pending.pop().uses:
            op = use.operation
            if isinstance(op, _SIGNLESS) or _adds_a_number(op):
                continue
            is_divisor = isinstance(op, ap.DivOp) and use.index == 1
            if is_divisor or isinstance(op, ap.PowOp) or not isinstance(op, ap.Primitive):
                return True
            if op.result not in seen:
                seen.add(op.result)
                pending.append(op.result)
    return bool(pending)


def _adds_a_number(op: Operation) -> bool:
    splats = (v.owner for v in op.operands if isinstance(v.owner, ap.SplatOp))
    return isinstance(op, ap.AddOp) and any(splat.number != 0 for splat in splats)


def simplifications() -> list[RewritePattern]:
    return [FoldConstants(), SingleValueToSplat(), SimplifyView(), DropNeutralOperand()]


@dataclass(frozen=True)
class SimplifyPass(ModulePass):
    """Fold constants, compose views, share what is computed twice, and take out of loops what does
    not change in them."""

    name = "ap-simplify"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        rewrite(op, [*simplifications(), *control_simplifications(data_dependent_symbols(op))])
        cse(op)
