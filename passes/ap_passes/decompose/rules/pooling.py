"""Max, average and power-mean pooling."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ap_dialects import ap, pd_op
from ap_dialects.errors import Unsupported
from ap_dialects.expr import Expr, ceil_div, expr, maximum, minimum, product
from ap_dialects.expr.indexing import Shape, coordinates, exprs, flatten
from ap_dialects.tensors import INT32
from ap_passes.decompose.registry import decomposes
from ap_passes.decompose.rules.arithmetic import power
from ap_passes.decompose.rules.layouts import from_channels_last, to_channels_last
from ap_passes.decompose.rules.operands import check_choice, sizes_of
from ap_passes.decompose.rules.reductions import first_extreme
from ap_passes.decompose.rules.windows import PaddedSlide, padded_slides
from ap_passes.tracing.tensor import Tensor

_COMBINERS: dict[str, ap.Combiner] = {"max": "max", "avg": "add", "sum": "add"}
_LOWEST = float(np.finfo(np.float32).min)
"""Paddle starts each maximum from here, whatever the type, so none is minus infinity."""


@dataclass(frozen=True)
class _Span:
    """The windows along one axis. Their bounds are expressions in the result's coordinate."""

    outputs: Expr
    start: Expr
    end: Expr
    max_width: Expr

    @property
    def width(self) -> Expr:
        return self.end - self.start


@dataclass(frozen=True)
class _Windows:
    """Windows of varying width over a channels-last x, as [batch, outputs..., taps..., channels].
    A window that is narrower than the widest repeats its last element."""

    x: Tensor
    spans: Sequence[_Span]

    @property
    def shape(self) -> Shape:
        outputs = [span.outputs for span in self.spans]
        taps = [span.max_width for span in self.spans]
        return (self.x.shape[0], *outputs, *taps, self.x.shape[-1])

    @property
    def tap_axes(self) -> range:
        rank = len(self.spans)
        return range(1 + rank, 1 + 2 * rank)

    def _spans_and_taps(self) -> list[tuple[_Span, Expr]]:
        index = coordinates(len(self.shape))
        return [(span, index[axis]) for span, axis in zip(self.spans, self.tap_axes, strict=True)]

    def _pixel(self) -> list[Expr]:
        """The spatial coordinates in x of each element."""
        pairs = self._spans_and_taps()
        return [maximum(minimum(span.start + tap, span.end - 1), 0) for span, tap in pairs]

    def _elements(self) -> Tensor:
        return self.x.view(lambda i: [i[0], *self._pixel(), i[-1]], self.shape)

    def _reduce(self, elements: Tensor, combiner: ap.Combiner) -> Tensor:
        return elements.reduce(combiner, self.tap_axes).squeeze(self.tap_axes)

    def max(self) -> Tensor:
        return self._reduce(self._elements(), "max").maximum(_LOWEST)

    def mean(self) -> Tensor:
        tracer = self.x.tracer
        taps_left = minimum(*(span.width - tap for span, tap in self._spans_and_taps()))
        is_inside = tracer.iota(taps_left, self.shape) > 0
        sums = self._reduce(is_inside.where(self._elements(), 0), "add")
        counts = tracer.iota(product(span.width for span in self.spans), sums.shape)
        return sums / counts.cast(sums.dtype)

    def argmax(self) -> Tensor:
        """As an offset in the spatial axes of x."""
        offsets = self.x.tracer.iota(flatten(self._pixel(), self.x.shape[1:-1]), self.shape)
        return first_extreme("max", self._elements(), offsets, self.tap_axes).squeeze(self.tap_axes)


def _adaptive_spans(x: Tensor, sizes: Shape) -> list[_Span]:
    """Window i spans floor(i * length / size) to ceil((i + 1) * length / size)."""
    spans: list[_Span] = []
    for i, length, size in zip(coordinates(x.rank)[1:-1], x.shape[1:-1], sizes, strict=True):
        x.tracer.at_least(length, 1)
        x.tracer.at_least(size, 1)
        start = i * length // size
        end = ceil_div((i + 1) * length, size)
        max_width = length // size if length % size == 0 else ceil_div(length, size) + 1
        spans.append(_Span(size, start, end, max_width))
    return spans


def _window_start(x: Tensor, axis: int, slide: ap.Slide) -> Expr:
    """It is negative in the padding."""
    return slide.position(coordinates(x.rank)[axis], 0)


