"""Cutting an image or a signal into overlapping windows, and adding such windows up again."""

from collections.abc import Sequence

from ap_dialects import ap, pd_op
from ap_dialects.expr import Int
from ap_dialects.expr.indexing import Index, Shape, coordinates, flatten
from ap_passes.decompose.registry import decomposes
from ap_passes.decompose.rules.windows import conv_slides
from ap_passes.tracing.tensor import Tensor


def _patch_slides(
    image: Tensor, window: Sequence[int], strides: Sequence[int], dilations: Sequence[int]
) -> tuple[list[ap.Slide], Shape]:
    """The slides over an NCHW image that is padded already, and how many steps each takes."""
    return conv_slides(image.move_axis(1, -1), window, strides, dilations, [0, 0], "VALID")


@decomposes(pd_op.UnfoldOp)
def unfold(
    x: Tensor,
    *,
    kernel_sizes: Sequence[int],
    strides: Sequence[int],
    paddings: Sequence[int],
    dilations: Sequence[int],
) -> Tensor:
    """im2col. The result is [batch, channels * taps, windows]."""
    top, left, bottom, right = paddings
    x = x.pad(2, top, bottom).pad(3, left, right)
    (down, across), steps = _patch_slides(x, kernel_sizes, strides, dilations)

    def source(index: Index) -> list[Int]:
        batch, channel, tap_y, tap_x, step_y, step_x = index
        return [batch, channel, down.position(step_y, tap_y), across.position(step_x, tap_x)]

    windows = x.view(source, [*x.shape[:2], *kernel_sizes, *steps])
    return windows.merge_axes(4, 6).merge_axes(1, 4)


@decomposes(pd_op.FoldOp)
def fold(
    x: Tensor,
    *,
    output_sizes: Sequence[int],
    kernel_sizes: Sequence[int],
    strides: Sequence[int],
    paddings: Sequence[int],
    dilations: Sequence[int],
) -> Tensor:
    """col2im: the reverse of `unfold`, where windows that overlap add up."""
    top, left, bottom, right = paddings
    height, width = output_sizes
    plane = [top + height + bottom, left + width + right]
    x = x.split_axis(1, -1, *kernel_sizes)
    image = x.tracer.full(0, [*x.shape[:2], *plane], x.dtype)
    (down, across), steps = _patch_slides(image, kernel_sizes, strides, dilations)
    tap_y, tap_x, step_y, step_x = coordinates(4)
    pixel = [down.position(step_y, tap_y), across.position(step_x, tap_x)]
    offsets = x.tracer.iota(flatten(pixel, plane), [*kernel_sizes, *steps])
    sums = image.merge_axes(2, 4).scatter(offsets, x.split_axis(4, *steps), 2, "add")
    return sums.reshape(image.shape).part(2, top, height).part(3, left, width)


@decomposes(pd_op.FrameOp)
def frame(x: Tensor, *, frame_length: int, hop_length: int, axis: int) -> Tensor:
    """The result is [..., frame length, frames], or for axis 0 [frames, frame length, ...]."""
    x.tracer.at_least(x.shape[axis], frame_length)
    x.tracer.at_least(hop_length, 1)
    count = (x.shape[axis] - frame_length) // hop_length + 1
    if axis == 0:
        shape = [count, frame_length, *x.shape[1:]]
        return x.view(lambda i: [i[0] * hop_length + i[1], *i[2:]], shape)
    shape = [*x.shape[:-1], frame_length, count]
    return x.view(lambda i: [*i[:-2], i[-1] * hop_length + i[-2]], shape)


@decomposes(pd_op.OverlapAddOp)
def overlap_add(x: Tensor, *, hop_length: int, axis: int) -> Tensor:
    """The reverse of `frame`, where frames that overlap add up."""
    time_axis = 0 if axis == 0 else x.rank - 2
    frames = x if axis == 0 else x.move_axis(-1, -2)
    count, frame_length = frames.shape[time_axis : time_axis + 2]
    x.tracer.at_least(count, 1)
    duration = (count - 1) * hop_length + frame_length
    shape = [*x.shape[:time_axis], duration, *x.shape[time_axis + 2 :]]
    number, sample = coordinates(2)
    times = x.tracer.iota(number * hop_length + sample, [count, frame_length])
    return x.tracer.full(0, shape, x.dtype).scatter(times, frames, time_axis, "add")
