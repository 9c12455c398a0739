"""Depthwise convolution and pooling: channels in the lanes, and a strip of outputs at a time."""

from functools import partial

from ap_dialects import ap
from ap_dialects.expr import Expr, ceil_div, maximum, minimum, product
from ap_dialects.tensors import shape_of
from ap_passes.cpu.kernel import Site
from ap_passes.kernel.axes import Loops, index_of
from ap_passes.kernel.lanes import Lanes
from ap_passes.kernel.strips import Strip

MAX_STRIP = 8


def _strip_length(width: Expr, slide: ap.Slide) -> int:
    longest = MAX_STRIP if slide.size > slide.stride else MAX_STRIP // 2
    if width.symbols:
        return longest
    return int(ceil_div(width, maximum(ceil_div(width, longest), 1))) or 1


def _prefetch(strip: Strip) -> None:
    """The next strip's inputs that no line of outputs has read yet. They are neighbours in memory,
    so each step along the channels fetches its share of them in order."""
    k, op, (batch, *line, first, channel) = strip.k, strip.op, strip.index
    *slides, slide = op.slides
    if (load := strip.body.plain_load(op.source)) is None or len(slides) != 1:
        return
    columns, per_line = strip.length * slide.stride, 64 // op.dtype.itemsize
    column = slide.position(first + strip.length, slide.size - 1)
    for tap in range(max(slides[0].size - slides[0].stride, 0), slides[0].size):
        start = strip.body.at(
            Lanes(k), [batch, slides[0].position(line[0], tap), column, 0]
        ).address(load)
        for offset in range(0, columns * strip.lanes.width, per_line):
            k.prefetch(start + strip.lanes.at(channel, 0) * columns + offset)


def slide_window(site: Site, op: ap.ConvOp | ap.WindowOp) -> bool:
    if isinstance(op, ap.ConvOp) and not op.is_depthwise:
        return False
    body, slide, (*leading, width, channels) = site.body, op.slides[-1], op.shape
    lines, length = Loops(tuple(range(len(leading))), tuple(leading)), _strip_length(width, slide)
    strips, inputs = ceil_div(width, length), shape_of(op.source)[-2]
    taps = product(s.size for s in op.slides) + body.cost(body.fusion.yielded)
    cost = taps * length * ceil_div(channels, site.target.lanes(op.dtype))
    with site.launch("window", lines.count * strips, cost) as k:
        for line, start, stop in k.groups(strips):
            place = index_of(len(leading), lines.locate(k, line))
            for number in k.loop(stop, start):
                first = number * length
                ends = [
                    slide.position(first, 0),
                    slide.position(first + length - 1, slide.size - 1),
                ]
                interior = k.inside(ends, [inputs] * 2)
                for channel, lanes in k.sweep(channels, op.dtype, vectors=1):
                    strip = Strip(body, op, lanes, [*place, first, channel], length)
                    sums = k.branch(
                        interior, partial(strip.compute, False), partial(strip.compute, True)
                    )
                    _prefetch(strip)
                    # Outputs past the end go to the last place first, and are then overwritten.
                    for output in reversed(range(length)):
                        column = k.let(minimum(first + output, width - 1), 0, width - 1)
                        body.at(lanes, [*place, column, channel], {op.result: sums[output]}).store()
    return True
