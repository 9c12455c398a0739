"""The `pd_op` dialect: Paddle's ops, with Paddle 3's names, operand order and defaults.

An op has only the results that matter for inference. Its decomposition gives it a meaning.
"""

from typing import Any

from xdsl.dialects.builtin import DenseIntOrFPElementsAttr, StringAttr, TensorType
from xdsl.ir import Attribute, Dialect
from xdsl.irdl import irdl_op_definition, prop_def, result_def, traits_def
from xdsl.traits import Pure

from ap_dialects.pd_op.base import PaddleOp, declare
from ap_dialects.syntax import CompactOp
from ap_dialects.weights import FileAttr, StoredAttr


@irdl_op_definition
class ParameterOp(CompactOp):
    """A trained weight."""

    name = "pd_op.parameter"
    parameter_name = prop_def(StringAttr, prop_name="name")
    value = prop_def(DenseIntOrFPElementsAttr | FileAttr | StoredAttr)
    result = result_def(TensorType[Attribute])
    traits = traits_def(Pure())


# Arithmetic
AddOp = declare("add", "x y")
SubtractOp = declare("subtract", "x y")
MultiplyOp = declare("multiply", "x y")
DivideOp = declare("divide", "x y")
TruncDivideOp = declare("trunc_divide", "x y")
FloorDivideOp = declare("floor_divide", "x y")
RemainderOp = declare("remainder", "x y")
MaximumOp = declare("maximum", "x y")
MinimumOp = declare("minimum", "x y")
FmaxOp = declare("fmax", "x y")
FminOp = declare("fmin", "x y")
ElementwisePowOp = declare("elementwise_pow", "x y")
HeavisideOp = declare("heaviside", "x y")
CopysignOp = declare("copysign", "x y")
LerpOp = declare("lerp", "x y weight")
AddNOp = declare("add_n", "xs*")
ScaleOp = declare("scale", "x scale", bias=0.0, bias_after_scale=True)
IncrementOp = declare("increment", value=1.0)
ClipOp = declare("clip", "x min max")
PowOp = declare("pow", y=1.0)
CastOp = declare("cast", dtype="float32")
AbsOp = declare("abs")
SignOp = declare("sign")
FloorOp = declare("floor")
CeilOp = declare("ceil")
TruncOp = declare("trunc")
RoundOp = declare("round", decimals=0)
RintOp = declare("rint")
SquareOp = declare("square")
ReciprocalOp = declare("reciprocal")
LabelSmoothOp = declare("label_smooth", "x prior_dist?", epsilon=0.0)

# Elementary functions
SqrtOp = declare("sqrt")
RsqrtOp = declare("rsqrt")
ExpOp = declare("exp")
Expm1Op = declare("expm1")
LogOp = declare("log")
Log2Op = declare("log2")
Log10Op = declare("log10")
Log1pOp = declare("log1p")
LogitOp = declare("logit", eps=1e-6)
ErfOp = declare("erf")
SinOp = declare("sin")
CosOp = declare("cos")
TanOp = declare("tan")
AsinOp = declare("asin")
AcosOp = declare("acos")
AtanOp = declare("atan")
Atan2Op = declare("atan2", "y x")
SinhOp = declare("sinh")
CoshOp = declare("cosh")
TanhOp = declare("tanh")
AsinhOp = declare("asinh")
AcoshOp = declare("acosh")
AtanhOp = declare("atanh")

# Comparison and logic
EqualOp = declare("equal", "x y")
NotEqualOp = declare("not_equal", "x y")
LessThanOp = declare("less_than", "x y")
LessEqualOp = declare("less_equal", "x y")
GreaterThanOp = declare("greater_than", "x y")
GreaterEqualOp = declare("greater_equal", "x y")
IscloseOp = declare("isclose", "x y rtol atol", equal_nan=False)
IsnanOp = declare("isnan")
IsinfOp = declare("isinf")
IsfiniteOp = declare("isfinite")
LogicalAndOp = declare("logical_and", "x y")
LogicalOrOp = declare("logical_or", "x y")
LogicalXorOp = declare("logical_xor", "x y")
LogicalNotOp = declare("logical_not")
BitwiseAndOp = declare("bitwise_and", "x y")
BitwiseOrOp = declare("bitwise_or", "x y")
BitwiseXorOp = declare("bitwise_xor", "x y")
BitwiseNotOp = declare("bitwise_not")
BitwiseLeftShiftOp = declare("bitwise_left_shift", "x y", is_arithmetic=True)
BitwiseRightShiftOp = declare("bitwise_right_shift", "x y", is_arithmetic=True)
WhereOp = declare("where", "condition x y")
MaskedFillOp = declare("masked_fill", "x mask value")

