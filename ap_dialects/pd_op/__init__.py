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
FloorDivideOp = declare("floor_divide", "x y")
MaximumOp = declare("maximum", "x y")
MinimumOp = declare("minimum", "x y")
ElementwisePowOp = declare("elementwise_pow", "x y")
AddNOp = declare("add_n", "xs*")
ScaleOp = declare("scale", "x scale", bias=0.0, bias_after_scale=True)
ClipOp = declare("clip", "x min max")
PowOp = declare("pow", y=1.0)
CastOp = declare("cast", dtype="float32")
AbsOp = declare("abs")
FloorOp = declare("floor")
CeilOp = declare("ceil")
SquareOp = declare("square")
SqrtOp = declare("sqrt")
RsqrtOp = declare("rsqrt")
ReciprocalOp = declare("reciprocal")
ExpOp = declare("exp")
LogOp = declare("log")
ErfOp = declare("erf")
SinOp = declare("sin")
CosOp = declare("cos")

# Comparison and logic
EqualOp = declare("equal", "x y")
NotEqualOp = declare("not_equal", "x y")
LessThanOp = declare("less_than", "x y")
LessEqualOp = declare("less_equal", "x y")
GreaterThanOp = declare("greater_than", "x y")
GreaterEqualOp = declare("greater_equal", "x y")
LogicalAndOp = declare("logical_and", "x y")
LogicalOrOp = declare("logical_or", "x y")
LogicalNotOp = declare("logical_not")
WhereOp = declare("where", "condition x y")

# Activations
ReluOp = declare("relu")
Relu6Op = declare("relu6")
LeakyReluOp = declare("leaky_relu", negative_slope=0.02)
PreluOp = declare("prelu", "x alpha", data_format="NCHW", mode="all")
EluOp = declare("elu", alpha=1.0)
TanhOp = declare("tanh")
SigmoidOp = declare("sigmoid")
SiluOp = declare("silu")
SwishOp = declare("swish")
HardsigmoidOp = declare("hardsigmoid", slope=0.2, offset=0.5)
HardswishOp = declare("hardswish")
HardtanhOp = declare("hardtanh", t_min=0.0, t_max=24.0)
GeluOp = declare("gelu", approximate=False)
DropoutOp = declare("dropout", "x seed? p", mode="downgrade_in_infer")

# Reductions and normalisation
SumOp = declare("sum", "x axis", dtype="", keepdim=False)
MeanOp = declare("mean", "x axis", keepdim=False)
MaxOp = declare("max", "x axis", keepdim=False)
MinOp = declare("min", "x axis", keepdim=False)
SoftmaxOp = declare("softmax", axis=-1)
LogSoftmaxOp = declare("log_softmax", axis=-1)
BatchNormOp = declare(
    "batch_norm", "x mean variance scale? bias?", epsilon=1e-5, data_format="NCHW"
)
LayerNormOp = declare("layer_norm", "x scale? bias?", epsilon=1e-5, begin_norm_axis=1)
GroupNormOp = declare("group_norm", "x scale? bias?", epsilon=1e-5, groups=-1, data_format="NCHW")
InstanceNormOp = declare("instance_norm", "x scale? bias?", epsilon=1e-5)

# Products, convolution, pooling and resizing
_WINDOW: dict[str, Any] = {
    "strides": (1, 1),
    "paddings": (0, 0),
    "padding_algorithm": "EXPLICIT",
    "data_format": "NCHW",
}
_CONV: dict[str, Any] = _WINDOW | {"dilations": (1, 1), "groups": 1}
_INTERPOLATE: dict[str, Any] = {
    "data_format": "NCHW",
    "out_h": 0,
    "out_w": 0,
    "scale": (),
    "align_corners": True,
    "align_mode": 1,
}
MatmulOp = declare("matmul", "x y", transpose_x=False, transpose_y=False)
BmmOp = declare("bmm", "x y")
Conv2dOp = declare("conv2d", "x filter", **_CONV)
DepthwiseConv2dOp = declare("depthwise_conv2d", "x filter", **_CONV)
Conv2dTransposeOp = declare("conv2d_transpose", "x filter output_size?", **_CONV, output_padding=())
Pool2dOp = declare(
    "pool2d",
    "x kernel_size",
    **_WINDOW,
    pooling_type="max",
    ceil_mode=False,
    exclusive=True,
    global_pooling=False,
    adaptive=False,
)
NearestInterpOp = declare(
    "nearest_interp", "x out_size? size_tensor? scale_tensor?", **_INTERPOLATE
)
BilinearInterpOp = declare(
    "bilinear_interp", "x out_size? size_tensor? scale_tensor?", **_INTERPOLATE
)

# Shapes and data movement
AssignOp = declare("assign")
ShapeOp = declare("shape")
Shape64Op = declare("shape64")
ReshapeOp = declare("reshape", "x shape")
FlattenOp = declare("flatten", start_axis=1, stop_axis=1)
SqueezeOp = declare("squeeze", "x axis")
UnsqueezeOp = declare("unsqueeze", "x axis")
TransposeOp = declare("transpose", perm=())
ExpandOp = declare("expand", "x shape")
TileOp = declare("tile", "x repeat_times")
FlipOp = declare("flip", axis=())
SliceOp = declare("slice", "x starts ends", axes=(), decrease_axis=())
SplitOp = declare("split", "x sections axis", returns_list=True)
SplitWithNumOp = declare("split_with_num", "x axis", num=0, returns_list=True)
ConcatOp = declare("concat", "xs* axis")
StackOp = declare("stack", "xs*", axis=0)
TriuOp = declare("triu", diagonal=0)
TrilOp = declare("tril", diagonal=0)
EmbeddingOp = declare("embedding", "x weight", padding_idx=-1)

# Creation
FullOp = declare("full", "", shape=(), value=0.0, dtype="float32")
FullIntArrayOp = declare("full_int_array", "", value=(), dtype="int64")
FullWithTensorOp = declare("full_with_tensor", "value shape", dtype="float32")
FullLikeOp = declare("full_like", "x value", dtype="")
AssignValueOp = declare("assign_value", "", shape=(), dtype="float32", values=())
ArangeOp = declare("arange", "start end step", dtype="float64")

OPS: dict[str, type[PaddleOp]] = {
    op.name.removeprefix("pd_op."): op
    for op in list(globals().values())
    if isinstance(op, type) and issubclass(op, PaddleOp) and op is not PaddleOp
}

PdOp = Dialect("pd_op", [ParameterOp, *OPS.values()])
