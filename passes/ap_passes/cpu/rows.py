"""Reductions with what surrounds them. Each reduction is a pass over a row, and the results are
written by a last pass, while the row is in the cache."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from xdsl.ir import Operation, SSAValue

from ap_dialects import ap
from ap_dialects.expr import Expr, ceil_div, minimum
from ap_dialects.indexing import axis_name, flatten
from ap_dialects.tensors import dtype_of, shape_of
from ap_passes.cpu.kernel import Kernel, Site, schedules
from ap_passes.kernel.axes import Loops, index_of
from ap_passes.kernel.body import Body, Point, Source
from ap_passes.kernel.builder import Memory
from ap_passes.kernel.lanes import Lanes, Run, runs, sweep
from ap_passes.kernel.values import Value

BLOCK = 4096
"""A long sum is a sum of blocks' sums, which keeps rounding errors small."""
VECTORS = 4
"""Independent accumulators, to hide the latency of an addition."""


def _worth_keeping(
    body: Body, passes: Sequence[Sequence[SSAValue]], axes: Sequence[int]
) -> list[list[SSAValue]]:
    """For each pass, the values that it should leave for later ones rather than have them
    computed again: those that take a function such as exp, or two loads along the row."""
    names = {axis_name(axis) for axis in axes}
    kept: list[list[SSAValue]] = [[] for _ in passes]
    first_in: dict[SSAValue, int] = {}

    def eager(roots: Sequence[SSAValue], stop: Callable[[SSAValue], bool]) -> list[Operation]:
        """The ops behind the roots that always run, unlike the sides of a choice."""
        found, pending = dict[Operation, None](), list(roots)
        while pending:
            op = (value := pending.pop()).owner
            if isinstance(op, ap.Primitive) and op not in found and not stop(value):
                found[op] = None
                pending += op.operands if isinstance(op, ap.ElementwiseOp) else ()
        return list(found)

    def is_kept(value: SSAValue) -> bool:
        return any(value in values for values in kept)

    def varies(value: SSAValue) -> bool:
        from_scores = (
            v for op in body.cone([value]) for v in op.operands if isinstance(v.owner, ap.MatmulOp)
        )
        return any(not names.isdisjoint(a.symbols) for a in body.accesses([value])) or any(
            from_scores
        )

    def keep(value: SSAValue) -> bool:
        if value in first_in and not is_kept(value) and varies(value):
            ops = [
                op
                for op in eager([value], is_kept)
                if isinstance(op, ap.MatmulOp) or varies(op.results[0])
            ]
            loads = sum(isinstance(op, ap.LoadOp | ap.MatmulOp) for op in ops)
            if loads > 1 or any(isinstance(op, ap.FloatFunctionOp | ap.PowOp) for op in ops):
                kept[first_in[value]].append(value)
        return is_kept(value)

    for number, roots in enumerate(passes):
        for op in eager(roots, keep):
            if isinstance(op, ap.ElementwiseOp):
                first_in.setdefault(op.result, number)
    return kept


