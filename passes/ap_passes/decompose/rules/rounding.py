"""Rounding as Paddle's kernels do, for results that a program may compare, floor or cast."""

from xdsl.ir import SSAValue

from ap_dialects import ap
from ap_dialects.pd_op.base import PaddleOp
from ap_dialects.tensors import dtype_of, kind_of
from ap_passes.decompose.tensor import Tensor


def unfused_sum(first: Tensor, *terms: Tensor | float) -> Tensor:
    """From left to right. A product that is added may become part of a fused multiply-add, which
    does not round it. One that is subtracted never does, and a - (-b) is a + b to the bit."""
    for term in terms:
        first -= -term
    return first


def may_be_exact(x: Tensor) -> bool:
    """Whether x may have the same bits as in Paddle. What follows from a matmul or a convolution
    has not, as they sum in another order, until it is compared or made whole."""
    pending = [x.value]
    seen = set[SSAValue]()
    while pending:
        value = pending.pop()
        if value in seen or kind_of(dtype_of(value)) != "f":
            continue
        seen.add(value)
        op = value.owner
        if isinstance(op, ap.MatmulOp | ap.ConvOp | PaddleOp):
            return False
        if isinstance(op, ap.Primitive) and not isinstance(op, ap.FloorOp | ap.RoundOp):
            pending += op.operands
    return True