def _sliding_spans(x: Tensor, padded: Sequence[PaddedSlide], ceil_mode: bool) -> list[_Span]:
    spans: list[_Span] = []
    for axis, (slide, after) in enumerate(padded, start=1):
        length = x.shape[axis]
        travel = slide.before + length + after - slide.size
        if ceil_mode:
            travel += slide.stride - 1
        # Paddle's division truncates toward zero, so a window a little too large still fits once.
        x.tracer.at_least(travel + slide.stride, 1)
        outputs = x.tracer.size(maximum(travel, 0) // slide.stride + 1)
        start = _window_start(x, axis, slide)
        end = minimum(start + slide.size, length)
        spans.append(_Span(outputs, maximum(start, 0), end, expr(slide.size)))
    return spans


def _pool_slides(
    x: Tensor,
    window: Sequence[int],
    strides: Sequence[int],
    paddings: Sequence[int],
    algorithm: str,
) -> list[PaddedSlide]:
    dilations = [1] * len(window)
    return padded_slides(x, window, strides, dilations, paddings, algorithm)


def _width_with_padding(x: Tensor, axis: int, slide: ap.Slide) -> Expr:
    """Paddle counts as much padding behind as there is in front."""
    return minimum(slide.size, x.shape[axis] + slide.before - _window_start(x, axis, slide))


def _global_pool(x: Tensor, pooling_type: str) -> Tensor:
    axes = range(1, x.rank - 1)
    return x.mean(axes) if pooling_type == "avg" else x.reduce(_COMBINERS[pooling_type], axes)


def _sliding_pool(
    x: Tensor, padded: Sequence[PaddedSlide], pooling_type: str, ceil_mode: bool, exclusive: bool
) -> Tensor:
    """An `exclusive` average does not count the padding."""
    slides = [slide for slide, _ in padded]
    spans = _sliding_spans(x, padded, ceil_mode)
    sizes = tuple(span.outputs for span in spans)
    result = x.tracer.emit(ap.WindowOp(x.value, _COMBINERS[pooling_type], slides, sizes))
    if pooling_type != "avg":
        return result
    if exclusive:
        widths = [span.width for span in spans]
    else:
        widths = [_width_with_padding(x, axis, slide) for axis, slide in enumerate(slides, start=1)]
    return result / x.tracer.iota(product(widths), result.shape).cast(x.dtype)


@decomposes(
    pd_op.Pool2dOp,
    pd_op.Pool3dOp,
    limits="No `adaptive` maxima, which Paddle gets right only in `max_pool2d_with_index`. "
    "A window with NaN has the maximum NaN, where Paddle has that of the elements after it.",
)
def pool(
    x: Tensor,
    kernel_size: Tensor | Sequence[int],
    *,
    strides: Sequence[int],
    paddings: Sequence[int],
    padding_algorithm: str = "EXPLICIT",
    data_format: str,
    pooling_type: str,
    ceil_mode: bool,
    exclusive: bool = True,
    global_pooling: bool,
    adaptive: bool = False,
) -> Tensor:
    """With `adaptive`, `kernel_size` gives the sizes of the result."""
    check_choice("pooling_type", pooling_type, _COMBINERS)
    x = to_channels_last(x, data_format)
    lengths = x.shape[1:-1]
    kernel = sizes_of(kernel_size)
    if adaptive and pooling_type == "max" and not global_pooling:
        raise Unsupported("Paddle computes adaptive maxima properly only in max_pool2d_with_index")
    for length in lengths:
        x.tracer.at_least(length, 1)
    if adaptive:
        has_one_window = set(kernel) == {expr(1)}
    else:
        has_one_window = kernel == lengths and padding_algorithm != "SAME" and not any(paddings)

    if global_pooling or has_one_window:
        result = _global_pool(x, pooling_type)
    elif adaptive:
        result = _Windows(x, _adaptive_spans(x, kernel)).mean()
    else:
        window = [int(size) for size in kernel]
        padded = _pool_slides(x, window, strides, paddings, padding_algorithm)
        result = _sliding_pool(x, padded, pooling_type, ceil_mode, exclusive)
    if pooling_type == "max":
        result = result.maximum(_LOWEST)
    return from_channels_last(result, data_format)


@decomposes(pd_op.LpPool2dOp, limits="It is not `adaptive`.")
def lp_pool(
    x: Tensor, kernel_size: Tensor, *, norm_type: float, adaptive: bool, **window: Any
) -> Tensor:
    if adaptive:
        raise Unsupported("an adaptive power mean")
    sums = pool(power(x, y=norm_type), kernel_size, pooling_type="sum", **window)
    return power(sums, y=1 / norm_type)


@decomposes(pd_op.MaxPool2dWithIndexOp, pd_op.MaxPool3dWithIndexOp)
def max_pool_with_index(
    x: Tensor,
    *,
    kernel_size: Sequence[int],
    strides: Sequence[int],
    paddings: Sequence[int],
    ceil_mode: bool,
    global_pooling: bool,
    adaptive: bool,
) -> list[Tensor]:
    """NaN is ignored. A window with nothing above the lowest number has the position -1."""
    x = x.move_axis(1, -1)
    x = x.is_nan().where(_LOWEST, x)
    if adaptive and not global_pooling:
        spans = _adaptive_spans(x, exprs(kernel_size))
        maxima = _Windows(x, spans).max()
    else:
        maxima = pool(
            x,
            kernel_size,
            strides=strides,
            paddings=paddings,
            data_format="NHWC",
            pooling_type="max",
            ceil_mode=ceil_mode,
            global_pooling=global_pooling,
        )
        padded = _pool_slides(x, kernel_size, strides, paddings, "EXPLICIT")
        if global_pooling:
            spans = _adaptive_spans(x, maxima.shape[1:-1])
        else:
            spans = _sliding_spans(x, padded, ceil_mode)
    positions = (maxima > _LOWEST).where(_Windows(x, spans).argmax(), -1).cast(INT32)
    return [maxima.move_axis(-1, 1), positions.move_axis(-1, 1)]
