"""Folds chains of scales and shifts into the weights next to them, or into one step."""

import numpy as np
from xdsl.ir import Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ap_dialects import ap
from ap_dialects.support.locations import fused_location
from ap_dialects.tensors import Array
from ap_passes.simplify.affine import (
    MAX_SCALE,
    Affine,
    affine_step,
    chain_after,
    chains_before,
    scaled,
    shifted,
)
from ap_passes.simplify.rounding import carries_rounding, layer_weights
from ap_passes.support.exactness import looks_trained
from ap_passes.support.rewriting import emit


class FoldIntoWeights(RewritePattern):
    """w'(x) + b' replaces s2 * w(s1 * x + b1) + b2, for trained weights and mild chains."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ap.MatmulOp | ap.ConvOp, rewriter: PatternRewriter) -> None:
        if (original := layer_weights(op)) is None:
            return
        *_, (x, before) = (c for c in chains_before(op.operands[0]) if _may_enter(op, *c))
        after = chain_after(op.result)
        if not before.ops and len(after.ops) <= 1 and np.all(after.scale == 1):
            return
        weights = original.read()
        if not looks_trained(weights):
            return

        groups = op.groups if isinstance(op, ap.ConvOp) else 1
        inputs, outputs = weights.shape[-2:]

        def by_weight(per_input: Array) -> Array:
            """What broadcasts to [input in its group, output], from a value for each input."""
            grouped = np.broadcast_to(per_input, groups * inputs).reshape(groups, inputs)
            if groups == 1:
                return grouped.T
            return np.repeat(grouped.T, outputs // groups, axis=1)

        shift = after.shift
        if before.shift.any():
            moved = (weights * by_weight(before.shift)).reshape(-1, outputs).sum(axis=0)
            shift = shift + moved * after.scale
        scale = by_weight(before.scale) * after.scale if before.ops else after.scale
        constant = emit(rewriter, ap.ConstantOp(weights * scale.astype(op.dtype)))
        chain = [*before.ops, op, *after.ops]
        folded = op.rebuilt([x, constant], op.shape)
        folded.location = fused_location(chain)
        _replace_chain(rewriter, chain, shifted(rewriter, emit(rewriter, folded), shift, folded))


def _may_enter(layer: ap.MatmulOp | ap.ConvOp, source: SSAValue, chain: Affine) -> bool:
    """A shift may take a large mean from exact data, and padding is not shifted. A tiny scale may
    be there for huge data, and would leave its weights no digits."""
    if np.any((chain.scale != 0) & (np.abs(chain.scale) < 1 / MAX_SCALE)):
        return False
    if not chain.shift.any():
        return True
    is_padded = isinstance(layer, ap.ConvOp) and layer.is_padded
    return not is_padded and carries_rounding(source)


class CollapseChain(RewritePattern):
    """x * s + b replaces a mild chain that divides or is longer, where x carries rounding."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ap.MulOp | ap.DivOp, rewriter: PatternRewriter) -> None:
        step = affine_step(op) if op.dtype.kind == "f" else None
        if step is None:
            return
        source, first = step
        chain = first.then(chain_after(op.result))
        needed = 2 if chain.shift.any() else 1
        is_slow = len(chain.ops) > needed or isinstance(op, ap.DivOp)
        if is_slow and first.is_mild and chain.is_mild and carries_rounding(source):
            result = shifted(rewriter, scaled(rewriter, source, chain.scale, op), chain.shift, op)
            if result is not source and isinstance(result.owner, Operation):
                result.owner.location = fused_location(chain.ops)
            _replace_chain(rewriter, list(chain.ops), result)


def _replace_chain(rewriter: PatternRewriter, chain: list[Operation], result: SSAValue) -> None:
    rewriter.replace_all_uses_with(chain[-1].results[0], result)
    for op in reversed(chain):
        rewriter.erase(op)
