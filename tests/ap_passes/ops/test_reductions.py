"""Reductions, normalisation and matrix products."""

import numpy as np
from exporting import DTYPE, F, each, op, paddle
from inputs import weight
from tables import Twin, comparisons

REDUCTIONS = "reduce_sum reduce_mean reduce_max reduce_min reduce_prod"
AFFINE = {"Scale": weight(4), "Bias": weight(4, 1).ravel()}


def constant(*shape):
    return paddle.assign(weight(*shape))


def batch_norm(x, append=op.batch_norm, **arguments):
    mean, variance = op.assign(X=weight(1, 4).ravel()), op.assign(X=abs(weight(4)) / 100)
    statistics = {"Mean": mean, "MeanOut": mean, "Variance": variance, "VarianceOut": variance}
    return append(X=x, is_test=True, **statistics, **arguments)


def rms_norm(x, scale):
    attributes = {"normalized_shape": list(scale.shape), "epsilon": np.float64(0.25)}
    return op.rms_norm(x=x, scale=scale, outputs="y invvar", checked=False, **attributes)[0]


def plain_rms_norm(x, scale):
    mean = op.reduce_mean(X=op.square(X=x), dim=[-2, -1], keep_dim=True)
    unit = op.elementwise_mul(X=x, Y=op.rsqrt(X=op.scale(X=mean, bias=0.25)))
    return op.elementwise_mul(X=unit, Y=scale)


