"""Convolution and transposed convolution."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from ap_dialects import ap, pd_op
from ap_dialects.expr import Expr, Int, ceil_div, expr
from ap_dialects.expr.indexing import Index, Shape
from ap_passes.decompose.registry import decomposes
from ap_passes.decompose.rules.layouts import from_channels_last, to_channels_last
from ap_passes.decompose.rules.linear_algebra import matmul
from ap_passes.decompose.rules.operands import sizes_of
from ap_passes.decompose.rules.windows import (
    conv_slides,
    dilated_size,
    filter_window,
    padded_slides,
)
from ap_passes.tracing.tensor import Tensor, concat

_FILTER_LIMITS = "The filter has a static shape, and no padding is negative."


def _convolve(
    x: Tensor, filter: Tensor, slides: list[ap.Slide], sizes: Shape, groups: int
) -> Tensor:
    """Operands are laid out as `ap.conv` has them. A pointwise convolution is a matmul."""
    x = x.with_shape([*x.shape[:-1], filter.shape[-2] * groups])
    is_pointwise = all(
        slide.size == 1 and slide.stays_inside(inputs, outputs)
        for slide, inputs, outputs in zip(slides, x.shape[1:-1], sizes, strict=True)
    )
    if groups > 1 or not is_pointwise:
        return x.tracer.emit(ap.ConvOp(x.value, filter.value, slides, sizes, groups))

    def source(index: Index) -> list[Int]:
        batch, *outputs, channel = index
        inputs = [output * slide.stride for output, slide in zip(outputs, slides, strict=True)]
        return [batch, *inputs, channel]

    strided = x.view(source, [x.shape[0], *sizes, x.shape[-1]])
    return matmul(strided, filter.reshape(filter.shape[-2:]))


@decomposes(pd_op.Conv2dOp, pd_op.Conv3dOp, pd_op.DepthwiseConv2dOp, limits=_FILTER_LIMITS)
def conv(
    x: Tensor,
    filter: Tensor,
    *,
    strides: Sequence[int],
    paddings: Sequence[int],
    padding_algorithm: str,
    dilations: Sequence[int],
    groups: int,
    data_format: str,
) -> Tensor:
    x = to_channels_last(x, data_format)
    window = filter_window(filter)
    slides, sizes = conv_slides(x, window, strides, dilations, paddings, padding_algorithm)
    filter = filter.transpose(*range(2, filter.rank), 1, 0)
    group_inputs, outputs = filter.shape[-2:]
    if group_inputs == 1 and 1 < groups < int(outputs):
        # Depthwise with a channel multiplier is plain depthwise on repeated channels.
        x = x.with_shape([*x.shape[:-1], groups]).repeat(-1, outputs // groups)
        groups = int(outputs)
    return from_channels_last(_convolve(x, filter, slides, sizes, groups), data_format)


class _PhaseRun(NamedTuple):
    """Neighbouring phases along an axis of a transposed convolution, which read the same inputs.
    An output's phase is its position modulo the stride."""

    length: int
    taps: range
    """The filter's taps that the first phase uses. Each later phase uses the taps one further."""
    slide: ap.Slide | None
    """How those taps slide over the input. None if there are no taps, so the outputs are 0."""


