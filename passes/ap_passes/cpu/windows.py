"""Depthwise convolution and pooling: channels in the lanes, and a strip of outputs at a time."""

import math
from collections.abc import Sequence
from functools import partial

from ap_dialects import ap
from ap_dialects.expr import Expr, ceil_div, minimum, product
from ap_dialects.tensors import shape_of
from ap_passes.cpu.kernel import Site
from ap_passes.kernel.axes import Loops, index_of
from ap_passes.kernel.lanes import Lanes
from ap_passes.kernel.strips import Strip
from ap_passes.kernel.values import Value

MAX_STRIP = 8


def _strip_length(width: Expr, slide: ap.Slide) -> int:
    """A known width is cut into strips that are as even as can be."""
    longest = MAX_STRIP if slide.size > slide.stride else MAX_STRIP // 2
    if width.static is None:
        return longest
    strips = max(math.ceil(width.static / longest), 1)
    return max(math.ceil(width.static / strips), 1)


def _prefetch(strip: Strip) -> None:
    """The next strip's inputs that no line of outputs has read yet. They are neighbours in memory,
    so each step along the channels fetches its share of them in order."""
    k = strip.k
    op = strip.op
    load = strip.body.plain_load(op.source)
    if load is None or len(op.slides) != 2:
        return
    down, across = op.slides
    image, line, first, channel = strip.index
    columns = strip.length * across.stride
    column = across.position(first + strip.length, across.size - 1)
    for tap in range(max(down.size - down.stride, 0), down.size):
        point = strip.body.at(Lanes(k), [image, down.position(line, tap), column, 0])
        share = point.address(load) + strip.lanes.at(channel, 0) * columns
        for offset in range(0, columns * strip.lanes.width, k.target.per_cache_line(op.dtype)):
            k.prefetch(share + offset)


def _store(strip: Strip, outputs: Sequence[Value]) -> None:
    """Outputs past the end go to the last place first, and are then overwritten."""
    *line, first, channel = strip.index
    last = strip.op.shape[-2] - 1
    for number, value in reversed(list(enumerate(outputs))):
        column = strip.k.let(minimum(first + number, last), 0, last)
        strip.body.at(strip.lanes, [*line, column, channel], {strip.op.result: value}).store()


def slide_window(site: Site, op: ap.ConvOp | ap.WindowOp) -> bool:
    if isinstance(op, ap.ConvOp) and not op.is_depthwise:
        return False
    body = site.body
    *leading, width, channels = op.shape
    input_width = shape_of(op.source)[-2]
    across = op.slides[-1]
    lines = Loops.of(leading)
    length = _strip_length(width, across)
    strips = ceil_div(width, length)
    output_cost = product(slide.size for slide in op.slides) + body.cost(body.fusion.yielded)
    cost = output_cost * length * ceil_div(channels, site.target.lanes(op.dtype))
    with site.launch("window", lines.count * strips, cost) as k:
        for line, start, stop in k.groups(strips):
            place = index_of(len(leading), lines.locate(k, line))
            for number in k.loop(stop, start):
                first = number * length
                leftmost = across.position(first, 0)
                rightmost = across.position(first + length - 1, across.size - 1)
                is_interior = k.inside([leftmost, rightmost], [input_width, input_width])
                for channel, lanes in k.sweep(channels, op.dtype, vectors=1):
                    strip = Strip(body, op, lanes, [*place, first, channel], length)
                    outputs = k.branch(
                        is_interior,
                        partial(strip.compute, checked=False),
                        partial(strip.compute, checked=True),
                    )
                    _prefetch(strip)
                    _store(strip, outputs)
    return True
