"""Normalisation, linear algebra and attention."""

from ap_dialects.pd_op.base import declare

# Normalisation
SoftmaxOp = declare("softmax", axis=-1)
LogSoftmaxOp = declare("log_softmax", axis=-1)
CrossEntropyWithSoftmaxOp = declare(
    "cross_entropy_with_softmax",
    "x label",
    soft_label=False,
    use_softmax=True,
    ignore_index=-100,
    axis=-1,
)
AffineChannelOp = declare("affine_channel", "x scale bias", data_layout="AnyLayout")
BatchNormOp = declare(
    "batch_norm", "x mean variance scale? bias?", epsilon=1e-5, data_format="NCHW"
)
LayerNormOp = declare("layer_norm", "x scale? bias?", epsilon=1e-5, begin_norm_axis=1)
GroupNormOp = declare("group_norm", "x scale? bias?", epsilon=1e-5, groups=-1, data_format="NCHW")
InstanceNormOp = declare("instance_norm", "x scale? bias?", epsilon=1e-5)
RmsNormOp = declare("rms_norm", "x scale?", normalized_shape=(), epsilon=1e-5)
NormOp = declare("norm", axis=1, epsilon=1e-10)
SpectralNormOp = declare("spectral_norm", "weight u v", dim=0, power_iters=1, eps=1e-12)
LrnOp = declare("lrn", n=5, k=2.0, alpha=1e-4, beta=0.75, data_format="AnyLayout")

# Linear algebra
MatmulOp = declare("matmul", "x y", transpose_x=False, transpose_y=False)
MatmulWithFlattenOp = declare("matmul_with_flatten", "x y", x_num_col_dims=1, y_num_col_dims=1)
BmmOp = declare("bmm", "x y")
MvOp = declare("mv", "x vec")
DotOp = declare("dot", "x y")
AddmmOp = declare("addmm", "input x y", beta=1.0, alpha=1.0)
BaddbmmOp = declare("baddbmm", "input x y", beta=1.0, alpha=1.0)
LinearV2Op = declare("linear_v2", "x weight bias", transpose_weight=False)
BilinearOp = declare("bilinear", "x y weight bias?")
EinsumOp = declare("einsum", "xs*", equation="")
MultiDotOp = declare("multi_dot", "xs*")
KronOp = declare("kron", "x y")
FIRST_AXIS_OF_THREE = 9
"""In the place of the axis of `cross`, it means the first axis of size 3."""
CrossOp = declare("cross", "x y", axis=FIRST_AXIS_OF_THREE)
InverseOp = declare("inverse")

# Attention
FlashAttnOp = declare("flash_attn", "q k v fixed_seed_offset? attn_mask?", causal=False)
MemoryEfficientAttentionOp = declare(
    "memory_efficient_attention", "query key value bias?", causal=False, scale=-1.0
)
MultiheadMatmulOp = declare(
    "multihead_matmul",
    "x w bias bias_qk?",
    transpose_q=False,
    transpose_k=True,
    transpose_v=False,
    alpha=1.0,
    head_number=1,
)
SelfDpAttentionOp = declare("self_dp_attention", alpha=1.0, head_number=1)
FusedSoftmaxMaskOp = declare("fused_softmax_mask", "x mask")
FusedSoftmaxMaskUpperTriangleOp = declare("fused_softmax_mask_upper_triangle")
