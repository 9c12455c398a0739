"""Depthwise convolution and pooling: channels in the lanes, and a strip of neighbouring outputs
in registers, so that each input is loaded once for all the windows that it is in."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from ap_dialects import ap
from ap_dialects.expr import Expr, ceil_div, maximum, minimum, product
from ap_dialects.indexing import exprs
from ap_dialects.tensors import shape_of
from ap_passes.cpu.kernel import Kernel, Site, schedules
from ap_passes.kernel.axes import Loops, index_of
from ap_passes.kernel.lanes import Lanes
from ap_passes.kernel.values import Value

MAX_STRIP = 8
MAX_UNROLLED = 11
"""A window that is wider than this is a loop."""


def _strip_length(width: Expr, slide: ap.Slide) -> int:
    longest = MAX_STRIP if slide.size > slide.stride else MAX_STRIP // 2
    if width.symbols:
        return longest
    return int(ceil_div(width, maximum(ceil_div(width, longest), 1))) or 1


@dataclass(frozen=True)
class _Strip:
    k: Kernel
    op: ap.ConvOp | ap.WindowOp
    lanes: Lanes
    index: Sequence[Expr]
    """Of the first output."""
    length: int

    @property
    def start(self) -> Value:
        combiner = self.op.combiner if isinstance(self.op, ap.WindowOp) else "add"
        return self.k.constant(ap.neutral(combiner, self.op.dtype), self.op.dtype).spread(
            self.lanes.width
        )

    def compute(
        self, checked: bool, taps: tuple[Expr, ...] = (), sums: Sequence[Value] = ()
    ) -> list[Value]:
        """Loops over the taps that are inside the input along all but the last axis."""
        k, sums, axis = self.k, sums or [self.start] * self.length, len(taps)
        slide, size = self.op.slides[axis], shape_of(self.op.source)[axis + 1]
        if axis < len(self.op.slides) - 1:
            first = slide.position(self.index[axis + 1], 0)
            low = k.let(maximum(ceil_div(-first, slide.dilation), 0), 0, slide.size)
            high = k.let(minimum(ceil_div(size - first, slide.dilation), slide.size), 0, slide.size)
            return k.fold(
                high, sums, lambda tap, sums: self.compute(checked, (*taps, tap), sums), low
            )
        if slide.size <= MAX_UNROLLED:
            return self._slide(checked, taps, exprs(range(slide.size)), sums)
        return k.fold(slide.size, sums, lambda tap, sums: self._slide(checked, taps, [tap], sums))

    def _slide(
        self, checked: bool, outer: Sequence[Expr], taps: Sequence[Expr], sums: Sequence[Value]
    ) -> list[Value]:
        k, op, body, sums = self.k, self.op, self.k.site.body, list(sums)
        batch, *line, first, channel = self.index
        *slides, slide = op.slides
        line = [s.position(p, t) for s, p, t in zip(slides, line, outer, strict=True)]
        readers: dict[Expr, list[tuple[int, Expr]]] = {}
        for output in range(self.length):
            for tap in taps:
                readers.setdefault(slide.position(first + output, tap), []).append((output, tap))
        weights: dict[Expr, Value] = {}
        for column, uses in readers.items():
            point = body.at(self.lanes, [batch, *line, column, channel])
            inside = k.inside([column], shape_of(op.source)[-2:-1]) if checked else True
            [value] = k.branch(inside, lambda: [point.vector(op.source)], lambda: [self.start])
            for output, tap in uses:
                if isinstance(op, ap.WindowOp):
                    sums[output] = sums[output].combine(op.combiner, value)
                    continue
                if tap not in weights:
                    weights[tap] = body.at(self.lanes, [*outer, tap, 0, channel]).read(op.filter)
                sums[output] = value.fma(weights[tap], sums[output])
        return sums


def _prefetch(strip: _Strip) -> None:
    """The next strip's inputs that no line of outputs has read yet. They are neighbours in memory,
    so each step along the channels fetches its share of them in order."""
    k, op, (batch, *line, first, channel) = strip.k, strip.op, strip.index
    *slides, slide = op.slides
    if (load := k.site.body.plain_load(op.source)) is None or len(slides) != 1:
        return
    columns, per_line = strip.length * slide.stride, 64 // op.dtype.itemsize
    column = slide.position(first + strip.length, slide.size - 1)
    for tap in range(max(slides[0].size - slides[0].stride, 0), slides[0].size):
        start = k.site.body.at(
            Lanes(k), [batch, slides[0].position(line[0], tap), column, 0]
        ).address(load)
        for offset in range(0, columns * strip.lanes.width, per_line):
            k.prefetch(start + strip.lanes.at(channel, 0) * columns + offset)


@schedules(ap.WindowOp)
@schedules(ap.ConvOp)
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
                    strip = _Strip(k, op, lanes, [*place, first, channel], length)
                    sums = k.branch(
                        interior, partial(strip.compute, False), partial(strip.compute, True)
                    )
                    _prefetch(strip)
                    # Outputs past the end go to the last place first, and are then overwritten.
                    for output in reversed(range(length)):
                        column = k.let(minimum(first + output, width - 1), 0, width - 1)
                        body.at(lanes, [*place, column, channel], {op.result: sums[output]}).store()
    return True
