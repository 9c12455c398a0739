"""Ops that make, move or pick elements."""

from typing import Any

from ap_dialects.pd_op.base import declare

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
_INDEXED_AXES: dict[str, Any] = {"axes": (), "decrease_axes": (), "none_axes": ()}
SliceOp = declare("slice", "x starts ends", axes=(), decrease_axis=())
StridedSliceOp = declare("strided_slice", "x starts ends strides", axes=())
CropOp = declare("crop", "x shape offsets")
DiagonalOp = declare("diagonal", offset=0, axis1=0, axis2=1)
FrameOp = declare("frame", frame_length=1, hop_length=1, axis=-1)
SplitOp = declare("split", "x sections axis", returns_list=True)
SplitWithNumOp = declare("split_with_num", "x axis", num=0, returns_list=True)
UnbindOp = declare("unbind", axis=0, returns_list=True)
UnstackOp = declare("unstack", axis=0, num=0, returns_list=True)
SetValueOp = declare("set_value", "x starts ends steps", **_INDEXED_AXES, shape=(), values=())
SetValueWithTensorOp = declare(
    "set_value_with_tensor", "x values starts ends steps", **_INDEXED_AXES
)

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
