"""Ops that reorder, repeat or join elements."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from ap_dialects import pd_op
from ap_dialects.expr import maximum
from ap_dialects.expr.indexing import coordinates
from ap_passes.decompose.registry import decomposes
from ap_passes.decompose.rules.layouts import channel_axis, from_channels_last, to_channels_last
from ap_passes.decompose.rules.shapes import with_rank
from ap_passes.tracing.tensor import Tensor, concat, stack

decomposes(pd_op.StackOp)(stack)


@decomposes(pd_op.ConcatOp)
def concatenate(xs: Sequence[Tensor], axis: Tensor) -> Tensor:
    return concat(xs, *axis.integers())


@decomposes(pd_op.TransposeOp)
def transpose(x: Tensor, *, perm: Sequence[int]) -> Tensor:
    return x.transpose(*perm)


@decomposes(pd_op.TileOp)
def tile(x: Tensor, repeat_times: Tensor) -> Tensor:
    times = repeat_times.sizes()
    x = with_rank(x, len(times))
    for axis, count in enumerate(times, x.rank - len(times)):
        size = x.shape[axis]
        if count != 1 and size != 0:
            x = x.along(axis, lambda i, size=size: i % size, size * x.tracer.size(count))
    return x


@decomposes(pd_op.RepeatInterleaveOp)
def repeat_interleave(x: Tensor, *, repeats: int, axis: int) -> Tensor:
    return x.repeat(x.axis(axis), repeats)


@decomposes(pd_op.FlipOp, pd_op.ReverseOp)
def flip(x: Tensor, axis: Tensor | Sequence[int]) -> Tensor:
    for number in set(map(x.axis, axis.integers() if isinstance(axis, Tensor) else axis)):
        x = x.flip(number)
    return x


@decomposes(pd_op.RollOp)
def roll(x: Tensor, shifts: Tensor, *, axis: Sequence[int]) -> Tensor:
    if not axis:
        return roll(x.merge_axes(0, x.rank), shifts, axis=[0]).reshape(x.shape)
    for number, shift in zip(map(x.axis, axis), shifts.sizes(), strict=True):
        size = x.shape[number]
        period = x.tracer.size(maximum(size, 1))
        x = x.along(number, lambda i, shift=shift, period=period: (i - shift) % period, size)
    return x


def triangle(side: int, x: Tensor, *, diagonal: int) -> Tensor:
    *_, row, column = coordinates(x.rank)
    return (x.tracer.iota((column - row - diagonal) * side, x.shape) >= 0).where(x, 0)


decomposes(pd_op.TriuOp)(partial(triangle, 1))
decomposes(pd_op.TrilOp)(partial(triangle, -1))


@decomposes(pd_op.PixelShuffleOp)
def pixel_shuffle(x: Tensor, *, upscale_factor: int, data_format: str) -> Tensor:
    blocks = to_channels_last(x, data_format).split_axis(3, -1, upscale_factor, upscale_factor)
    image = blocks.transpose(0, 1, 4, 2, 5, 3).merge_axes(3, 5).merge_axes(1, 3)
    return from_channels_last(image, data_format)


@decomposes(pd_op.PixelUnshuffleOp)
def pixel_unshuffle(x: Tensor, *, downscale_factor: int, data_format: str) -> Tensor:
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
    cuts = [0, *(int(np.float32(shift_ratio) * (channels * n)) for n in (1, 2)), channels]
    frames = x.split_axis(0, -1, seg_num).pad(1, 1, 1)
    parts = [
        frames.part(1, first_frame, seg_num).part(axis + 1, start, end - start)
        for first_frame, start, end in zip((0, 2, 1), cuts, cuts[1:], strict=False)
    ]
    return concat(parts, axis + 1).merge_axes(0, 2).with_shape(x.shape)
