"""Keeps half-precision data narrow on its way to a matmul."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import BlockArgument
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ap_dialects import ap
from ap_dialects.tensors import FLOAT32, dtype_of, is_half, tensor_type
from ap_passes.simplify.patterns import simplifications
from ap_passes.support.cse import cse
from ap_passes.support.rewriting import emit, rewrite


class HoistNarrowing(RewritePattern):
    """narrow(move(x)) = move(narrow(x)), and narrow(widen(x)) = x."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ap.CastOp, rewriter: PatternRewriter) -> None:
        source = op.operands[0].owner
        if not is_half(op.dtype) or dtype_of(op.operands[0]) != FLOAT32:
            return
        if isinstance(source, ap.CastOp) and dtype_of(source.operands[0]) == op.dtype:
            rewriter.replace(op, [], source.operands)
        elif isinstance(source, ap.ViewOp | ap.ConcatOp):
            moved = source.create(
                operands=[emit(rewriter, ap.CastOp(x, op.dtype), op) for x in source.operands],
                result_types=[tensor_type(op.shape, op.dtype)],
                properties=source.properties,
            )
            rewriter.replace(op, [], [emit(rewriter, moved, source)])


class WidenAfterRepeating(RewritePattern):
    """repeat(widen(x)) = widen(repeat(x)) for an input, which spares the cast a kernel."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ap.ViewOp, rewriter: PatternRewriter) -> None:
        cast = op.source.owner
        if not isinstance(cast, ap.CastOp) or op.dtype != FLOAT32:
            return
        [x] = cast.operands
        if isinstance(x, BlockArgument) and is_half(dtype_of(x)) and op.inverse is None:
            repeated = emit(rewriter, ap.ViewOp(x, op.index, op.shape), op)
            rewriter.replace(op, [], [emit(rewriter, ap.CastOp(repeated, op.dtype), cast)])


@dataclass(frozen=True)
class HoistNarrowingPass(ModulePass):
    """Move casts to float16 or bfloat16 above views and concats, and cancel them against casts
    from that type, so that what a matmul reads is stored as halves. A half input is
    broadcast before it is widened."""

    name = "ap-hoist-narrowing"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        rewrite(op, [HoistNarrowing(), WidenAfterRepeating(), *simplifications()])
        cse(op)
