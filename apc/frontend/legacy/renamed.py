"""The legacy ops that are `pd_op` ops under other names, some attributes being operands now."""

from typing import Any

from ap_dialects import pd_op
from ap_dialects.pd_op.base import Argument
from apc.frontend.context import MappingContext
from apc.frontend.legacy.rows import row, row_mapper
from apc.frontend.schema import DTYPE_CODES
from apc.frontend.slots import Reader, given
from apc.frontend.source import SourceOp

_UNARY = """abs acos acosh asin asinh atan atanh bitwise_not ceil celu channel_shuffle cos
        cosh elu erf exp expm1 flip floor gelu log log10 log1p log2 log_softmax logical_not logit
        logsigmoid logsumexp lrn maxout meshgrid norm pixel_shuffle pixel_unshuffle reciprocal relu
        round rrelu rsqrt selu share_data sigmoid sign silu sin sinh softplus softsign sqrt square
        stanh tan tanh tanh_shrink temporal_shift thresholded_relu trunc unbind
        broadcast_tensors add_position_encoding clip_by_norm fill_diagonal frame is_empty l1_norm
        logcumsumexp cumprod multi_dot overlap_add shard_index squared_l2_norm self_dp_attention
        fused_softmax_mask_upper_triangle fusion_transpose_flatten_concat"""
_BINARY = "bitwise_and bitwise_or bitwise_xor bmm dist dot kron equal_all fill_diagonal_tensor"

# Those that keep their names
for name in _UNARY.split():
    row(name, pd_op.OPS[name])
for name in _BINARY.split():
    row(name, pd_op.OPS[name], "X", "Y")

# Arithmetic and logic
row("scale", pd_op.ScaleOp, "X", given("scale", "ScaleTensor", default=1.0))
row("increment", pd_op.IncrementOp, value="step")
row("clip", pd_op.ClipOp, "X", given("min", "Min"), given("max", "Max"))
row("cast", pd_op.CastOp, dtype="out_dtype", ignore="in_dtype")
row("sum", pd_op.AddNOp)
row("lerp", pd_op.LerpOp, "X", "Y", "Weight")
row("atan2", pd_op.Atan2Op, "X1", "X2")
row("where", pd_op.WhereOp, "Condition", "X", "Y")
for name in ("isnan", "isinf", "isfinite"):
    row(f"{name}_v2", pd_op.OPS[name])
for name in ("bitwise_left_shift", "bitwise_right_shift"):
    row(name, pd_op.OPS[name], "x", "y", output="out")
row("label_smooth", pd_op.LabelSmoothOp, "X", "PriorDist")

# Activations
row("relu6", pd_op.Relu6Op, expect={"threshold": 6})
row("brelu", pd_op.HardtanhOp)
row("leaky_relu", pd_op.LeakyReluOp, negative_slope="alpha")
row("prelu", pd_op.PreluOp, "X", "Alpha")
row("swish", pd_op.SwishOp, expect={"beta": 1})
row("mish", pd_op.MishOp, renames={"lambda": "threshold"})
row("hard_sigmoid", pd_op.HardsigmoidOp)
row("hard_swish", pd_op.HardswishOp, expect={"offset": 3, "scale": 6, "threshold": 6})
row("hard_shrink", pd_op.HardshrinkOp)
row("softshrink", pd_op.SoftshrinkOp, threshold="lambda")
row(
    "dropout",
    pd_op.DropoutOp,
    "X",
    "Seed",
    given("dropout_prob", default=0.5),
    mode="dropout_implementation",
    ignore="seed fix_seed",
)


# Reductions
def _reduced_axes(context: MappingContext, op: SourceOp) -> Argument:
    axes = given("dim", default=[0])(context, op)
    return context.integers([]) if op.take("reduce_all", False) else axes


row(
    "reduce_sum",
    pd_op.SumOp,
    "X",
    _reduced_axes,
    keepdim="keep_dim",
    dtype="out_dtype",
    ignore="in_dtype",
)
for old, kind in {
    "reduce_mean": pd_op.MeanOp,
    "reduce_prod": pd_op.ProdOp,
    "reduce_max reduce_amax": pd_op.MaxOp,
    "reduce_min reduce_amin": pd_op.MinOp,
    "frobenius_norm": pd_op.FrobeniusNormOp,
}.items():
    flag = "keepdim" if "keepdim" in kind.SIGNATURE.defaults else "keep_dim"
    row(
        old,
        kind,
        "X",
        _reduced_axes,
        renames={flag: "keep_dim"},
        ignore="in_dtype",
        expect={"out_dtype": -1},
    )
