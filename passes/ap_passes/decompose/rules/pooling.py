"""Max and average pooling."""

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
from ap_passes.decompose.rules.convolution import padded_slides
from ap_passes.decompose.rules.layouts import from_channels_last, to_channels_last
from ap_passes.decompose.rules.reductions import first_extreme
from ap_passes.tracing.tensor import Tensor

_COMBINERS: dict[str, ap.Combiner] = {"max": "max", "avg": "add", "sum": "add"}
_LOWEST = float(np.finfo(np.float32).min)
"""Where Paddle starts a maximum, in any type. So none is minus infinity."""


@dataclass(frozen=True)
class _Span:
    """The windows along one axis. The ends are in terms of the result's coordinate."""

    outputs: Expr
    start: Expr
    end: Expr
    widest: Expr

    @property
    def width(self) -> Expr:
        return self.end - self.start


@dataclass(frozen=True)
class _Windows:
    """The windows over a channels-last x, as [batch, outputs..., taps..., channels]."""

    x: Tensor
    spans: Sequence[_Span]

    @property
    def shape(self) -> Shape:
        outputs, taps = [s.outputs for s in self.spans], [s.widest for s in self.spans]
        return (self.x.shape[0], *outputs, *taps, self.x.shape[-1])

    @property
    def axes(self) -> range:
        return range(self.x.rank - 1, len(self.shape) - 1)

    @property
    def taps(self) -> list[tuple[_Span, Expr]]:
        return list(zip(self.spans, coordinates(len(self.shape))[self.axes.start :], strict=False))

    @property
    def places(self) -> list[Expr]:
        """A window that is narrower than the widest repeats its last element."""
        return [maximum(minimum(span.start + tap, span.end - 1), 0) for span, tap in self.taps]

    def elements(self) -> Tensor:
        return self.x.view(lambda i: [i[0], *self.places, i[-1]], self.shape)

    def greatest(self) -> Tensor:
        return self.elements().reduce("max", self.axes).squeeze(self.axes).maximum(_LOWEST)

    def mean(self) -> Tensor:
        tracer = self.x.tracer
        left = tracer.iota(minimum(*(span.width - tap for span, tap in self.taps)), self.shape)
        sums = (left > 0).where(self.elements(), 0).reduce("add", self.axes).squeeze(self.axes)
        counts = tracer.iota(product(span.width for span in self.spans), sums.shape)
        return sums / counts.cast(sums.dtype)

    def place_of_greatest(self) -> Tensor:
        """Its offset in the plane."""
        offsets = self.x.tracer.iota(flatten(self.places, self.x.shape[1:-1]), self.shape)
        return first_extreme("max", self.elements(), offsets, self.axes).squeeze(self.axes)


def _adaptive_spans(x: Tensor, sizes: Shape) -> list[_Span]:
    """Window i spans floor(i * length / size) to ceil((i + 1) * length / size)."""
    spans: list[_Span] = []
    for i, length, size in zip(coordinates(x.rank)[1:-1], x.shape[1:-1], sizes, strict=True):
        x.tracer.at_least(length, 1)
        x.tracer.at_least(size, 1)
        widest = length // size if length % size == 0 else ceil_div(length, size) + 1
        spans.append(_Span(size, i * length // size, ceil_div((i + 1) * length, size), widest))
    return spans


def _sliding_span(x: Tensor, axis: int, slide: ap.Slide, after: Expr, ceil_mode: bool) -> _Span:
    length, start = x.shape[axis], slide.position(coordinates(x.rank)[axis], 0)
    spare = length + slide.before + after - slide.size + (slide.stride - 1) * ceil_mode
    x.tracer.at_least(spare + slide.stride, 1)  # Paddle's division truncates toward zero
    outputs = x.tracer.size(maximum(spare, 0) // slide.stride + 1)
    return _Span(outputs, maximum(start, 0), minimum(start + slide.size, length), expr(slide.size))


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
    data_format: str = "NHWC",
    pooling_type: str = "max",
    ceil_mode: bool,
    exclusive: bool = True,
    global_pooling: bool,
    adaptive: bool = False,
) -> Tensor:
    x, combiner = to_channels_last(x, data_format), _COMBINERS[pooling_type]
    lengths, axes = x.shape[1:-1], range(1, x.rank - 1)
    kernel = kernel_size.sizes() if isinstance(kernel_size, Tensor) else exprs(kernel_size)
    if adaptive and combiner == "max" and not global_pooling:
        raise Unsupported("Paddle computes adaptive maxima properly only in max_pool2d_with_index")
    for length in lengths:
        x.tracer.at_least(length, 1)
    is_unpadded = padding_algorithm != "SAME" and not any(paddings)
    if global_pooling or (
        set(kernel) == {expr(1)} if adaptive else is_unpadded and kernel == lengths
    ):
        result = x.mean(axes) if pooling_type == "avg" else x.reduce(combiner, axes)
        result = result.maximum(_LOWEST) if combiner == "max" else result
        return from_channels_last(result, data_format)
    if adaptive:
        return from_channels_last(_Windows(x, _adaptive_spans(x, kernel)).mean(), data_format)

    window = [int(size) for size in kernel]
    padded = padded_slides(x, window, strides, [1] * len(window), paddings, padding_algorithm)
    spans = [_sliding_span(x, axis, *slide, ceil_mode) for axis, slide in enumerate(padded, 1)]
    sizes = tuple(span.outputs for span in spans)
    result = x.tracer.emit(ap.WindowOp(x.value, combiner, [slide for slide, _ in padded], sizes))
    if pooling_type == "avg":
        counts = [span.width for span in spans]
        for axis, (slide, _) in enumerate([] if exclusive else padded):
            # Paddle counts as much padding behind as there is in front.
            start = slide.position(coordinates(x.rank)[axis + 1], 0)
            counts[axis] = minimum(slide.size, lengths[axis] + slide.before - start)
        result /= x.tracer.iota(product(counts), result.shape).cast(x.dtype)
    elif combiner == "max":
        result = result.maximum(_LOWEST)
    return from_channels_last(result, data_format)


@decomposes(pd_op.LpPool2dOp, limits="It is not `adaptive`.")
def lp_pool(
    x: Tensor, kernel_size: Tensor, *, norm_type: float, adaptive: bool, **window: Any
) -> Tensor:
    if adaptive:
        raise Unsupported("an adaptive power mean")
    return power(
        pool(power(x, y=norm_type), kernel_size, pooling_type="sum", **window), y=1 / norm_type
    )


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
    """NaN is passed over. A window with nothing above the lowest number has the position -1."""
    x = x.move_axis(1, -1)
    x = x.is_nan().where(_LOWEST, x)
    if adaptive and not global_pooling:
        windows = _Windows(x, _adaptive_spans(x, exprs(kernel_size)))
        greatest = windows.greatest()
    else:
        greatest = pool(
            x,
            kernel_size,
            strides=strides,
            paddings=paddings,
            ceil_mode=ceil_mode,
            global_pooling=global_pooling,
        )
        padded = padded_slides(x, kernel_size, strides, [1] * len(strides), paddings, "EXPLICIT")
        if global_pooling:
            spans = _adaptive_spans(x, greatest.shape[1:-1])
        else:
            spans = [_sliding_span(x, a, *slide, ceil_mode) for a, slide in enumerate(padded, 1)]
        windows = _Windows(x, spans)
    places = (greatest > _LOWEST).where(windows.place_of_greatest(), -1).cast(INT32)
    return [y.move_axis(-1, 1) for y in (greatest, places)]
