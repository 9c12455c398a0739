"""Quantisation, simulated in floating point. A scale is the magnitude of the highest level."""

from collections.abc import Sequence

from ap_dialects import ap, pd_op
from ap_dialects.errors import Unsupported
from ap_passes.decompose.registry import decomposes
from ap_passes.decompose.rules.arithmetic import round_away
from ap_passes.decompose.rules.axes import along_axis, other_axes, ravel
from ap_passes.tracing.tensor import Tensor

_INTEGER_LEVELS = "Levels are integers, not float8. The zero point is ignored, as in Paddle."
_PER_TENSOR = -1
"""In the place of an axis: one scale serves all the channels."""
_TIES_TO_EVEN = 0
"""A `round_type`. With the other, ties go away from zero, and the levels are symmetric."""


def _highest_level(bit_length: int) -> int:
    if not 1 < bit_length <= 32:
        raise Unsupported(f"quantisation to {bit_length} bits is not supported")
    return 2 ** (bit_length - 1) - 1


def _broadcastable(scale: Tensor, x: Tensor, axis: int) -> Tensor:
    """A negative axis means one scale for all of x."""
    return scale.reshape(()) if axis < 0 else along_axis(scale, x, axis)


def _quantised(x: Tensor, scale: Tensor, *, bit_length: int, round_type: int) -> Tensor:
    """The level of each element, as a float."""
    highest = _highest_level(bit_length)
    nonzero_scale = (scale <= 1e-30).where(scale + 1e-6, scale)
    gain = 1 / nonzero_scale * highest
    if round_type == _TIES_TO_EVEN:
        return (x * gain).apply(ap.RoundOp).clamp(-highest - 1, highest)
    return round_away(x.clamp(-scale, scale) * gain)


def _round_trip(x: Tensor, scale: Tensor, *, bit_length: int, round_type: int) -> Tensor:
    """x quantised, and dequantised again."""
    levels = _quantised(x, scale, bit_length=bit_length, round_type=round_type)
    return levels * scale / _highest_level(bit_length)


def _abs_max(x: Tensor, quant_axis: int) -> Tensor:
    """For each position along an axis, or for all of x if the axis is negative."""
    return abs(x).reduce("max", other_axes(x, [quant_axis]))


@decomposes(pd_op.FakeQuantizeAbsMaxOp, pd_op.FakeChannelWiseQuantizeAbsMaxOp)
def quantize_abs_max(x: Tensor, *, quant_axis: int = _PER_TENSOR, **rounding: int) -> list[Tensor]:
    scale = _abs_max(x, quant_axis)
    return [_quantised(x, scale, **rounding), ravel(scale)]


@decomposes(
    pd_op.FakeQuantizeMovingAverageAbsMaxOp,
    pd_op.FakeQuantizeRangeAbsMaxOp,
    limits="Inference mode only.",
)
def quantize(x: Tensor, in_scale: Tensor, **rounding: int) -> Tensor:
    return _quantised(x, in_scale.reshape(()), **rounding)


@decomposes(pd_op.FakeDequantizeMaxAbsOp, pd_op.DequantizeAbsMaxOp)
def dequantize(x: Tensor, scale: Tensor, *, max_range: float) -> Tensor:
    return x.cast(scale.dtype) * scale.reshape(()) / max_range


@decomposes(pd_op.FakeChannelWiseDequantizeMaxAbsOp)
def dequantize_channels(
    x: Tensor,
    scales: Sequence[Tensor],
    *,
    quant_bits: Sequence[int],
    quant_axis: int,
    x_num_col_dims: int,
) -> Tensor:
    """With two scales, x is a layer's output. The first scale is that of the layer's weights, by
    channel, and the second that of its whole input."""
    axes = [quant_axis] if len(scales) == 1 else [x_num_col_dims, _PER_TENSOR]
    highest = 1
    for scale, bits, axis in zip(scales, quant_bits, axes, strict=True):
        x *= _broadcastable(scale, x, axis)
        highest *= _highest_level(bits)
    return x / highest


@decomposes(pd_op.FakeQuantizeDequantizeAbsMaxOp, pd_op.FakeChannelWiseQuantizeDequantizeAbsMaxOp)
def quantize_dequantize_abs_max(
    x: Tensor, *, quant_axis: int = _PER_TENSOR, **rounding: int
) -> Tensor:
    return _round_trip(x, _abs_max(x, quant_axis), **rounding)


@decomposes(pd_op.FakeQuantizeDequantizeMovingAverageAbsMaxOp, limits="Inference mode only.")
def quantize_dequantize(x: Tensor, in_scale: Tensor, **rounding: int) -> Tensor:
    return _round_trip(x, in_scale.reshape(()), **rounding)


def _check_integer_levels(bit_length: int, qmax: int) -> None:
    if qmax != _highest_level(bit_length):
        raise Unsupported(f"{bit_length} bits with the highest level {qmax} are not supported")


@decomposes(pd_op.QuantizeLinearOp, limits=_INTEGER_LEVELS)
def quantize_linear(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor,
    *,
    quant_axis: int,
    qmax: int,
    only_observer: bool,
    **rounding: int,
) -> Tensor:
    _check_integer_levels(rounding["bit_length"], qmax)
    return x if only_observer else _quantised(x, _broadcastable(scale, x, quant_axis), **rounding)


@decomposes(pd_op.DequantizeLinearOp, limits=_INTEGER_LEVELS)
def dequantize_linear(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor,
    *,
    quant_axis: int,
    bit_length: int,
    qmax: int,
    only_observer: bool,
) -> Tensor:
    _check_integer_levels(bit_length, qmax)
    return x if only_observer else x.cast(scale.dtype) * _broadcastable(scale, x, quant_axis) / qmax