row("mean", pd_op.MeanAllOp)
row("p_norm", pd_op.PNormOp, ignore="epsilon")
row("arg_max", pd_op.ArgmaxOp, "X", given("axis"))
row("arg_min", pd_op.ArgminOp, "X", given("axis"))

# Scans and sorting
row("cumsum", pd_op.CumsumOp, "X", given("axis", default=-1))
for name in ("cummax", "cummin"):
    row(name, pd_op.OPS[name], "x", output="out indices")
row(
    "top_k top_k_v2",
    pd_op.TopkOp,
    "X",
    given("k", "K", default=1),
    output="Out Indices",
    ignore="sorted",
)
row("argsort", pd_op.ArgsortOp, output="Out Indices", ignore="stable")
row("kthvalue", pd_op.KthvalueOp, output="Out Indices")
row("searchsorted", pd_op.SearchsortedOp, "SortedSequence", "Values")
row("viterbi_decode", pd_op.ViterbiDecodeOp, "Input", "Transition", "Length", output="Scores Path")

# Normalisation
row("softmax", pd_op.SoftmaxOp, ignore="data_format")
row(
    "softmax_with_cross_entropy",
    pd_op.CrossEntropyWithSoftmaxOp,
    "Logits",
    "Label",
    output="Softmax Loss",
    ignore="numeric_stable_mode",
)
row("spectral_norm", pd_op.SpectralNormOp, "Weight", "U", "V")
row("affine_channel", pd_op.AffineChannelOp, "X", "Scale", "Bias")
row(
    "batch_norm sync_batch_norm",
    pd_op.BatchNormOp,
    "X",
    "Mean",
    "Variance",
    "Scale",
    "Bias",
    output="Y",
    data_format="data_layout",
    ignore="momentum MomentumTensor use_global_stats",
    expect={"trainable_statistics": False},
)
row("layer_norm", pd_op.LayerNormOp, "X", "Scale", "Bias", output="Y")
row("group_norm", pd_op.GroupNormOp, "X", "Scale", "Bias", output="Y", data_format="data_layout")
row("instance_norm", pd_op.InstanceNormOp, "X", "Scale", "Bias", output="Y", ignore="momentum")
row("rms_norm", pd_op.RmsNormOp, "x", "scale", output="y")

# Matmuls and other linear algebra
row("matmul_v2", pd_op.MatmulOp, "X", "Y", transpose_x="trans_x", transpose_y="trans_y")
row("mul", pd_op.MatmulWithFlattenOp, "X", "Y")
row("mv", pd_op.MvOp, "X", "Vec")
row("addmm", pd_op.AddmmOp, "Input", "X", "Y", alpha="Alpha", beta="Beta")
row("bilinear_tensor_product", pd_op.BilinearOp, "X", "Y", "Weight", "Bias")
row("einsum", pd_op.EinsumOp, "Operands")
row("cross", pd_op.CrossOp, "X", "Y", axis="dim")
row("inverse", pd_op.InverseOp, "Input", output="Output")

# Attention
row("fused_softmax_mask", pd_op.FusedSoftmaxMaskOp, "X", "Mask")
row(
    "flash_attn",
    pd_op.FlashAttnOp,
    "q",
    "k",
    "v",
    "fixed_seed_offset",
    "attn_mask",
    output="out",
    ignore="return_softmax rng_name",
    expect={"dropout": 0},
)
row(
    "memory_efficient_attention",
    pd_op.MemoryEfficientAttentionOp,
    "query",
    "key",
    "value",
    "bias",
    output="output",
    ignore="max_seqlen_q max_seqlen_k",
    expect={"dropout_p": 0},
)
row(
    "multihead_matmul",
    pd_op.MultiheadMatmulOp,
    "Input",
    "W",
    "Bias",
    "BiasQK",
    renames={f"transpose_{side.lower()}": f"transpose_{side}" for side in "QKV"},
)

# Windows. The plain convolutions are among the fused ops.
row(
    "deformable_conv deformable_conv_v1",
    pd_op.DeformableConvOp,
    "Input",
    "Offset",
    "Filter",
    "Mask",
    output="Output",
    ignore="im2col_step",
)
row("unfold", pd_op.UnfoldOp, output="Y")
row("fold", pd_op.FoldOp, output="Y")
_POOLED = "ksize strides paddings unpooling_type"
row("unpool", pd_op.UnpoolOp, "X", "Indices", given("output_size"), ignore=_POOLED)
row("unpool3d", pd_op.Unpool3dOp, "X", "Indices", ignore=_POOLED)
row("pool2d", pd_op.Pool2dOp, "X", given("ksize"))
row("pool3d", pd_op.Pool3dOp, kernel_size="ksize")
for name in ("max_pool2d_with_index", "max_pool3d_with_index"):
    row(name, pd_op.OPS[name], output="Out Mask", kernel_size="ksize")

