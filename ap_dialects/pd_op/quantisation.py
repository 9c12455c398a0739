"""Quantisation, simulated in floating point."""

from typing import Any

from ap_dialects.pd_op.base import declare

_ROUNDING: dict[str, Any] = {"bit_length": 8, "round_type": 1}
_LINEAR: dict[str, Any] = {"quant_axis": 0, "bit_length": 8, "qmax": 127, "only_observer": False}
FakeQuantizeAbsMaxOp = declare("fake_quantize_abs_max", **_ROUNDING)
FakeChannelWiseQuantizeAbsMaxOp = declare(
    "fake_channel_wise_quantize_abs_max", **_ROUNDING, quant_axis=0
)
FakeQuantizeRangeAbsMaxOp = declare("fake_quantize_range_abs_max", "x in_scale", **_ROUNDING)
FakeQuantizeMovingAverageAbsMaxOp = declare(
    "fake_quantize_moving_average_abs_max", "x in_scale", **_ROUNDING
)
FakeQuantizeDequantizeAbsMaxOp = declare("fake_quantize_dequantize_abs_max", **_ROUNDING)
FakeQuantizeDequantizeMovingAverageAbsMaxOp = declare(
    "fake_quantize_dequantize_moving_average_abs_max", "x in_scale", **_ROUNDING
)
FakeChannelWiseQuantizeDequantizeAbsMaxOp = declare(
    "fake_channel_wise_quantize_dequantize_abs_max", **_ROUNDING, quant_axis=0
)
FakeDequantizeMaxAbsOp = declare("fake_dequantize_max_abs", "x scale", max_range=127.0)
DequantizeAbsMaxOp = declare("dequantize_abs_max", "x scale", max_range=127.0)
FakeChannelWiseDequantizeMaxAbsOp = declare(
    "fake_channel_wise_dequantize_max_abs",
    "x scales*",
    quant_bits=(8,),
    quant_axis=0,
    x_num_col_dims=1,
)
QuantizeLinearOp = declare("quantize_linear", "x scale zero_point", **_LINEAR, round_type=0)
DequantizeLinearOp = declare("dequantize_linear", "x scale zero_point", **_LINEAR)
