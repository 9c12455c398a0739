"""The schedule for reductions, with what surrounds them.

A team of threads takes a row, and makes a pass over it for each reduction and one for the results.
A short row stays in the team's registers. Where there are too few rows to fill the device, each is
split among blocks, and each pass is a launch.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce

from xdsl.ir import SSAValue

from ap_dialects import ap
from ap_dialects.expr import Expr, Int, ceil_div, expr, maximum, minimum, total
from ap_dialects.tensors import FLOAT32, is_half, shape_of
from ap_passes.gpu.kernel import Kernel, Site, Vectors, Write, all_of, prepared, reaches
from ap_passes.gpu.threads import WARP, both, select
from ap_passes.kernel.axes import Loops, Place, index_of
from ap_passes.kernel.body import Point, Source
from ap_passes.kernel.buffers import Memory
from ap_passes.kernel.builder import Condition
from ap_passes.kernel.values import Value
from ap_passes.support.estimates import typical

THREADS = 256
LARGEST_HOLDER = 512
"""The largest team that has the registers to keep a row."""
MOST_THREADS = 1024
"""For a longer row that is read again. A block then fills a multiprocessor, so few rows are under
way at once, and they stay in the L2 cache."""
SHARE, LARGEST_SHARE = 8, 32
"""The elements of a row that a thread takes by choice, and the most that it keeps in registers."""
SIDE_BY_SIDE = 8
"""Threads that take neighbouring vectors of rows, where rows are contiguous: a line of cache."""
FULL_GRID = 1024
FEWEST_PARTS, MOST_PARTS = 4, 256


_NO_LOOPS = Loops((), ())


@dataclass(frozen=True)
class Rows:
    """Reductions along the same axes, and what is written for each element and for each row."""

    reductions: Sequence[ap.ReduceOp]
    per_element: Sequence[SSAValue]
    write_element: Callable[[Point], Write]
    per_row: Sequence[ap.StoreOp] = ()
    given: Mapping[SSAValue, Source] = field(default_factory=dict[SSAValue, Source])

    @property
    def roots(self) -> list[SSAValue]:
        sources = (op.source for op in self.reductions)
        return [*sources, *self.per_element, *(store.result for store in self.per_row)]


@dataclass(frozen=True)
class _Layout:
    rows: Loops
    elements: Loops
    is_along: bool
    """Whether vectors lie along a row. If not, each lane has a row of its own."""
    abreast: int
    """The distance between the threads of a team."""
    team: Expr
    threads: int
    lines: Loops = _NO_LOOPS
    """Outer loops of a row that the team takes in step, which spares each thread a division."""


class _Team:
    """A thread's place in a launch whose rows are in `parts`."""

    def __init__(self, k: Kernel, work: Rows, layout: _Layout, parts: Expr) -> None:
        self.k, self.work, self.layout, self.given = k, work, layout, dict(work.given)
        self.rows = Vectors(k, layout.rows, None if layout.is_along else work.roots)
        self.elements = Vectors(k, layout.elements, work.roots if layout.is_along else None)
        self.lanes = (self.elements if layout.is_along else self.rows).lanes
        abreast, team, define = layout.abreast, layout.team, k.site.host.define
        per_block = define(expr(k.threads) // team)
        block = k.grid(ceil_div(self.rows.count, per_block) * parts)
        self.part = k.let(block % parts, 0, parts - 1)
        self.member = k.let(k.thread // abreast % team, 0, team - 1)
        self.number = block // parts * per_block + k.thread // abreast // team * abreast
        self.number += k.thread % abreast
        self.row, self.exists = self.rows.locate(self.number)
        self.leads = both(self.exists, k.at_most((self.member, 0)))
        self.stride = define(team * parts)
        turns = ceil_div(self.elements.count, self.stride).static
        is_held = turns is not None and turns * self.lanes.width <= LARGEST_SHARE
        self.unrolled = max(turns or 0, 1) if is_held else 2 if self.lanes.width >= 4 else 4
        self.steps = define(ceil_div(self.elements.count, self.stride * self.unrolled))
        is_once = self.steps == 1 and not layout.lines.axes
        self.held = list(self._points({}, expr(0))) if is_once else []

    def _in_turn(self, step: Expr, steps: Expr) -> Expr:
        """Passes go back and forth, so that each starts with what is still in the cache."""
        passes = sum(op.result in self.given for op in self.work.reductions)
        return steps - 1 - step if passes % 2 else step

    def _line(self, number: Expr) -> Place:
        return self.layout.lines.locate(self.k, self._in_turn(number, self.layout.lines.count))

    def _points(self, line: Place, step: Expr) -> Iterator[tuple[Point, Condition]]:
        step = self._in_turn(step, self.steps)
        first, rank = self.part * self.layout.team + self.member, len(self.work.reductions[0].shape)
        for i in range(self.unrolled):
            place, exists = self.elements.locate(first + (step * self.unrolled + i) * self.stride)
            yield (
                self.k.body.at(self.lanes, index_of(rank, self.row, line, place), self.given),
                exists,
            )

    def _fold(
        self,
        op: ap.ReduceOp,
        steps: Expr,
        width: int,
        terms: Callable[[Expr], Sequence[tuple[Value, Condition]]],
    ) -> Value:
        neutral = self.k.constant(ap.neutral(op.combiner, op.dtype), op.dtype).widened()

        def step(number: Expr, sums: list[Value]) -> list[Value]:
            values = (select(exists, value, neutral) for value, exists in terms(number))
            return [reduce(lambda a, b: a.combine(op.combiner, b), values, sums[0])]

        return self.k.fold(steps, [neutral.spread(width)], step)[0]

    def reduce(self, op: ap.ReduceOp) -> Value:
        """Over the team's part of the row."""

        def terms(line: Place, step: Expr) -> list[tuple[Value, Condition]]:
            points = self.held or self._points(line, step)
            return [(point.vector(op.source), exists) for point, exists in points]

        def of_line(number: Expr) -> list[tuple[Value, Condition]]:
            return [(self._fold(op, self.steps, width, partial(terms, self._line(number))), True)]

        lines, width = self.layout.lines.count, self.lanes.width
        own = of_line(expr(0))[0][0] if lines == 1 else self._fold(op, lines, width, of_line)
        return self._combine(op, own.reduce(op.combiner) if self.layout.is_along else own)

    def slot(self, partials: Memory, part: Expr) -> Memory:
        number = self.k.clamped(self.number, self.rows.count)
        return partials + (part * self.rows.count + number) * self.rows.lanes.width

    def gather(self, op: ap.ReduceOp, partials: Memory, parts: Expr) -> Value:
        """Over the results that an earlier launch left for the parts of the row."""
        k, team, width = self.k, self.layout.team, self.rows.lanes.width

        def terms(step: Expr) -> list[tuple[Value, Condition]]:
            part = step * team + self.member
            value = k.load(self.slot(partials, k.clamped(part, parts)), width)
            return [(value, k.at_most((part + 1, parts)))]

        return self._combine(op, self._fold(op, ceil_div(parts, team), width, terms))

    def _combine(self, op: ap.ReduceOp, value: Value) -> Value:
        """Every thread gets the team's result: by shuffles in a warp, then by shared memory."""
        k, abreast = self.k, self.layout.abreast
        span = self.layout.team * abreast
        for distance in (1 << bit for bit in range(abreast.bit_length() - 1, 5)):
            if (is_mate := k.at_most((distance + 1, span))) is not False:
                value = select(
                    is_mate, value.combine(op.combiner, k.exchange(value, distance)), value
                )
        if k.ranges.proves(span, WARP):
            return value
        pitch, warps = abreast * value.width, k.site.host.define(maximum(span // WARP, 1))
        shared = k.shared(k.threads // WARP * pitch, value.dtype) + k.thread % abreast * value.width

        def through_shared() -> list[Value]:
            own, first = k.thread // WARP, k.thread // WARP // warps * warps
            is_first = k.at_most((k.thread % WARP + 1, abreast))
            k.branch(is_first, lambda: k.store(shared + own * pitch, value))
            k.barrier()

            def terms(step: Expr) -> list[tuple[Value, Condition]]:
                starts = (shared + (first + step * each + i) * pitch for i in range(each))
                return [(k.load(start, value.width), True) for start in starts]

            each = warps.static or 2
            return [self._fold(op, warps // each, value.width, terms)]

        return k.branch(k.at_most((2, warps)), through_shared, lambda: [value])[0]

    def learn(self, op: ap.ReduceOp, result: Value) -> None:
        for known in (self.given, *(point.known for point, _ in self.held)):
            known[op.result] = result

    def finish(self) -> None:
        k, work = self.k, self.work
        for line in map(self._line, k.loop(self.layout.lines.count) if work.per_element else ()):
            for step in k.loop(self.steps):
                points = self.held or self._points(line, step)
                k.write_where((both(self.exists, e), work.write_element(p)) for p, e in points)
        if work.per_row:
            index = index_of(len(work.reductions[0].shape), self.row)
            point = k.body.at(self.rows.lanes, index, self.given)
            k.branch(
                both(self.leads, k.at_most((self.part, 0))), partial(point.store, work.per_row)
            )


def _power_above(size: Int, most: int) -> Expr:
    """The least power of two that is not below the size, or else `most`."""
    powers = [1 << bit for bit in range(most.bit_length() - 1)]
    return 1 + total(minimum(expr(size) // (power + 1), 1) * power for power in powers)


def _lay_out(site: Site, work: Rows) -> _Layout:
    shape, axes = shape_of(work.reductions[0].source), work.reductions[0].axes
    accesses = site.body.accesses(work.roots)
    rows = Loops.over(shape, (a for a in range(len(shape)) if a not in axes), accesses)
    elements = Loops.over(shape, axes, accesses)
    length, define = site.host.define(elements.count), site.host.define
    if rows.axes[-1:] > elements.axes[-1:]:
        abreast = int(_power_above(ceil_div(typical(rows.sizes[-1]), 4), SIDE_BY_SIDE))
        team = _power_above(define(ceil_div(length, SHARE)), THREADS // abreast)
        return _Layout(rows, elements, False, abreast, define(team), THREADS)
    if length.symbols:
        team = define(_power_above(define(ceil_div(length, 2 * SHARE)), THREADS))
        return _Layout(rows, elements, True, 1, team, THREADS)
    in_one_warp = _power_above(ceil_div(length, SHARE), WARP)  # which needs no barrier
    team = maximum(in_one_warp, _power_above(ceil_div(length, LARGEST_SHARE), LARGEST_HOLDER))
    return _Layout(rows, elements, True, 1, team, max(int(team), THREADS // 2))


def reduce_rows(site: Site, work: Rows) -> None:
    layout, host = _lay_out(site, work), site.host
    together = layout.abreast * (1 if layout.is_along else 4)
    wanted = expr(FULL_GRID) // maximum(ceil_div(layout.rows.count, together), 1)
    possible = layout.elements.count // (layout.threads // layout.abreast * 2 * SHARE)
    is_split = all_of(reaches(wanted, FEWEST_PARTS), reaches(possible, FEWEST_PARTS))
    is_long, (lines, line) = expr(0), layout.elements.split()
    if layout.is_along and len(work.reductions) + bool(work.per_element) > 1:
        is_long = reaches(layout.elements.count, LARGEST_SHARE * LARGEST_HOLDER + 1)
        is_long = all_of(is_long, reaches(line.count, 4 * MOST_THREADS) if lines.axes else 1)
    alone = replace(
        layout, lines=lines, elements=line, team=expr(MOST_THREADS), threads=MOST_THREADS
    )
    for chosen, when in (layout, 1 - is_long), (alone, is_long):
        for k in site.kernels("reduce", chosen.threads, all_of(when, 1 - is_split)):
            team = _Team(k, work, chosen, expr(1))
            for op in work.reductions:
                team.learn(op, team.reduce(op))
            team.finish()
    if is_split == 0:
        return

    parts = host.define(maximum(minimum(wanted, possible, MOST_PARTS), 1))
    sums = (FLOAT32 if is_half(op.dtype) else op.dtype for op in work.reductions)
    partials = [host.scratch(FULL_GRID * together, dtype) for dtype in sums]
    for done, op in enumerate([*work.reductions, None]):
        for k in site.kernels("reduce_parts", layout.threads, is_split):
            team = _Team(k, work, layout, parts if op or work.per_element else expr(1))
            for earlier, memory in zip(work.reductions[:done], partials, strict=False):
                team.learn(earlier, team.gather(earlier, memory, parts))
            if op is None:
                team.finish()
            else:
                slot = team.slot(partials[done], team.part)
                k.branch(team.leads, partial(k.store, slot, team.reduce(op)))


def reduction(site: Site, first: ap.ReduceOp) -> None:
    body = site.body
    reductions = [op for op in body.fusion.anchors if isinstance(op, ap.ReduceOp)]
    per_row = [store for store in body.stores if shape_of(store.value) == first.shape]
    stores = [store for store in body.stores if store not in per_row]
    results = [store.result for store in stores]
    reduce_rows(site, Rows(reductions, results, partial(prepared, stores=stores), per_row))
