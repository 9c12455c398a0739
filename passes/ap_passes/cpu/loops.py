"""The schedule for a fusion of trivial ops: one vector loop nest."""

from ap_dialects.expr import ceil_div, expr, maximum, minimum
from ap_dialects.tensors import shape_of
from ap_passes.cpu.kernel import Site, schedules
from ap_passes.kernel.axes import Loops, index_of

CHUNK = 2048
"""Elements in an item, enough to pay for finding its coordinates."""


@schedules(None)
def elementwise(site: Site, _: None) -> None:
    body = site.body
    for store in body.stores:
        shape, root = shape_of(store.value), [store.result]
        outer, inner = Loops.over(shape, range(len(shape)), body.accesses(root)).split()
        outer, rows = outer.split()
        length, cost = inner.count, body.cost(root)
        # A long or unknown innermost loop is cut into pieces, and short ones are taken in bunches.
        whole = not length.symbols and int(length) <= 4 * CHUNK
        pieces = expr(1) if whole else ceil_div(length, CHUNK)
        bunch = maximum(expr(CHUNK) // maximum(length, 1), 1)
        bunches = ceil_div(rows.count, bunch)
        work = ceil_div(minimum(bunch * length, CHUNK) * cost, site.target.lanes(store.dtype))
        cuts = body.cuts(root, inner.axes[0]) if inner.axes and whole else ()
        with site.launch("loop", outer.count * bunches * pieces, work) as k:
            for item in k.items():
                place, first = (
                    outer.locate(k, item // (bunches * pieces)),
                    item // pieces % bunches * bunch,
                )
                start = k.let(item % pieces * CHUNK, 0, length - 1)
                stop = length if whole else k.let(minimum(start + CHUNK, length), 1, length)
                last = k.let(minimum(first + bunch, rows.count), 1, rows.count)
                for row in k.loop(last, k.let(first, 0, rows.count - 1)):
                    for position, lanes in k.sweep(stop, store.dtype, start, cuts=cuts):
                        index = index_of(
                            len(shape), place, rows.locate(k, row), inner.locate(k, position)
                        )
                        body.at(lanes, index).store([store])
