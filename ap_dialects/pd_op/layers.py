"""Reductions, normalisation, products, attention, convolution and resampling."""

from typing import Any

from ap_dialects.pd_op.base import PaddleOp, declare

# Reductions
SumOp = declare("sum", "x axis", dtype="", keepdim=False)
NansumOp = declare("nansum", axis=(), dtype="", keepdim=False)
ProdOp = declare("prod", "x axis", keepdim=False, reduce_all=False)
MeanOp = declare("mean", "x axis", keepdim=False)
MeanAllOp = declare("mean_all")
VarOp = declare("var", axis=(), keepdim=False, correction=1.0)
StdOp = declare("std", axis=(), keepdim=False, correction=1.0)
MaxOp = declare("max", "x axis", keepdim=False)
MinOp = declare("min", "x axis", keepdim=False)
AmaxOp = declare("amax", axis=(), keepdim=False)
AminOp = declare("amin", axis=(), keepdim=False)
AllOp = declare("all", axis=(), keepdim=False)
AnyOp = declare("any", axis=(), keepdim=False)
AllcloseOp = declare("allclose", "x y rtol atol", equal_nan=False)
EqualAllOp = declare("equal_all", "x y")
LogsumexpOp = declare("logsumexp", axis=(), keepdim=False, reduce_all=False)
PNormOp = declare("p_norm", porder=2.0, axis=-1, keepdim=False, asvector=False)
FrobeniusNormOp = declare("frobenius_norm", "x axis", keep_dim=False, reduce_all=False)
L1NormOp = declare("l1_norm")
SquaredL2NormOp = declare("squared_l2_norm")
ClipByNormOp = declare("clip_by_norm", max_norm=1.0)
DistOp = declare("dist", "x y", p=2.0)
TraceOp = declare("trace", offset=0, axis1=0, axis2=1)
ArgmaxOp = declare("argmax", "x axis", keepdims=False, flatten=False, dtype="int64")
ArgminOp = declare("argmin", "x axis", keepdims=False, flatten=False, dtype="int64")

# Scans and sorting
CumsumOp = declare("cumsum", "x axis", flatten=False, exclusive=False, reverse=False)
CumprodOp = declare("cumprod", dim=0, exclusive=False, reverse=False)
LogcumsumexpOp = declare("logcumsumexp", axis=-1, flatten=False, exclusive=False, reverse=False)
CummaxOp = declare("cummax", axis=-1, dtype="int64")
CumminOp = declare("cummin", axis=-1, dtype="int64")
TopkOp = declare("topk", "x k", axis=-1, largest=True)
ArgsortOp = declare("argsort", axis=-1, descending=False)
KthvalueOp = declare("kthvalue", k=1, axis=-1, keepdim=False)
MedianOp = declare("median", axis=(), keepdim=True, mode="avg")
SearchsortedOp = declare("searchsorted", "sorted_sequence values", out_int32=False, right=False)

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

# Products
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
CrossOp = declare("cross", "x y", axis=9)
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


# Convolution and pooling
def _window(rank: int) -> dict[str, Any]:
    return {
        "strides": (1,) * rank,
        "paddings": (0,) * rank,
        "padding_algorithm": "EXPLICIT",
        "data_format": "NCHW" if rank == 2 else "NCDHW",
    }


def _conv(rank: int) -> dict[str, Any]:
    return _window(rank) | {"dilations": (1,) * rank, "groups": 1}


