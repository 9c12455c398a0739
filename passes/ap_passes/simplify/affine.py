"""Chains of per-channel scales and shifts, such as batch norm, seen as one affine function."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from xdsl.ir import Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter

from ap_dialects import ap
from ap_dialects.expr.indexing import identity
from ap_dialects.tensors import Array, shape_of
from ap_passes.support.rewriting import emit

MAX_SCALE = 2.0**32
MAX_SHIFT = 2.0**10
"""A larger one may be a mask, or be there to round what it is added to."""
_MAX_CANCELLATION = 64


@dataclass(frozen=True)
class Affine:
    """x * scale + shift along the last axis, in float64, and the ops that compute it."""

    scale: Array
    shift: Array
    ops: tuple[Operation, ...] = ()
    peak: Array = field(default_factory=lambda: np.zeros(1))
    """The largest shift on the way, at the scale of the result."""

    def then(self, other: "Affine") -> "Affine":
        with np.errstate(all="ignore"):
            earlier = np.maximum(self.peak, np.abs(self.shift)) * np.abs(other.scale)
            return Affine(
                self.scale * other.scale,
                self.shift * other.scale + other.shift,
                self.ops + other.ops,
                np.maximum(earlier, other.peak),
            )

    @cached_property
    def is_mild(self) -> bool:
        """Whether the ops only round as one step would: nothing is huge or vanishes, and no shift
        is mostly taken away again."""
        largest = np.abs(self.scale).max()
        shift = np.abs(self.shift)
        return bool(
            (largest == 0 or 1 / MAX_SCALE <= largest <= MAX_SCALE)
            and shift.max() <= MAX_SHIFT
            and not self._cancels(shift)
        )

    def _cancels(self, shift: Array) -> bool:
        if np.all(self.peak <= _MAX_CANCELLATION * shift):
            return False  # as is usual, and a median is slow
        return not np.all(self.peak <= _MAX_CANCELLATION * np.maximum(shift, np.median(shift)))


IDENTITY = Affine(np.ones(1), np.zeros(1))


def per_channel(value: SSAValue) -> Array | None:
    """A constant that varies along the last axis at most."""
    op = value.owner
    shape = shape_of(value)
    if isinstance(op, ap.SplatOp):
        return np.array([op.number], np.float64)
    if isinstance(op, ap.ViewOp) and op.offset == identity(shape)[-1]:
        op = op.source.owner
    elif any(size != 1 for size in shape[:-1]):
        return None
    if not isinstance(op, ap.ConstantOp) or shape[-1].symbols or shape[-1] == 0:
        return None
    return op.read().ravel()[: int(shape[-1])].astype(np.float64)


def affine_step(op: object) -> tuple[SSAValue, Affine] | None:
    """An op as an affine function of one operand."""
    if not isinstance(op, ap.AddOp | ap.SubOp | ap.MulOp | ap.DivOp) or not op.shape:
        return None
    x, other = op.operands
    constant = per_channel(other)
    if constant is None and isinstance(op, ap.AddOp | ap.MulOp):
        x, other = other, x
        constant = per_channel(other)
    if constant is None:
        return None
    if isinstance(op, ap.AddOp | ap.SubOp):
        return x, Affine(IDENTITY.scale, constant if isinstance(op, ap.AddOp) else -constant, (op,))
    with np.errstate(all="ignore"):
        scale = constant if isinstance(op, ap.MulOp) else 1 / constant
    return x, Affine(scale, IDENTITY.shift, (op,))


def chain_after(value: SSAValue) -> Affine:
    """The longest mild chain that is a value's only use."""
    chain = IDENTITY
    while step := affine_step(value.get_user_of_unique_use()):
        source, affine = step
        longer = chain.then(affine)
        if source is not value or not longer.is_mild:
            break
        chain = longer
        value = chain.ops[-1].results[0]
    return chain


def chains_before(value: SSAValue) -> Iterator[tuple[SSAValue, Affine]]:
    """Ever longer mild chains that end in a value, each with its source. The first is empty."""
    chain = IDENTITY
    while chain.is_mild:
        yield value, chain
        step = affine_step(value.owner) if value.has_one_use() else None
        if step is None:
            return
        value, affine = step
        chain = affine.then(chain)


def _along_channels(rewriter: PatternRewriter, numbers: Array, like: ap.Primitive) -> SSAValue:
    if numbers.size == 1:
        return emit(rewriter, ap.SplatOp(numbers.item(), like.shape, like.dtype))
    vector = emit(rewriter, ap.ConstantOp(numbers.astype(like.dtype)))
    return emit(rewriter, ap.ViewOp(vector, identity(like.shape)[-1:], like.shape))


def scaled(
    rewriter: PatternRewriter, value: SSAValue, scale: Array, like: ap.Primitive
) -> SSAValue:
    """`like` has the value's type, and gives its location."""
    if np.all(scale == 1):
        return value
    return emit(rewriter, ap.MulOp(value, _along_channels(rewriter, scale, like)), like)


def shifted(
    rewriter: PatternRewriter, value: SSAValue, shift: Array, like: ap.Primitive
) -> SSAValue:
    """As `scaled`."""
    if not shift.any():
        return value
    return emit(rewriter, ap.AddOp(value, _along_channels(rewriter, shift, like)), like)