# Resampling
row("grid_sampler", pd_op.GridSampleOp, "X", "Grid", output="Output")
row(
    "affine_grid",
    pd_op.AffineGridOp,
    "Theta",
    given("output_shape", "OutputShape"),
    output="Output",
)

# Shapes
row("shape", pd_op.ShapeOp, "Input")
row("size", pd_op.NumelOp, "Input")
row("memcpy memcpy_d2h memcpy_h2d", pd_op.MemcpyOp, ignore="dst_place_type")
row("reshape reshape2", pd_op.ReshapeOp, "X", given("shape", "ShapeTensor", "Shape"))
row("flatten_contiguous_range", pd_op.FlattenOp)
row("unsqueeze unsqueeze2", pd_op.UnsqueezeOp, "X", given("axes", "AxesTensorList", "AxesTensor"))
row("expand_v2", pd_op.ExpandOp, "X", given("shape", "Shape", "expand_shapes_tensor"))
row("expand_as", pd_op.ExpandAsOp, "X", "target_tensor")
row("expand_as_v2", pd_op.ExpandAsOp, "X", "Y")

# Rearranging and padding
row("transpose transpose2", pd_op.TransposeOp, perm="axis", ignore="data_format")
row("tile", pd_op.TileOp, "X", given("repeat_times", "RepeatTimes", "repeat_times_tensor"))
row("expand", pd_op.TileOp, "X", given("expand_times", "ExpandTimes", "expand_times_tensor"))
row("reverse", pd_op.FlipOp)
row("roll", pd_op.RollOp, "X", given("shifts", "ShiftsTensor"))
row("concat", pd_op.ConcatOp, "X", given("axis", "AxisTensor", default=0))
row("stack", pd_op.StackOp, output="Y")
row("shuffle_channel", pd_op.ChannelShuffleOp, groups="group")
row("pad", pd_op.PadOp, "X", given("pad_value", default=0.0))
row("pad3d", pd_op.Pad3dOp, "X", given("paddings", "Paddings"), pad_value="value")

# Slicing and gathering
STARTS = given("starts", "StartsTensor", "StartsTensorList")
ENDS = given("ends", "EndsTensor", "EndsTensorList")
slice_tensor = row_mapper(pd_op.SliceOp, "Input", STARTS, ENDS, ignore="infer_flags")
"""`slice` takes a tensor array too, so the mappers of those register it."""
row(
    "crop_tensor",
    pd_op.CropOp,
    "X",
    given("shape", "Shape", "ShapeTensor"),
    given("offsets", "Offsets", "OffsetsTensor"),
)
row("diag_v2", pd_op.DiagOp)
row("diag_embed", pd_op.DiagEmbedOp, "Input")
row("trace", pd_op.TraceOp, "Input")
row("diagonal", pd_op.DiagonalOp, "Input")
row("unstack", pd_op.UnstackOp, output="Y")
row("gather", pd_op.GatherOp, "X", "Index", given("axis", "Axis", default=0), ignore="overwrite")
row("gather_nd", pd_op.GatherNdOp, "X", "Index")
row("index_select", pd_op.IndexSelectOp, "X", "Index", axis="dim")
row("index_sample", pd_op.IndexSampleOp, "X", "Index")
row("take_along_axis", pd_op.TakeAlongAxisOp, "Input", "Index", output="Result", axis="Axis")
row("multiplex", pd_op.MultiplexOp, "X", "Ids")
row("gather_tree", pd_op.GatherTreeOp, "Ids", "Parents")
row("where_index", pd_op.NonzeroOp, "Condition")
row("masked_select", pd_op.MaskedSelectOp, "X", "Mask", output="Y")

# Groups
row(
    "unique_consecutive",
    pd_op.UniqueConsecutiveOp,
    output="Out Index Counts",
    ignore="return_inverse return_counts",
)
row("bincount", pd_op.BincountOp, "X", "Weights", given("minlength", default=0))
row("segment_pool", pd_op.SegmentPoolOp, "X", "SegmentIds")

# Scattering
row("scatter", pd_op.ScatterOp, "X", "Ids", "Updates")
row("scatter_nd_add", pd_op.ScatterNdAddOp, "X", "Index", "Updates")
row("index_add", pd_op.IndexAddOp, "X", "Index", "AddValue")
row("index_put", pd_op.IndexPutOp, "x", "indices", "value", output="out")
row(
    "put_along_axis",
    pd_op.PutAlongAxisOp,
    "Input",
    "Index",
    "Value",
    output="Result",
    axis="Axis",
    reduce="Reduce",
    include_self="Include_self",
)


