"""Gives each output of a model an op of its own to fuse."""

from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, SSAValue
from xdsl.pattern_rewriter import PatternRewriter

from ap_dialects import ap
from ap_dialects.expr.indexing import identity
from ap_dialects.program import return_of
from ap_dialects.tensors import shape_of
from ap_passes.support.rewriting import emit


def copy_outputs(main: FuncOp) -> None:
    """Each output needs a kernel that writes it, also if it is an input, a constant or a repeat."""
    end = return_of(main)
    outputs: dict[SSAValue, None] = {}
    for value in end.operands:
        if value in outputs or isinstance(value.owner, Block | ap.ConstantOp):
            shape = shape_of(value)
            value = emit(PatternRewriter(end), ap.ViewOp(value, identity(shape), shape))
        outputs[value] = None
    end.operands = list(outputs)
