"""Where a tensor comes from, which says whether its last bits can matter."""

from xdsl.ir import SSAValue

from ap_dialects import ap
from ap_dialects.pd_op.base import PaddleOp
from ap_dialects.tensors import dtype_of, kind_of
from ap_passes.support.exactness import looks_trained
from ap_passes.tracing.tensor import Tensor


def _is_trained_layer(op: object) -> bool:
    if not isinstance(op, ap.MatmulOp | ap.ConvOp):
        return False
    weights = op.operands[1].owner
    while isinstance(weights, ap.ViewOp | ap.CastOp):
        weights = weights.operands[0].owner
    return isinstance(weights, ap.ConstantOp) and looks_trained(weights.read().reshape(-1, 1))


def may_be_exact(x: Tensor) -> bool:
    """Whether x may have the same bits as in Paddle.

    A trained layer sums in another order, and an op that was not decomposed may do anything. What
    follows from those differs too, until a comparison or a rounding to integers hides that.
    """
    pending = [x.value]
    seen = set[SSAValue]()
    while pending:
        value = pending.pop()
        if value in seen or kind_of(dtype_of(value)) != "f":
            continue
        seen.add(value)
        op = value.owner
        if isinstance(op, PaddleOp) or _is_trained_layer(op):
            return False
        if isinstance(op, ap.Primitive) and not isinstance(op, ap.FloorOp | ap.RoundOp):
            pending += op.operands
    return True
