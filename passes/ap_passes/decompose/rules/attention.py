"""Attention that Paddle saves as one op. Each becomes two matmuls around a softmax.

Queries, keys and values are [batch, length, heads, size]. Scores are [batch, heads, queries, keys].
"""

import math

from ap_dialects import pd_op
from ap_dialects.errors import Unsupported
from ap_dialects.expr import Expr, Int
from ap_dialects.expr.indexing import coordinates
from ap_passes.decompose.registry import decomposes
from ap_passes.decompose.rules.axes import ravel, unstack
from ap_passes.decompose.rules.linear_algebra import matmul
from ap_passes.decompose.rules.normalisation import softmax
from ap_passes.tracing.tensor import Tensor


def _causally_masked(scores: Tensor, lookahead: Int = 0) -> Tensor:
    """Query i sees the keys up to i + lookahead."""
    *_, query, key = coordinates(scores.rank)
    is_future = scores.tracer.iota(key - query - lookahead, scores.shape) > 0
    return is_future.where(-math.inf, scores)


def _by_head(x: Tensor, batch: Expr, heads: Expr) -> Tensor:
    """Keys or values as [batch, heads, length, size]. In grouped-query attention they have fewer
    heads than the queries, and each is repeated."""
    if x.shape[2] != heads:
        x = x.repeat(2, int(heads) // int(x.shape[2]))
    return x.with_shape([batch, x.shape[1], heads, x.shape[3]]).move_axis(2, 1)


def _scores(q: Tensor, k: Tensor, scale: float, bias: Tensor | None) -> Tensor:
    batch, _, heads, _ = q.shape
    scores = matmul(q.move_axis(2, 1), _by_head(k, batch, heads), transpose_y=True) * scale
    return scores + bias.expand(scores.shape) if bias else scores


def _attend(scores: Tensor, v: Tensor) -> Tensor:
    batch, heads, _, _ = scores.shape
    return matmul(softmax(scores, axis=-1), _by_head(v, batch, heads)).move_axis(1, 2)


def _default_scale(q: Tensor) -> float:
    return int(q.shape[3]) ** -0.5


@decomposes(
    pd_op.FlashAttnOp, limits="No dropout. A causal one needs at least as many keys as queries."
)
def flash_attn(
    q: Tensor, k: Tensor, v: Tensor, seed: Tensor | None, mask: Tensor | None, *, causal: bool
) -> Tensor:
    scores = _scores(q, k, _default_scale(q), mask)
    if causal:  # the last query lines up with the last key
        queries, keys = scores.shape[2:]
        q.tracer.at_least(keys, queries)
        scores = _causally_masked(scores, lookahead=keys - queries)
    return _attend(scores, v)


@decomposes(pd_op.MemoryEfficientAttentionOp, limits="No dropout, and sequences are not packed.")
def memory_efficient_attention(
    q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None, *, causal: bool, scale: float
) -> Tensor:
    scores = _scores(q, k, scale if scale >= 0 else _default_scale(q), bias)
    return _attend(_causally_masked(scores) if causal else scores, v)


@decomposes(pd_op.MultiheadMatmulOp, limits="Only the keys are transposed.")
def multihead_matmul(
    x: Tensor,
    w: Tensor,
    bias: Tensor,
    bias_qk: Tensor | None,
    *,
    transpose_q: bool,
    transpose_k: bool,
    transpose_v: bool,
    alpha: float,
    head_number: int,
) -> Tensor:
    if transpose_q or transpose_v or not transpose_k:
        raise Unsupported("only the keys can be transposed")
    projected = matmul(x, w.merge_axes(1, w.rank)) + ravel(bias)
    q, k, v = unstack(projected.split_axis(2, 3, head_number, -1), 2)
    return _attend(_scores(q, k, alpha, bias_qk), v).merge_axes(2, 4)


@decomposes(pd_op.SelfDpAttentionOp)
def self_dp_attention(x: Tensor, *, alpha: float, head_number: int) -> Tensor:
    q, k, v = unstack(x.with_shape([*x.shape[:2], 3, head_number, x.shape[4]]), 2)
    return _attend(_scores(q, k, alpha, None), v)


@decomposes(pd_op.FusedSoftmaxMaskOp)
def softmax_mask(x: Tensor, mask: Tensor) -> Tensor:
    return softmax(x + mask, axis=-1)


@decomposes(pd_op.FusedSoftmaxMaskUpperTriangleOp)
def softmax_mask_upper_triangle(x: Tensor) -> Tensor:
    return softmax(_causally_masked(x), axis=-1)
