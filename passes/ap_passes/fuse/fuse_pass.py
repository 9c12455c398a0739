"""The pass that applies the fusion rules."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import ReturnOp
from xdsl.ir import Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ap_dialects import ap
from ap_dialects.indexing import identity
from ap_dialects.tensors import shape_of
from ap_passes.rewriting import emit, rewrite
from ap_passes.rule_passes import BUILT_IN_SWEEPS, RulePass


class CopyOutputs(RewritePattern):
    """Each output needs a kernel that writes it, also if it is an input, a constant or a repeat."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ReturnOp, rewriter: PatternRewriter) -> None:
        outputs: dict[SSAValue, None] = {}
        for value in op.operands:
            if value in outputs or not _is_computed(value.owner):
                shape = shape_of(value)
                value = emit(rewriter, ap.ViewOp(value, identity(shape), shape))
            outputs[value] = None
        op.operands = list(outputs)


def _is_computed(op: object) -> bool:
    return isinstance(op, Operation) and not isinstance(op, ap.ConstantOp)


@dataclass(frozen=True)
class FusePass(RulePass):
    """Group primitives into `ap.fusion` regions: attention first, then reductions, then products
    and windows with their epilogues, and last the chains of trivial ops that are left."""

    name = "ap-fuse"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        rewrite(op, [CopyOutputs()], once=True)
        self.run_sweeps(op, BUILT_IN_SWEEPS, fuses=True)
