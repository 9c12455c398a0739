"""Merges parallel layers on one input into one, as in a RepVGG block that was exported in its
training form."""

from typing import NamedTuple

import numpy as np
from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ap_dialects import ap
from ap_dialects.expr import expr
from ap_dialects.expr.indexing import identity
from ap_dialects.support.locations import fused_location
from ap_dialects.tensors import FLOAT32, Array, shape_of
from ap_passes.simplify.affine import Affine, chains_before, shifted
from ap_passes.simplify.rounding import layer_weights
from ap_passes.support.exactness import looks_trained
from ap_passes.support.rewriting import emit

_MAX_IDENTITY = 256
"""How many times the host's largest weight a scale of the input itself may be."""


class _Branch(NamedTuple):
    """`after` of a layer with constant weights, or with no layer of the source itself."""

    source: SSAValue
    layer: ap.ConvOp | ap.MatmulOp | None
    after: Affine

    @property
    def groups(self) -> int:
        return self.layer.groups if isinstance(self.layer, ap.ConvOp) else 1

    def weights(self, like: "_Branch") -> Array:
        """With `after`'s scale, as [taps..., inputs of a group, outputs]."""
        if self.layer is None:
            channels = int(shape_of(self.source)[-1])
            return np.tile(np.eye(channels // like.groups), like.groups) * self.after.scale
        return self.own_weights * self.after.scale

    @property
    def own_weights(self) -> Array:
        weights = layer_weights(self.layer)
        assert weights is not None
        return weights.read()


def _branches(value: SSAValue) -> list[_Branch]:
    *_, (result, after) = chains_before(value)
    branches = [_Branch(result, None, after)] if np.any(after.scale != 1) else []
    layer = result.owner
    is_layer = isinstance(layer, ap.ConvOp | ap.MatmulOp)
    if is_layer and result.has_one_use() and layer_weights(layer) is not None:
        branches.append(_Branch(layer.operands[0], layer, after))
    return branches


def _rounds_alike(guest: _Branch, host: _Branch) -> bool:
    """Whether both are trained. The input itself may be exact, so the host's own rounding must be
    about as large as what that would suffer."""
    if not looks_trained(host.own_weights):
        return False
    if guest.layer is not None:
        return looks_trained(guest.own_weights)
    return np.abs(guest.after.scale).max() <= _MAX_IDENTITY * np.abs(host.weights(host)).max()


def _taps_within(guest: _Branch, host: _Branch) -> list[list[int]] | None:
    """Along each axis, the host's taps that read what the guest's do."""
    if guest.layer is not None and guest.groups != host.groups:
        return None
    if not isinstance(host.layer, ap.ConvOp):
        is_alike = guest.source is host.source and not isinstance(guest.layer, ap.ConvOp)
        return [] if is_alike else None
    source = guest.source
    view = source.owner
    strides = [1] * len(host.layer.slides)
    if (
        source is not host.source
        and isinstance(view, ap.ViewOp)
        and not isinstance(guest.layer, ap.ConvOp)
    ):
        strides = [slide.stride for slide in host.layer.slides]  # a pointwise layer with a stride
        steps = zip(identity(view.shape), [1, *strides, 1], strict=False)
        is_strided = view.index == tuple(i * step for i, step in steps)
        if is_strided and view.shape[-1] == shape_of(view.source)[-1]:
            source = view.source
    points = [ap.Slide(1, stride, 1, expr(0)) for stride in strides]
    slides = guest.layer.slides if isinstance(guest.layer, ap.ConvOp) else points
    if source is not host.source:
        return None
    taps: list[list[int]] = []
    for own, wide in zip(slides, host.layer.slides, strict=True):
        places = {wide.position(0, tap): tap for tap in range(wide.size)}
        positions = [own.position(0, tap) for tap in range(own.size)]
        if own.stride != wide.stride or any(position not in places for position in positions):
            return None
        taps.append([places[position] for position in positions])
    return taps


class MergeBranches(RewritePattern):
    """w1(x) + w2(x) = (w1 + w2)(x) for trained weights, where one window lies within the other."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ap.AddOp, rewriter: PatternRewriter) -> None:
        if op.dtype != FLOAT32 or len(op.shape) < 2 or op.shape[-1].symbols:
            return
        left, right = map(_branches, op.operands)
        for host, guest in [pair for a in left for b in right for pair in ((a, b), (b, a))]:
            if host.layer is None:
                continue
            taps = _taps_within(guest, host)
            if taps is None or not _rounds_alike(guest, host):
                continue
            weights = host.weights(host)
            weights[np.ix_(*taps)] += guest.weights(host)
            constant = emit(rewriter, ap.ConstantOp(weights.astype(op.dtype)))
            merged = host.layer.rebuilt([host.source, constant], op.shape)
            parts = [o for b in (host, guest) for o in (b.layer, *b.after.ops) if o is not None]
            merged.location = fused_location([*parts, op])
            bias = host.after.shift + guest.after.shift
            rewriter.replace(op, [], [shifted(rewriter, emit(rewriter, merged), bias, merged)])
            return
