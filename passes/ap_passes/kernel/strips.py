"""A strip of neighbouring outputs of a depthwise convolution or a pooling, in registers, so that
each input is loaded once for all the windows that it is in."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from ap_dialects import ap
from ap_dialects.expr import Expr, ceil_div, maximum, minimum
from ap_dialects.expr.indexing import exprs
from ap_dialects.tensors import shape_of
from ap_passes.kernel.body import Body, Point
from ap_passes.kernel.builder import Builder
from ap_passes.kernel.lanes import Lanes
from ap_passes.kernel.values import Value

MAX_UNROLLED = 11
"""A window that is wider than this is a loop."""


@dataclass(frozen=True)
class Strip:
    body: Body
    op: ap.ConvOp | ap.WindowOp
    lanes: Lanes
    index: Sequence[Expr]
    """Of the first output."""
    length: int

    @property
    def k(self) -> Builder:
        return self.lanes.k

    @property
    def start(self) -> Value:
        combiner = self.op.combiner if isinstance(self.op, ap.WindowOp) else "add"
        neutral = self.k.constant(ap.neutral(combiner, self.op.dtype), self.op.dtype)
        return neutral.widened().spread(self.lanes.width)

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

    def _input(self, point: Point) -> list[Value]:
        return [point.vector(self.op.source)]

    def _slide(
        self, checked: bool, outer: Sequence[Expr], taps: Sequence[Expr], sums: Sequence[Value]
    ) -> list[Value]:
        k, op, body, sums = self.k, self.op, self.body, list(sums)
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
            [value] = k.branch(inside, partial(self._input, point), lambda: [self.start])
            for output, tap in uses:
                if isinstance(op, ap.WindowOp):
                    sums[output] = sums[output].combine(op.combiner, value)
                    continue
                if tap not in weights:
                    weights[tap] = body.at(self.lanes, [*outer, tap, 0, channel]).read(op.filter)
                sums[output] = value.fma(weights[tap], sums[output])
        return sums
