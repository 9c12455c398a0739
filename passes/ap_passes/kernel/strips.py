"""A strip of neighbouring outputs of a depthwise convolution or a pooling, in registers, so that
each input is loaded once for all the windows that it is in."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from ap_dialects import ap
from ap_dialects.expr import Expr, ceil_div, maximum, minimum
from ap_dialects.expr.indexing import exprs
from ap_dialects.tensors import shape_of
from ap_passes.kernel.anchors import window_positions
from ap_passes.kernel.body import Body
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
    """The coordinates of the first output."""
    length: int

    @property
    def k(self) -> Builder:
        return self.lanes.k

    @property
    def _neutral(self) -> Value:
        """What a sum starts from, and what padding reads as."""
        combiner = self.op.combiner if isinstance(self.op, ap.WindowOp) else "add"
        neutral = self.k.constant(ap.neutral(combiner, self.op.dtype), self.op.dtype)
        return neutral.widened().spread(self.lanes.width)

    def compute(self, checked: bool) -> list[Value]:
        """The outputs. Unless `checked`, their windows must lie inside along the last axis."""
        return self._over_taps(checked, (), [self._neutral] * self.length)

    def _over_taps(
        self, checked: bool, outer_taps: tuple[Expr, ...], sums: Sequence[Value]
    ) -> list[Value]:
        """Adds the taps of the axes that `outer_taps` has not reached."""
        k = self.k
        axis = len(outer_taps)
        slide = self.op.slides[axis]
        if axis < len(self.op.slides) - 1:
            start, stop = self._taps_inside(axis)

            def step(tap: Expr, sums: list[Value]) -> list[Value]:
                return self._over_taps(checked, (*outer_taps, tap), sums)

            return k.fold(stop, sums, step, start)
        add_line = partial(self._add_line, checked, outer_taps)
        if slide.size <= MAX_UNROLLED:
            return add_line(exprs(range(slide.size)), sums)
        return k.fold(slide.size, sums, lambda tap, sums: add_line([tap], sums))

    def _taps_inside(self, axis: int) -> tuple[Expr, Expr]:
        """The start and stop of the taps that do not fall in the padding."""
        slide = self.op.slides[axis]
        size = shape_of(self.op.source)[axis + 1]
        first = slide.position(self.index[axis + 1], 0)
        start = maximum(ceil_div(-first, slide.dilation), 0)
        stop = minimum(ceil_div(size - first, slide.dilation), slide.size)
        return self.k.let(start, 0, slide.size), self.k.let(stop, 0, slide.size)

    def _input(self, checked: bool, index: Sequence[Expr]) -> Value:
        source = self.op.source
        point = self.body.at(self.lanes, index)
        inside = self.k.inside([index[-2]], [shape_of(source)[-2]]) if checked else True
        return self.k.branch(inside, lambda: [point.vector(source)], lambda: [self._neutral])[0]

    def _add_line(
        self, checked: bool, outer_taps: Sequence[Expr], taps: Sequence[Expr], sums: Sequence[Value]
    ) -> list[Value]:
        """Adds some taps along the last axis, which all read one line of the input."""
        op = self.op
        batch, *outputs, first, channel = self.index
        *outer_slides, slide = op.slides
        line = window_positions(outer_slides, outputs, outer_taps)

        readers: dict[Expr, list[tuple[int, Expr]]] = {}
        for output in range(self.length):
            for tap in taps:
                readers.setdefault(slide.position(first + output, tap), []).append((output, tap))

        sums = list(sums)
        weights: dict[Expr, Value] = {}
        for column, uses in readers.items():
            value = self._input(checked, [batch, *line, column, channel])
            for output, tap in uses:
                if isinstance(op, ap.WindowOp):
                    sums[output] = sums[output].combine(op.combiner, value)
                    continue
                if tap not in weights:
                    point = self.body.at(self.lanes, [*outer_taps, tap, 0, channel])
                    weights[tap] = point.read(op.filter)
                sums[output] = value.fma(weights[tap], sums[output])
        return sums
