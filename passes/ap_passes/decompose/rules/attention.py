"""Attention that Paddle saves as one op. Each becomes two products around a softmax."""

import math

from ap_dialects import pd_op
from ap_dialects.errors import Unsupported
from ap_dialects.expr.indexing import coordinates
from ap_passes.decompose.registry import decomposes
from ap_passes.decompose.rules.normalisation import softmax
from ap_passes.decompose.rules.products import matmul
from ap_passes.tracing.tensor import Tensor


def _without_future(scores: Tensor, is_aligned_at_end: bool = False) -> Tensor:
    *_, query, key = coordinates(scores.rank)
    lead = (scores.shape[-1] - scores.shape[-2]) * is_aligned_at_end
    return (scores.tracer.iota(key - query - lead, scores.shape) > 0).where(-math.inf, scores)


def _scores(q: Tensor, k: Tensor, scale: float, bias: Tensor | None) -> Tensor:
    """[batch, heads, queries, keys], from operands that are [batch, length, heads, size]."""
    scores = matmul(q.move_axis(2, 1), _heads(k, q), transpose_y=True) * scale
    return scores + bias.expand(scores.shape) if bias else scores


def _heads(x: Tensor, like: Tensor) -> Tensor:
    """Several heads of the queries may share one of the keys or values."""
    x = x if x.shape[2] == like.shape[2] else x.repeat(2, int(like.shape[2]) // int(x.shape[2]))
    return x.with_shape([like.shape[0], x.shape[1], like.shape[2], x.shape[3]]).move_axis(2, 1)


def _mixed(scores: Tensor, v: Tensor) -> Tensor:
    return matmul(softmax(scores, axis=-1), _heads(v, scores.move_axis(1, 2))).move_axis(1, 2)


@decomposes(
    pd_op.FlashAttnOp, limits="No dropout. A causal one needs at least as many keys as queries."
)
def flash_attn(
    q: Tensor, k: Tensor, v: Tensor, seed: Tensor | None, mask: Tensor | None, *, causal: bool
) -> Tensor:
    scores = _scores(q, k, int(q.shape[3]) ** -0.5, mask)
    if causal:
        q.tracer.at_least(k.shape[1], q.shape[1])
    return _mixed(_without_future(scores, is_aligned_at_end=True) if causal else scores, v)


@decomposes(pd_op.MemoryEfficientAttentionOp, limits="No dropout, and sequences are not packed.")
def memory_efficient_attention(
    q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None, *, causal: bool, scale: float
) -> Tensor:
    scores = _scores(q, k, scale if scale >= 0 else int(q.shape[3]) ** -0.5, bias)
    return _mixed(_without_future(scores) if causal else scores, v)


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
    joined = matmul(x, w.merge_axes(1, w.rank)) + bias.merge_axes(0, bias.rank)
    q, k, v = (joined.split_axis(2, 3, head_number, -1).at(2, part) for part in range(3))
    return _mixed(_scores(q, k, alpha, bias_qk), v).merge_axes(2, 4)


@decomposes(pd_op.SelfDpAttentionOp)
def self_dp_attention(x: Tensor, *, alpha: float, head_number: int) -> Tensor:
    x = x.with_shape([*x.shape[:2], 3, head_number, x.shape[4]])
    return _mixed(_scores(x.at(2, 0), x.at(2, 1), alpha, None), x.at(2, 2))


@decomposes(pd_op.FusedSoftmaxMaskOp)
def softmax_mask(x: Tensor, mask: Tensor) -> Tensor:
    return softmax(x + mask, axis=-1)


@decomposes(pd_op.FusedSoftmaxMaskUpperTriangleOp)
def softmax_mask_upper_triangle(x: Tensor) -> Tensor:
    return softmax(_without_future(x), axis=-1)
