"""Folds per-channel scales and shifts, such as batch norm, into the weights next to them."""

from dataclasses import dataclass

import numpy as np
from xdsl.ir import Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ap_dialects import ap
from ap_dialects.indexing import identity
from ap_dialects.program import fused_location
from ap_dialects.tensors import Array, shape_of
from ap_passes.rewriting import emit


@dataclass(frozen=True)
class Affine:
    """x * scale + shift along the last axis, in float64, and the ops that compute it."""

    scale: Array
    shift: Array
    ops: tuple[Operation, ...] = ()

    def then(self, other: "Affine") -> "Affine":
        with np.errstate(all="ignore"):
            shift = self.shift * other.scale + other.shift
            return Affine(self.scale * other.scale, shift, self.ops + other.ops)

    @property
    def is_moderate(self) -> bool:
        """Masks use huge values, which would overflow or swamp the rest if they moved."""
        return bool(np.all(np.abs(self.scale) < 1e8) and np.all(np.abs(self.shift) < 1e8))


_NOTHING = Affine(np.ones(1), np.zeros(1))


def per_channel(value: SSAValue) -> Array | None:
    """A constant that varies along the last axis at most."""
    op, shape = value.owner, shape_of(value)
    if isinstance(op, ap.SplatOp):
        return np.array([op.number], np.float64)
    if isinstance(op, ap.ViewOp) and op.offset == identity(shape)[-1]:
        op = op.source.owner
    elif any(size != 1 for size in shape[:-1]):
        return None
    if not isinstance(op, ap.ConstantOp) or shape[-1].symbols:
        return None
    return op.read().ravel()[: int(shape[-1])].astype(np.float64)


def _step(op: object) -> tuple[SSAValue, Affine] | None:
    """An op as an affine function of one operand."""
    if not isinstance(op, ap.AddOp | ap.SubOp | ap.MulOp | ap.DivOp) or not op.shape:
        return None
    x, other = op.operands
    if (constant := per_channel(other)) is None and isinstance(op, ap.AddOp | ap.MulOp):
        x, constant = other, per_channel(x)
    if constant is None:
        return None
    if isinstance(op, ap.AddOp | ap.SubOp):
        return x, Affine(_NOTHING.scale, constant if isinstance(op, ap.AddOp) else -constant, (op,))
    with np.errstate(all="ignore"):
        return x, Affine(
            constant if isinstance(op, ap.MulOp) else 1 / constant, _NOTHING.shift, (op,)
        )


def _chain_after(value: SSAValue) -> Affine:
    chain = _NOTHING
    while (step := _step(value.get_user_of_unique_use())) and step[0] is value:
        if not (longer := chain.then(step[1])).is_moderate:
            break
        chain, value = longer, longer.ops[-1].results[0]
    return chain


def _is_rounded(value: SSAValue) -> bool:
    """Taking a large mean from exact data loses nothing, but would after a product. A value that
    arithmetic made has such an error already."""
    return isinstance(value.owner, ap.AddOp | ap.SubOp | ap.MulOp | ap.DivOp | ap.AnchorOp)


def chain_before(value: SSAValue) -> tuple[SSAValue, Affine]:
    chain = _NOTHING
    while value.has_one_use() and (step := _step(value.owner)):
        if not (longer := step[1].then(chain)).is_moderate:
            break
        if step[1].shift.any() and not _is_rounded(step[0]):
            break
        chain, value = longer, step[0]
    return value, chain


def shifted(
    rewriter: PatternRewriter, value: SSAValue, shift: Array, like: ap.Primitive
) -> SSAValue:
    if not shift.any():
        return value
    shape = shape_of(value)
    vector = emit(
        rewriter, ap.ConstantOp(np.broadcast_to(shift, int(shape[-1])).astype(like.dtype))
    )
    spread = emit(rewriter, ap.ViewOp(vector, identity(shape)[-1:], shape))
    return emit(rewriter, ap.AddOp(value, spread), like)


class FoldIntoWeights(RewritePattern):
    """w'(x) + b' replaces s2 * w(s1 * x + b1) + b2. With padding, b1 has to stay where it is:
    the zeros around x are not shifted."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ap.MatmulOp | ap.ConvOp, rewriter: PatternRewriter) -> None:
        source, weight = op.operands[0], op.operands[1].owner
        if not isinstance(weight, ap.ConstantOp) or op.dtype.kind != "f" or 0 in weight.shape:
            return
        if isinstance(op, ap.MatmulOp) and len(weight.shape) > 2:
            return
        (x, before), after = chain_before(source), _chain_after(op.result)
        if isinstance(op, ap.ConvOp) and op.is_padded and before.shift.any():
            x, before = source, _NOTHING
        if not before.ops and len(after.ops) <= 1 and np.all(after.scale == 1):
            return

        weights, groups = weight.read(), op.groups if isinstance(op, ap.ConvOp) else 1
        inputs, outputs = weights.shape[-2:]

        def by_weight(per_input: Array) -> Array:
            """[input in its group, output] from a value for each input channel."""
            grouped = np.broadcast_to(per_input, groups * inputs).reshape(groups, inputs)
            return np.repeat(grouped.T, outputs // groups, axis=1)

        shift = after.shift
        if before.shift.any():
            moved = (weights * by_weight(before.shift)).reshape(-1, outputs).sum(axis=0)
            shift = shift + moved * after.scale
        scale = by_weight(before.scale) * after.scale if before.ops else after.scale
        scaled = emit(rewriter, ap.ConstantOp(weights * scale.astype(op.dtype)))
        folded = op.rebuilt([x, scaled], op.shape)
        folded.location = fused_location([*before.ops, op, *after.ops])
        result = shifted(rewriter, emit(rewriter, folded), shift, folded)
        chain = [*before.ops, op, *after.ops]
        rewriter.replace_all_uses_with(chain[-1].results[0], result)
        for done in reversed(chain):
            rewriter.erase(done)
