"""The pass that applies the fusion rules."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import ReturnOp
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ap_dialects import ap
from ap_dialects.indexing import identity
from ap_dialects.tensors import shape_of
from ap_passes.fuse.rules import SWEEPS
from ap_passes.rewriting import emit, rewrite


class CopyOutputs(RewritePattern):
    """Each output needs a kernel that writes it, also if it is an input, a constant or a repeat."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ReturnOp, rewriter: PatternRewriter) -> None:
        for number, value in enumerate(op.operands):
            written = isinstance(value.owner, ap.FusionOp) and value not in op.operands[:number]
            if not written and (value in op.operands[:number] or not _is_computed(value.owner)):
                shape = shape_of(value)
                op.operands[number] = emit(rewriter, ap.ViewOp(value, identity(shape), shape))


def _is_computed(op: object) -> bool:
    return isinstance(op, ap.Primitive) and not isinstance(op, ap.ConstantOp)


@dataclass(frozen=True)
class FusePass(ModulePass):
    """Group primitives into `ap.fusion` regions: attention first, then reductions, then products
    and windows with their epilogues, and last the chains of trivial ops that are left."""

    name = "ap-fuse"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        rewrite(op, [CopyOutputs()], once=True)
        for sweep in SWEEPS:
            rewrite(op, [rule() for rule in sweep.rules], once=True, reverse=sweep.reverse)
