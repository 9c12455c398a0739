"""Reductions, softmax and normalisation."""

from collections.abc import Sequence
from functools import partial

from ap_dialects import ap, pd_op
from ap_dialects.expr import product
from ap_dialects.tensors import BOOL, INT32, INT64, named_dtype
from ap_passes.decompose.registry import decomposes
from ap_passes.decompose.rules.arithmetic import rsqrt
from ap_passes.decompose.rules.layouts import channel_axis, per_channel
from ap_passes.decompose.tensor import Tensor


def _axes(x: Tensor, axis: Tensor) -> list[int]:
    """No axes means all of them."""
    return sorted({x.axis(a) for a in axis.integers() or range(x.rank)}) if x.rank else []


def reduction(combiner: ap.Combiner, x: Tensor, axis: Tensor, *, keepdim: bool) -> Tensor:
    axes = _axes(x, axis)
    if combiner in ("max", "min"):
        x.tracer.at_least(product(x.shape[a] for a in axes), 1)
    return x.reduce(combiner, axes).squeeze([] if keepdim else axes)


decomposes(pd_op.MaxOp)(partial(reduction, "max"))
decomposes(pd_op.MinOp)(partial(reduction, "min"))


@decomposes(pd_op.SumOp)
def total(x: Tensor, axis: Tensor, *, dtype: str, keepdim: bool) -> Tensor:
    wide = named_dtype(dtype) if dtype else INT64 if x.dtype in (BOOL, INT32) else x.dtype
    return reduction("add", x.cast(wide), axis, keepdim=keepdim)


@decomposes(pd_op.MeanOp)
def mean(x: Tensor, axis: Tensor, *, keepdim: bool) -> Tensor:
    axes = _axes(x, axis)
    return x.mean(axes).squeeze([] if keepdim else axes)


@decomposes(pd_op.SoftmaxOp)
def softmax(x: Tensor, *, axis: int) -> Tensor:
    axes = [axis] if x.rank else []
    powers = (x - x.reduce("max", axes)).apply(ap.ExpOp)
    return powers * (1 / powers.reduce("add", axes))


@decomposes(pd_op.LogSoftmaxOp)
def log_softmax(x: Tensor, *, axis: int) -> Tensor:
    axes = [axis] if x.rank else []
    shifted = (x - x.reduce("max", axes)).maximum(-64)  # Paddle clips here
    return shifted - shifted.apply(ap.ExpOp).reduce("add", axes).apply(ap.LogOp)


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
    grouped = x.reshape([*x.shape[:axis], groups, x.shape[axis] // groups, *x.shape[axis + 1 :]])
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
