"""Ops that reorder, repeat or join elements."""

from collections.abc import Sequence

import numpy as np

from ap_dialects import pd_op
from ap_dialects.expr import Expr, Int, maximum
from ap_passes.decompose.registry import decomposes
from ap_passes.decompose.rules.axes import ravel, with_rank
from ap_passes.decompose.rules.layouts import channel_axis, from_channels_last, to_channels_last
from ap_passes.decompose.rules.operands import integers_of
from ap_passes.tracing.tensor import Tensor, concat, stack

decomposes(pd_op.StackOp)(stack)


@decomposes(pd_op.ConcatOp)
def concatenate(xs: Sequence[Tensor], axis: Tensor) -> Tensor:
    return concat(xs, *axis.integers())


@decomposes(pd_op.TransposeOp)
def transpose(x: Tensor, *, perm: Sequence[int]) -> Tensor:
    return x.transpose(*perm)


def _cycled(x: Tensor, axis: int, size: Expr, period: Expr, shift: Int = 0) -> Tensor:
    """Element i along an axis is element (i - shift) % period of x."""
    return x.along(axis, lambda i: (i - shift) % period, size)


@decomposes(pd_op.TileOp)
def tile(x: Tensor, repeat_times: Tensor) -> Tensor:
    """The counts belong to the last axes."""
    counts = repeat_times.sizes()
    x = with_rank(x, len(counts))
    for axis, count in enumerate(counts, start=x.rank - len(counts)):
        size = x.shape[axis]
        if count != 1 and size != 0:
            x = _cycled(x, axis, size * x.tracer.size(count), period=size)
    return x


@decomposes(pd_op.RepeatInterleaveOp)
def repeat_interleave(x: Tensor, *, repeats: int, axis: int) -> Tensor:
    return x.repeat(x.axis(axis), repeats)


@decomposes(pd_op.FlipOp, pd_op.ReverseOp)
def flip(x: Tensor, axis: Tensor | Sequence[int]) -> Tensor:
    for flipped_axis in set(map(x.axis, integers_of(axis))):
        x = x.flip(flipped_axis)
    return x


@decomposes(pd_op.RollOp)
def roll(x: Tensor, shifts: Tensor, *, axis: Sequence[int]) -> Tensor:
    """No axes means that x rolls as one vector."""
    if not axis:
        return roll(ravel(x), shifts, axis=[0]).reshape(x.shape)
    for rolled_axis, shift in zip(map(x.axis, axis), shifts.sizes(), strict=True):
        size = x.shape[rolled_axis]
        x = _cycled(x, rolled_axis, size, period=x.tracer.size(maximum(size, 1)), shift=shift)
    return x


@decomposes(pd_op.PixelShuffleOp)
def pixel_shuffle(x: Tensor, *, upscale_factor: int, data_format: str) -> Tensor:
    """Depth to space. The blocks are [batch, y, x, channel, y in block, x in block]."""
    blocks = to_channels_last(x, data_format).split_axis(3, -1, upscale_factor, upscale_factor)
    image = blocks.transpose(0, 1, 4, 2, 5, 3).merge_axes(3, 5).merge_axes(1, 3)
    return from_channels_last(image, data_format)


@decomposes(pd_op.PixelUnshuffleOp)
def pixel_unshuffle(x: Tensor, *, downscale_factor: int, data_format: str) -> Tensor:
    """Space to depth. The blocks are [batch, y, y in block, x, x in block, channel]."""
    image = to_channels_last(x, data_format)
    blocks = image.split_axis(2, -1, downscale_factor).split_axis(1, -1, downscale_factor)
    return from_channels_last(blocks.transpose(0, 1, 3, 5, 2, 4).merge_axes(3, 6), data_format)


@decomposes(pd_op.ChannelShuffleOp)
def channel_shuffle(x: Tensor, *, groups: int, data_format: str) -> Tensor:
    axis = channel_axis(x, data_format)
    return x.split_axis(axis, groups, -1).move_axis(axis, axis + 1).reshape(x.shape)


@decomposes(pd_op.ShuffleChannelOp)
def shuffle_channel(x: Tensor, *, group: int) -> Tensor:
    return channel_shuffle(x, groups=group, data_format="NCHW")


@decomposes(pd_op.TemporalShiftOp, limits="The number of channels is static.")
def temporal_shift(x: Tensor, *, seg_num: int, shift_ratio: float, data_format: str) -> Tensor:
    """One share of the channels comes from the frame before, and one from the frame after."""
    axis = channel_axis(x, data_format)
    channels = int(x.shape[axis])
    one_share = int(np.float32(shift_ratio) * channels)
    two_shares = int(np.float32(shift_ratio) * (channels * 2))
    frames = x.split_axis(0, -1, seg_num).pad(1, 1, 1)

    def shifted(start: int, end: int, delay: int) -> Tensor:
        return frames.part(1, 1 - delay, seg_num).part(axis + 1, start, end - start)

    parts = [
        shifted(0, one_share, delay=1),
        shifted(one_share, two_shares, delay=-1),
        shifted(two_shares, channels, delay=0),
    ]
    return concat(parts, axis + 1).merge_axes(0, 2).with_shape(x.shape)
