"""Reductions with what surrounds them. Each reduction is a pass over a row, and the results are
written by a last pass, while the row is in the cache."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from xdsl.ir import SSAValue

from ap_dialects import ap
from ap_dialects.expr import Expr, Int, ceil_div, expr, maximum, minimum
from ap_dialects.expr.indexing import flatten
from ap_dialects.tensors import dtype_of, shape_of
from ap_passes.cpu.kernel import Kernel
from ap_passes.cpu.reuse import worth_keeping
from ap_passes.kernel.axes import Loops, Place, index_of
from ap_passes.kernel.body import Point, Source
from ap_passes.kernel.buffers import Memory
from ap_passes.kernel.lanes import Lanes, Run, runs, sweep
from ap_passes.kernel.values import Value

VECTORS = 4
"""Independent accumulators, to hide the latency of an addition."""
_SHORT_ROW = 7
"""A row up to this long is held in registers, with a row in each lane."""
_BLOCK = 256
"""A sum of more terms is a sum of blocks' sums, which keeps rounding errors small."""
_MOST_BLOCKS = 4 * _BLOCK
"""Beyond about so many, the blocks grow instead."""


def is_short(length: Expr) -> bool:
    return length.static is not None and 0 < length.static <= _SHORT_ROW


class RowProgram:
    """The passes over one row: one for each reduction, and a last one in which `finish` computes
    the `results`. `given` holds the anchors' results, and gains those of the reductions."""

    def __init__(
        self,
        k: Kernel,
        reductions: Sequence[ap.ReduceOp],
        results: Sequence[SSAValue],
        row: Place,
        given: Mapping[SSAValue, Source] | None = None,
    ) -> None:
        self.k = k
        self.body = k.site.body
        self.reductions = reductions
        self.results = results
        self.row = row
        self.given = dict(given or {})
        first = reductions[0]
        self.shape = shape_of(first.source)
        self.axes = first.axes
        self.native = k.target.lanes(first.dtype)
        roots = [*(op.source for op in reductions), *results]
        self.loops = Loops.over(self.shape, self.axes, self.body.accesses(roots))
        self.outer, self.inner = self.loops.split()
        self.cuts = [cut for axis in self.inner.axes for cut in self.body.cuts(roots, axis)]

    def point(self, lanes: Lanes, *places: Place) -> Point:
        """In the row, with the results of the reductions so far."""
        return self.body.at(lanes, index_of(len(self.shape), self.row, *places), self.given)

    def along(self, finish: Callable[[Point], None]) -> None:
        """With the lanes along the row."""
        k = self.k
        passes = [*([op.source] for op in self.reductions), self.results]
        *to_keep, _ = worth_keeping(self.body, passes, self.axes)
        for op, values in zip(self.reductions, to_keep, strict=True):
            room = self.loops.count + self.native
            saved = {value: k.private(room, dtype_of(value)) for value in values}
            reduce_line = partial(self._reduce_line, op, saved)
            self.given[op.result] = self._accumulate(op, self.outer.count, 1, reduce_line)
            self.given |= {value: partial(self._recall, memory) for value, memory in saved.items()}
        if not self.results:
            return
        width = self.native * VECTORS
        for step in k.loop(self.outer.count):
            place = self.outer.locate(k, step)
            line = sweep(k, 0, self.inner.count, width, self.native, self.cuts, overlap=False)
            for position, lanes in line:
                finish(self.point(lanes, place, self.inner.locate(k, position)))

    def across(self, lanes: Lanes, finish: Callable[[Point], None]) -> None:
        """With a row in each lane."""
        count = self.loops.count

        def point_at(step: Int) -> Point:
            return self.point(lanes, self.loops.locate(self.k, step))

        def term(op: ap.ReduceOp, step: Expr) -> Value:
            return point_at(step).vector(op.source)

        # Points remember what they have read, so a short row is loaded only once.
        held = [point_at(step) for step in range(int(count))] if is_short(count) else []
        for op in self.reductions:
            if held:
                result = _combine_as_tree(op, [point.vector(op.source) for point in held])
            else:
                result = self._accumulate(op, count, lanes.width, partial(term, op))
            self.given[op.result] = result
            for point in held:
                point.known[op.result] = result
        if self.results:
            for point in held or map(point_at, self.k.loop(count)):
                finish(point)

    def _saved_at(self, memory: Memory, point: Point) -> Memory:
        offset = flatten([point.index[axis] for axis in self.loops.axes], self.loops.sizes)
        return memory + point.lanes.at(offset, 0)

    def _recall(self, memory: Memory, point: Point) -> Value:
        return point.lanes.read(self._saved_at(memory, point), point.lanes.index)

    def _reduce_line(self, op: ap.ReduceOp, saved: dict[SSAValue, Memory], step: Expr) -> Value:
        """One run of the innermost loop, reduced to a scalar. It leaves the `saved` values."""
        k = self.k
        native = self.native
        place = self.outer.locate(k, step)

        def element(run: Run, step: Expr) -> Value:
            position, lanes = run.at(step)
            point = self.point(lanes, place, self.inner.locate(k, position))
            for value, memory in saved.items():
                k.store(self._saved_at(memory, point), point.vector(value))
            if lanes.count is None:
                return point.vector(op.source)
            in_use = k.first_lanes(lanes.count, lanes.width)
            return in_use.where(point.vector(op.source), ap.neutral(op.combiner, op.dtype))

        line = runs(k, 0, self.inner.count, native * VECTORS, native, self.cuts)
        parts = [self._accumulate(op, run.steps, run.width, partial(element, run)) for run in line]
        # Whole registers are combined first, so that their lanes are crossed only once.
        registers = [
            part.lanes(range(start, start + native))
            for part in parts
            for start in range(0, part.width - native + 1, native)
        ]
        vectors = [part for part in parts if part.width < native]
        if registers:
            vectors.insert(0, _combine_as_tree(op, registers))
        if not vectors:
            return self._neutral(op, 1)
        return _combine_as_tree(op, [vector.reduce(op.combiner) for vector in vectors])

    def _neutral(self, op: ap.ReduceOp, width: int) -> Value:
        return self.k.constant(ap.neutral(op.combiner, op.dtype), op.dtype).spread(width)

    def _accumulate(
        self, op: ap.ReduceOp, count: Expr, width: int, element: Callable[[Expr], Value]
    ) -> Value:
        """A loop that combines `count` elements."""
        k = self.k

        def combine(start: Int, stop: Expr, term: Callable[[Expr], Value]) -> Value:
            def step(number: Expr, sums: list[Value]) -> list[Value]:
                return [sums[0].combine(op.combiner, term(number))]

            return k.fold(stop, [self._neutral(op, width)], step, start)[0]

        if count == 1:
            return element(expr(0))
        if op.combiner != "add" or k.ranges.proves(count, _BLOCK):
            return combine(0, count, element)
        size = maximum(count // _MOST_BLOCKS, _BLOCK)

        def block(number: Expr) -> Value:
            stop = k.let(minimum((number + 1) * size, count), 1, count)
            return combine(number * size, stop, element)

        return combine(0, ceil_div(count, size), block)


def _combine_as_tree(op: ap.ReduceOp, values: Sequence[Value]) -> Value:
    if len(values) == 1:
        return values[0]
    half = len(values) // 2
    low, high = _combine_as_tree(op, values[:half]), _combine_as_tree(op, values[half:])
    return low.combine(op.combiner, high)