def _phase_runs(slide: ap.Slide) -> list[_PhaseRun]:
    """Input i reaches output `stride * i + dilation * tap`."""
    size, stride, dilation, _ = slide
    common = math.gcd(stride, dilation)
    runs: list[_PhaseRun] = []
    for phase in range(stride):
        used = [tap for tap in range(size) if tap * dilation % stride == phase]
        if used:  # the last tap meets the earliest input, so they go backwards
            taps = range(used[-1], used[0] - 1, -stride // common)
            before = expr(used[-1] * dilation // stride)
            run = _PhaseRun(1, taps, ap.Slide(len(used), 1, dilation // common, before))
        else:
            run = _PhaseRun(1, range(0), None)
        if runs and runs[-1].slide == run.slide:
            runs[-1] = runs[-1]._replace(length=runs[-1].length + 1)
        else:
            runs.append(run)
    return runs


def _convolve_phases(x: Tensor, filter: Tensor, runs: Sequence[_PhaseRun], steps: Shape) -> Tensor:
    """The outputs of one run of phases along each axis. The filter is
    [group, input, output, window...], and the result [batch, steps..., group, phases..., output].
    """
    groups, inputs, outputs = filter.shape[:3]
    rank = len(runs)
    channels = [groups, *(run.length for run in runs), outputs]
    slides = [run.slide for run in runs if run.slide]
    if len(slides) < rank:
        return x.tracer.full(0, [x.shape[0], *steps, *channels], x.dtype)

    def source(index: Index) -> list[Int]:
        channel, group, *phases, output = index[rank:]
        taps = [
            run.taps.start + tap * run.taps.step + phase
            for run, tap, phase in zip(runs, index[:rank], phases, strict=True)
        ]
        return [group, channel, output, *taps]

    phased = filter.view(source, [*(slide.size for slide in slides), inputs, *channels])
    result = _convolve(x, phased.merge_axes(rank + 1, phased.rank), slides, steps, int(groups))
    return result.split_axis(-1, *channels)


def _convolve_transposed(
    x: Tensor, filter: Tensor, slides: Sequence[ap.Slide], sizes: Shape, groups: int
) -> Tensor:
    """Output `stride * step + phase` is an ordinary convolution at `step`, with that phase's taps.
    A run of phases makes the channels of one convolution, and a view interleaves them all.
    No filter is padded with zeros, which would let a NaN out of its window."""
    rank = len(slides)
    outputs = filter.shape[1]
    grouped = filter.split_axis(0, groups, -1)
    steps = tuple(
        ceil_div(size + slide.before, slide.stride)
        for size, slide in zip(sizes, slides, strict=True)
    )

    def all_phases(chosen: Sequence[_PhaseRun]) -> Tensor:
        """The outputs of the chosen runs along the first axes, and of every run along the rest."""
        axis = len(chosen)
        if axis == rank:
            return _convolve_phases(x, grouped, chosen, steps)
        parts = [all_phases([*chosen, run]) for run in _phase_runs(slides[axis])]
        return concat(parts, rank + 2 + axis)

    def interleave(index: Index) -> list[Int]:
        batch, *positions, channel = index
        step_index: list[Expr] = []
        phase_index: list[Expr] = []
        for position, slide in zip(positions, slides, strict=True):
            step_index.append((position + slide.before) // slide.stride)
            phase_index.append((position + slide.before) % slide.stride)
        return [batch, *step_index, channel // outputs, *phase_index, channel % outputs]

    return all_phases([]).view(interleave, [x.shape[0], *sizes, outputs * groups])


@decomposes(
    pd_op.Conv2dTransposeOp,
    pd_op.Conv3dTransposeOp,
    pd_op.DepthwiseConv2dTransposeOp,
    limits=_FILTER_LIMITS,
)
def conv_transpose(
    x: Tensor,
    filter: Tensor,
    output_size: Tensor | Sequence[int] | None,
    *,
    strides: Sequence[int],
    paddings: Sequence[int],
    padding_algorithm: str,
    dilations: Sequence[int],
    groups: int,
    data_format: str,
    output_padding: Sequence[int],
) -> Tensor:
    x = to_channels_last(x, data_format)
    window = filter_window(filter)
    x = x.with_shape([*x.shape[:-1], filter.shape[0]])
    padded = padded_slides(x, window, strides, dilations, paddings, padding_algorithm)
    requested = sizes_of(output_size or ())
    sizes: list[Expr] = []
    for axis, (slide, after) in enumerate(padded):
        length = x.shape[axis + 1]
        x.tracer.at_least(length, 1)
        least = (length - 1) * slide.stride + dilated_size(slide) - slide.before - after
        extra = output_padding[axis] if output_padding else 0
        size = requested[axis] if requested else least + extra
        x.tracer.at_least(size, least)
        x.tracer.at_least(size, 1)
        sizes.append(size)
    slides = [slide for slide, _ in padded]
    result = _convolve_transposed(x, filter, slides, tuple(sizes), groups)
    return from_channels_last(result, data_format)
