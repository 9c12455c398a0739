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
from ap_passes.decompose.rules.axes import other_axes
from ap_passes.decompose.rules.elementary import exp, log, rsqrt, sqrt
from ap_passes.decompose.rules.gathering import take_along_axis
from ap_passes.decompose.rules.layouts import channel_axis, per_channel
from ap_passes.tracing.tensor import Tensor

MAX_NEIGHBOURS = 99
MAX_POWER_ITERATIONS = 100

_SOFTMAX_CLIP = -64
"""Paddle clips the shifted inputs of a softmax here, so that no result is 0."""
_PADDLE_LANES = 8
"""How many float32 numbers Paddle's vectorised softmax takes at a time."""
_LOG_LIMIT = 1e20
"""What Paddle's cross entropy puts in the place of an infinite logarithm."""


def _softmax_shift(x: Tensor, axes: Sequence[int]) -> Tensor:
    """The maximum. Paddle's vectorised code makes a row that is all -inf uniform and not NaN, so
    there the shift is finite. That code takes contiguous float32 rows of whole vectors."""
    greatest = x.reduce("max", axes)
    if not axes or x.dtype != FLOAT32:
        return greatest
    axis = x.axis(axes[0])
    leftover = x.shape[axis] % _PADDLE_LANES
    gap = product(x.shape[axis + 1 :]) - 1  # between neighbours in a row
    is_vectorised = x.tracer.iota(leftover + gap, greatest.shape).equals(0)
    lowest = x.tracer.full(float(np.finfo(FLOAT32).min), greatest.shape, FLOAT32)
    return greatest.maximum(is_vectorised.where(lowest, -math.inf))


@decomposes(pd_op.SoftmaxOp)
def softmax(x: Tensor, *, axis: int) -> Tensor:
    axes = [axis] if x.rank else []
    exponentials = exp((x - _softmax_shift(x, axes)).maximum(_SOFTMAX_CLIP))
    return exponentials * (1 / exponentials.reduce("add", axes))


@decomposes(pd_op.LogSoftmaxOp)
def log_softmax(x: Tensor, *, axis: int) -> Tensor:
    axes = [axis] if x.rank else []
    shifted = (x - x.reduce("max", axes)).maximum(_SOFTMAX_CLIP)
    return shifted - log(exp(shifted).reduce("add", axes))


@decomposes(pd_op.CrossEntropyWithSoftmaxOp)
def cross_entropy_with_softmax(
    x: Tensor, label: Tensor, *, soft_label: bool, use_softmax: bool, ignore_index: int, axis: int
) -> list[Tensor]:
    logs = log_softmax(x, axis=axis) if use_softmax else log(x).clamp(-_LOG_LIMIT, _LOG_LIMIT)
    if soft_label:
        loss = -(logs * label).reduce("add", [axis])
    else:
        is_ignored = label.equals(ignore_index)
        labelled = take_along_axis(logs, is_ignored.where(0, label), axis=axis)
        loss = is_ignored.where(0, -labelled)
    return [exp(logs) if use_softmax else x, loss]


def _centred_and_deviation(x: Tensor, axes: Sequence[int], epsilon: float) -> tuple[Tensor, Tensor]:
    """x less its mean, and its standard deviation."""
    centred = x - x.mean(axes)
    return centred, sqrt((centred * centred).mean(axes) + epsilon)


def _standardised(x: Tensor, axes: Sequence[int], epsilon: float) -> Tensor:
    centred, deviation = _centred_and_deviation(x, axes, epsilon)
    return centred * (1 / deviation)


def _affine(x: Tensor, scale: Tensor | None, bias: Tensor | None, data_format: str) -> Tensor:
    if scale:
        x *= per_channel(scale, x, data_format)
    if bias:
        x += per_channel(bias, x, data_format)
    return x


@decomposes(pd_op.LayerNormOp)
def layer_norm(
    x: Tensor, scale: Tensor | None, bias: Tensor | None, *, epsilon: float, begin_norm_axis: int
) -> Tensor:
    first = x.axis(begin_norm_axis)
    centred, deviation = _centred_and_deviation(x, range(first, x.rank), epsilon)
    y = centred / deviation  # the other norms multiply by its reciprocal, as Paddle's do
    if scale:
        y *= scale.reshape(x.shape[first:])
    if bias:
        y += bias.reshape(x.shape[first:])
    return y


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
    y = _standardised(grouped, other_axes(grouped, [0, axis]), epsilon)
    return _affine(y.reshape(x.shape), scale, bias, data_format)


@decomposes(pd_op.InstanceNormOp)
def instance_norm(
    x: Tensor, scale: Tensor | None, bias: Tensor | None, *, epsilon: float
) -> Tensor:
    return _affine(_standardised(x, range(2, x.rank), epsilon), scale, bias, "NCHW")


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
    """Unlike other ops, it takes "AnyLayout" for channels last."""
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
    """Local response normalisation, by the squares of the n nearest channels."""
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
    """The weight over its greatest singular value, which power iteration estimates from u and v."""
    if power_iters > MAX_POWER_ITERATIONS:
        raise Unsupported(f"{power_iters} iterations, and the limit is {MAX_POWER_ITERATIONS}")

    def unit(x: Tensor) -> Tensor:
        return x / (sqrt((x * x).reduce("add", [0, 1])) + eps)

    matrix = weight.move_axis(dim, 0).merge_axes(1, weight.rank)
    rows, columns = matrix.shape
    u = u.reshape([rows, 1])
    v = v.reshape([1, columns])
    for _ in range(power_iters):
        v = unit((matrix * u).reduce("add", [0]))
        u = unit((matrix * v).reduce("add", [1]))
    return weight / (matrix * u * v).reduce("add", [0, 1]).reshape(())
