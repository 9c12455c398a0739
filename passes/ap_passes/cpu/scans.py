"""The schedule for scans. Elements are combined strictly in order, so a sum of terms that are not
negative never falls, and every vector width gives the same result."""

from functools import partial

from ap_dialects import ap
from ap_dialects.expr import Expr, ceil_div
from ap_dialects.expr.indexing import replaced
from ap_passes.cpu.columns import ColumnStrips
from ap_passes.cpu.kernel import Kernel, Site
from ap_passes.kernel.axes import index_of
from ap_passes.kernel.lanes import Lanes, Run, runs
from ap_passes.kernel.math import ELEMENTWISE
from ap_passes.kernel.values import Value

_STRIP = 64
"""Columns in an item."""


def _neutral(k: Kernel, op: ap.ScanOp) -> Value:
    combiner = "max" if op.accumulation == "logaddexp" else op.accumulation
    return k.constant(ap.neutral(combiner, op.dtype), op.dtype)


def _combine(op: ap.ScanOp, a: Value, b: Value) -> Value:
    if op.accumulation != "logaddexp":
        return a.combine(op.accumulation, b)
    # max(a, b) + log(exp(-|a - b|) + 1), where two equal infinities have no difference.
    larger = a.maximum(b)
    gap = a.compare("ne", b).where(ELEMENTWISE[ap.AbsOp](a - b), 0)
    return larger + ELEMENTWISE[ap.LogOp](ELEMENTWISE[ap.ExpOp](0 - gap) + 1)


def _along(k: Kernel, op: ap.ScanOp, row: list[Expr]) -> None:
    """Lanes run along the row, and only the combining goes lane by lane."""

    def step(run: Run, number: Expr, carried: list[Value]) -> list[Value]:
        position, lanes = run.at(number)
        point = k.site.body.at(lanes, replaced(row, op.axis, position))
        [total] = carried
        terms = totals = point.vector(op.source)
        for lane in range(lanes.width):
            total = _combine(op, total, terms.lanes([lane]))
            totals = totals.with_lane(lane, total) if lanes.width > 1 else total
        point.known[op.result] = totals
        point.store()
        return [total]

    carried = [_neutral(k, op)]
    native = k.target.lanes(op.dtype)
    for run in runs(k, 0, op.shape[op.axis], native, native):
        carried = k.fold(run.steps, carried, partial(step, run))


def _across(k: Kernel, op: ap.ScanOp, rows: list[Expr], lanes: Lanes) -> None:
    """Each lane has a row."""

    def step(position: Expr, carried: list[Value]) -> list[Value]:
        point = k.site.body.at(lanes, replaced(rows, op.axis, position))
        total = _combine(op, carried[0], point.read(op.source))
        point.known[op.result] = total
        point.store()
        return [total]

    k.fold(op.shape[op.axis], [_neutral(k, op).spread(lanes.width)], step)


def scan(site: Site, op: ap.ScanOp) -> None:
    rank = len(op.shape)
    roots = [op.source, *site.body.fusion.yielded]
    strips = ColumnStrips.beside(op.shape, op.axis, site.body.accesses(roots), _STRIP)
    vectors = ceil_div(strips.width, site.target.lanes(op.dtype))
    cost = op.shape[op.axis] * vectors * (site.body.cost(roots) + 2)
    with site.launch("scan", strips.count, cost) as k:
        for item in k.items():
            place, start, stop = strips.locate(k, item)
            if not strips.columns.axes:
                _along(k, op, index_of(rank, place))
                continue
            for column, lanes in k.sweep(stop, op.dtype, start):
                _across(k, op, index_of(rank, place, strips.columns.locate(k, column)), lanes)
