"""The legacy ops into which Paddle's optimisation passes put the ops around them."""

from functools import partial
from typing import Any

from xdsl.ir import SSAValue

from ap_dialects import pd_op
from ap_dialects.errors import Unsupported
from ap_dialects.pd_op.base import PaddleOp
from apc.frontend.context import MappingContext
from apc.frontend.legacy.rewritten import ELEMENTWISE, binary
from apc.frontend.legacy.rows import legacy, row
from apc.frontend.slots import given
from apc.frontend.source import SourceOp


def _activated(context: MappingContext, op: SourceOp, x: SSAValue) -> SSAValue:
    """oneDNN gives every activation two parameters."""
    has_relu = op.take("fuse_relu", False)
    name = op.take("fuse_activation", "") or ("relu" if has_relu else "")
    alpha, beta = op.take("fuse_alpha", 0.0), op.take("fuse_beta", 0.0)
    match name:
        case "":
            return x
        case "relu" | "leaky_relu" if alpha:
            return context.emit(pd_op.LeakyReluOp, x, negative_slope=alpha)
        case "abs" | "mish" | "relu" | "sigmoid" | "sqrt" | "tanh":
            return context.emit(pd_op.OPS[name], x)
        case "gelu" | "gelu_erf" | "gelu_tanh":
            return context.emit(pd_op.GeluOp, x, approximate=name == "gelu_tanh")
        case "clip":
            return context.emit(pd_op.HardtanhOp, x, t_min=alpha, t_max=beta)
        case "relu6" if sorted((alpha, beta)) == [0, 6]:  # the order depends on the version
            return context.emit(pd_op.Relu6Op, x)
        case "hard_sigmoid":
            return context.emit(pd_op.HardsigmoidOp, x, slope=alpha, offset=beta)
        case "hard_swish" if (round(6 * alpha, 5), beta) in ((1, 0.5), (0, 0)):
            return context.emit(pd_op.HardswishOp, x)
        case "swish" if alpha == 1:
            return context.emit(pd_op.SwishOp, x)
        case _:
            raise Unsupported(
                f"{op.label}: fuse_activation = {name!r} with {alpha} and {beta} is not supported"
            )


def _reshaped(context: MappingContext, op: SourceOp, x: SSAValue, attribute: str) -> SSAValue:
    shape = op.take(attribute, [])
    return context.emit(pd_op.ReshapeOp, x, context.integers(shape)) if shape else x


def _transposed(context: MappingContext, op: SourceOp, x: SSAValue, attribute: str) -> SSAValue:
    order = op.take(attribute, [])
    return context.emit(pd_op.TransposeOp, x, perm=order) if order else x


def _post_ops(context: MappingContext, op: SourceOp, x: SSAValue) -> SSAValue:
    """What oneDNN may apply to the result of any fused op, in that order."""
    if residual := context.optional(op, "ResidualData"):
        op.ignore("fuse_residual_connection")
        x = context.emit(pd_op.AddOp, x, residual)
    x = _activated(context, op, x)
    if (scale := op.take("fused_output_scale", 1.0)) != 1:
        x = context.emit(pd_op.ScaleOp, x, context.number(scale))
    if axes := op.take("fused_unsqueeze2_axes", []):
        x = context.emit(pd_op.UnsqueezeOp, x, context.integers(axes))
    return _reshaped(context, op, x, "fused_reshape2_shape")


def _after_convolution(context: MappingContext, op: SourceOp, x: SSAValue) -> SSAValue:
    if bias := context.optional(op, "Bias"):
        assert isinstance(x.owner, PaddleOp)
        is_channels_last = x.owner.settings["data_format"].endswith("C")
        trailing_axes = 0 if is_channels_last else context.rank(x) - 2
        bias = context.emit(pd_op.ReshapeOp, bias, context.integers([-1] + [1] * trailing_axes))
        x = context.emit(pd_op.AddOp, x, bias)
    return _post_ops(context, op, x)


