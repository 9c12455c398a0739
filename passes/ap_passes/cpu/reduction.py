"""The schedule for reductions: rows are shared among threads, and lanes follow memory."""

from functools import partial

from xdsl.ir import SSAValue

from ap_dialects import ap
from ap_dialects.expr import Expr, ceil_div, minimum, product
from ap_dialects.expr.indexing import replaced
from ap_dialects.tensors import shape_of
from ap_passes.cpu.kernel import Kernel, Site
from ap_passes.cpu.rows import SHORT_ROW, VECTORS, RowProgram
from ap_passes.kernel.axes import Loops, Place, index_of
from ap_passes.kernel.body import Point, Source
from ap_passes.kernel.lanes import Lanes, Run, runs

_ROW_OVERHEAD = 30


def reduction(site: Site, first: ap.ReduceOp) -> None:
    body, shape, native = site.body, shape_of(first.source), site.target.lanes(first.dtype)
    reductions = [op for op in body.fusion.anchors if isinstance(op, ap.ReduceOp)]
    per_row = [store for store in body.stores if shape_of(store.value) == first.shape]
    per_element = [store for store in body.stores if store not in per_row]
    roots = [*(op.source for op in reductions), *(store.result for store in body.stores)]
    kept = [axis for axis in range(len(shape)) if axis not in first.axes]
    rows, length = (
        Loops.over(shape, kept, body.accesses(roots)),
        product(shape[a] for a in first.axes),
    )
    cost, is_short = body.cost(roots) + 2 * len(reductions), 0 < (length.static or 0) <= SHORT_ROW

    def emit(k: Kernel, row: Place, lanes: Lanes | None = None) -> None:
        given: dict[SSAValue, Source] = {}
        program = RowProgram(k, reductions, [store.result for store in per_element], row, given)
        run = partial(program.across, lanes) if lanes else program.along

        def finish(point: Point) -> None:
            point.store(per_element)
            if lanes is None and rows.axes:  # the later passes leave memory idle
                following = replaced(point.index, rows.axes[-1], point.index[rows.axes[-1]] + 1)
                body.at(point.lanes, following).prefetch(roots)

        run(finish)
        body.at(lanes or Lanes(k), index_of(len(shape), row), given).store(per_row)

    if not rows.axes or (rows.axes[-1] < first.axes[-1] and not is_short):
        with site.launch(
            "reduce", rows.count, ceil_div(length, native) * cost + _ROW_OVERHEAD
        ) as k:
            for item in k.items():
                emit(k, rows.locate(k, item))
        return

    (outer, inner), width = rows.split(), native if is_short else native * VECTORS
    strips = ceil_div(inner.count, width)
    with site.launch("reduce", outer.count * strips, length * cost * (width // native)) as k:
        for group, start, stop in k.groups(strips):
            place = outer.locate(k, group)

            def steps(run: Run, first: Expr | int, last: Expr) -> None:
                for step in k.loop(last, first):
                    position, lanes = run.at(step)
                    emit(k, place | inner.locate(k, position), lanes)

            for run in runs(k, 0, inner.count, width, native):
                if run.width == width and run.stop is None:
                    steps(run, start, k.let(minimum(stop, run.steps), 0, run.steps))
                else:  # the narrower runs make up the last strip
                    k.branch(k.at_most((strips, stop)), partial(steps, run, 0, run.steps))
