"""The schedule for non-maximum suppression. Each box in turn meets the kept ones, a vector of them
at a time, so a row ends as soon as its result is full. Where the groups come in rising order, a box
meets only those of its own."""

from xdsl.ir import SSAValue

from ap_dialects import ap
from ap_dialects.ap.suppression import overlap
from ap_dialects.expr import Expr, Int, ceil_div, round_up
from ap_dialects.tensors import INT32, INT64, dtype_of, shape_of
from ap_passes.cpu.kernel import Kernel, Site
from ap_passes.kernel.lanes import Lanes
from ap_passes.kernel.values import Value

_COORDINATES = 4
"""The numbers that make a box."""


def suppress(site: Site, op: ap.SuppressOp) -> None:
    rows, count = shape_of(op.groups)
    with site.launch("suppress", rows, count * op.shape[1]) as k:
        for row in k.items():
            _Row(k, op, row).run()


class _Row:
    """The boxes of one image, and what is noted of those that are kept."""

    def __init__(self, k: Kernel, op: ap.SuppressOp, row: Expr) -> None:
        self.k = k
        self.op = op
        self.row = row
        self.threshold, self.decay, self.border = op.settings
        self.dtype = dtype_of(op.boxes)
        self.width = k.target.lanes(self.dtype)
        self.count = shape_of(op.groups)[1]
        self.room = op.shape[1]
        self.slots = round_up(self.room, self.width)
        self.corners = [k.private(self.slots, self.dtype) for _ in range(_COORDINATES)]
        self.limits = k.private(self.slots, self.dtype)
        """The threshold that each kept box leaves for its group."""
        self.groups = k.private(self.slots, INT32)
        self.positions = k.private(self.slots, INT64)

    def run(self) -> None:
        k = self.k
        for slot in k.loop(self.slots):
            for column in (self.groups, self.positions):
                k.store(column + slot, k.constant(-1, column.dtype))
            for column in (*self.corners, self.limits):
                k.store(column + slot, k.constant(0, self.dtype))
        zero = k.constant(0, INT64)
        k.repeat([zero, zero, k.constant(0, INT32), zero], self._goes_on, self._consider)
        for slot in k.loop(self.room):
            position = k.load(self.positions + slot)
            k.site.body.at(Lanes(k), [self.row, slot], {self.op.result: position}).store()

    def _goes_on(self, state: list[Value]) -> Value:
        position, kept, _, _ = state
        has_box = position.compare("lt", self.k.integer(self.count))
        return has_box & kept.compare("lt", self.k.integer(self.room))

    def _read(self, operand: SSAValue, *index: Int) -> Value:
        return self.k.site.body.at(Lanes(self.k), [self.row, *index]).read(operand)

    def _consider(self, state: list[Value]) -> list[Value]:
        """The state is the next box, the number that are kept, the greatest group so far, and the
        slot where that group began. None of its boxes lies before that slot."""
        k = self.k
        position, kept, greatest, began = state
        place = k.as_index(position, 0, self.count - 1)
        slot = k.as_index(kept, 0, self.room - 1)
        box = [self._read(self.op.boxes, place, side) for side in range(_COORDINATES)]
        group = self._read(self.op.groups, place).cast(INT32)

        new_greatest = greatest.maximum(group)
        began = group.compare("gt", greatest).where(kept, began)
        first = k.as_index(group.compare("eq", new_greatest).where(began, 0), 0, self.room - 1)

        def keep(limit: Value) -> list[Value]:
            decayed = limit.compare("gt", 0.5).where(limit * min(self.decay, 1), limit)
            for column, coordinate in zip(self.corners, box, strict=True):
                k.store(column + slot, coordinate)
            k.store(self.limits + slot, decayed)
            k.store(self.groups + slot, group)
            k.store(self.positions + slot, position)
            return [kept + 1]

        def test() -> list[Value]:
            worst, limit = self._meet_kept(box, group, first, slot)
            return k.branch(worst.compare("le", limit), lambda: keep(limit), lambda: [kept])

        [now_kept] = k.branch(group.compare("ge", 0), test, lambda: [kept])
        return [position + 1, now_kept, new_greatest, began]

    def _meet_kept(
        self, box: list[Value], group: Value, start: Expr, stop: Expr
    ) -> tuple[Value, Value]:
        """A box's largest overlap with its group's kept boxes, and the threshold that they left."""
        k = self.k
        width = self.width

        def meet(step: Expr, carried: list[Value]) -> list[Value]:
            worst, limit = carried
            is_rival = k.load(self.groups + step * width, width).compare("eq", group)
            others = [k.load(column + step * width, width) for column in self.corners]
            shared = overlap(box, others, self.border, _lesser, _greater, _unless_negative)
            limits = k.load(self.limits + step * width, width)
            if self.decay < 1:
                limit = is_rival.where(_lesser(limits, limit), limit)
            return [worst.maximum(is_rival.where(shared, 0)), limit]

        initial = [k.constant(number, self.dtype).spread(width) for number in (0, self.threshold)]
        worst, limit = k.fold(ceil_div(stop, width), initial, meet, start // width)
        return worst.reduce("max"), limit.reduce("min")


def _lesser(a: Value, b: Value) -> Value:
    return b.compare("lt", a).where(b, a)


def _greater(a: Value, b: Value) -> Value:
    return a.compare("lt", b).where(b, a)


def _unless_negative(test: Value, value: Value) -> Value:
    return test.compare("lt", 0).where(value.like(0), value)
