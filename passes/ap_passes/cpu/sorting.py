"""The schedule for sorting, in time proportional to the length of a row.

Elements become integer keys in the same order. Those that may still be among the first k are kept
as candidates. Whenever there are 2k, they are sorted and cut back to k, and the last of them is the
bound that later elements must beat. Most elements cost only their share of a vector comparison.
"""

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


def _key_dtype(dtype: DType) -> DType:
    return INT64 if dtype.itemsize == 8 else INT32


def _key(x: Value, descending: bool) -> Value:
    dtype = _key_dtype(x.dtype)
    if x.dtype.kind == "f":
        x = x.cast(x.dtype if dtype == INT64 else FLOAT32) + 0  # which turns -0 into 0
        bits, most = x.convert("bitcast", dtype), np.iinfo(dtype).max
        ordered = bits ^ ((bits >> 8 * dtype.itemsize - 1) & most)
        x = x.compare("eq", x).where(ordered, most)
    return x.cast(dtype) ^ -1 if descending else x.cast(dtype)


class _Candidates:
    """Keys with their positions. Behind each list is as much room again, for sorting it."""

    def __init__(self, k: Kernel, capacity: Expr, dtype: DType) -> None:
        self.k, self.dtype, self.capacity = k, dtype, capacity
        self.room = capacity + _GROUP
        self.keys, self.positions = k.private(2 * self.room, dtype), k.private(2 * self.room, INT64)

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
        k.branch(is_few, lambda: self._sort_by_rank(count), lambda: self._sort_by_digits(count))

    def _sort_by_rank(self, count: Expr) -> None:
        """An element's place is the number of those that come before it."""
        k, copy, width = self.k, self.keys + self.room, self.k.site.target.lanes(self.dtype)
        for i in k.loop(count):
            self.move(i, self.room + i)
        k.store(copy + count, k.constant(np.iinfo(self.dtype).max, self.dtype).spread(width))
        for i in k.loop(count):
            key, own = k.load(copy + i), k.integer(i).cast(self.dtype)

            def step(j: Expr, sums: list[Value], key: Value = key, own: Value = own) -> list[Value]:
                others, (ahead, places) = k.load(copy + j * width, width), sums
                tied = others.compare("eq", key) & places.compare("lt", own)
                return [ahead + (others.compare("lt", key) | tied).cast(self.dtype), places + width]

            start = [k.constant(0, self.dtype).spread(width), k.constant(range(width), self.dtype)]
            ahead, _ = k.fold(ceil_div(count, width), start, step)
            self.move(self.room + i, self.slot(ahead.reduce("add")))

    def _sort_by_digits(self, count: Expr) -> None:
        """A byte at a time from the lowest, to and fro between the halves."""
        k, starts = self.k, self.k.stack(_DIGITS, INT64)

        def take(source: Expr, byte: Expr) -> Value:
            """The counter of a key's digit, which then goes up by one."""
            unsigned = k.load(self.keys + source) ^ np.iinfo(self.dtype).min
            digit = (unsigned >> k.integer(8 * byte).cast(self.dtype)) & _DIGITS - 1
            counter = starts + k.as_index(digit.cast(INT64), 0, _DIGITS - 1)
            k.store(counter, (before := k.load(counter)) + 1)
            return before

        def accumulate(digit: Expr, total: list[Value]) -> list[Value]:
            size = k.load(starts + digit)
            k.store(starts + digit, total[0])
            return [total[0] + size]

        for byte in k.loop(self.dtype.itemsize):
            source = k.let(byte % 2 * self.room, 0, self.room)
            for digit in k.loop(_DIGITS):
                k.store(starts + digit, k.constant(0, INT64))
            for i in k.loop(count):
                take(source + i, byte)
            k.fold(_DIGITS, [k.constant(0, INT64)], accumulate)
            for i in k.loop(count):
                self.move(source + i, self.room - source + self.slot(take(source + i, byte)))


def _select(k: Kernel, op: ap.SortOp, row: list[Expr]) -> Memory:
    """The positions of the row's first elements."""
    length, wanted = shape_of(op.source)[op.axis], op.shape[op.axis]
    dtype, enough = _key_dtype(dtype_of(op.source)), maximum(2 * wanted, _GROUP)
    candidates = _Candidates(k, minimum(length, enough + _GROUP), dtype)
    staged = k.stack(_STAGED, dtype)

    def cut_back(count: Value) -> list[Value]:
        candidates.sort(candidates.slot(count))
        last = k.load(candidates.keys + (wanted - 1))
        return [k.integer(wanted), last.maximum(np.iinfo(dtype).min + 1) - 1]

    def admit(keys: Memory, first: Expr, count: Value, bound: Value) -> list[Value]:
        """A key is written in any case and counted if it is good, which needs no branch."""

        def step(i: Expr, counts: list[Value]) -> list[Value]:
            candidates.put(
                candidates.slot(counts[0]), key := k.load(keys + i), k.integer(first + i)
            )
            return [counts[0] + key.compare("le", bound).cast(INT64)]

        [count] = k.fold(k.let(minimum(length - first, _GROUP), 1, _GROUP), [count], step)
        is_due = count.compare("ge", k.integer(enough)) | is_last(first)
        return k.branch(is_due, lambda: cut_back(count), lambda: [count, bound])

    def is_last(first: Expr) -> Value:
        return k.integer(length).compare("le", k.integer(first + _GROUP))

    def stretch(number: Expr, state: list[Value]) -> list[Value]:
        start, most = number * _STAGED, minimum(length, _STAGED)
        size = most if most == length else k.let(minimum(length - start, _STAGED), 1, most)
        for offset, lanes in k.sweep(size, dtype):
            point = k.site.body.at(lanes, replaced(row, op.axis, start + offset))
            lanes.write(staged, offset, _key(point.read(op.source), op.descending))

        def group(number: Expr, state: list[Value]) -> list[Value]:
            keys, first = staged + number * _GROUP, start + number * _GROUP
            has_any = k.branch(
                is_last(first),
                lambda: [is_last(first)],
                lambda: [k.load(keys, _GROUP).reduce("min").compare("le", state[1])],
            )[0]
            return k.branch(has_any, lambda: admit(keys, first, *state), lambda: state)

        return k.fold(ceil_div(size, _GROUP), state, group)

    unbounded = [k.constant(0, INT64), k.constant(np.iinfo(dtype).max, dtype)]
    k.fold(ceil_div(length, _STAGED), unbounded, stretch)
    return candidates.positions


def sort(site: Site, op: ap.SortOp) -> None:
    body, shape, wanted = site.body, shape_of(op.source), op.shape[op.axis]
    roots = [op.source, *(store.result for store in body.stores)]
    others = [axis for axis in range(len(shape)) if axis != op.axis]
    rows = Loops.over(shape, others, body.accesses(roots))
    cost = ceil_div(shape[op.axis] * (body.cost(roots) + 4), site.target.lanes(INT32)) + 60 * wanted
    with site.launch("sort", rows.count * minimum(wanted, 1), cost) as k:
        for item in k.items():
            row = index_of(len(shape), rows.locate(k, item))
            positions = _select(k, op, row)
            for place, lanes in k.sweep(wanted, INT32, vectors=1):
                index = replaced(row, op.axis, place)
                body.at(lanes, index, {op.result: lanes.read(positions, place)}).store()
