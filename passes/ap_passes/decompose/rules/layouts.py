"""Paddle's `data_format`. The primitives keep channels last."""

from ap_dialects.errors import InvalidProgram
from ap_passes.decompose.rules.axes import along_axis
from ap_passes.tracing.tensor import Tensor

_CHANNELS_FIRST = ("NC", "NCL", "NCW", "NCHW", "NCDHW", "AnyLayout")
_CHANNELS_LAST = ("NLC", "NWC", "NHWC", "NDHWC")


def channel_axis(x: Tensor, data_format: str) -> int:
    if data_format not in _CHANNELS_FIRST + _CHANNELS_LAST:
        raise InvalidProgram(f"the data format {data_format} is unknown")
    return x.axis(-1 if data_format in _CHANNELS_LAST else 1)


def to_channels_last(x: Tensor, data_format: str) -> Tensor:
    return x.move_axis(channel_axis(x, data_format), -1)


def from_channels_last(x: Tensor, data_format: str) -> Tensor:
    return x.move_axis(-1, channel_axis(x, data_format))


def per_channel(vector: Tensor, x: Tensor, data_format: str) -> Tensor:
    """A value for each channel of x, shaped to broadcast against it."""
    return along_axis(vector, x, channel_axis(x, data_format))
