"""Quantisation, simulated in floating point. A scale is the magnitude of the highest level."""

from collections.abc import Sequence

from ap_dialects import ap, pd_op
from ap_dialects.errors import Unsupported
from ap_passes.decompose.registry import decomposes
from ap_passes.decompose.rules.arithmetic import round_away
from ap_passes.tracing.tensor import Tensor

_INTEGER_LEVELS = "Levels are integers, not float8. The zero point is ignored, as in Paddle."


def _highest(bit_length: int) -> int:
    if not 1 < bit_length <= 32:
        raise Unsupported(f"quantisation to {bit_length} bits is not supported")
    return 2 ** (bit_length - 1) - 1


def _along(scale: Tensor, x: Tensor, axis: int) -> Tensor:
    """A negative axis means one scale for all of x."""
    return scale.reshape(() if axis < 0 else [x.shape[axis], *[1] * (x.rank - 1 - axis)])


def _levels(x: Tensor, scale: Tensor, *, bit_length: int, round_type: int) -> Tensor:
    top = _highest(bit_length)
    gain = 1 / (scale <= 1e-30).where(scale + 1e-6, scale) * top
    if round_type == 0:
        return (x * gain).apply(ap.RoundOp).clamp(-top - 1, top)
    return round_away(x.clamp(-scale, scale) * gain)


def _snapped(x: Tensor, scale: Tensor, *, bit_length: int, round_type: int) -> Tensor:
    levels = _levels(x, scale, bit_length=bit_length, round_type=round_type)
    return levels * scale / _highest(bit_length)


def _abs_max(x: Tensor, kept: int = -1) -> Tensor:
    return abs(x).reduce("max", [axis for axis in range(x.rank) if axis != kept])


@decomposes(pd_op.FakeQuantizeAbsMaxOp, pd_op.FakeChannelWiseQuantizeAbsMaxOp)
def quantize_abs_max(x: Tensor, *, quant_axis: int = -1, **levels: int) -> list[Tensor]:
    scale = _abs_max(x, quant_axis)
    return [_levels(x, scale, **levels), scale.merge_axes(0, x.rank)]


@decomposes(
    pd_op.FakeQuantizeMovingAverageAbsMaxOp,
    pd_op.FakeQuantizeRangeAbsMaxOp,
    limits="Inference mode only.",
)
def quantize(x: Tensor, in_scale: Tensor, **levels: int) -> Tensor:
    return _levels(x, in_scale.reshape(()), **levels)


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
    """With a second scale, x is a product: of weights with the first, and inputs with that."""
    axes = [quant_axis] if len(scales) == 1 else [x_num_col_dims, -1]
    highest = 1
    for scale, bits, axis in zip(scales, quant_bits, axes, strict=True):
        x *= _along(scale, x, axis)
        highest *= _highest(bits)
    return x / highest


@decomposes(pd_op.FakeQuantizeDequantizeAbsMaxOp, pd_op.FakeChannelWiseQuantizeDequantizeAbsMaxOp)
def quantize_dequantize_abs_max(x: Tensor, *, quant_axis: int = -1, **levels: int) -> Tensor:
    return _snapped(x, _abs_max(x, quant_axis), **levels)


@decomposes(pd_op.FakeQuantizeDequantizeMovingAverageAbsMaxOp, limits="Inference mode only.")
def quantize_dequantize(x: Tensor, in_scale: Tensor, **levels: int) -> Tensor:
    return _snapped(x, in_scale.reshape(()), **levels)


def _check_integer_levels(bit_length: int, qmax: int) -> None:
    if qmax != _highest(bit_length):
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
    **levels: int,
) -> Tensor:
    _check_integer_levels(levels["bit_length"], qmax)
    return x if only_observer else _levels(x, _along(scale, x, quant_axis), **levels)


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
    return x if only_observer else x.cast(scale.dtype) * _along(scale, x, quant_axis) / qmax