def _without_last_axis(slot: str) -> Reader:
    """The first versions of these ops take their positions as a column."""
    return lambda context, op: context.emit(
        pd_op.SqueezeOp, context.input(op, slot), context.integers([-1])
    )


_PARAMETER_SERVER = """is_sparse is_distributed remote_prefetch trainer_id slot height_sections
    epmap table_names entry entry_config table_class grad_inplace"""
row("lookup_table", pd_op.EmbeddingOp, _without_last_axis("Ids"), "W", ignore=_PARAMETER_SERVER)
row("lookup_table_v2", pd_op.EmbeddingOp, "Ids", "W", ignore=_PARAMETER_SERVER)
for old, positions in {"one_hot": _without_last_axis("X"), "one_hot_v2": "X"}.items():
    plain = {"dtype": DTYPE_CODES["float32"], "allow_out_of_range": False}
    row(old, pd_op.OneHotOp, positions, given("depth", "depth_tensor"), expect=plain)

# Creation
row("fill_any_like fill_zeros_like", pd_op.FullLikeOp, "X", given("value", default=0.0))
row("fill_any", pd_op.FillOp, "X", given("value", default=0.0))
row("empty", pd_op.EmptyOp, given("shape", "ShapeTensor", "ShapeTensorList"))
row("linspace", pd_op.LinspaceOp, "Start", "Stop", "Num")
row("logspace", pd_op.LogspaceOp, "Start", "Stop", "Num", "Base")
row("eye", pd_op.EyeOp, given("num_rows"), given("num_columns", default=-1))
row("sequence_mask", pd_op.SequenceMaskOp, "X", given("maxlen", "MaxLenTensor"), output="Y")

# Quantisation. Without `is_test`, an op with a running scale would update it.
_RUNNING: dict[str, Any] = {
    "ignore": "InAccum InState Iter moving_rate window_size qmin",
    "expect": {"is_test": True},
}
for name in ("fake_quantize_abs_max", "fake_channel_wise_quantize_abs_max"):
    row(name, pd_op.OPS[name], output="Out OutScale")
row("dequantize_abs_max", pd_op.DequantizeAbsMaxOp, "X", "Scale")
row("fake_channel_wise_dequantize_max_abs", pd_op.FakeChannelWiseDequantizeMaxAbsOp, "X", "Scales")
row("fake_dequantize_max_abs", pd_op.FakeDequantizeMaxAbsOp, "X", "Scale")
for prefix in ("fake_quantize", "fake_quantize_dequantize"):
    name = f"{prefix}_moving_average_abs_max"
    row(name, pd_op.OPS[name], "X", "InScale", **_RUNNING)
row("fake_quantize_range_abs_max", pd_op.FakeQuantizeRangeAbsMaxOp, "X", "InScale", **_RUNNING)
row("quantize_linear", pd_op.QuantizeLinearOp, "X", "Scale", "ZeroPoint", output="Y", **_RUNNING)
row(
    "dequantize_linear",
    pd_op.DequantizeLinearOp,
    "X",
    "Scale",
    "ZeroPoint",
    output="Y",
    ignore=f"{_RUNNING['ignore']} round_type",
)

# Detection boxes
row("prior_box", pd_op.PriorBoxOp, "Input", "Image", output="Boxes Variances")
row("density_prior_box", pd_op.DensityPriorBoxOp, "Input", "Image", output="Boxes Variances")
row("anchor_generator", pd_op.AnchorGeneratorOp, "Input", output="Anchors Variances")
row("box_coder", pd_op.BoxCoderOp, "PriorBox", "PriorBoxVar", "TargetBox", output="OutputBox")
row("yolo_box", pd_op.YoloBoxOp, "X", "ImgSize", output="Boxes Scores")
for name in ("roi_align", "roi_pool"):
    row(name, pd_op.OPS[name], "X", "ROIs", "RoisNum")
row(
    "generate_proposals_v2",
    pd_op.GenerateProposalsOp,
    "Scores",
    "BboxDeltas",
    "ImShape",
    "Anchors",
    "Variances",
    output="RpnRois RpnRoiProbs RpnRoisNum",
    pre_nms_top_n="pre_nms_topN",
    post_nms_top_n="post_nms_topN",
)
row("nms", pd_op.NmsOp, "Boxes", output="KeepBoxesIdxs", threshold="iou_threshold")
row("multiclass_nms", pd_op.MulticlassNmsOp, "BBoxes", "Scores")
row(
    "multiclass_nms2 multiclass_nms3",
    pd_op.MulticlassNms3Op,
    "BBoxes",
    "Scores",
    "RoisNum",
    output="Out Index NmsRoisNum",
)
row("matrix_nms", pd_op.MatrixNmsOp, "BBoxes", "Scores", output="Out Index RoisNum")
