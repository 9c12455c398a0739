"""Keeps equal windows equal where a program compares a convolution's results with each other."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, UnitAttr
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from ap_dialects import ap
from ap_dialects.program import main_of
from ap_dialects.tensors import BOOL, dtype_of
from ap_passes.support.rewriting import is_fused, users

_PASSING_ON = (ap.ElementwiseOp, ap.ViewOp, ap.ConcatOp, ap.ReduceOp, ap.WindowOp)


def _sees_ties(op: Operation) -> bool:
    """An equality, an order between computed values, or a test of sign. A threshold is none, and
    nor is the test that picks the side of an activation."""
    if isinstance(op, ap.CastOp):
        return op.dtype == BOOL
    if isinstance(op, ap.EqualOp):
        return op.operands[0] is not op.operands[1]
    if not isinstance(op, ap.LessOp | ap.LessEqualOp):
        return False
    bounds = [v.owner.number for v in op.operands if isinstance(v.owner, ap.SplatOp)]
    if not bounds:
        return True
    return bounds[0] == 0 and not all(_is_activation(op, user) for user in users(op.result))


def _is_activation(test: Operation, user: Operation) -> bool:
    """Whether a select gives the tested value itself on one side."""
    tested = [value for value in test.operands if not isinstance(value.owner, ap.SplatOp)]
    return isinstance(user, ap.SelectOp) and any(value in user.operands for value in tested)


@dataclass(frozen=True)
class KeepTiesPass(ModulePass):
    """Mark as `direct` each convolution whose results are tested for ties before another layer
    takes them, as in finding peaks or changes."""

    name = "ap-keep-ties"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        tests = [test for test in main_of(op).walk() if _sees_ties(test) and not is_fused(test)]
        pending = [value for test in tests for value in test.operands]
        seen = set[SSAValue]()
        while pending:
            value = pending.pop()
            if value in seen or dtype_of(value).kind != "f":
                continue
            seen.add(value)
            if isinstance(value.owner, ap.ConvOp):
                value.owner.direct = UnitAttr()
            elif isinstance(value.owner, _PASSING_ON):
                pending += value.owner.operands
