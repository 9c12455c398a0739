"""Reductions with what surrounds them. Each reduction is a pass over a row, and the results are
written by a last pass, while the row is in the cache."""

from collections.abc import Callable, Sequence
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
SHORT_ROW = 7
"""A row up to this long is held in registers, with a row in each lane."""
_BLOCK = 256
"""A sum of more terms is a sum of blocks' sums, which keeps rounding errors small."""


class RowProgram:
    """The passes over one row: one for each reduction, and a last one in which `finish` computes
    the `results`. `given` holds the anchors' results, and gains those of the reductions."""

    def __init__(
        self,
        k: Kernel,
        reductions: Sequence[ap.ReduceOp],
        results: Sequence[SSAValue],
        row: Place,
        given: dict[SSAValue, Source],
    ) -> None:
        self.k, self.body, self.reductions, self.row, self.given = (
            k,
            k.site.body,
            reductions,
            row,
            given,
        )
        self.shape, self.axes = shape_of(reductions[0].source), reductions[0].axes
        self.passes = [*([op.source] for op in reductions), list(results)]
        roots = [value for roots in self.passes for value in roots]
        self.loops = Loops.over(self.shape, self.axes, self.body.accesses(roots))
        self.outer, self.inner = self.loops.split()
        self.cuts = [cut for axis in self.inner.axes for cut in self.body.cuts(roots, axis)]
        self.native = k.site.target.lanes(reductions[0].dtype)

    def _point(self, lanes: Lanes, *places: Place) -> Point:
        return self.body.at(lanes, index_of(len(self.shape), self.row, *places), self.given)

    def along(self, finish: Callable[[Point], None]) -> None:
        """With the lanes along the row."""
        k, length = self.k, self.inner.count
        for op, keep in zip(
            self.reductions, worth_keeping(self.body, self.passes, self.axes), strict=False
        ):
            saved = {v: k.private(self.loops.count + self.native, dtype_of(v)) for v in keep}
            self.given[op.result] = self._sum(
                op, self.outer.count, 1, partial(self._line, op, saved)
            )
            self.given |= {value: partial(self._recall, memory) for value, memory in saved.items()}
        for step in k.loop(self.outer.count) if self.passes[-1] else ():
            place, width = self.outer.locate(k, step), self.native * VECTORS
            for position, lanes in sweep(
                k, 0, length, width, self.native, self.cuts, overlap=False
            ):
                finish(self._point(lanes, place, self.inner.locate(k, position)))

    def across(self, lanes: Lanes, finish: Callable[[Point], None]) -> None:
        """With a row in each lane."""
        k, count = self.k, self.loops.count

        def point_at(step: Int) -> Point:
            return self._point(lanes, self.loops.locate(k, step))

        held = (
            list(map(point_at, range(int(count)))) if 0 < (count.static or 0) <= SHORT_ROW else []
        )
        for op in self.reductions:
            if held:
                result = _combined(op, [point.vector(op.source) for point in held])
            else:
                result = self._sum(
                    op, count, lanes.width, lambda step: point_at(step).vector(op.source)
                )
            for known in (self.given, *(point.known for point in held)):
                known[op.result] = result
        for point in (held or map(point_at, k.loop(count))) if self.passes[-1] else ():
            finish(point)

    def _saved_at(self, memory: Memory, point: Point) -> Memory:
        offset = flatten([point.index[axis] for axis in self.loops.axes], self.loops.sizes)
        return memory + point.lanes.at(offset, 0)

    def _recall(self, memory: Memory, point: Point) -> Value:
        return point.lanes.read(self._saved_at(memory, point), point.lanes.index)

    def _line(self, op: ap.ReduceOp, saved: dict[SSAValue, Memory], step: Expr) -> Value:
        """One run of the innermost loop, reduced to a scalar."""
        k, place, native = self.k, self.outer.locate(self.k, step), self.native

        def element(run: Run, step: Expr) -> Value:
            position, lanes = run.at(step)
            point = self._point(lanes, place, self.inner.locate(k, position))
            for value, memory in saved.items():
                k.store(self._saved_at(memory, point), point.vector(value))
            if lanes.count is None:
                return point.vector(op.source)
            in_use = k.first_lanes(lanes.count, lanes.width)
            return in_use.where(point.vector(op.source), ap.neutral(op.combiner, op.dtype))

        found = runs(k, 0, self.inner.count, native * VECTORS, native, self.cuts)
        parts = [self._sum(op, run.steps, run.width, partial(element, run)) for run in found]
        # Whole vectors are combined first, so that lanes are crossed only once.
        whole = [
            p.lanes(range(i, i + native))
            for p in parts
            for i in range(0, p.width - native + 1, native)
        ]
        vectors = [_combined(op, whole)] if whole else []
        scalars = [v.reduce(op.combiner) for v in vectors + [p for p in parts if p.width < native]]
        return _combined(op, scalars or [self._neutral(op, 1)])

    def _neutral(self, op: ap.ReduceOp, width: int) -> Value:
        return self.k.constant(ap.neutral(op.combiner, op.dtype), op.dtype).spread(width)

    def _sum(
        self, op: ap.ReduceOp, count: Expr, width: int, element: Callable[[Expr], Value]
    ) -> Value:
        k, size = self.k, maximum(count // (4 * _BLOCK), _BLOCK)

        def run(start: Int, stop: Expr, term: Callable[[Expr], Value]) -> Value:
            initial = [self._neutral(op, width)]
            return k.fold(
                stop, initial, lambda i, sums: [sums[0].combine(op.combiner, term(i))], start
            )[0]

        def block(number: Expr) -> Value:
            return run(number * size, k.let(minimum((number + 1) * size, count), 1, count), element)

        if count == 1:
            return element(expr(0))
        if op.combiner != "add" or k.ranges.proves(count, _BLOCK):
            return run(0, count, element)
        return run(0, ceil_div(count, size), block)


def _combined(op: ap.ReduceOp, values: Sequence[Value]) -> Value:
    """As a balanced tree."""
    half = len(values) // 2
    return (
        _combined(op, values[:half]).combine(op.combiner, _combined(op, values[half:]))
        if half
        else values[0]
    )
