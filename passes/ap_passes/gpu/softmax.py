"""Recognises a softmax in a fusion, so that attention can compute it online."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from xdsl.ir import SSAValue

from ap_dialects import ap
from ap_dialects.expr.indexing import axis_name
from ap_dialects.tensors import FLOAT32, dtype_of, is_half
from ap_passes.kernel.body import Body


@dataclass(frozen=True)
class Softmax:
    """Weights that are exp(score - shift) times something that is the same along a row. The shift
    is the greatest score. Where all scores are -inf, a finite shift means a uniform row."""

    greatest: ap.ReduceOp
    total: ap.ReduceOp
    weights: SSAValue
    shift: SSAValue

    @staticmethod
    def find(body: Body, reductions: Sequence[ap.ReduceOp], weights: SSAValue) -> "Softmax | None":
        if [(op.combiner, op.dtype) for op in reductions] != [("max", FLOAT32), ("add", FLOAT32)]:
            return None
        greatest, total = reductions
        if not isinstance(power := total.source.owner, ap.ExpOp):
            return None
        exponent = _without_clip(power.operands[0])
        difference = exponent.owner
        if not isinstance(difference, ap.SubOp) or difference.operands[0] is not greatest.source:
            return None
        shift = difference.operands[1]
        is_clipped = exponent is not power.operands[0]
        load = body.plain_load(_without_floor(shift) if is_clipped else shift)
        if load is None or load.source.owner is not greatest:
            return None
        keys = axis_name(len(total.shape) - 1)

        def is_uniform(value: SSAValue) -> bool:
            used = [value, *(v for op in body.cone([value]) for v in op.operands)]
            return not any(isinstance(v.owner, ap.MatmulOp) for v in used) and not any(
                keys in access.symbols for access in body.accesses([value])
            )

        def is_proportional(value: SSAValue) -> bool:
            if not isinstance(op := value.owner, ap.MulOp | ap.DivOp):
                return value is total.source
            orders = [op.operands, op.operands[::-1]][: 1 + isinstance(op, ap.MulOp)]
            return any(is_uniform(b) and is_proportional(a) for a, b in orders)

        if isinstance(weights.owner, ap.CastOp) and is_half(dtype_of(weights)):
            weights = weights.owner.operands[0]
        if not (is_uniform(shift) and is_proportional(weights)):
            return None
        return Softmax(greatest, total, weights, shift)


def _without_clip(value: SSAValue) -> SSAValue:
    """A clip this low changes the weighted sum by far less than rounding does."""
    if isinstance(op := value.owner, ap.MaxOp):
        bound = op.operands[1].owner
        if isinstance(bound, ap.SplatOp) and bound.number <= -64:
            return op.operands[0]
    return value


def _without_floor(value: SSAValue) -> SSAValue:
    op = value.owner
    return op.operands[0] if isinstance(op, ap.MaxOp) and _is_lowest(op.operands[1]) else value


def _is_lowest(value: SSAValue) -> bool:
    if isinstance(op := value.owner, ap.SelectOp):
        return all(map(_is_lowest, op.data_operands()))
    return isinstance(op, ap.SplatOp) and op.number <= float(np.finfo(FLOAT32).min)
