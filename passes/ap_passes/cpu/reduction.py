"""The schedule for reductions: rows are shared among threads, and lanes follow memory."""

from collections.abc import Callable
from functools import partial

from ap_dialects import ap
from ap_dialects.expr import Expr, Int, ceil_div, minimum, product
from ap_dialects.expr.indexing import replaced
from ap_dialects.tensors import shape_of
from ap_passes.cpu.kernel import Kernel, Site
from ap_passes.cpu.rows import VECTORS, RowProgram, is_short
from ap_passes.kernel.anchors import reductions_in, split_stores
from ap_passes.kernel.axes import Loops, Place
from ap_passes.kernel.body import Point
from ap_passes.kernel.lanes import Lanes, Run, runs

_ROW_OVERHEAD = 30
"""The instructions that it takes to start a row and to combine its lanes."""


def reduction(site: Site, first: ap.ReduceOp) -> None:
    body = site.body
    shape = shape_of(first.source)
    reductions = reductions_in(body)
    per_row, per_element = split_stores(body, first)
    roots = [*(op.source for op in reductions), *(store.result for store in body.stores)]
    kept = [axis for axis in range(len(shape)) if axis not in first.axes]
    rows = Loops.over(shape, kept, body.accesses(roots))
    length = product(shape[axis] for axis in first.axes)
    cost = body.cost(roots) + 2 * len(reductions)
    native = site.target.lanes(first.dtype)

    def program(k: Kernel, row: Place) -> RowProgram:
        return RowProgram(k, reductions, [store.result for store in per_element], row)

    def store_and_prefetch(point: Point) -> None:
        """The later passes leave memory idle, so the last one fetches the next row."""
        point.store(per_element)
        if (axis := rows.innermost) is not None:
            in_next_row = replaced(point.index, axis, point.index[axis] + 1)
            body.at(point.lanes, in_next_row).prefetch(roots)

    def reduce_across(k: Kernel, row: Place, lanes: Lanes) -> None:
        passes = program(k, row)
        passes.across(lanes, lambda point: point.store(per_element))
        passes.point(lanes).store(per_row)

    if rows.innermost is not None and (rows.innermost > first.axes[-1] or is_short(length)):
        vectors = 1 if is_short(length) else VECTORS
        _row_per_lane(site, rows, native, vectors, length * cost, reduce_across)
        return
    with site.launch("reduce", rows.count, ceil_div(length, native) * cost + _ROW_OVERHEAD) as k:
        for item in k.items():
            passes = program(k, rows.locate(k, item))
            passes.along(store_and_prefetch)
            passes.point(Lanes(k)).store(per_row)


def _row_per_lane(
    site: Site,
    rows: Loops,
    native: int,
    vectors: int,
    cost: Expr,
    emit: Callable[[Kernel, Place, Lanes], None],
) -> None:
    """An item is a strip of some `vectors` of neighbouring rows, each of which takes `cost`."""
    outer, inner = rows.split()
    width = native * vectors
    strips = ceil_div(inner.count, width)
    with site.launch("reduce", outer.count * strips, cost * vectors) as k:
        for group, start, stop in k.groups(strips):
            place = outer.locate(k, group)

            def steps(run: Run, start: Int, stop: Expr) -> None:
                for step in k.loop(stop, start):
                    position, lanes = run.at(step)
                    emit(k, place | inner.locate(k, position), lanes)

            for run in runs(k, 0, inner.count, width, native):
                if run.width == width and run.stop is None:
                    steps(run, start, k.let(minimum(stop, run.steps), 0, run.steps))
                else:  # the narrower runs make up the last strip
                    k.branch(k.at_most((strips, stop)), partial(steps, run, 0, run.steps))
