"""The schedule for scatters: a copy of the base, and then the updates. Threads share out the other
axes, never the positions, so updates of one element keep their order."""

from functools import partial

from ap_dialects import ap
from ap_dialects.expr import Expr, ceil_div
from ap_dialects.expr.indexing import flatten, identity, offset_of, replaced
from ap_dialects.tensors import shape_of
from ap_passes.cpu.columns import ColumnStrips
from ap_passes.cpu.kernel import Site
from ap_passes.cpu.loops import store_elementwise
from ap_passes.kernel.axes import index_of
from ap_passes.kernel.lanes import Lanes, sweep
from ap_passes.kernel.values import Value

_STRIP = 256
"""Columns in an item."""


def scatter(site: Site, op: ap.ScatterOp) -> bool:
    body = site.body
    shape = op.shape
    store, *other_stores = body.stores
    in_order = offset_of(identity(shape), shape, shape)
    if other_stores or store.value is not op.result or body.expression(store) != in_order:
        return False
    if not body.canonical.in_place:
        store_elementwise(site, store, op.base)

    result = body.memory(store.result)
    [count] = shape_of(op.positions)
    size = shape[op.axis]
    native = site.target.lanes(op.dtype)
    strips = ColumnStrips.beside(shape, op.axis, [in_order, *body.accesses([op.updates])], _STRIP)
    update_cost = ceil_div(strips.width, native) * (body.cost([op.updates]) + 2)
    position_cost = body.cost([op.positions]) + 4
    with site.launch("scatter", strips.count, count * (update_cost + position_cost)) as k:
        for item in k.items():
            place, start, stop = strips.locate(k, item)

            def apply(number: Expr, position: Value) -> None:
                target = k.as_index(position, 0, size - 1)
                for column, lanes in sweep(k, start, stop, 2 * native, native, overlap=False):
                    index = index_of(len(shape), place, strips.columns.locate(k, column))
                    offset = flatten(replaced(index, op.axis, target), shape)
                    value = body.at(lanes, replaced(index, op.axis, number)).read(op.updates)
                    if op.update != "replace":
                        value = lanes.read(result, offset).combine(op.update, value)
                    lanes.write(result, offset, value)

            for number in k.loop(count):
                position = body.at(Lanes(k), [number]).read(op.positions)
                k.branch(
                    position.compare("ge", 0) & position.compare("lt", k.integer(size)),
                    partial(apply, number, position),
                    partial(body.out_of_range, k, op, position, k.integer(size)),
                )
    return True
