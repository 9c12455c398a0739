"""Softmax and normalisation."""

from collections.abc import Sequence

from ap_dialects import pd_op
from ap_dialects.errors import Unsupported
from ap_passes.decompose.registry import decomposes
from ap_passes.decompose.rules.arithmetic import add_n, power
from ap_passes.decompose.rules.elementary import exp, log, rsqrt
from ap_passes.decompose.rules.layouts import channel_axis, per_channel
from ap_passes.decompose.tensor import Tensor

MAX_NEIGHBOURS = 99


@decomposes(pd_op.SoftmaxOp)
def softmax(x: Tensor, *, axis: int) -> Tensor:
    axes = [axis] if x.rank else []
    powers = exp(x - x.reduce("max", axes))
    return powers * (1 / powers.reduce("add", axes))


@decomposes(pd_op.LogSoftmaxOp)
def log_softmax(x: Tensor, *, axis: int) -> Tensor:
    axes = [axis] if x.rank else []
    shifted = (x - x.reduce("max", axes)).maximum(-64)  # Paddle clips here
    return shifted - log(exp(shifted).reduce("add", axes))


def standardise(x: Tensor, axes: Sequence[int], epsilon: float) -> Tensor:
    centred = x - x.mean(axes)
    return centred * rsqrt((centred * centred).mean(axes) + epsilon)


def _affine(x: Tensor, scale: Tensor | None, bias: Tensor | None, data_format: str) -> Tensor:
    x = x * per_channel(scale, x, data_format) if scale else x
    return x + per_channel(bias, x, data_format) if bias else x


@decomposes(pd_op.LayerNormOp)
def layer_norm(
    x: Tensor, scale: Tensor | None, bias: Tensor | None, *, epsilon: float, begin_norm_axis: int
) -> Tensor:
    first = x.axis(begin_norm_axis)
    y = standardise(x, range(first, x.rank), epsilon)
    y = y * scale.reshape(x.shape[first:]) if scale else y
    return y + bias.reshape(x.shape[first:]) if bias else y


@decomposes(pd_op.GroupNormOp)
def group_norm(
    x: Tensor,
    scale: Tensor | None,
    bias: Tensor | None,
    *,
    epsilon: float,
    groups: int,
    data_format: str,
) -> Tensor:
    axis = channel_axis(x, data_format)
    grouped = x.split_axis(axis, groups, -1)
    axes = [other for other in range(1, grouped.rank) if other != axis]
    return _affine(standardise(grouped, axes, epsilon).reshape(x.shape), scale, bias, data_format)


@decomposes(pd_op.InstanceNormOp)
def instance_norm(
    x: Tensor, scale: Tensor | None, bias: Tensor | None, *, epsilon: float
) -> Tensor:
    return _affine(standardise(x, range(2, x.rank), epsilon), scale, bias, "NCHW")


@decomposes(pd_op.BatchNormOp)
def batch_norm(
    x: Tensor,
    mean: Tensor,
    variance: Tensor,
    scale: Tensor | None,
    bias: Tensor | None,
    *,
    epsilon: float,
    data_format: str,
) -> Tensor:
    gain = rsqrt(variance + epsilon)
    gain = gain * scale if scale else gain
    return _affine(x, gain, bias - mean * gain if bias else -mean * gain, data_format)


@decomposes(pd_op.AffineChannelOp)
def affine_channel(x: Tensor, scale: Tensor, bias: Tensor, *, data_layout: str) -> Tensor:
    return _affine(x, scale, bias, "NCHW" if data_layout == "NCHW" else "NHWC")


@decomposes(pd_op.RmsNormOp)
def rms_norm(
    x: Tensor, scale: Tensor | None, *, normalized_shape: Sequence[int], epsilon: float
) -> Tensor:
    first = x.axis(-max(len(normalized_shape), 1))
    y = x * rsqrt((x * x).mean(range(first, x.rank)) + epsilon)
    return y * scale.reshape(x.shape[first:]) if scale else y


@decomposes(pd_op.NormOp)
def l2_normalise(x: Tensor, *, axis: int, epsilon: float) -> Tensor:
    return x * rsqrt((x * x).reduce("add", [axis]) + epsilon)


@decomposes(pd_op.LrnOp)
def lrn(x: Tensor, *, n: int, k: float, alpha: float, beta: float, data_format: str) -> Tensor:
    axis = channel_axis(x, data_format)
    if not 0 < n <= MAX_NEIGHBOURS:
        raise Unsupported(f"it sums {n} channels, and the limit is {MAX_NEIGHBOURS}")
    squares = (x * x).pad(axis, (n - 1) // 2, n // 2)
    nearby = add_n([squares.part(axis, tap, x.shape[axis]) for tap in range(n)])
    return x * power(nearby * alpha + k, y=-beta)
