"""The pass that applies the fusion rules."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import ReturnOp
from xdsl.ir import Block, SSAValue
from xdsl.pattern_rewriter import PatternRewriter

from ap_dialects import ap
from ap_dialects.expr.indexing import identity
from ap_dialects.program import main_of, return_of
from ap_dialects.tensors import shape_of
from ap_passes.rule_passes import BUILT_IN_SWEEPS, RulePass
from ap_passes.support.rewriting import emit, rewrite


def _copy_outputs(end: ReturnOp) -> None:
    """Each output needs a kernel that writes it, also if it is an input, a constant or a repeat."""
    outputs: dict[SSAValue, None] = {}
    for value in end.operands:
        if value in outputs or isinstance(value.owner, Block | ap.ConstantOp):
            shape = shape_of(value)
            value = emit(PatternRewriter(end), ap.ViewOp(value, identity(shape), shape))
        outputs[value] = None
    end.operands = list(outputs)


@dataclass(frozen=True)
class FusePass(RulePass):
    """Group primitives into `ap.fusion` regions: attention first, then reductions, then products
    and windows with their epilogues, and last the chains of trivial ops that are left."""

    name = "ap-fuse"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        _copy_outputs(return_of(main_of(op)))
        rewrite(op, [], once=True, reverse=True)  # a dead user would count as a result
        self.run_sweeps(op, BUILT_IN_SWEEPS, fuses=True)