# Activations
ReluOp = declare("relu")
Relu6Op = declare("relu6")
LeakyReluOp = declare("leaky_relu", negative_slope=0.02)
PreluOp = declare("prelu", "x alpha", data_format="NCHW", mode="all")
RreluOp = declare("rrelu", lower=1 / 8, upper=1 / 3)
ThresholdedReluOp = declare("thresholded_relu", threshold=1.0, value=0.0)
EluOp = declare("elu", alpha=1.0)
CeluOp = declare("celu", alpha=1.0)
SeluOp = declare("selu", scale=1.0507009873554805, alpha=1.6732632423543772)
SigmoidOp = declare("sigmoid")
LogsigmoidOp = declare("logsigmoid")
SiluOp = declare("silu")
SwishOp = declare("swish")
SwigluOp = declare("swiglu", "x y?")
GeluOp = declare("gelu", approximate=False)
MishOp = declare("mish", returns_list=False, **{"lambda": 20.0})
SoftplusOp = declare("softplus", beta=1.0, threshold=20.0)
SoftsignOp = declare("softsign")
StanhOp = declare("stanh", scale_a=0.67, scale_b=1.7159)
HardsigmoidOp = declare("hardsigmoid", slope=0.2, offset=0.5)
HardswishOp = declare("hardswish")
HardtanhOp = declare("hardtanh", t_min=0.0, t_max=24.0)
HardshrinkOp = declare("hardshrink", threshold=0.5)
SoftshrinkOp = declare("softshrink", threshold=0.5)
TanhShrinkOp = declare("tanh_shrink")
MaxoutOp = declare("maxout", groups=1, axis=1)
DropoutOp = declare("dropout", "x seed? p", mode="downgrade_in_infer")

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

# Shapes
AssignOp = declare("assign")
ShareDataOp = declare("share_data")
MemcpyOp = declare("memcpy")
ShapeOp = declare("shape")
Shape64Op = declare("shape64")
NumelOp = declare("numel")
IsEmptyOp = declare("is_empty")
ReshapeOp = declare("reshape", "x shape")
FlattenOp = declare("flatten", start_axis=1, stop_axis=1)
SqueezeOp = declare("squeeze", "x axis")
UnsqueezeOp = declare("unsqueeze", "x axis")
ExpandOp = declare("expand", "x shape")
ExpandAsOp = declare("expand_as", "x y?", target_shape=())
BroadcastTensorsOp = declare("broadcast_tensors", "xs*", returns_list=True)
MeshgridOp = declare("meshgrid", "xs*", returns_list=True)

# Rearranging and padding
TransposeOp = declare("transpose", perm=())
TileOp = declare("tile", "x repeat_times")
RepeatInterleaveOp = declare("repeat_interleave", repeats=1, axis=0)
FlipOp = declare("flip", axis=())
ReverseOp = declare("reverse", "x axis")
RollOp = declare("roll", "x shifts", axis=())
ConcatOp = declare("concat", "xs* axis")
StackOp = declare("stack", "xs*", axis=0)
TriuOp = declare("triu", diagonal=0)
TrilOp = declare("tril", diagonal=0)
PixelShuffleOp = declare("pixel_shuffle", upscale_factor=1, data_format="NCHW")
PixelUnshuffleOp = declare("pixel_unshuffle", downscale_factor=1, data_format="NCHW")
ChannelShuffleOp = declare("channel_shuffle", groups=1, data_format="NCHW")
ShuffleChannelOp = declare("shuffle_channel", group=1)
TemporalShiftOp = declare("temporal_shift", seg_num=1, shift_ratio=0.25, data_format="NCHW")
PadOp = declare("pad", "x pad_value", paddings=())
Pad3dOp = declare("pad3d", "x paddings", mode="constant", pad_value=0.0, data_format="NCDHW")

# Slicing
_ASSIGNED: dict[str, Any] = {"axes": (), "decrease_axes": (), "none_axes": ()}
SliceOp = declare("slice", "x starts ends", axes=(), decrease_axis=())
StridedSliceOp = declare("strided_slice", "x starts ends strides", axes=())
CropOp = declare("crop", "x shape offsets")
DiagonalOp = declare("diagonal", offset=0, axis1=0, axis2=1)
FrameOp = declare("frame", frame_length=1, hop_length=1, axis=-1)
SplitOp = declare("split", "x sections axis", returns_list=True)
SplitWithNumOp = declare("split_with_num", "x axis", num=0, returns_list=True)
UnbindOp = declare("unbind", axis=0, returns_list=True)
UnstackOp = declare("unstack", axis=0, num=0, returns_list=True)
SetValueOp = declare("set_value", "x starts ends steps", **_ASSIGNED, shape=(), values=())
SetValueWithTensorOp = declare("set_value_with_tensor", "x values starts ends steps", **_ASSIGNED)

