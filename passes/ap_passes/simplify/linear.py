"""Rewrites that use the linearity of a layer: a matmul with constant weights, plus a bias."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ap_dialects import ap
from ap_dialects.expr import product
from ap_dialects.support.locations import fused_location
from ap_dialects.tensors import Array, shape_of
from ap_passes.simplify.affine import MAX_SHIFT, per_channel, shifted
from ap_passes.simplify.branches import MergeBranches
from ap_passes.simplify.folding import CollapseChain, FoldIntoWeights
from ap_passes.simplify.patterns import DropNeutralOperand, SimplifyView
from ap_passes.simplify.rounding import layer_weights
from ap_passes.support.estimates import typical
from ap_passes.support.exactness import looks_trained
from ap_passes.support.rewriting import emit, rewrite

_FEWEST_ROWS = 16
"""For it to be worth running a layer again on their sum, where the rows are needed too."""


class Layer(NamedTuple):
    matmul: ap.MatmulOp
    weights: ap.ConstantOp
    bias: Array

    @property
    def may_regroup(self) -> bool:
        """Whether its results are rounded anyway, and its bias is neither a mask nor a rounder."""
        return bool(np.all(np.abs(self.bias) <= MAX_SHIFT)) and looks_trained(self.weights.read())


def _layer(value: SSAValue) -> Layer | None:
    op = value.owner
    bias = np.zeros(1)
    if isinstance(op, ap.AddOp) and op.shape and op.operands[0].has_one_use():
        bias = per_channel(op.operands[1])
        op = op.operands[0].owner
    if not isinstance(op, ap.MatmulOp) or bias is None:
        return None
    weights = layer_weights(op)
    return None if weights is None else Layer(op, weights, bias)


class ComposeLayers(RewritePattern):
    """(x a + c) b = x (a b) + c b, for trained layers, where that is less work."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ap.MatmulOp, rewriter: PatternRewriter) -> None:
        first, second = _layer(op.lhs), _layer(op.result)
        if first is None or second is None or not op.lhs.has_one_use():
            return
        inputs, middle = map(int, first.weights.shape)
        outputs = int(op.shape[-1])
        if inputs * outputs >= middle * (inputs + outputs):
            return
        if not (first.may_regroup and second.may_regroup):
            return
        a, b = (layer.weights.read().astype(np.float64) for layer in (first, second))
        weights = emit(rewriter, ap.ConstantOp((a @ b).astype(op.dtype)))
        both = ap.MatmulOp(first.matmul.lhs, weights)
        both.location = fused_location([first.matmul, op])
        bias = np.broadcast_to(first.bias, middle) @ b
        rewriter.replace(op, [], [shifted(rewriter, emit(rewriter, both), bias, both)])


class SumBeforeLayer(RewritePattern):
    """The sum of a trained layer's n rows is the layer on the sum of its input's, with n times the
    bias. Where the layer widens, that reads less, and leaves it free to fuse with what follows."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ap.ReduceOp, rewriter: PatternRewriter) -> None:
        layer = _layer(op.source)
        shape = shape_of(op.source)
        if layer is None or op.combiner != "add" or len(shape) - 1 in op.axes:
            return
        count = product(shape[axis] for axis in op.axes)
        inputs, outputs = map(int, layer.weights.shape)
        saves_much = inputs < outputs and typical(count) >= _FEWEST_ROWS
        if op.source.has_more_than_one_use() and not saves_much:
            return
        if not layer.may_regroup:
            return
        sums = emit(rewriter, ap.ReduceOp(layer.matmul.lhs, "add", op.axes), op)
        result = emit(rewriter, ap.MatmulOp(sums, layer.weights.result), op)
        if layer.bias.any():
            rows = emit(rewriter, ap.CastOp(emit(rewriter, ap.IotaOp(count, op.shape)), op.dtype))
            zero = emit(rewriter, ap.SplatOp(0, op.shape, op.dtype))
            bias = shifted(rewriter, zero, layer.bias, op)
            result = emit(rewriter, ap.AddOp(result, emit(rewriter, ap.MulOp(bias, rows))), op)
        rewriter.replace(op, [], [result])


@dataclass(frozen=True)
class FoldAffinePass(ModulePass):
    """Fold chains of constant scales and shifts into the weights of a matmul or convolution,
    leaving one bias. Compose layers with nothing between them, merge parallel ones, and pool
    before a layer. Only trained layers, and what they have rounded, are changed."""

    name = "ap-fold-affine"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        linear = FoldIntoWeights(), ComposeLayers(), SumBeforeLayer(), MergeBranches()
        rewrite(op, [*linear, SimplifyView(), DropNeutralOperand()])
        rewrite(op, [CollapseChain()])  # what no layer has taken in
