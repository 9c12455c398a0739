"""The schedule for sorting, in time proportional to the length of a row.

Elements become integer keys in the same order. Those that may still be among the first k are kept
as candidates. Whenever there are 2k, they are sorted and cut back to k, and the last of them is the
bound that later elements must beat. Most elements cost only their share of a vector comparison.
"""

from functools import partial

import numpy as np

from ap_dialects import ap
from ap_dialects.expr import Expr, Int, ceil_div, maximum, minimum
from ap_dialects.expr.indexing import replaced
from ap_dialects.tensors import FLOAT32, INT32, INT64, DType, dtype_of, shape_of
from ap_passes.cpu.kernel import Kernel, Site
from ap_passes.kernel.axes import Loops, index_of
from ap_passes.kernel.buffers import Memory
from ap_passes.kernel.values import Value

_STAGED = 1024
"""Keys that are computed at a time."""
_GROUP = 32
"""Keys that are compared with the bound at once."""
_MOST_RANKED = 128
"""Up to this many candidates, comparing every pair is faster than a radix sort."""
_DIGITS = 256
"""The values of a byte."""
_RESULT_COST = 60
"""The instructions that sorting takes for each element of the result."""


def _key_dtype(dtype: DType) -> DType:
    return INT64 if dtype.itemsize == 8 else INT32


def _key(x: Value, descending: bool) -> Value:
    """An integer that sorts as x does, with NaN as the greatest."""
    dtype = _key_dtype(x.dtype)
    if x.dtype.kind == "f":
        x = x.cast(x.dtype if dtype == INT64 else FLOAT32) + 0  # which turns -0 into 0
        info = np.iinfo(dtype)
        bits = x.convert("bitcast", dtype)
        sign = bits >> (info.bits - 1)
        ordered = bits ^ (sign & info.max)  # a negative number has its magnitude flipped
        x = x.compare("eq", x).where(ordered, info.max)
    key = x.cast(dtype)
    return key ^ -1 if descending else key


class _Candidates:
    """Keys with their positions. Behind each list is as much room again, for sorting it."""

    def __init__(self, k: Kernel, capacity: Expr, dtype: DType) -> None:
        self.k = k
        self.dtype = dtype
        self.capacity = capacity
        self.room = capacity + _GROUP
        self.keys = k.private(2 * self.room, dtype)
        self.positions = k.private(2 * self.room, INT64)

    def slot(self, number: Value) -> Expr:
        return self.k.as_index(number.cast(INT64), 0, self.capacity)

    def put(self, slot: Expr, key: Value, position: Value) -> None:
        self.k.store(self.keys + slot, key)
        self.k.store(self.positions + slot, position)

    def move(self, source: Int, destination: Expr) -> None:
        self.put(destination, self.k.load(self.keys + source), self.k.load(self.positions + source))

    def sort(self, count: Expr) -> None:
        """Stably, so that equal keys stay in the order of their positions."""
        k = self.k
        is_few = k.at_most((count, _MOST_RANKED))
        k.branch(is_few, lambda: self._sort_by_rank(count), lambda: self._radix_sort(count))

    def _sort_by_rank(self, count: Expr) -> None:
        """An element's place is the number of those that come before it."""
        k = self.k
        copy = self.keys + self.room
        width = k.target.lanes(self.dtype)
        for i in k.loop(count):
            self.move(i, self.room + i)
        k.store(copy + count, k.constant(np.iinfo(self.dtype).max, self.dtype).spread(width))
        for i in k.loop(count):
            key = k.load(copy + i)
            own_place = k.integer(i).cast(self.dtype)

            def step(j: Expr, carried: list[Value]) -> list[Value]:
                ahead, places = carried
                others = k.load(copy + j * width, width)
                wins_tie = others.compare("eq", key) & places.compare("lt", own_place)
                is_ahead = others.compare("lt", key) | wins_tie
                return [ahead + is_ahead.cast(self.dtype), places + width]

            start = [k.constant(0, self.dtype).spread(width), k.constant(range(width), self.dtype)]
            ahead, _ = k.fold(ceil_div(count, width), start, step)
            self.move(self.room + i, self.slot(ahead.reduce("add")))

    def _radix_sort(self, count: Expr) -> None:
        """A byte at a time from the lowest, to and fro between the halves."""
        k = self.k
        starts = k.stack(_DIGITS, INT64)

        def count_digit(source: Expr, byte: Expr) -> Value:
            """The counter of a key's digit, which then goes up by one."""
            unsigned = k.load(self.keys + source) ^ np.iinfo(self.dtype).min
            digit = (unsigned >> k.integer(8 * byte).cast(self.dtype)) & (_DIGITS - 1)
            counter = starts + k.as_index(digit.cast(INT64), 0, _DIGITS - 1)
            before = k.load(counter)
            k.store(counter, before + 1)
            return before

        def prefix_sum(digit: Expr, total: list[Value]) -> list[Value]:
            size = k.load(starts + digit)
            k.store(starts + digit, total[0])
            return [total[0] + size]

        for byte in k.loop(self.dtype.itemsize):
            source = k.let(byte % 2 * self.room, 0, self.room)
            for digit in k.loop(_DIGITS):
                k.store(starts + digit, k.constant(0, INT64))
            for i in k.loop(count):
                count_digit(source + i, byte)
            k.fold(_DIGITS, [k.constant(0, INT64)], prefix_sum)
            for i in k.loop(count):
                self.move(source + i, self.room - source + self.slot(count_digit(source + i, byte)))


