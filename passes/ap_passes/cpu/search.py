"""The schedule for binary search. A vector of keys takes each step together and without branches,
so that their loads overlap and no comparison is mispredicted."""

from ap_dialects import ap
from ap_dialects.expr import Expr, ceil_div, minimum
from ap_dialects.tensors import INT64, shape_of
from ap_passes.cpu.kernel import Kernel, Site
from ap_passes.kernel.axes import Loops, index_of
from ap_passes.kernel.lanes import Lanes, sweep
from ap_passes.kernel.values import Value

_ITEM_KEYS = 256
_WIDTH = 16
"""Keys that are searched together."""
_COST = 64
"""The instructions of a typical search."""


def search(site: Site, op: ap.SearchOp) -> None:
    *outer, count = op.shape
    rows = Loops.of(outer)
    pieces = ceil_div(count, _ITEM_KEYS)
    with site.launch("search", rows.count * pieces, minimum(count, _ITEM_KEYS) * _COST) as k:
        for item in k.items():
            row = index_of(len(outer), rows.locate(k, item // pieces))
            start, stop = k.piece(item % pieces, _ITEM_KEYS, count)
            for position, lanes in sweep(k, start, stop, _WIDTH, _WIDTH):
                point = site.body.at(lanes, [*row, position])
                point.known[op.result] = _bisect(k, op, row, lanes, point.vector(op.keys))
                point.store()


def _bisect(k: Kernel, op: ap.SearchOp, row: list[Expr], lanes: Lanes, keys: Value) -> Value:
    """Each key has a range of bounds that are still in question, by its start and its size.
    The search ends when the largest size that a range may have is 0."""
    length = shape_of(op.bounds)[-1]
    if length == 0:
        return k.constant(0, INT64)

    def halve(state: list[Value]) -> list[Value]:
        largest, start, size = state
        middle = lanes.picker((start + (size >> 1)).minimum(k.integer(length - 1)))

        def probe(lane: Expr) -> Value:
            index = [*row, k.as_index(middle(lane), 0, length - 1)]
            return k.site.body.at(Lanes(k), index).read(op.bounds).cast(keys.dtype)

        bounds = lanes.assemble(keys.dtype, probe)
        # "Not less" differs from "greater or equal" for NaN.
        is_before = (keys.compare("lt", bounds) ^ True) if op.right else bounds.compare("lt", keys)
        moves = is_before & size.compare("gt", 0)
        start = moves.where(start + (size >> 1) + 1, start)
        return [largest >> 1, start, moves.where(size - 1, size) >> 1]

    whole = k.integer(length)
    initial = [whole, k.constant(0, INT64).spread(lanes.width), whole.spread(lanes.width)]
    _, start, _ = k.repeat(initial, lambda state: state[0].compare("gt", 0), halve)
    return start
