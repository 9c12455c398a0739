"""The schedule for a fusion of trivial ops: one vector loop nest."""

from xdsl.ir import SSAValue

from ap_dialects import ap
from ap_dialects.expr import ceil_div, expr, maximum, minimum
from ap_dialects.tensors import shape_of
from ap_passes.cpu.kernel import Site
from ap_passes.kernel.axes import Loops, index_of, transposed_axis

CHUNK = 2048
"""Elements in an item, enough to pay for finding its coordinates."""
TRANSPOSED_PIECE = 32
"""Columns in an item that reads down them. Their cache lines must last from row to row."""


def elementwise(site: Site, _: None) -> None:
    for store in site.body.stores:
        write(site, store, store.value)


def write(site: Site, store: ap.StoreOp, value: SSAValue) -> None:
    """Put `value` where the store goes. An item is a piece of the innermost loop for a bunch of
    rows."""
    body, shape, root = site.body, shape_of(store.value), [store.result, value]
    outer, inner = Loops.over(shape, range(len(shape)), body.accesses(root)).split()
    across = transposed_axis(outer, inner, body.accesses(root))
    outer, rows = outer.split() if across is None else outer.apart(across)
    length, piece = inner.count, CHUNK if across is None else TRANSPOSED_PIECE
    is_whole = not length.symbols and int(length) <= 4 * piece
    pieces = expr(1) if is_whole else ceil_div(length, piece)
    width = length if is_whole else minimum(length, piece)
    bunch = site.host.define(maximum(expr(CHUNK) // maximum(width, 1), 1))
    bunches = site.host.define(ceil_div(rows.count, bunch))
    work = ceil_div(
        minimum(bunch, rows.count) * width * body.cost(root), site.target.lanes(store.dtype)
    )
    cuts = body.cuts(root, inner.axes[0]) if inner.axes and is_whole else ()
    with site.launch("loop", outer.count * bunches * pieces, work) as k:
        for item in k.items():
            place, first = (
                outer.locate(k, item // (bunches * pieces)),
                item // pieces % bunches * bunch,
            )
            start = k.let(item % pieces * piece, 0, length - 1)
            stop = length if is_whole else k.let(minimum(start + piece, length), 1, length)
            last = k.let(minimum(first + bunch, rows.count), 1, rows.count)
            for row in k.loop(last, k.let(first, 0, rows.count - 1)):
                for position, lanes in k.sweep(stop, store.dtype, start, cuts=cuts):
                    index = index_of(
                        len(shape), place, rows.locate(k, row), inner.locate(k, position)
                    )
                    point = body.at(lanes, index)
                    point.known[store.value] = point.read(value)
                    point.store([store])