class _TopK:
    """Selects the first elements of a row. Its loops carry the number of candidates, and the bound
    that a key must not exceed to become one."""

    def __init__(self, k: Kernel, op: ap.SortOp, row: list[Expr]) -> None:
        self.k = k
        self.op = op
        self.row = row
        self.length = shape_of(op.source)[op.axis]
        self.wanted = op.shape[op.axis]
        self.dtype = _key_dtype(dtype_of(op.source))
        self.enough = maximum(2 * self.wanted, _GROUP)
        self.candidates = _Candidates(k, minimum(self.length, self.enough + _GROUP), self.dtype)
        self.staged = k.stack(_STAGED, self.dtype)

    def positions(self) -> Memory:
        k = self.k
        unbounded = [k.constant(0, INT64), k.constant(np.iinfo(self.dtype).max, self.dtype)]
        k.fold(ceil_div(self.length, _STAGED), unbounded, self._take_chunk)
        return self.candidates.positions

    def _take_chunk(self, number: Expr, state: list[Value]) -> list[Value]:
        k = self.k
        op = self.op
        start = number * _STAGED
        size = minimum(self.length, _STAGED)
        if size != self.length:
            size = k.let(minimum(self.length - start, _STAGED), 1, size)
        for offset, lanes in k.sweep(size, self.dtype):
            point = k.site.body.at(lanes, replaced(self.row, op.axis, start + offset))
            lanes.write(self.staged, offset, _key(point.read(op.source), op.descending))
        return k.fold(ceil_div(size, _GROUP), state, partial(self._take_group, start))

    def _take_group(self, chunk_start: Expr, number: Expr, state: list[Value]) -> list[Value]:
        """The last group is never passed over, since it may be short and it ends with a sort."""
        k = self.k
        count, bound = state
        keys = self.staged + number * _GROUP
        first = chunk_start + number * _GROUP
        is_last = self._is_last(first)
        [has_any] = k.branch(
            is_last,
            lambda: [is_last],
            lambda: [k.load(keys, _GROUP).reduce("min").compare("le", bound)],
        )
        return k.branch(has_any, lambda: self._admit(keys, first, count, bound), lambda: state)

    def _is_last(self, first: Expr) -> Value:
        return self.k.integer(self.length).compare("le", self.k.integer(first + _GROUP))

    def _admit(self, keys: Memory, first: Expr, count: Value, bound: Value) -> list[Value]:
        """A key is written in any case and counted if it is good, which needs no branch."""
        k = self.k

        def step(i: Expr, carried: list[Value]) -> list[Value]:
            [count] = carried
            slot = self.candidates.slot(count)
            key = k.load(keys + i)
            self.candidates.put(slot, key, k.integer(first + i))
            return [count + key.compare("le", bound).cast(INT64)]

        [count] = k.fold(k.let(minimum(self.length - first, _GROUP), 1, _GROUP), [count], step)
        is_due = count.compare("ge", k.integer(self.enough)) | self._is_last(first)
        return k.branch(is_due, lambda: self._cut_back(count), lambda: [count, bound])

    def _cut_back(self, count: Value) -> list[Value]:
        """A later key loses a tie, so the bound is one under the last key that is kept."""
        self.candidates.sort(self.candidates.slot(count))
        last = self.k.load(self.candidates.keys + (self.wanted - 1))
        return [self.k.integer(self.wanted), last.maximum(np.iinfo(self.dtype).min + 1) - 1]


def sort(site: Site, op: ap.SortOp) -> None:
    body = site.body
    shape = shape_of(op.source)
    wanted = op.shape[op.axis]
    roots = [op.source, *body.fusion.yielded]
    others = [axis for axis in range(len(shape)) if axis != op.axis]
    rows = Loops.over(shape, others, body.accesses(roots))
    key_cost = ceil_div(shape[op.axis] * (body.cost(roots) + 4), site.target.lanes(INT32))
    cost = key_cost + _RESULT_COST * wanted
    with site.launch("sort", rows.count * minimum(wanted, 1), cost) as k:
        for item in k.items():
            row = index_of(len(shape), rows.locate(k, item))
            positions = _TopK(k, op, row).positions()
            for place, lanes in k.sweep(wanted, INT32, vectors=1):
                index = replaced(row, op.axis, place)
                body.at(lanes, index, {op.result: lanes.read(positions, place)}).store()