# Gathering
EmbeddingOp = declare("embedding", "x weight", padding_idx=-1)
GatherOp = declare("gather", "x index axis")
GatherNdOp = declare("gather_nd", "x index")
IndexSelectOp = declare("index_select", "x index", axis=0)
IndexSampleOp = declare("index_sample", "x index")
TakeAlongAxisOp = declare("take_along_axis", "x indices", axis=0)
OneHotOp = declare("one_hot", "x num_classes")
GatherTreeOp = declare("gather_tree", "ids parents")
MultiplexOp = declare("multiplex", "xs* index")
ShardIndexOp = declare("shard_index", index_num=1, nshards=1, shard_id=0, ignore_value=-1)

# Scattering
ScatterOp = declare("scatter", "x index updates", overwrite=True)
ScatterNdAddOp = declare("scatter_nd_add", "x index updates")
IndexAddOp = declare("index_add", "x index add_value", axis=0)
IndexPutOp = declare("index_put", "x indices* value", accumulate=False)
PutAlongAxisOp = declare(
    "put_along_axis", "x indices values", axis=0, reduce="assign", include_self=True
)
OverlapAddOp = declare("overlap_add", hop_length=1, axis=-1)

# Creation
FullOp = declare("full", "", shape=(), value=0.0, dtype="float32")
FullIntArrayOp = declare("full_int_array", "", value=(), dtype="int64")
FullWithTensorOp = declare("full_with_tensor", "value shape", dtype="float32")
FullLikeOp = declare("full_like", "x value", dtype="")
FullBatchSizeLikeOp = declare(
    "full_batch_size_like", shape=(), dtype="float32", value=0.0, input_dim_idx=0, output_dim_idx=0
)
FillOp = declare("fill", "x value")
EmptyOp = declare("empty", "shape", dtype="float32")
EmptyLikeOp = declare("empty_like", dtype="")
AssignValueOp = declare("assign_value", "", shape=(), dtype="float32", values=())
ArangeOp = declare("arange", "start end step", dtype="float64")
LinspaceOp = declare("linspace", "start stop number", dtype="float32")
LogspaceOp = declare("logspace", "start stop number base", dtype="float32")
EyeOp = declare("eye", "num_rows num_columns", dtype="float32")
DiagOp = declare("diag", offset=0, padding_value=0.0)
DiagEmbedOp = declare("diag_embed", offset=0, dim1=-2, dim2=-1)
FillDiagonalOp = declare("fill_diagonal", value=0.0, offset=0, wrap=False)
FillDiagonalTensorOp = declare("fill_diagonal_tensor", "x y", offset=0, dim1=0, dim2=1)
AddPositionEncodingOp = declare("add_position_encoding", alpha=1.0, beta=1.0)
SequenceMaskOp = declare("sequence_mask", "x max_len", out_dtype="int64")

# Quantisation, simulated in floating point
_LEVELS: dict[str, Any] = {"bit_length": 8, "round_type": 1}
_LINEAR: dict[str, Any] = {"quant_axis": 0, "bit_length": 8, "qmax": 127, "only_observer": False}
FakeQuantizeAbsMaxOp = declare("fake_quantize_abs_max", **_LEVELS)
FakeChannelWiseQuantizeAbsMaxOp = declare(
    "fake_channel_wise_quantize_abs_max", **_LEVELS, quant_axis=0
)
FakeQuantizeRangeAbsMaxOp = declare("fake_quantize_range_abs_max", "x in_scale", **_LEVELS)
FakeQuantizeMovingAverageAbsMaxOp = declare(
    "fake_quantize_moving_average_abs_max", "x in_scale", **_LEVELS
)
FakeQuantizeDequantizeAbsMaxOp = declare("fake_quantize_dequantize_abs_max", **_LEVELS)
FakeQuantizeDequantizeMovingAverageAbsMaxOp = declare(
    "fake_quantize_dequantize_moving_average_abs_max", "x in_scale", **_LEVELS
)
FakeChannelWiseQuantizeDequantizeAbsMaxOp = declare(
    "fake_channel_wise_quantize_dequantize_abs_max", **_LEVELS, quant_axis=0
)
FakeDequantizeMaxAbsOp = declare("fake_dequantize_max_abs", "x scale", max_range=127.0)
DequantizeAbsMaxOp = declare("dequantize_abs_max", "x scale", max_range=127.0)
FakeChannelWiseDequantizeMaxAbsOp = declare(
    "fake_channel_wise_dequantize_max_abs",
    "x scales*",
    quant_bits=(8,),
    quant_axis=0,
    x_num_col_dims=1,
)
QuantizeLinearOp = declare("quantize_linear", "x scale zero_point", **_LINEAR, round_type=0)
DequantizeLinearOp = declare("dequantize_linear", "x scale zero_point", **_LINEAR)