BOTH = [
    lambda x: each(REDUCTIONS, X=x, dim=[-1, 0]),
    lambda x: each("reduce_sum reduce_amax reduce_amin", X=x, dim=[1], keep_dim=True),
    lambda x: each("reduce_mean reduce_max", X=x, dim=[], keep_dim=True),
    lambda scalar: each("reduce_sum reduce_max mean", X=scalar),
    lambda maybe_empty: op.reduce_sum(X=maybe_empty, dim=[0]),
    lambda ints: each("reduce_sum reduce_max", X=ints, dim=[2]),
    lambda huge: each("reduce_min reduce_max", X=huge, dim=[1]),
    lambda flags: op.reduce_sum(X=flags, dim=[1]),
    lambda x: op.reduce_sum(X=x, dim=[1], in_dtype=5, out_dtype=DTYPE["float64"]),
    lambda flags: each("reduce_all reduce_any", X=flags, dim=[1]),
    lambda x: op.mean(X=x),
    lambda x, vector: [op.dist(X=x, Y=vector, p=3.0), op.trace(Input=x, offset=1, axis1=2)],
    lambda: op.bilinear_tensor_product(
        X=weight(2, 3), Y=weight(2, 4), Weight=weight(5, 3, 4), Bias=weight(1, 5)
    ),
    lambda x: [op.logsumexp(X=x, axis=[1], keepdim=True), op.logsumexp(X=x, reduce_all=True)],
    lambda x: [op.p_norm(X=x, porder=p, axis=1) for p in (2.0, 1.0, 2.5, -1.0, np.inf, -np.inf)],
    lambda edges: op.p_norm(X=edges, porder=0.0, asvector=True, keepdim=True),
    lambda x: op.frobenius_norm(X=x, dim=[1, 2], keep_dim=True),
    lambda x: each("arg_max arg_min", X=x, axis=-1),
    lambda longs: each("arg_max arg_min", X=longs, axis=0, keepdims=True, dtype=DTYPE["int32"]),
    lambda edges: [op.arg_max(X=edges, axis=0, flatten=True, keepdims=k) for k in (False, True)],
    lambda special: each("arg_max arg_min", X=special, axis=1),
    lambda x: [op.cumsum(X=x, axis=-1), op.cumsum(X=x, axis=1, exclusive=True, reverse=True)],
    lambda longs: op.cumsum(X=longs, flatten=True),
    lambda x: [op.softmax(X=x, axis=axis) for axis in (-1, 0)],
    lambda edges: each("softmax log_softmax", X=op.clip(X=edges, min=-np.inf, max=100.0)),
    lambda x, scalar: [op.log_softmax(X=x, axis=1), op.softmax(X=scalar)],
    lambda image: batch_norm(image, epsilon=5e-4, **AFFINE),
    lambda pixels: batch_norm(pixels, data_layout="NHWC", **AFFINE),
    lambda x: batch_norm(op.reduce_sum(X=x, dim=[2]), **AFFINE),
    lambda pixels: op.layer_norm(X=pixels, begin_norm_axis=3, epsilon=5e-4, **AFFINE),
    lambda tile: op.layer_norm(X=tile, begin_norm_axis=2, Scale=weight(72)),
    lambda x: op.layer_norm(X=x),
    lambda image: op.group_norm(X=image, groups=2, epsilon=0.1, **AFFINE),
    lambda pixels: op.group_norm(X=pixels, groups=2, data_layout="NHWC", Bias=weight(4)),
    lambda image, line: [op.instance_norm(X=image, **AFFINE), op.instance_norm(X=line)],
    Twin(
        lambda tile: rms_norm(tile, weight(6, 12)),
        lambda tile: plain_rms_norm(tile, weight(6, 12)),
    ),
    lambda image: op.affine_channel(X=image, data_layout="NCHW", **AFFINE),
    lambda pixels: op.affine_channel(X=pixels, **AFFINE),
    lambda x: op.norm(X=x, axis=1, epsilon=0.1),
    lambda image: op.lrn(X=image, n=3, k=1.5, alpha=0.1, beta=0.6),
    lambda pixels: op.lrn(X=pixels, alpha=0.1, data_format="NHWC"),
    lambda x, y: [op.matmul_v2(X=x, Y=y, trans_y=True), op.matmul_v2(X=x, Y=y, trans_x=True)],
    lambda x, vector: op.matmul_v2(X=x, Y=vector, trans_y=True),
    lambda x: op.matmul_v2(X=weight(4), Y=x),
    lambda vector: op.matmul_v2(X=vector, Y=vector),
    lambda x: op.matmul_v2(X=weight(2, 1, 3, 4), Y=x),
    lambda maybe_empty: op.matmul_v2(X=maybe_empty, Y=weight(3, 2)),
    lambda longs, double: [op.matmul_v2(X=x, Y=x, trans_y=True) for x in (longs, double)],
    lambda x, y: [op.bmm(X=x, Y=op.transpose2(X=y, axis=[0, 2, 1]))],
    lambda matrix, vector: [op.mv(X=matrix, Vec=vector), op.dot(X=matrix, Y=matrix)],
    lambda tile: op.mul(X=tile, Y=weight(6, 12, 5), x_num_col_dims=2, y_num_col_dims=2),
    lambda matrix: op.addmm(Input=weight(1, 1), X=matrix, Y=op.transpose2(X=matrix, axis=[1, 0])),
    lambda x: [
        *each("l1_norm squared_l2_norm", X=x),
        *(op.clip_by_norm(X=x, max_norm=n) for n in (2.0, 999.0)),
    ],
    lambda x, y: [op.equal_all(X=x, Y=x), op.equal_all(X=x, Y=y)],
    lambda matrix, fixed: op.kron(X=matrix, Y=fixed),
    lambda fixed: op.cross(X=fixed, Y=op.abs(X=fixed)),
    lambda matrix: op.multi_dot(X=[matrix, op.transpose2(X=matrix, axis=[1, 0]), matrix]),
    lambda tile: op.inverse(
        Input=op.cast(
            X=op.slice(Input=tile, axes=[3], starts=[0], ends=[6]), in_dtype=5, out_dtype=6
        )
    ),
    lambda: op.inverse(Input=np.eye(3, dtype="float32")[[1, 2, 0]] * 2),
    lambda: [
        op.spectral_norm(Weight=weight(2, 3, 4), U=weight(3), V=weight(8), dim=1, power_iters=n)
        for n in (0, 2)
    ],
    lambda x, ids: op.softmax_with_cross_entropy(
        Logits=x,
        Label=op.unsqueeze2(X=ids, axes=[1]),
        axis=1,
        ignore_index=2,
        outputs="Softmax Loss",
    ),
    lambda x, positive: op.softmax_with_cross_entropy(
        Logits=x, Label=positive, soft_label=True, outputs="Loss"
    ),
]
LEGACY = [
    Twin(
        lambda x: batch_norm(
            x, op.sync_batch_norm, checked=False, outputs="Y MeanOut VarianceOut", **AFFINE
        )[0],
        lambda x: batch_norm(x, **AFFINE),
    ),
    lambda x: each("reduce_sum reduce_max reduce_prod", X=x, dim=[1], reduce_all=True),
    lambda flags: op.reduce_any(X=flags, reduce_all=True, keep_dim=True),
    lambda x, y: op.matmul(X=x, Y=y, transpose_X=True, alpha=0.25),
    lambda x, vector: op.matmul(X=x, Y=vector),
    lambda x, y: op.einsum(Operands=[x, y], equation="bik,bjk->bij", count=2),
    lambda: op.addmm(Input=weight(5), X=weight(2, 3), Y=weight(3, 5), Alpha=2.0, Beta=-1.0),
]
PIR = [
    lambda special: paddle._pir_ops.nansum(special.clip(-9, 9), [1], special.dtype, True),
    lambda x: [
        paddle._pir_ops.var(x, [0, 2], True, True, 1),
        paddle._pir_ops.std(x, [1], False, False, 0),
    ],
    lambda tile: paddle._pir_ops.matmul_with_flatten(tile, constant(72, 3), 2, 1),
    lambda x: F.batch_norm(x, constant(4), constant(4).abs(), None, None),
    lambda x: [x.sum(), x.mean([0, 2]), x.max(-1, keepdim=True), x.prod(1), x.amin([])],
    lambda octets, ints: [octets.sum(1), ints.prod(1), ints.cumsum(1)],
    lambda ints: [ints.any(1), ints.all([0, 1])],
    lambda x: [x.var(1), x.std([0, 2], unbiased=False, keepdim=True)],
    lambda x: [F.normalize(x), paddle.linalg.norm(x), F.cosine_similarity(x, x + 1)],
    lambda x: [x.argmax(), x.argmin(1)],
    lambda: F.local_response_norm(constant(2, 5, 3, 3), 3, alpha=0.5),
    lambda pixels: paddle._pir_ops.linear_v2(pixels, constant(3, 4), constant(3), True),
    lambda pixels: F.linear(pixels, constant(4, 3), constant(3)),
    lambda x: paddle.baddbmm(x, x.matmul(x, transpose_y=True), x, beta=0.5, alpha=2.0),
    lambda special: paddle.addmm(special[:, :2], special.isnan() * 1.0, constant(6, 2), beta=0.0),
    lambda x, y: [paddle.einsum(e, x, y) for e in ("bik,bjk->jbi", "...k,...k", "abc,abd->")],
    lambda x, vector, matrix: paddle.einsum("abk,k,ak->b", x, vector, matrix),
    lambda vector, line: paddle.einsum("i,...j->j...i", vector, line),
    lambda fixed, x: paddle.einsum("abc,dbe->ce", fixed, x),
    lambda x: paddle.einsum("bii->ib", x.matmul(x, transpose_y=True)),
    lambda x: paddle.einsum("cba", x),
    lambda heads: F.scaled_dot_product_attention(heads, heads, heads, training=False),
    lambda heads: F.scaled_dot_product_attention(heads, heads, heads, is_causal=True),
]

test_interpreted, test_compiled = comparisons(BOTH, LEGACY, PIR)