_CONVOLUTION: dict[str, Any] = {"output": "Output", "then": _after_convolution}
for old, kind in {
    "conv2d fused_conv2d": pd_op.Conv2dOp,
    "conv3d fused_conv3d": pd_op.Conv3dOp,
    "depthwise_conv2d": pd_op.DepthwiseConv2dOp,
    "conv3d_transpose": pd_op.Conv3dTransposeOp,
}.items():
    row(old, kind, "Input", "Filter", **_CONVOLUTION)
for old, kind in {
    "conv2d_transpose conv2d_transpose_bias": pd_op.Conv2dTransposeOp,
    "depthwise_conv2d_transpose": pd_op.DepthwiseConv2dTransposeOp,
}.items():
    row(old, kind, "Input", "Filter", given("output_size", default=[]), **_CONVOLUTION)
row(
    "conv2d_fusion fused_conv2d_add_act",
    pd_op.FusedConv2dAddActOp,
    "Input",
    "Filter",
    "Bias",
    "ResidualData",
    output="Output",
    expect={"split_channels": []},
)
row("depthwise_conv2d_bias", pd_op.DepthwiseConv2dBiasOp, "input", "filter", "bias", output="out")
row("fc", pd_op.FcOp, "Input", "W", "Bias", then=_post_ops)
row("fused_softplus", pd_op.SoftplusOp, then=_post_ops)
row("skip_layernorm", pd_op.SkipLayernormOp, "X", "Y", "Scale", "Bias", ignore="begin_norm_axis")
row(
    "fused_fc_elementwise_layernorm",
    pd_op.FusedFcElementwiseLayernormOp,
    "X",
    "W",
    "Y",
    "Bias0",
    "Scale",
    "Bias1",
)
row(
    "fused_embedding_eltwise_layernorm",
    pd_op.FusedEmbeddingEltwiseLayernormOp,
    "Ids",
    "Embs",
    "Bias",
    "Scale",
)


def _elementwise(name: str, context: MappingContext, op: SourceOp) -> SSAValue:
    return _post_ops(context, op, binary(pd_op.OPS[ELEMENTWISE[name]], context, op))


for name in ("add", "sub", "mul", "div"):
    legacy(f"fused_elementwise_{name}")(partial(_elementwise, name))


@legacy("fused_matmul")
def matmul(context: MappingContext, op: SourceOp) -> SSAValue:
    def operand(side: str) -> SSAValue:
        x = _reshaped(context, op, context.input(op, side), f"fused_reshape_{side}")
        return _transposed(context, op, x, f"fused_transpose_{side}")

    # If it was made from the older `matmul`, it keeps that op's attributes beside its own.
    op.ignore("alpha", "transpose_X", "transpose_Y")
    flags = {f"transpose_{side}": op.take(f"trans_{side}", False) for side in "xy"}
    x = context.emit(pd_op.MatmulOp, operand("X"), operand("Y"), **flags)
    x = context.emit(pd_op.ScaleOp, x, context.number(op.take("matmul_alpha", 1.0)))
    x = _transposed(context, op, _post_ops(context, op, x), "fused_transpose_Out")
    return _reshaped(context, op, x, "fused_reshape_Out")


@legacy("fused_transpose")
def transpose(context: MappingContext, op: SourceOp) -> SSAValue:
    op.ignore("data_format")
    op.expect(scale=1, shift=0, output_data_type="")
    x = context.input(op, "X")
    if axes := op.take("fused_squeeze2_axes", []):
        x = context.emit(pd_op.SqueezeOp, x, context.integers(axes))
    return _post_ops(context, op, _transposed(context, op, x, "axis"))


@legacy("fusion_repeated_fc_relu")
def repeated_fc_relu(context: MappingContext, op: SourceOp) -> SSAValue:
    x = context.input(op, "X")
    for w, bias in zip(context.inputs(op, "W"), context.inputs(op, "Bias"), strict=True):
        x = context.emit(pd_op.FcOp, x, w, bias, activation_type="relu")
    return x
