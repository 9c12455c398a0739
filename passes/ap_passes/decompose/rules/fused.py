"""The ops that Paddle's own optimisation passes leave in a model, taken apart again."""

from collections.abc import Callable, Sequence
from typing import Any

from ap_dialects import pd_op
from ap_dialects.errors import Unsupported
from ap_dialects.expr import product
from ap_passes.decompose.registry import decomposes
from ap_passes.decompose.rules import activations
from ap_passes.decompose.rules.arithmetic import add_n
from ap_passes.decompose.rules.convolution import conv, conv_transpose
from ap_passes.decompose.rules.elementary import tanh
from ap_passes.decompose.rules.layouts import per_channel
from ap_passes.decompose.rules.linear_algebra import matmul
from ap_passes.decompose.rules.normalisation import layer_norm
from ap_passes.decompose.rules.shapes import assign
from ap_passes.tracing.tensor import Tensor, concat

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "": assign,
    "identity": assign,
    "relu": activations.relu,
    "relu6": activations.relu6,
    "sigmoid": activations.sigmoid,
    "swish": activations.silu,
    "tanh": tanh,
}
_WEIGHT_PADDING = 4
"""How many rows and columns Paddle adds to the weights of `fc`, to avoid cache conflicts."""


def _activated(x: Tensor, name: str, alpha: float = 0) -> Tensor:
    if name == "leaky_relu":
        return activations.leaky_relu(x, negative_slope=alpha)
    if name not in _ACTIVATIONS:
        raise Unsupported(f"the activation {name}")
    return _ACTIVATIONS[name](x)


@decomposes(pd_op.FcOp, limits="The activation is relu or none.")
def fc(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None,
    *,
    in_num_col_dims: int,
    activation_type: str,
    padding_weights: bool = False,
) -> Tensor:
    if activation_type not in ("", "relu"):
        raise Unsupported(f"the activation {activation_type}")
    if padding_weights:
        rows, columns = w.shape
        w = w.part(0, 0, rows - _WEIGHT_PADDING).part(1, 0, columns - _WEIGHT_PADDING)
    y = matmul(x.merge_axes(in_num_col_dims, x.rank), w)
    if bias:
        y += bias.reshape(y.shape[-1:])
    return _activated(y, activation_type)


@decomposes(pd_op.FusedFcElementwiseLayernormOp, limits="The activation is relu or none.")
def fc_elementwise_layernorm(
    x: Tensor,
    w: Tensor,
    y: Tensor,
    bias0: Tensor | None,
    scale: Tensor | None,
    bias1: Tensor | None,
    *,
    x_num_col_dims: int,
    activation_type: str,
    **norm: Any,
) -> Tensor:
    x = fc(x, w, bias0, in_num_col_dims=x_num_col_dims, activation_type=activation_type)
    return layer_norm(x + y.reshape(x.shape), scale, bias1, **norm)


@decomposes(pd_op.SkipLayernormOp)
def skip_layernorm(x: Tensor, y: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float) -> Tensor:
    return layer_norm(x + y, scale, bias, epsilon=epsilon, begin_norm_axis=-1)


@decomposes(pd_op.FusedEmbeddingEltwiseLayernormOp)
def embedding_eltwise_layernorm(
    ids: Sequence[Tensor], tables: Sequence[Tensor], bias: Tensor, scale: Tensor, *, epsilon: float
) -> Tensor:
    rows = [
        table.take(tokens.squeeze(range(2, tokens.rank)), 0)
        for tokens, table in zip(ids, tables, strict=True)
    ]
    return layer_norm(add_n(rows), scale, bias, epsilon=epsilon, begin_norm_axis=-1)


@decomposes(pd_op.DepthwiseConv2dBiasOp)
def conv_bias(x: Tensor, filter: Tensor, bias: Tensor | None, **window: Any) -> Tensor:
    y = conv(x, filter, **window)
    return y + per_channel(bias, y, window["data_format"]) if bias else y


@decomposes(pd_op.FusedConv2dAddActOp, limits="Channels come first, and there is one output.")
def conv_add_act(
    x: Tensor,
    filter: Tensor,
    bias: Tensor | None,
    residual: Tensor | None,
    *,
    activation: str,
    fuse_alpha: float,
    **window: Any,
) -> Tensor:
    if window["data_format"] == "NHWC":
        raise Unsupported("the data format NHWC")
    y = conv_bias(x, filter, bias, **window)
    return _activated(y + residual if residual else y, activation, fuse_alpha)


@decomposes(pd_op.Conv2dTransposeBiasOp)
def conv_transpose_bias(
    x: Tensor, filter: Tensor, bias: Tensor, output_size: Tensor | None, **window: Any
) -> Tensor:
    y = conv_transpose(x, filter, output_size, **window)
    return y + per_channel(bias, y, window["data_format"])


@decomposes(pd_op.FusedGemmEpilogueOp)
def gemm_epilogue(
    x: Tensor, y: Tensor, bias: Tensor, *, trans_x: bool, trans_y: bool, activation: str
) -> Tensor:
    sums = matmul(x, y, transpose_x=trans_x, transpose_y=trans_y) + bias
    if activation == "gelu":
        return activations.gelu(sums, approximate=True)
    return sums if activation == "none" else _activated(sums, activation)


@decomposes(pd_op.FusionTransposeFlattenConcatOp)
def transpose_flatten_concat(
    xs: Sequence[Tensor], *, trans_axis: Sequence[int], flatten_axis: int, concat_axis: int
) -> Tensor:
    def as_matrix(x: Tensor) -> Tensor:
        return x.reshape([product(x.shape[:flatten_axis]), product(x.shape[flatten_axis:])])

    return concat([as_matrix(x.transpose(*trans_axis)) for x in xs], concat_axis)
