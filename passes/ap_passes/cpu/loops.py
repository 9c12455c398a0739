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
        store_elementwise(site, store, store.value)


def store_elementwise(site: Site, store: ap.StoreOp, value: SSAValue) -> None:
    """Put `value` where the store goes. An item is a piece of the innermost loop, for a block of
    rows."""
    body = site.body
    shape = shape_of(store.value)
    roots = [store.result, value]
    accesses = body.accesses(roots)
    outer, inner = Loops.over(shape, range(len(shape)), accesses).split()
    across = transposed_axis(outer, inner, accesses)
    outer, rows = outer.split() if across is None else outer.apart(across)

    length = inner.count
    piece = CHUNK if across is None else TRANSPOSED_PIECE
    is_whole = length.static is not None and length.static <= 4 * piece
    pieces = expr(1) if is_whole else ceil_div(length, piece)
    width = length if is_whole else minimum(length, piece)
    cuts = body.cuts(roots, inner.axes[0]) if inner.axes and is_whole else ()

    block_rows = site.host.define(maximum(expr(CHUNK) // maximum(width, 1), 1))
    blocks = site.host.define(ceil_div(rows.count, block_rows))
    elements = minimum(block_rows, rows.count) * width
    cost = ceil_div(elements * body.cost(roots), site.target.lanes(store.dtype))
    with site.launch("loop", outer.count * blocks * pieces, cost) as k:
        for item in k.items():
            place = outer.locate(k, item // (blocks * pieces))
            start, stop = (0, length) if is_whole else k.piece(item % pieces, piece, length)
            top = item // pieces % blocks * block_rows
            bottom = k.let(minimum(top + block_rows, rows.count), 1, rows.count)
            for row in k.loop(bottom, k.let(top, 0, rows.count - 1)):
                for position, lanes in k.sweep(stop, store.dtype, start, cuts=cuts):
                    own = rows.locate(k, row) | inner.locate(k, position)
                    point = body.at(lanes, index_of(len(shape), place, own))
                    point.known[store.value] = point.read(value)
                    point.store([store])
