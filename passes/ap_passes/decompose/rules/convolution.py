"""Convolution, its transpose, and the matrix of its windows."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from ap_dialects import ap, pd_op
from ap_dialects.errors import InvalidProgram, Unsupported
from ap_dialects.expr import Expr, Int, ceil_div, expr, maximum
from ap_dialects.expr.indexing import Index, Shape, exprs
from ap_passes.decompose.registry import decomposes
from ap_passes.decompose.rules.layouts import from_channels_last, to_channels_last
from ap_passes.decompose.rules.products import matmul
from ap_passes.tracing.tensor import Tensor, concat


def padded_slides(
    x: Tensor,
    window: Sequence[int],
    strides: Sequence[int],
    dilations: Sequence[int],
    paddings: Sequence[int],
    algorithm: str,
) -> list[tuple[ap.Slide, Expr]]:
    """For each spatial axis of a channels-last x, the slide and the padding behind."""
    if len(paddings) == len(window):
        paddings = [pad for pad in paddings for _ in range(2)]
    if min([*window, *strides, *dilations]) < 1 or len(paddings) != 2 * len(window):
        raise InvalidProgram("the window's sizes, strides, dilations or paddings are not valid")
    if min(paddings) < 0:
        raise Unsupported("negative padding")
    result: list[tuple[ap.Slide, Expr]] = []
    columns = zip(x.shape[1:-1], window, strides, dilations, strict=True)
    for axis, (length, size, stride, dilation) in enumerate(columns):
        pads = {"EXPLICIT": paddings[2 * axis : 2 * axis + 2], "VALID": (0, 0), "SAME": (0, 0)}
        before, after = exprs(pads[algorithm])
        if algorithm == "SAME":
            needed = (ceil_div(length, stride) - 1) * stride + size - length
            both = x.tracer.size(maximum(needed, 0))
            before, after, dilation = both // 2, both - both // 2, 1
        result.append((ap.Slide(size, stride, dilation, before), after))
    return result


def sliding(
    x: Tensor,
    window: Sequence[int],
    strides: Sequence[int],
    dilations: Sequence[int],
    paddings: Sequence[int],
    algorithm: str,
) -> tuple[list[ap.Slide], Shape]:
    """A convolution's slides over a channels-last x, and the spatial sizes of its result."""
    padded = padded_slides(x, window, strides, dilations, paddings, algorithm)
    sizes: list[Expr] = []
    for length, (slide, after) in zip(x.shape[1:-1], padded, strict=True):
        room = length + slide.before + after
        x.tracer.at_least(length, 1)
        if algorithm == "SAME":
            sizes.append(ceil_div(length, slide.stride))
        else:
            x.tracer.at_least(room, _reach(slide))
            sizes.append((room - _reach(slide)) // slide.stride + 1)
    return [slide for slide, _ in padded], tuple(sizes)


def _reach(slide: ap.Slide) -> int:
    return (slide.size - 1) * slide.dilation + 1


def convolve(
    x: Tensor, filter: Tensor, slides: list[ap.Slide], sizes: Shape, groups: int
) -> Tensor:
    """Operands are laid out as `ap.conv` has them. A pointwise convolution is a matrix product."""
    x = x.with_shape([*x.shape[:-1], filter.shape[-2] * groups])
    columns = list(zip(slides, x.shape[1:-1], sizes, strict=True))
    if groups > 1 or not all(s.size == 1 and s.stays_inside(i, o) for s, i, o in columns):
        return x.tracer.emit(ap.ConvOp(x.value, filter.value, slides, sizes, groups))
    sampled = x.view(
        lambda i: [i[0], *(c * s.stride for c, s in zip(i[1:-1], slides, strict=True)), i[-1]],
        [x.shape[0], *sizes, x.shape[-1]],
    )
    return matmul(sampled, filter.reshape(filter.shape[-2:]))


_FILTERS = "The filter has a static shape, and no padding is negative."


@decomposes(pd_op.Conv2dOp, pd_op.Conv3dOp, pd_op.DepthwiseConv2dOp, limits=_FILTERS)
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
    x, window = to_channels_last(x, data_format), [int(size) for size in filter.shape[2:]]
    slides, sizes = sliding(x, window, strides, dilations, paddings, padding_algorithm)
    filter = filter.transpose(*range(2, filter.rank), 1, 0)
    if filter.shape[-2] == 1 and 1 < groups < int(filter.shape[-1]):
        # Depthwise with a multiplier: repeat each channel.
        x = x.with_shape([*x.shape[:-1], groups]).repeat(-1, filter.shape[-1] // groups)
        groups = int(filter.shape[-1])
    result = convolve(x, filter, slides, sizes, groups)
    return from_channels_last(result, data_format)


class _Phases(NamedTuple):
    """Neighbouring phases along an axis of a transposed convolution, which read the same inputs."""

    number: int
    taps: range
    """The first phase's, in the filter. Those of the next are each one further."""
    slide: ap.Slide | None
    """Over the input, which meets the taps in their order. Phases with no taps have none."""


def _phases(slide: ap.Slide) -> list[_Phases]:
    """Input i reaches output `stride * i + dilation * tap`."""
    common = math.gcd(slide.stride, slide.dilation)
    runs: list[_Phases] = []
    for phase in range(slide.stride):
        own = [tap for tap in range(slide.size) if tap * slide.dilation % slide.stride == phase]
        taps, inputs = range(0), None
        if own:
            taps = range(own[-1], own[0] - 1, -slide.stride // common)
            before = own[-1] * slide.dilation // slide.stride
            inputs = ap.Slide(len(own), 1, slide.dilation // common, expr(before))
        if runs and runs[-1].slide == inputs:
            runs[-1] = runs[-1]._replace(number=runs[-1].number + 1)
        else:
            runs.append(_Phases(1, taps, inputs))
    return runs


def _convolve_phases(x: Tensor, filter: Tensor, phases: Sequence[_Phases], steps: Shape) -> Tensor:
    """The filter is [group, input, output, window...], and the result
    [batch, steps..., group, phases..., output]."""
    groups, inputs, outputs = filter.shape[:3]
    rank = len(phases)
    channels = [groups, *(run.number for run in phases), outputs]
    slides = [run.slide for run in phases if run.slide]
    if len(slides) < rank:
        return x.tracer.full(0, [x.shape[0], *steps, *channels], x.dtype)

    def source(i: Index) -> list[Int]:
        channel, group, *numbers, output = i[rank:]
        columns = zip(phases, i, numbers, strict=False)
        taps = [run.taps.start + tap * run.taps.step + number for run, tap, number in columns]
        return [group, channel, output, *taps]

    phased = filter.view(source, [*(slide.size for slide in slides), inputs, *channels])
    result = convolve(x, phased.merge_axes(rank + 1, phased.rank), slides, steps, int(groups))
    return result.split_axis(-1, *channels)


@decomposes(
    pd_op.Conv2dTransposeOp,
    pd_op.Conv3dTransposeOp,
    pd_op.DepthwiseConv2dTransposeOp,
    limits=_FILTERS,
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
    """Output `stride * q + phase` is an ordinary convolution at q with the taps of that phase.
    Phases with as many taps are the channels of one convolution, and a view interleaves them all.
    No filter is padded with zeros, which would let a NaN out of its window."""
    x, window = to_channels_last(x, data_format), [int(size) for size in filter.shape[2:]]
    x = x.with_shape([*x.shape[:-1], filter.shape[0]])
    padded = padded_slides(x, window, strides, dilations, paddings, padding_algorithm)
    asked = output_size.sizes() if isinstance(output_size, Tensor) else exprs(output_size or ())
    sizes: list[Expr] = []
    steps: list[Expr] = []
    for axis, (slide, after) in enumerate(padded):
        length = x.shape[axis + 1]
        x.tracer.at_least(length, 1)
        least = (length - 1) * slide.stride + _reach(slide) - slide.before - after
        size = asked[axis] if asked else least + (output_padding[axis] if output_padding else 0)
        x.tracer.at_least(size, least)
        x.tracer.at_least(size, 1)
        sizes.append(size)
        steps.append(ceil_div(size + slide.before, slide.stride))

    rank, outputs = len(window), filter.shape[1]
    grouped = filter.split_axis(0, groups, -1)

    def joined(chosen: Sequence[_Phases]) -> Tensor:
        """Of these phases along the first axes, and all along the others."""
        if len(chosen) == rank:
            return _convolve_phases(x, grouped, chosen, tuple(steps))
        parts = [joined([*chosen, phases]) for phases in _phases(padded[len(chosen)][0])]
        return concat(parts, rank + 2 + len(chosen))

    def interleave(i: Index) -> list[Int]:
        places = [(c + s.before, s.stride) for c, (s, _) in zip(i[1:-1], padded, strict=True)]
        phases = [place % stride for place, stride in places]
        quotients = [place // stride for place, stride in places]
        return [i[0], *quotients, i[-1] // outputs, *phases, i[-1] % outputs]

    result = joined([]).view(interleave, [x.shape[0], *sizes, outputs * groups])
    return from_channels_last(result, data_format)


@decomposes(pd_op.UnfoldOp)
def unfold(
    x: Tensor,
    *,
    kernel_sizes: Sequence[int],
    strides: Sequence[int],
    paddings: Sequence[int],
    dilations: Sequence[int],
) -> Tensor:
    top, left, bottom, right = paddings
    x = x.pad(2, top, bottom).pad(3, left, right)
    (down, across), sizes = sliding(
        x.move_axis(1, -1), kernel_sizes, strides, dilations, [0, 0], "VALID"
    )
    windows = x.view(
        lambda i: [i[0], i[1], down.position(i[4], i[2]), across.position(i[5], i[3])],
        [*x.shape[:2], *kernel_sizes, *sizes],
    )
    return windows.merge_axes(4, 6).merge_axes(1, 4)
