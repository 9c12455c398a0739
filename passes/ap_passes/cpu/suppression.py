"""The schedule for non-maximum suppression. Each box in turn meets the kept ones, a vector of them
at a time, so a row ends as soon as its result is full. Where the groups come in rising order, a box
meets only those of its own."""

from ap_dialects import ap
from ap_dialects.ap.suppression import overlap
from ap_dialects.expr import Expr, ceil_div, round_up
from ap_dialects.tensors import INT32, INT64, dtype_of, shape_of
from ap_passes.cpu.kernel import Kernel, Site
from ap_passes.kernel.lanes import Lanes
from ap_passes.kernel.values import Value


def suppress(site: Site, op: ap.SuppressOp) -> None:
    rows, count = shape_of(op.groups)
    with site.launch("suppress", rows, count * op.shape[1]) as k:
        for row in k.items():
            _suppress_row(k, op, row)


def _suppress_row(k: Kernel, op: ap.SuppressOp, row: Expr) -> None:
    body, dtype, (threshold, decay, border) = k.site.body, dtype_of(op.boxes), op.settings
    count, room, width = shape_of(op.groups)[1], op.shape[1], k.site.target.lanes(dtype)
    # Of each kept box: its corners, the threshold that it leaves its group, its group and position.
    *corners, limits = (k.private(round_up(room, width), dtype) for _ in range(5))
    groups, positions = (k.private(round_up(room, width), kind) for kind in (INT32, INT64))
    for slot in k.loop(round_up(room, width)):
        k.store(groups + slot, k.constant(-1, INT32))
        k.store(positions + slot, k.constant(-1, INT64))
        for column in (*corners, limits):
            k.store(column + slot, k.constant(0, dtype))

    def consider(state: list[Value]) -> list[Value]:
        place, kept = k.as_index(state[0], 0, count - 1), k.as_index(state[1], 0, room - 1)
        box = [body.at(Lanes(k), [row, place, side]).read(op.boxes) for side in range(4)]
        group = body.at(Lanes(k), [row, place]).read(op.groups).cast(INT32)

        # No box of the greatest group so far lies before the slot where that group began.
        greatest = state[2].maximum(group)
        began = group.compare("gt", state[2]).where(state[1], state[3])
        first = k.as_index(group.compare("eq", greatest).where(began, 0), 0, room - 1)

        def meet(step: Expr, carried: list[Value]) -> list[Value]:
            is_rival = k.load(groups + step * width, width).compare("eq", group)
            others = [k.load(column + step * width, width) for column in corners]
            shared = overlap(box, others, border, _least, _most, _unless_negative)
            left = k.load(limits + step * width, width)
            limit = (
                is_rival.where(_least(left, carried[1]), carried[1]) if decay < 1 else carried[1]
            )
            return [carried[0].maximum(is_rival.where(shared, 0)), limit]

        def keep(limit: Value) -> list[Value]:
            following = limit.compare("gt", 0.5).where(limit * min(decay, 1), limit)
            columns = zip(
                (*corners, limits, groups, positions),
                (*box, following, group, state[0]),
                strict=True,
            )
            for column, value in columns:
                k.store(column + kept, value)
            return [state[1] + 1]

        def test() -> list[Value]:
            start = [k.constant(number, dtype).spread(width) for number in (0, threshold)]
            most, limit = k.fold(ceil_div(kept, width), start, meet, first // width)
            most, limit = most.reduce("max"), limit.reduce("min")
            return k.branch(most.compare("le", limit), lambda: keep(limit), lambda: [state[1]])

        [filled] = k.branch(group.compare("ge", 0), test, lambda: [state[1]])
        return [state[0] + 1, filled, greatest, began]

    def goes_on(state: list[Value]) -> Value:
        return state[0].compare("lt", k.integer(count)) & state[1].compare("lt", k.integer(room))

    zero = k.constant(0, INT64)
    k.repeat([zero, zero, k.constant(0, INT32), zero], goes_on, consider)
    for slot in k.loop(room):
        body.at(Lanes(k), [row, slot], {op.result: k.load(positions + slot)}).store()


def _least(a: Value, b: Value) -> Value:
    return b.compare("lt", a).where(b, a)


def _most(a: Value, b: Value) -> Value:
    return a.compare("lt", b).where(b, a)


def _unless_negative(test: Value, value: Value) -> Value:
    return test.compare("lt", 0).where(value.like(0), value)
