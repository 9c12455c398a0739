"""How the window of a convolution or a pooling slides over a channels-last tensor."""

from collections.abc import Sequence
from typing import NamedTuple

from ap_dialects import ap
from ap_dialects.errors import InvalidProgram, Unsupported
from ap_dialects.expr import Expr, ceil_div, maximum
from ap_dialects.expr.indexing import Shape, exprs
from ap_passes.tracing.tensor import Tensor, Tracer


class PaddedSlide(NamedTuple):
    slide: ap.Slide
    after: Expr
    """The padding behind. The slide holds the padding in front."""


def dilated_size(slide: ap.Slide) -> int:
    """How many inputs a window stretches over."""
    return (slide.size - 1) * slide.dilation + 1


def filter_window(filter: Tensor) -> list[int]:
    """The spatial sizes of a filter in Paddle's layout, which must be static."""
    return [int(size) for size in filter.shape[2:]]


def _same_padding(tracer: Tracer, length: Expr, size: int, stride: int) -> PaddedSlide:
    """Paddle ignores the dilation here, and puts the odd element of padding behind."""
    needed = (ceil_div(length, stride) - 1) * stride + size - length
    padding = tracer.size(maximum(needed, 0))
    before = padding // 2
    return PaddedSlide(ap.Slide(size, stride, 1, before), padding - before)


def padded_slides(
    x: Tensor,
    window: Sequence[int],
    strides: Sequence[int],
    dilations: Sequence[int],
    paddings: Sequence[int],
    algorithm: str,
) -> list[PaddedSlide]:
    """One for each spatial axis. `paddings` has one amount for each axis, or two."""
    if len(paddings) == len(window):
        paddings = [amount for amount in paddings for _ in range(2)]
    if min([*window, *strides, *dilations]) < 1 or len(paddings) != 2 * len(window):
        raise InvalidProgram("the window's sizes, strides, dilations or paddings are not valid")
    if min(paddings) < 0:
        raise Unsupported("negative padding")
    result: list[PaddedSlide] = []
    axes = zip(x.shape[1:-1], window, strides, dilations, strict=True)
    for axis, (length, size, stride, dilation) in enumerate(axes):
        if algorithm == "SAME":
            result.append(_same_padding(x.tracer, length, size, stride))
        else:
            amounts = {"EXPLICIT": paddings[2 * axis : 2 * axis + 2], "VALID": (0, 0)}
            before, after = exprs(amounts[algorithm])
            result.append(PaddedSlide(ap.Slide(size, stride, dilation, before), after))
    return result


def conv_slides(
    x: Tensor,
    window: Sequence[int],
    strides: Sequence[int],
    dilations: Sequence[int],
    paddings: Sequence[int],
    algorithm: str,
) -> tuple[list[ap.Slide], Shape]:
    """A convolution's slides, and the spatial sizes of its result."""
    padded = padded_slides(x, window, strides, dilations, paddings, algorithm)
    sizes: list[Expr] = []
    for length, (slide, after) in zip(x.shape[1:-1], padded, strict=True):
        x.tracer.at_least(length, 1)
        if algorithm == "SAME":
            sizes.append(ceil_div(length, slide.stride))
        else:
            padded_length = slide.before + length + after
            x.tracer.at_least(padded_length, dilated_size(slide))
            sizes.append((padded_length - dilated_size(slide)) // slide.stride + 1)
    return [slide for slide, _ in padded], tuple(sizes)