_EXTENT: dict[str, Any] = {"ceil_mode": False, "global_pooling": False, "adaptive": False}
_POOL: dict[str, Any] = _EXTENT | {"pooling_type": "max", "exclusive": True}
Conv2dOp = declare("conv2d", "x filter", **_conv(2))
Conv3dOp = declare("conv3d", "x filter", **_conv(3))
DepthwiseConv2dOp = declare("depthwise_conv2d", "x filter", **_conv(2))
Conv2dTransposeOp = declare(
    "conv2d_transpose", "x filter output_size?", **_conv(2), output_padding=()
)
Conv3dTransposeOp = declare(
    "conv3d_transpose", "x filter", **_conv(3), output_padding=(), output_size=()
)
DepthwiseConv2dTransposeOp = declare(
    "depthwise_conv2d_transpose", "x filter output_size?", **_conv(2), output_padding=()
)
DeformableConvOp = declare(
    "deformable_conv",
    "x offset filter mask?",
    strides=(1, 1),
    paddings=(0, 0),
    dilations=(1, 1),
    deformable_groups=1,
    groups=1,
)
UnfoldOp = declare("unfold", kernel_sizes=(), strides=(), paddings=(), dilations=())
FoldOp = declare("fold", output_sizes=(), kernel_sizes=(), strides=(), paddings=(), dilations=())
Pool2dOp = declare("pool2d", "x kernel_size", **_window(2), **_POOL)
Pool3dOp = declare("pool3d", kernel_size=(), **_window(3), **_POOL)
LpPool2dOp = declare("lp_pool2d", "x kernel_size", **_window(2), **_EXTENT, norm_type=0.0)
MaxPool2dWithIndexOp = declare(
    "max_pool2d_with_index", kernel_size=(), strides=(1, 1), paddings=(0, 0), **_EXTENT
)
MaxPool3dWithIndexOp = declare(
    "max_pool3d_with_index", kernel_size=(), strides=(1, 1, 1), paddings=(0, 0, 0), **_EXTENT
)
UnpoolOp = declare("unpool", "x indices output_size", data_format="NCHW")
Unpool3dOp = declare("unpool3d", "x indices", output_size=(), data_format="NCDHW")

# What Paddle's optimisation passes make
FcOp = declare("fc", "x w bias?", in_num_col_dims=1, activation_type="", padding_weights=False)
FusedGemmEpilogueOp = declare(
    "fused_gemm_epilogue", "x y bias", trans_x=False, trans_y=False, activation="none"
)
FusedFcElementwiseLayernormOp = declare(
    "fused_fc_elementwise_layernorm",
    "x w y bias0? scale? bias1?",
    x_num_col_dims=1,
    activation_type="",
    epsilon=1e-5,
    begin_norm_axis=1,
)
SkipLayernormOp = declare("skip_layernorm", "x y scale bias", epsilon=1e-5)
FusedEmbeddingEltwiseLayernormOp = declare(
    "fused_embedding_eltwise_layernorm", "ids* embs* bias scale", epsilon=1e-5
)
FusedConv2dAddActOp = declare(
    "fused_conv2d_add_act",
    "x filter bias? residual_data?",
    **_conv(2),
    activation="relu",
    fuse_alpha=0.0,
)
DepthwiseConv2dBiasOp = declare("depthwise_conv2d_bias", "x filter bias?", **_conv(2))
Conv2dTransposeBiasOp = declare(
    "conv2d_transpose_bias", "x filter bias output_size?", **_conv(2), output_padding=()
)
FusionTransposeFlattenConcatOp = declare(
    "fusion_transpose_flatten_concat", "xs*", trans_axis=(), flatten_axis=1, concat_axis=0
)


# Resampling
def _interpolation(name: str, **more: Any) -> type[PaddleOp]:
    return declare(
        name,
        "x out_size? size_tensor? scale_tensor?",
        data_format="NCHW",
        out_d=0,
        out_h=0,
        out_w=0,
        scale=(),
        align_corners=True,
        align_mode=1,
        **more,
    )


NearestInterpOp = _interpolation("nearest_interp")
LinearInterpOp = _interpolation("linear_interp")
BilinearInterpOp = _interpolation("bilinear_interp")
TrilinearInterpOp = _interpolation("trilinear_interp")
BicubicInterpOp = _interpolation("bicubic_interp")
InterpAntialiasOp = _interpolation("interp_antialias", interp_method="bilinear")
GridSampleOp = declare(
    "grid_sample", "x grid", mode="bilinear", padding_mode="zeros", align_corners=True
)
AffineGridOp = declare("affine_grid", "theta output_shape", align_corners=True)