@dataclass
class RowProgram:
    """The passes over one row: one for each reduction, and a last one for `results`."""

    k: Kernel
    reductions: Sequence[ap.ReduceOp]
    results: Sequence[SSAValue]

    def __post_init__(self) -> None:
        self.body, first = self.k.site.body, self.reductions[0]
        self.shape = shape_of(first.source)
        self.passes = [*([op.source] for op in self.reductions), list(self.results)]
        self.roots = [value for roots in self.passes for value in roots]
        self.loops = Loops.over(self.shape, first.axes, self.body.accesses(self.roots))
        self.native = self.k.site.target.lanes(first.dtype)

    def along(
        self, row: dict[int, Expr], given: dict[SSAValue, Source], finish: Callable[[Point], None]
    ) -> None:
        """With the lanes along the row. `given` gains the reductions' results."""
        k, (outer, inner) = self.k, self.loops.split()
        values = [v.owner.value if isinstance(v.owner, ap.StoreOp) else v for v in self.results]
        kept = _worth_keeping(self.body, [*self.passes[:-1], values], self.reductions[0].axes)
        cuts = self.body.cuts(self.roots, inner.axes[0]) if inner.axes else ()
        length, known = inner.count, dict(given)

        def offset(point: Point) -> Expr:
            return flatten([point.index[axis] for axis in self.loops.axes], self.loops.sizes)

        def recall(memory: Memory, point: Point) -> Value:
            return point.lanes.read(memory, offset(point))

        def point_at(place: dict[int, Expr], position: Expr, lanes: Lanes) -> Point:
            return self.body.at(
                lanes, index_of(len(self.shape), row, place, inner.locate(k, position)), known
            )

        for op, keep in zip(self.reductions, kept, strict=False):
            saved = {value: k.private(self.loops.count + self.native, dtype_of(value)) for value in keep}

            def element(
                place: dict[int, Expr],
                run: Run,
                step: Expr,
                op: ap.ReduceOp = op,
                saved: dict[SSAValue, Memory] = saved,
            ) -> Value:
                point = point_at(place, *run.at(step))
                for value, memory in saved.items():
                    k.store(memory + point.lanes.at(offset(point), 0), point.vector(value))
                value, lanes = point.vector(op.source), point.lanes
                if lanes.count is None:
                    return value
                return k.first_lanes(lanes.count, lanes.width).where(
                    value, ap.neutral(op.combiner, op.dtype)
                )

            known[op.result] = given[op.result] = self._reduce_row(op, outer, length, cuts, element)
            known |= {value: partial(recall, memory) for value, memory in saved.items()}
        for step in k.loop(outer.count) if self.results else ():
            place = outer.locate(k, step)
            for position, lanes in sweep(
                k, 0, length, self.native * VECTORS, self.native, cuts, overlap=False
            ):
                finish(point_at(place, position, lanes))

    def _reduce_row(
        self,
        op: ap.ReduceOp,
        outer: Loops,
        length: Expr,
        cuts: Sequence[int],
        element: Callable[[dict[int, Expr], Run, Expr], Value],
    ) -> Value:
        k, native = self.k, self.native

        def span(place: dict[int, Expr], start: Expr | int, stop: Expr) -> Value:
            parts = [
                _accumulate(k, op, run.steps, run.width, partial(element, place, run))
                for run in runs(k, start, stop, native * VECTORS, native, cuts)
            ]
            return _combine_lanes(k, op, parts, native)

        def line(step: Expr) -> Value:
            place = outer.locate(k, step)
            if op.combiner != "add" or k.ranges.proves(length, 4 * BLOCK):
                return span(place, 0, length)

            def block(number: Expr) -> Value:
                return span(
                    place, number * BLOCK, k.let(minimum((number + 1) * BLOCK, length), 1, length)
                )

            return _accumulate(k, op, ceil_div(length, BLOCK), 1, block, blocked=True)

        return _accumulate(k, op, outer.count, 1, line, blocked=True)

    def across(
        self,
        lanes: Lanes,
        row: dict[int, Expr],
        given: dict[SSAValue, Source],
        finish: Callable[[Point], None],
    ) -> None:
        """With a row in each lane."""
        k = self.k

        def point_at(step: Expr) -> Point:
            return self.body.at(
                lanes, index_of(len(self.shape), row, self.loops.locate(k, step)), given
            )

        for op in self.reductions:

            def element(step: Expr, op: ap.ReduceOp = op) -> Value:
                return point_at(step).vector(op.source)

            given[op.result] = _accumulate(
                k, op, self.loops.count, lanes.width, element, blocked=True
            )
        for step in k.loop(self.loops.count) if self.results else ():
            finish(point_at(step))