# Detection boxes
PriorBoxOp = declare(
    "prior_box",
    "x image",
    min_sizes=(),
    max_sizes=(),
    aspect_ratios=(),
    variances=(),
    flip=True,
    clip=True,
    step_w=0.0,
    step_h=0.0,
    offset=0.5,
    min_max_aspect_ratios_order=False,
)
DensityPriorBoxOp = declare(
    "density_prior_box",
    "x image",
    fixed_sizes=(),
    fixed_ratios=(),
    densities=(),
    variances=(),
    clip=True,
    flatten_to_2d=False,
    step_w=0.0,
    step_h=0.0,
    offset=0.5,
)
AnchorGeneratorOp = declare(
    "anchor_generator",
    anchor_sizes=(),
    aspect_ratios=(),
    variances=(),
    stride=(16.0, 16.0),
    offset=0.5,
)
BoxCoderOp = declare(
    "box_coder",
    "prior_box prior_box_var? target_box",
    code_type="encode_center_size",
    box_normalized=True,
    axis=0,
    variance=(),
)
_BINS: dict[str, Any] = {"pooled_height": 1, "pooled_width": 1, "spatial_scale": 1.0}
RoiAlignOp = declare("roi_align", "x boxes boxes_num?", **_BINS, sampling_ratio=-1, aligned=False)
RoiPoolOp = declare("roi_pool", "x boxes boxes_num?", **_BINS)
YoloBoxOp = declare(
    "yolo_box",
    "x img_size",
    anchors=(),
    class_num=1,
    conf_thresh=0.01,
    downsample_ratio=32,
    clip_bbox=True,
    scale_x_y=1.0,
    iou_aware=False,
    iou_aware_factor=0.5,
)

_NMS: dict[str, Any] = {
    "score_threshold": 0.0,
    "nms_top_k": -1,
    "keep_top_k": -1,
    "normalized": True,
    "background_label": 0,
}
MulticlassNms3Op = declare(
    "multiclass_nms3", "bboxes scores rois_num?", **_NMS, nms_threshold=0.3, nms_eta=1.0
)
MulticlassNmsOp = declare("multiclass_nms", "bboxes scores", **_NMS, nms_threshold=0.3, nms_eta=1.0)
MatrixNmsOp = declare(
    "matrix_nms",
    "bboxes scores",
    **_NMS,
    post_threshold=0.0,
    use_gaussian=False,
    gaussian_sigma=2.0,
)
NmsOp = declare("nms", threshold=1.0)
GenerateProposalsOp = declare(
    "generate_proposals",
    "scores bbox_deltas im_shape anchors variances",
    pre_nms_top_n=6000,
    post_nms_top_n=1000,
    nms_thresh=0.5,
    min_size=0.1,
    eta=1.0,
    pixel_offset=True,
)
DistributeFpnProposalsOp = declare(
    "distribute_fpn_proposals",
    "fpn_rois rois_num?",
    min_level=2,
    max_level=5,
    refer_level=4,
    refer_scale=224,
    pixel_offset=True,
)

# Sizes that depend on data
NonzeroOp = declare("nonzero")
UniqueOp = declare("unique", axis=(), dtype="int64")
UniqueConsecutiveOp = declare("unique_consecutive", axis=(), dtype="int64")
BincountOp = declare("bincount", "x weights? minlength")
SegmentPoolOp = declare("segment_pool", "x segment_ids", pooltype="SUM")
RepeatInterleaveWithTensorIndexOp = declare(
    "repeat_interleave_with_tensor_index", "x repeats", axis=0
)
MaskedSelectOp = declare("masked_select", "x mask")

# Sequences
RnnOp = declare(
    "rnn",
    "x pre_state* weight_list* sequence_length?",
    is_bidirec=False,
    num_layers=1,
    mode="RNN_TANH",
)
ViterbiDecodeOp = declare(
    "viterbi_decode", "potentials transitions lengths", include_bos_eos_tag=True
)

# Tensor arrays, each as its elements end to end and a table of their shapes. `like` has the sizes
# that the elements share, after an empty axis; they differ on the `ragged` axes.
PackedWriteOp = declare("packed_write", "data shapes x index")
PackedReadOp = declare("packed_read", "data shapes like index", ragged=())
PackedPopOp = declare("packed_pop", "data shapes index")
PackedJoinOp = declare("packed_join", "data shapes like", ragged=(), axis=0, use_stack=False)

OPS: dict[str, type[PaddleOp]] = {
    op.name.removeprefix("pd_op."): op
    for op in list(globals().values())
    if isinstance(op, type) and issubclass(op, PaddleOp) and op is not PaddleOp
}

PdOp = Dialect("pd_op", [ParameterOp, *OPS.values()])
