"""Finds the values whose last bits no program can rely on."""

from xdsl.ir import SSAValue

from ap_dialects import ap
from ap_passes.simplify.affine import affine_step
from ap_passes.support.exactness import looks_trained

_MAX_DEPTH = 6
_FEWEST_TERMS = 3
"""A sum of fewer is the same in any order."""


def layer_weights(op: object) -> ap.ConstantOp | None:
    """Those of a convolution or a matmul of floats, if they are one constant for all its rows."""
    if not isinstance(op, ap.ConvOp | ap.MatmulOp) or op.dtype.kind != "f":
        return None
    weights = op.operands[1].owner
    if not isinstance(weights, ap.ConstantOp):
        return None
    return weights if isinstance(op, ap.ConvOp) or len(weights.shape) == 2 else None


def carries_rounding(value: SSAValue, depth: int = _MAX_DEPTH) -> bool:
    """Whether each element is 0 or a multiple of a trained layer's result. One more rounding of it
    is then no worse than summing that layer in another order."""
    op = value.owner
    if not isinstance(op, ap.Primitive) or depth == 0:
        return False

    def inherits(operand: SSAValue) -> bool:
        is_zero = isinstance(operand.owner, ap.SplatOp) and operand.owner.number == 0
        return is_zero or carries_rounding(operand, depth - 1)

    match op:
        case ap.MatmulOp() | ap.ConvOp():
            return _is_trained_layer(op)
        case ap.AddOp() | ap.SubOp():
            return _is_biased_layer(op)
        case ap.MulOp():
            return any(map(inherits, op.operands))
        case ap.DivOp():
            return inherits(op.operands[0])
        case ap.ViewOp() | ap.ConcatOp() | ap.MaxOp() | ap.FmaxOp() | ap.MinOp():
            return all(map(inherits, op.operands))
        case ap.SelectOp():
            return all(map(inherits, op.data_operands()))
        case _:
            return False


def _is_trained_layer(op: object) -> bool:
    if (constant := layer_weights(op)) is None:
        return False
    weights = constant.read()
    return weights.size >= _FEWEST_TERMS * weights.shape[-1] and looks_trained(weights)


def _is_biased_layer(op: ap.Primitive) -> bool:
    """A blank input leaves the bias alone, so that must be trained too."""
    if (step := affine_step(op)) is None:
        return False
    source, bias = step
    return bias.is_mild and looks_trained(bias.shift[None]) and _is_trained_layer(source.owner)