def _accumulate(
    k: Kernel,
    op: ap.ReduceOp,
    count: Expr,
    width: int,
    element: Callable[[Expr], Value],
    blocked: bool = False,
) -> Value:
    start = k.constant(ap.neutral(op.combiner, op.dtype), op.dtype).spread(width)

    def run(stop: Expr, element: Callable[[Expr], Value], first: Expr | int = 0) -> Value:
        return k.fold(
            stop, [start], lambda i, sums: [sums[0].combine(op.combiner, element(i))], first
        )[0]

    if count == 1:
        return element(count - 1)
    size = BLOCK // 16
    if not blocked or op.combiner != "add" or k.ranges.proves(count, size):
        return run(count, element)
    return run(
        ceil_div(count, size),
        lambda b: run(k.let(minimum((b + 1) * size, count), 1, count), element, b * size),
    )


def _combine_lanes(k: Kernel, op: ap.ReduceOp, parts: Sequence[Value], native: int) -> Value:
    """Whole vectors are combined first, so that lanes are crossed only once."""
    pieces = [
        p.lanes(range(i, min(i + native, p.width)))
        for p in parts
        for i in range(0, p.width, native)
    ]
    whole, ragged = (
        [p for p in pieces if (p.width == native) == is_whole] for is_whole in (True, False)
    )
    while len(whole) > 1:
        whole = [*whole[2:], whole[0].combine(op.combiner, whole[1])]
    scalars = [piece.reduce(op.combiner) for piece in whole + ragged]
    result = scalars[0] if scalars else k.constant(ap.neutral(op.combiner, op.dtype), op.dtype)
    for scalar in scalars[1:]:
        result = result.combine(op.combiner, scalar)
    return result


@schedules(ap.ReduceOp)
def reduce(site: Site, first: ap.ReduceOp) -> None:
    body, shape = site.body, shape_of(first.source)
    reductions = [op for op in body.fusion.anchors if isinstance(op, ap.ReduceOp)]
    per_row = [store for store in body.stores if shape_of(store.value) == first.shape]
    per_element = [store for store in body.stores if store not in per_row]
    roots = [*(op.source for op in reductions), *(store.result for store in body.stores)]
    kept = [axis for axis in range(len(shape)) if axis not in first.axes]
    rows, length = (
        Loops.over(shape, kept, body.accesses(roots)),
        Loops.over(shape, first.axes, []).count,
    )
    native, cost = site.target.lanes(first.dtype), body.cost(roots) + 2 * len(reductions)

    def emit(k: Kernel, lanes: Lanes | None, row: dict[int, Expr]) -> None:
        program, given = (
            RowProgram(k, reductions, [s.result for s in per_element]),
            dict[SSAValue, Source](),
        )
        finish = partial(Point.store, stores=per_element)
        program.across(lanes, row, given, finish) if lanes else program.along(row, given, finish)
        body.at(lanes or Lanes(k), index_of(len(shape), row), given).store(per_row)

    if not rows.axes or rows.axes[-1] < first.axes[-1]:
        with site.launch("reduce", rows.count, ceil_div(length, native) * cost + 30) as k:
            for item in k.items():
                emit(k, None, rows.locate(k, item))
        return

    outer, inner = rows.split()
    width = native * VECTORS
    strips = ceil_div(inner.count, width)
    with site.launch("reduce", outer.count * strips, length * cost * VECTORS) as k:
        for group, start, stop in k.groups(strips):
            place = outer.locate(k, group)
            for run in runs(k, 0, inner.count, width, native):
                # The runs after the first make up the last strip.
                whole = run.width == width and run.stop is None
                is_ours = True if whole else k.at_most((strips, stop))

                def steps(
                    run: Run = run,
                    whole: bool = whole,
                    start: Expr = start,
                    stop: Expr = stop,
                    place: dict[int, Expr] = place,
                ) -> None:
                    last = k.let(minimum(stop, run.steps), 0, run.steps) if whole else run.steps
                    for step in k.loop(last, start if whole else 0):
                        position, lanes = run.at(step)
                        emit(k, lanes, place | inner.locate(k, position))

                k.branch(is_ours, steps)
