"""Takes trained scalars out of fusions, so that their kernels do not depend on the weights."""

import math
from dataclasses import dataclass

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from ap_dialects import ap
from ap_dialects.tensors import FLOAT32
from ap_passes.support.rewriting import users

_TYPED_DIGITS = 4
"""A number with no more, such as an epsilon, is the same after training."""
_ARITHMETIC = (ap.AddOp, ap.SubOp, ap.MulOp, ap.DivOp)
"""Their code is the same for any operand. That of a power or a maximum is not."""


@dataclass(frozen=True)
class LiftScalarsPass(ModulePass):
    """Make a fusion's trained scales and shifts one more constant operand. Layers that differ only
    in those then share a kernel, and so does a retrained model."""

    name = "ap-lift-scalars"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for fusion in [fusion for fusion in op.walk() if isinstance(fusion, ap.FusionOp)]:
            splats = [inner for inner in fusion.body.ops if isinstance(inner, ap.SplatOp)]
            if not fusion.is_indexed and (trained := list(filter(_is_trained, splats))):
                _lift(fusion, trained)


def _is_trained(splat: ap.SplatOp) -> bool:
    if splat.dtype != FLOAT32:
        return False
    typed = float(f"{splat.number:.{_TYPED_DIGITS}g}")
    is_typed = math.isclose(typed, splat.number, rel_tol=np.finfo(FLOAT32).eps.item())
    return not is_typed and all(isinstance(user, _ARITHMETIC) for user in users(splat.result))


def _lift(fusion: ap.FusionOp, splats: list[ap.SplatOp]) -> None:
    numbers = ap.ConstantOp(np.array([splat.number for splat in splats], FLOAT32))
    Rewriter.insert_op(numbers, InsertPoint.before(fusion))
    fusion.operands = [*fusion.operands, numbers.result]
    body = fusion.body.block
    argument = body.insert_arg(numbers.result.type, len(body.args))
    for position, splat in enumerate(splats):
        view = ap.ViewOp(argument, [position], splat.shape)
        view.location = splat.location
        Rewriter.replace_op(splat, view)
