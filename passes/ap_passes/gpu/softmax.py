"""Recognises a softmax in a fusion, so that attention can compute it online."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from xdsl.ir import SSAValue

from ap_dialects import ap
from ap_dialects.expr.indexing import axis_name
from ap_dialects.tensors import FLOAT32, dtype_of, is_half
from ap_passes.kernel.body import Body

_NEGLIGIBLE_EXPONENT = -64
"""A clip this low changes the weighted sum by far less than rounding does."""


@dataclass(frozen=True)
class Softmax:
    """Weights that are exp(score - shift) times something that is the same along a row. The shift
    is the greatest score. Where all scores are -inf, a finite shift means a uniform row."""

    greatest: ap.ReduceOp
    total: ap.ReduceOp
    """The sum of the exponentials."""
    weights: SSAValue
    shift: SSAValue

    @staticmethod
    def find(body: Body, reductions: Sequence[ap.ReduceOp], weights: SSAValue) -> "Softmax | None":
        if [(op.combiner, op.dtype) for op in reductions] != [("max", FLOAT32), ("add", FLOAT32)]:
            return None
        greatest, total = reductions
        power = total.source.owner
        if not isinstance(power, ap.ExpOp):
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
            """Whether it is the same for all the keys of a row."""
            inputs = [value, *(operand for op in body.cone([value]) for operand in op.operands)]
            reads_scores = any(isinstance(source.owner, ap.MatmulOp) for source in inputs)
            varies = any(keys in access.symbols for access in body.accesses([value]))
            return not (reads_scores or varies)

        def is_proportional(value: SSAValue) -> bool:
            """Whether it is the exponential times factors that are uniform."""
            op = value.owner
            if not isinstance(op, ap.MulOp | ap.DivOp):
                return value is total.source
            a, b = op.operands
            if is_uniform(b) and is_proportional(a):
                return True
            return isinstance(op, ap.MulOp) and is_uniform(a) and is_proportional(b)

        if isinstance(weights.owner, ap.CastOp) and is_half(dtype_of(weights)):
            weights = weights.owner.operands[0]
        if not (is_uniform(shift) and is_proportional(weights)):
            return None
        return Softmax(greatest, total, weights, shift)


def _without_clip(value: SSAValue) -> SSAValue:
    op = value.owner
    if isinstance(op, ap.MaxOp):
        bound = op.operands[1].owner
        if isinstance(bound, ap.SplatOp) and bound.number <= _NEGLIGIBLE_EXPONENT:
            return op.operands[0]
    return value


def _without_floor(value: SSAValue) -> SSAValue:
    """Sees through a maximum with the lowest float, which keeps a masked row's shift finite."""
    op = value.owner
    return op.operands[0] if isinstance(op, ap.MaxOp) and _is_lowest(op.operands[1]) else value


def _is_lowest(value: SSAValue) -> bool:
    op = value.owner
    if isinstance(op, ap.SelectOp):
        return all(map(_is_lowest, op.data_operands()))
    return isinstance(op, ap.SplatOp) and op.number <= float(np.finfo(FLOAT32).min)
