"""Max and average pooling."""

from collections.abc import Sequence

import numpy as np

from ap_dialects import ap, pd_op
from ap_dialects.expr import Expr, ceil_div, maximum, minimum, product
from ap_dialects.indexing import Index, coordinates
from ap_passes.decompose.registry import decomposes
from ap_passes.decompose.rules.convolution import padded_slides
from ap_passes.decompose.rules.layouts import from_channels_last, to_channels_last
from ap_passes.decompose.tensor import Tensor

_COMBINERS: dict[str, ap.Combiner] = {"max": "max", "avg": "add"}


@decomposes(pd_op.Pool2dOp)
def pool(
    x: Tensor,
    kernel_size: Tensor,
    *,
    strides: Sequence[int],
    paddings: Sequence[int],
    padding_algorithm: str,
    data_format: str,
    pooling_type: str,
    ceil_mode: bool,
    exclusive: bool,
    global_pooling: bool,
    adaptive: bool,
) -> Tensor:
    x, combiner = to_channels_last(x, data_format), _COMBINERS[pooling_type]
    for length in x.shape[1:-1]:
        x.tracer.at_least(length, 1)
    if global_pooling or adaptive:
        cells = [1] * (x.rank - 2) if global_pooling else kernel_size.integers()
        return from_channels_last(_adaptive(x, cells, combiner), data_format)

    window = kernel_size.integers()
    padded = padded_slides(x, window, strides, [1] * len(window), paddings, padding_algorithm)
    sizes: list[Expr] = []
    counts: list[Expr] = []
    for length, output, (slide, after) in zip(
        x.shape[1:-1], coordinates(x.rank)[1:-1], padded, strict=True
    ):
        spare = length + slide.before + after - slide.size + (slide.stride - 1) * ceil_mode
        x.tracer.at_least(spare + slide.stride, 1)  # Paddle's division truncates toward zero
        sizes.append(x.tracer.size(maximum(spare, 0) // slide.stride + 1))
        start = slide.position(output, 0)
        if exclusive:
            counts.append(minimum(start + slide.size, length) - maximum(start, 0))
        else:
            counts.append(minimum(start + slide.size, length + after) - start)
    slides = [slide for slide, _ in padded]
    result = x.tracer.emit(ap.WindowOp(x.value, combiner, slides, tuple(sizes)))
    if combiner == "add":
        result *= 1 / x.tracer.iota(product(counts), result.shape).cast(x.dtype)
    elif ceil_mode or max(paddings) >= min(window):  # a window may lie wholly outside
        result = result.maximum(float(np.finfo(np.float32).min))
    return from_channels_last(result, data_format)


def _adaptive(x: Tensor, sizes: Sequence[int], combiner: ap.Combiner) -> Tensor:
    """Window i spans floor(i * length / size) to ceil((i + 1) * length / size)."""
    lengths, rank = x.shape[1:-1], x.rank
    if all(size == 1 for size in sizes):
        axes = range(1, rank - 1)
        return x.mean(axes) if combiner == "add" else x.reduce(combiner, axes)
    pairs = list(zip(lengths, sizes, strict=True))
    starts = [i * n // size for i, (n, size) in zip(coordinates(rank)[1:], pairs, strict=False)]
    ends = [
        ceil_div((i + 1) * n, size)
        for i, (n, size) in zip(coordinates(rank)[1:], pairs, strict=False)
    ]
    widest = [n // size if n % size == 0 else ceil_div(n, size) + 1 for n, size in pairs]
    shape = [x.shape[0], *sizes, *widest, x.shape[-1]]
    taps = coordinates(len(shape))[rank - 1 : -1]

    def index(i: Index) -> list[Expr]:
        inside = (minimum(s + tap, e - 1) for s, e, tap in zip(starts, ends, taps, strict=True))
        return [i[0], *inside, i[-1]]

    windows, axes = x.view(index, shape), range(rank - 1, len(shape) - 1)
    if combiner == "max":
        return windows.reduce(combiner, axes).squeeze(axes)
    counts = [end - start for start, end in zip(starts, ends, strict=True)]
    left = minimum(*(count - tap for count, tap in zip(counts, taps, strict=True)))
    sums = (x.tracer.iota(left, shape) > 0).where(windows, 0).reduce(combiner, axes).squeeze(axes)
    return sums / x.tracer.iota(product(counts), sums.shape).cast(x.dtype)
