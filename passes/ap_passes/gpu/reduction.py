"""The schedule for reductions, with what surrounds them.

A team of threads takes a row, and makes a pass over it for each reduction and one for the results.
A short row stays in the team's registers. Where there are too few rows to fill the device, each is
split among blocks, and each pass is a launch.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypeAlias

from xdsl.ir import SSAValue

from ap_dialects import ap
from ap_dialects.expr import Expr, Int, ceil_div, expr, maximum, minimum, total
from ap_dialects.target import CUDA
from ap_dialects.tensors import FLOAT32, is_half, shape_of
from ap_passes.gpu.kernel import Kernel, Site, Vectors, Write, all_of, deferred_store, reaches
from ap_passes.gpu.threads import VECTOR_BYTES, WARP, both, full_vector, select
from ap_passes.kernel.anchors import reductions_in, split_stores
from ap_passes.kernel.axes import NO_LOOPS, Loops, Place, index_of
from ap_passes.kernel.body import Point, Source
from ap_passes.kernel.buffers import Memory
from ap_passes.kernel.builder import Condition
from ap_passes.kernel.lanes import powers_of_two
from ap_passes.kernel.values import Value
from ap_passes.support.estimates import typical

THREADS = 256
LARGEST_HOLDING_TEAM = 512
"""The largest team that has the registers to keep a row."""
LONG_ROW_THREADS = CUDA.block_threads
"""For a longer row that is read again. A block then fills a multiprocessor, so few rows are under
way at once, and they stay in the L2 cache."""
SHARE = 8
"""The elements of a row that a thread takes by choice."""
LARGEST_SHARE = 32
"""The most that a thread keeps in registers."""
SIDE_BY_SIDE = CUDA.cache_line_bytes // VECTOR_BYTES
"""Threads that take neighbouring vectors of rows, where rows are contiguous."""
FULL_GRID = 1024
"""Blocks that are enough to fill the device."""
FEWEST_PARTS, MOST_PARTS = 4, 256
"""That a row is split into."""
_USUAL_WIDTH = full_vector(FLOAT32)

Term: TypeAlias = tuple[Value, Condition]
"""A value to combine, and whether it exists."""


@dataclass(frozen=True)
class RowWork:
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
    """How threads are dealt to rows."""

    rows: Loops
    elements: Loops
    team_size: Expr
    threads: int
    """In a block."""
    is_along_row: bool = True
    """Whether vectors lie along a row. If not, each lane has a row of its own."""
    abreast: int = 1
    """Teams whose threads are interleaved, which is the distance between the threads of one."""
    lines: Loops = NO_LOOPS
    """Outer loops of a row that the team takes in step, which spares each thread a division."""

    @property
    def rows_abreast(self) -> int:
        """The most rows that interleaved teams cover."""
        return self.abreast * (1 if self.is_along_row else _USUAL_WIDTH)


class _Team:
    """A thread's place in a launch whose rows are in `parts`."""

    def __init__(self, k: Kernel, work: RowWork, layout: _Layout, parts: Expr) -> None:
        self.k = k
        self.work = work
        self.layout = layout
        self.given = dict(work.given)
        self.rank = len(work.reductions[0].shape)
        self.rows = Vectors(k, layout.rows, None if layout.is_along_row else work.roots)
        self.elements = Vectors(k, layout.elements, work.roots if layout.is_along_row else None)
        vectors = self.elements if layout.is_along_row else self.rows
        self.lanes = vectors.lanes

        define = k.site.host.define
        size = layout.team_size
        teams_per_block = define(expr(k.threads) // size)
        block = k.grid(ceil_div(self.rows.count, teams_per_block) * parts)
        self.part = k.let(block % parts, 0, parts - 1)
        self.member = k.let(k.thread // layout.abreast % size, 0, size - 1)
        team = k.thread // layout.abreast // size * layout.abreast + k.thread % layout.abreast
        self.row_number = block // parts * teams_per_block + team
        self.row, self.has_row = self.rows.locate(self.row_number)
        self.is_leader = both(self.has_row, k.at_most((self.member, 0)))

        self.stride = define(size * parts)
        turns = ceil_div(self.elements.count, self.stride).static
        if turns is not None and turns * self.lanes.width <= LARGEST_SHARE:
            self.unrolled = max(turns, 1)
        else:
            self.unrolled = vectors.per_thread()
        self.steps = define(ceil_div(self.elements.count, self.stride * self.unrolled))
        # Points remember what they have read, so a row of one step is loaded only once.
        fits_in_registers = self.steps == 1 and not layout.lines.axes
        self.held = list(self._points({}, expr(0))) if fits_in_registers else []

    def _back_and_forth(self, step: Expr, steps: Expr) -> Expr:
        """Every other pass runs backwards, so that it starts with what is still in the cache."""
        passes_done = sum(op.result in self.given for op in self.work.reductions)
        return steps - 1 - step if passes_done % 2 else step

    def _line(self, number: Expr) -> Place:
        lines = self.layout.lines
        return lines.locate(self.k, self._back_and_forth(number, lines.count))

    def _points(self, line: Place, step: Expr) -> Iterator[tuple[Point, Condition]]:
        """The thread's vectors in one step along a line, and whether each exists."""
        first_turn = self._back_and_forth(step, self.steps) * self.unrolled
        own = self.part * self.layout.team_size + self.member
        for turn in range(self.unrolled):
            place, exists = self.elements.locate(own + (first_turn + turn) * self.stride)
            index = index_of(self.rank, self.row, line, place)
            yield self.k.body.at(self.lanes, index, self.given), exists

    def _fold(
        self, op: ap.ReduceOp, steps: Expr, width: int, terms: Callable[[Expr], Sequence[Term]]
    ) -> Value:
        """A loop that combines the terms of each step."""
        neutral = self.k.constant(ap.neutral(op.combiner, op.dtype), op.dtype).widened()

        def step(number: Expr, carried: list[Value]) -> list[Value]:
            [result] = carried
            for value, exists in terms(number):
                result = result.combine(op.combiner, select(exists, value, neutral))
            return [result]

        return self.k.fold(steps, [neutral.spread(width)], step)[0]

    def reduce(self, op: ap.ReduceOp) -> Value:
        """Reduces the team's part of the row."""
        width = self.lanes.width

        def terms(line: Place, step: Expr) -> list[Term]:
            points = self.held or self._points(line, step)
            return [(point.vector(op.source), exists) for point, exists in points]

        def reduce_line(number: Expr) -> Value:
            return self._fold(op, self.steps, width, partial(terms, self._line(number)))

        lines = self.layout.lines.count
        if lines == 1:
            own = reduce_line(expr(0))
        else:
            own = self._fold(op, lines, width, lambda number: [(reduce_line(number), True)])
        return self._all_reduce(op, own.reduce(op.combiner) if self.layout.is_along_row else own)

    def slot(self, partials: Memory, part: Expr) -> Memory:
        """Where the result for a part of the team's row is kept between launches."""
        number = self.k.clamped(self.row_number, self.rows.count)
        return partials + (part * self.rows.count + number) * self.rows.lanes.width

    def reduce_parts(self, op: ap.ReduceOp, partials: Memory, parts: Expr) -> Value:
        """Reduces the results that an earlier launch left for the parts of the row."""
        k = self.k
        size = self.layout.team_size
        width = self.rows.lanes.width

        def terms(step: Expr) -> list[Term]:
            part = step * size + self.member
            value = k.load(self.slot(partials, k.clamped(part, parts)), width)
            return [(value, k.below(part, parts))]

        return self._all_reduce(op, self._fold(op, ceil_div(parts, size), width, terms))

    def _all_reduce(self, op: ap.ReduceOp, value: Value) -> Value:
        """Every thread gets the team's result: by shuffles in a warp, then by shared memory."""
        k = self.k
        span = self.layout.team_size * self.layout.abreast
        for distance in powers_of_two(self.layout.abreast, WARP):
            is_in_team = k.below(distance, span)
            if is_in_team is not False:
                combined = value.combine(op.combiner, k.exchange(value, distance))
                value = select(is_in_team, combined, value)
        if k.ranges.proves(span, WARP):
            return value
        return self._across_warps(op, value, k.site.host.define(maximum(span // WARP, 1)))

    def _across_warps(self, op: ap.ReduceOp, value: Value, warps: Expr) -> Value:
        """Each of the team's warps leaves its result, and every thread combines them all."""
        k = self.k
        abreast = self.layout.abreast
        pitch = abreast * value.width
        shared = k.shared(k.threads // WARP * pitch, value.dtype) + k.thread % abreast * value.width
        warp = k.thread // WARP
        unrolled = warps.static or 2

        def terms(step: Expr) -> list[Term]:
            first = warp // warps * warps + step * unrolled
            slots = (shared + (first + i) * pitch for i in range(unrolled))
            return [(k.load(slot, value.width), True) for slot in slots]

        def through_shared() -> list[Value]:
            is_first = k.below(k.thread % WARP, abreast)
            k.branch(is_first, lambda: k.store(shared + warp * pitch, value))
            k.barrier()
            return [self._fold(op, warps // unrolled, value.width, terms)]

        return k.branch(k.at_most((2, warps)), through_shared, lambda: [value])[0]

    def set_result(self, op: ap.ReduceOp, result: Value) -> None:
        self.given[op.result] = result
        for point, _ in self.held:
            point.known[op.result] = result

    def write_results(self) -> None:
        k = self.k
        if self.work.per_element:
            self._write_elements()
        if self.work.per_row:
            point = k.body.at(self.rows.lanes, index_of(self.rank, self.row), self.given)
            writes_row = both(self.is_leader, k.at_most((self.part, 0)))
            k.branch(writes_row, partial(point.store, self.work.per_row))

    def _write_elements(self) -> None:
        k = self.k
        for number in k.loop(self.layout.lines.count):
            line = self._line(number)
            for step in k.loop(self.steps):
                k.write_where(
                    (both(self.has_row, exists), self.work.write_element(point))
                    for point, exists in self.held or self._points(line, step)
                )


def _ceil_power_of_two(size: Int, most: int) -> Expr:
    """As an expression, and no more than `most`: 1 plus each power of two that the size exceeds."""
    powers = powers_of_two(1, most)
    return 1 + total(minimum(expr(size) // (power + 1), 1) * power for power in powers)


def _lay_out(site: Site, work: RowWork) -> _Layout:
    define = site.host.define
    first = work.reductions[0]
    shape = shape_of(first.source)
    accesses = site.body.accesses(work.roots)
    kept = [axis for axis in range(len(shape)) if axis not in first.axes]
    rows = Loops.over(shape, kept, accesses)
    elements = Loops.over(shape, first.axes, accesses)
    length = define(elements.count)

    def team_size(share: int, most: int) -> Expr:
        return define(_ceil_power_of_two(define(ceil_div(length, share)), most))

    are_rows_contiguous = max(rows.axes, default=-1) > max(elements.axes, default=-1)
    if are_rows_contiguous:
        vectors = ceil_div(typical(rows.sizes[-1]), _USUAL_WIDTH)
        abreast = int(_ceil_power_of_two(vectors, SIDE_BY_SIDE))
        size = team_size(SHARE, THREADS // abreast)
        return _Layout(rows, elements, size, THREADS, is_along_row=False, abreast=abreast)
    if length.symbols:
        return _Layout(rows, elements, team_size(2 * SHARE, THREADS), THREADS)
    # One warp needs no barrier, so a team is larger only if the row would not fit its registers.
    size = maximum(team_size(SHARE, WARP), team_size(LARGEST_SHARE, LARGEST_HOLDING_TEAM))
    return _Layout(rows, elements, size, max(int(size), THREADS // 2))


def _is_long(work: RowWork, layout: _Layout) -> Expr:
    """1 where a row is read more than once and is too long for a team's registers."""
    passes = len(work.reductions) + (1 if work.per_element else 0)
    if not layout.is_along_row or passes == 1:
        return expr(0)
    overflows = reaches(layout.elements.count, LARGEST_SHARE * LARGEST_HOLDING_TEAM + 1)
    lines, line = layout.elements.split()
    fills_block = reaches(line.count, _USUAL_WIDTH * LONG_ROW_THREADS) if lines.axes else 1
    return all_of(overflows, fills_block)


def _whole_rows(site: Site, work: RowWork, layout: _Layout, when: Expr) -> None:
    for k in site.kernels("reduce", layout.threads, when):
        team = _Team(k, work, layout, parts=expr(1))
        for op in work.reductions:
            team.set_result(op, team.reduce(op))
        team.write_results()


def _split_rows(site: Site, work: RowWork, layout: _Layout, parts: Expr, when: Expr) -> None:
    """A launch for each reduction leaves a result for each part, and a last one writes."""
    partials: dict[ap.ReduceOp, Memory] = {}

    def team_so_far(k: Kernel, own_parts: Expr) -> _Team:
        team = _Team(k, work, layout, own_parts)
        for earlier, memory in partials.items():
            team.set_result(earlier, team.reduce_parts(earlier, memory, parts))
        return team

    for op in work.reductions:
        dtype = FLOAT32 if is_half(op.dtype) else op.dtype
        memory = site.host.scratch(FULL_GRID * layout.rows_abreast, dtype)
        for k in site.kernels("reduce_parts", layout.threads, when):
            team = team_so_far(k, parts)
            slot = team.slot(memory, team.part)
            k.branch(team.is_leader, partial(k.store, slot, team.reduce(op)))
        partials[op] = memory
    for k in site.kernels("reduce_parts", layout.threads, when):
        team_so_far(k, parts if work.per_element else expr(1)).write_results()


def reduce_rows(site: Site, work: RowWork) -> None:
    """Writes the kernels for short rows, long rows and split rows. The sizes choose among them."""
    layout = _lay_out(site, work)
    row_groups = maximum(ceil_div(layout.rows.count, layout.rows_abreast), 1)
    wanted_parts = expr(FULL_GRID) // row_groups
    smallest_part = layout.threads // layout.abreast * 2 * SHARE
    possible_parts = layout.elements.count // smallest_part
    is_split = all_of(reaches(wanted_parts, FEWEST_PARTS), reaches(possible_parts, FEWEST_PARTS))
    is_long = _is_long(work, layout)

    _whole_rows(site, work, layout, all_of(1 - is_long, 1 - is_split))
    lines, line = layout.elements.split()
    block_per_row = replace(
        layout,
        lines=lines,
        elements=line,
        team_size=expr(LONG_ROW_THREADS),
        threads=LONG_ROW_THREADS,
    )
    _whole_rows(site, work, block_per_row, all_of(is_long, 1 - is_split))
    if is_split != 0:
        parts = site.host.define(maximum(minimum(wanted_parts, possible_parts, MOST_PARTS), 1))
        _split_rows(site, work, layout, parts, is_split)


def reduction(site: Site, first: ap.ReduceOp) -> None:
    per_row, per_element = split_stores(site.body, first)
    results = [store.result for store in per_element]
    write = partial(deferred_store, stores=per_element)
    reduce_rows(site, RowWork(reductions_in(site.body), results, write, per_row))
