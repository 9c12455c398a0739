"""Softmax and normalisation."""

import math
from collections.abc import Sequence

import numpy as np

from ap_dialects import pd_op
from ap_dialects.errors import Unsupported
from ap_dialects.expr import product
from ap_dialects.tensors import FLOAT32
from ap_passes.decompose.registry import decomposes
from ap_passes.decompose.rules.arithmetic import add_n, power
from ap_passes.decompose.rules.elementary import exp, log, rsqrt, sqrt
from ap_passes.decompose.rules.gathering import take_along_axis
from ap_passes.decompose.rules.layouts import channel_axis, per_channel
from ap_passes.tracing.tensor import Tensor

MAX_NEIGHBOURS = 99
MAX_POWER_ITERATIONS = 100


@decomposes(pd_op.SoftmaxOp)
def softmax(x: Tensor, *, axis: int) -> Tensor:
    axes = [axis] if x.rank else []
    powers = exp(_clipped_below_maximum(x, axes))
    return powers * (1 / powers.reduce("add", axes))


def _clipped_below_maximum(x: Tensor, axes: Sequence[int]) -> Tensor:
    """Paddle clips at -64. Its vector code clips a row that is all -inf too, which makes that row
    uniform and not NaN. That code takes contiguous float32 rows whose length is a multiple of 8."""
    greatest = x.reduce("max", axes)
    if axes and x.dtype == FLOAT32:
        axis = x.axis(axes[0])
        misfit = x.shape[axis] % 8 + product(x.shape[axis + 1 :]) - 1
        is_vectorised = x.tracer.iota(misfit, greatest.shape).equals(0)
        lowest = x.tracer.full(float(np.finfo(FLOAT32).min), greatest.shape, FLOAT32)
        greatest = greatest.maximum(is_vectorised.where(lowest, -math.inf))
    return (x - greatest).maximum(-64)


@decomposes(pd_op.LogSoftmaxOp)
def log_softmax(x: Tensor, *, axis: int) -> Tensor:
    axes = [axis] if x.rank else []
    shifted = (x - x.reduce("max", axes)).maximum(-64)  # Paddle clips here
    return shifted - log(exp(shifted).reduce("add", axes))


@decomposes(pd_op.CrossEntropyWithSoftmaxOp)
def cross_entropy_with_softmax(
    x: Tensor, label: Tensor, *, soft_label: bool, use_softmax: bool, ignore_index: int, axis: int
) -> list[Tensor]:
    logs = log_softmax(x, axis=axis) if use_softmax else log(x).clamp(-1e20, 1e20)
    if soft_label:
        loss = -(logs * label).reduce("add", [axis])
    else:
        is_ignored = label.equals(ignore_index)
        loss = is_ignored.where(0, -take_along_axis(logs, is_ignored.where(0, label), axis=axis))
    return [exp(logs) if use_softmax else x, loss]


def _centred(x: Tensor, axes: Sequence[int], epsilon: float) -> tuple[Tensor, Tensor]:
    """With the standard deviation."""
    centred = x - x.mean(axes)
    return centred, sqrt((centred * centred).mean(axes) + epsilon)


def standardise(x: Tensor, axes: Sequence[int], epsilon: float) -> Tensor:
    centred, deviation = _centred(x, axes, epsilon)
    return centred * (1 / deviation)


def _affine(x: Tensor, scale: Tensor | None, bias: Tensor | None, data_format: str) -> Tensor:
    x = x * per_channel(scale, x, data_format) if scale else x
    return x + per_channel(bias, x, data_format) if bias else x


@decomposes(pd_op.LayerNormOp)
def layer_norm(
    x: Tensor, scale: Tensor | None, bias: Tensor | None, *, epsilon: float, begin_norm_axis: int
) -> Tensor:
    first = x.axis(begin_norm_axis)
    centred, deviation = _centred(x, range(first, x.rank), epsilon)
    y = centred / deviation  # the other norms multiply by its reciprocal, as Paddle's do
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


@decomposes(pd_op.BatchNormOp, limits="Inference mode only.")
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
    shift = mean * gain
    if scale:
        gain *= scale
        shift *= scale
    return _affine(x, gain, bias - shift if bias else -shift, data_format)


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
    return x / sqrt((x * x).reduce("add", [axis]) + epsilon)


@decomposes(pd_op.LrnOp, limits=f"`n` is at most {MAX_NEIGHBOURS}.")
def lrn(x: Tensor, *, n: int, k: float, alpha: float, beta: float, data_format: str) -> Tensor:
    axis = channel_axis(x, data_format)
    if not 0 < n <= MAX_NEIGHBOURS:
        raise Unsupported(f"it sums {n} channels, and the limit is {MAX_NEIGHBOURS}")
    squares = (x * x).pad(axis, (n - 1) // 2, n // 2)
    nearby = add_n([squares.part(axis, tap, x.shape[axis]) for tap in range(n)])
    return x * power(nearby * alpha + k, y=-beta)


@decomposes(pd_op.SpectralNormOp, limits=f"`power_iters` is at most {MAX_POWER_ITERATIONS}.")
def spectral_norm(
    weight: Tensor, u: Tensor, v: Tensor, *, dim: int, power_iters: int, eps: float
) -> Tensor:
    if power_iters > MAX_POWER_ITERATIONS:
        raise Unsupported(f"{power_iters} iterations, and the limit is {MAX_POWER_ITERATIONS}")

    def unit(x: Tensor) -> Tensor:
        return x / (sqrt((x * x).reduce("add", [0, 1])) + eps)

    matrix = weight.move_axis(dim, 0).merge_axes(1, weight.rank)
    u, v = u.reshape([matrix.shape[0], 1]), v.reshape([1, matrix.shape[1]])
    for _ in range(power_iters):
        v = unit((matrix * u).reduce("add", [0]))
        u = unit((matrix * v).reduce("add", [1]))
    return weight / (matrix * u * v).reduce("add", [0, 1]).reshape(())
