"""Schedules for matrix products, and for convolutions as products with their windows."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from xdsl.ir import SSAValue

from ap_dialects import ap
from ap_dialects.expr import Expr, Int, ceil_div, expr, maximum, minimum, round_up
from ap_dialects.indexing import axis_name, flatten, unflatten
from ap_dialects.tensors import DType, shape_of
from ap_passes.cpu.kernel import Kernel, Site, schedules
from ap_passes.cpu.tiles import Consumer, Left, Tiling
from ap_passes.estimates import typical
from ap_passes.kernel.axes import Loops, index_of
from ap_passes.kernel.builder import Condition, Memory
from ap_passes.kernel.lanes import Lanes
from ap_passes.kernel.values import Value

Place = dict[int, Expr]
RowPlace = Callable[[Expr], Place]
"""The coordinates of a row of a block."""


@dataclass(frozen=True)
class RowBlocks:
    """The rows of a product, in even blocks whose left operand stays in the cache."""

    outer: Loops
    """A block has one position in these, and a range in `inner`."""
    inner: Loops
    size: Expr
    most: int

    @staticmethod
    def of(outer: Loops, inner: Loops, tiling: Tiling, most: int) -> "RowBlocks":
        most = max(most // tiling.rows, 1) * tiling.rows
        blocks = maximum(ceil_div(inner.count, most), 1)
        size = maximum(round_up(ceil_div(inner.count, blocks), tiling.rows), 1)
        return RowBlocks(outer, inner, size if most > tiling.rows else expr(most), most)

    @property
    def per_outer(self) -> Expr:
        return ceil_div(self.inner.count, self.size)

    @property
    def count(self) -> Expr:
        return self.outer.count * self.per_outer

    def locate(self, k: Kernel, place: Place, block: Expr) -> tuple[Expr, RowPlace]:
        """The number of rows in one of the `per_outer` blocks, and where each is."""
        total = self.inner.count
        first = k.let(block * self.size, 0, total - 1)
        rows = self.size if total % self.size == 0 else minimum(total - first, self.size)
        return k.let(rows, 1, self.most), lambda row: place | self.inner.locate(k, first + row)


def left_operand(k: Kernel, operand: SSAValue, rows: Expr, place: RowPlace, most: int) -> Left:
    """Reads the operand where it is if that is a plain walk, and else computes a block of it."""
    body, shape = k.site.body, shape_of(operand)
    last = len(shape) - 1

    def read(row: Expr, depth: Expr, lanes: Lanes) -> Value:
        return body.at(lanes, index_of(len(shape), place(row), {last: depth})).read(operand)

    if is_in_place(k.site, operand):
        return lambda row, depth: read(row, depth, Lanes(k))
    dtype = k.site.body.fusion.anchors[0].dtype
    staged, pitch = staging(k, most, shape[-1], dtype)
    for row in k.loop(rows):
        for depth, lanes in k.sweep(shape[-1], dtype, cuts=body.cuts([operand], last)):
            lanes.write(staged, row * pitch + depth, read(row, depth, lanes))
    return staged_rows(k, staged, pitch)


def staged_rows(k: Kernel, staged: Memory, pitch: Expr) -> Left:
    return lambda row, depth: k.load(staged + row * pitch + depth)


def staging(k: Kernel, rows: int, depth: Expr, dtype: DType) -> tuple[Memory, Expr]:
    """Room for a block, and the distance between its rows: an odd number of cache lines, so that
    the rows fall in different sets."""
    line = 64 // dtype.itemsize
    pitch = depth if typical(depth) < 4 * line else round_up(depth + line, 2 * line) - line
    return k.private(pitch * rows, dtype), pitch


def is_in_place(site: Site, operand: SSAValue) -> bool:
    load, shape = site.body.plain_load(operand), shape_of(operand)
    return load is not None and site.body.expression(load).stride(axis_name(len(shape) - 1)) in (
        0,
        1,
    )


def epilogue(k: Kernel, anchor: ap.AnchorOp, place: RowPlace, first_column: Int = 0) -> Consumer:
    def consume(row: Expr, column: Expr, lanes: Lanes, sums: Value) -> None:
        rank = len(anchor.shape)
        index = index_of(rank, place(row), {rank - 1: column + first_column})
        k.site.body.at(lanes, index, {anchor.result: sums}).store()

    return consume


def right_element(
    k: Kernel, operand: SSAValue, batch: Place
) -> Callable[[Expr, Expr, Lanes], Value]:
    rank = len(shape_of(operand))

    def element(depth: Expr, column: Expr, lanes: Lanes) -> Value:
        index = index_of(rank, batch if rank > 2 else {}, {rank - 2: depth, rank - 1: column})
        return k.site.body.at(lanes, index).read(operand)

    return element


def _plan(
    site: Site, batch: Loops, rows: Loops, depth: Expr, columns: Expr, dtype: DType
) -> tuple[Tiling, RowBlocks]:
    """Small weights are cheap to read again, so blocks are short and keep to one line of rows,
    which spares a division for each row. Large ones are shared by as many rows as fit."""
    cache = site.target.cache_bytes // dtype.itemsize
    lines, line = rows.split()
    is_small = typical(depth * columns) <= cache // 4
    if is_small and typical(line.count) >= 24:
        batch, rows = Loops(batch.axes + lines.axes, batch.sizes + lines.sizes), line
    tiling = Tiling.choose(site.target, rows.count, depth, columns, dtype)
    most = (cache // 32 if is_small else cache // 2) // max(typical(depth), 1)
    return tiling, RowBlocks.of(
        batch, rows, tiling, min(max(most, 12 if is_small else 64), 48 if is_small else 256)
    )


def _blocks(
    site: Site, name: str, tiling: Tiling, blocks: RowBlocks, groups: int, is_staged: bool
) -> Iterator[tuple[Kernel, Expr, Expr, RowPlace, tuple[Expr, Expr]]]:
    """An item is a panel for a block of rows. Yields the kernel, the position among the batches
    and groups, the block's rows, their places, and the range of panels."""
    cost = tiling.cost(
        minimum(blocks.size, blocks.inner.count), site.body.cost(site.body.fusion.yielded)
    )
    # Each thread that takes part in a block has to stage it.
    grain = ceil_div(tiling.panels, 2) if is_staged else 1
    with site.launch(name, blocks.count * groups * tiling.panels, cost, grain) as k:
        for number, start, stop in k.groups(tiling.panels):
            block = number // groups
            outer = k.let(block // blocks.per_outer, 0, blocks.outer.count - 1)
            rows, place = blocks.locate(k, blocks.outer.locate(k, outer), block % blocks.per_outer)
            yield k, k.let(number % groups, 0, groups - 1), rows, place, (start, stop)


@schedules(ap.MatmulOp)
def matmul(site: Site, op: ap.MatmulOp) -> None:
    body, shape, right = site.body, op.shape, shape_of(op.rhs)
    batch_axes = [axis for axis in range(len(right) - 2) if shape[axis] != 1]
    batch = Loops(tuple(batch_axes), tuple(shape[axis] for axis in batch_axes))
    accesses = body.accesses([op.lhs, *body.fusion.yielded])
    rows = Loops.over(shape, range(len(right) - 2, len(shape) - 1), accesses)
    tiling, blocks = _plan(site, batch, rows, right[-2], right[-1], op.dtype)

    if (weights := body.constant(op.rhs)) is not None:
        packed = site.host.constant(tiling.pack(weights))
    else:
        packed = site.host.scratch(batch.count * tiling.packed_size, op.dtype)
        with site.launch("pack", batch.count * tiling.panels, tiling.depth * tiling.width) as k:
            for number, start, stop in k.groups(tiling.panels):
                element = right_element(k, op.rhs, batch.locate(k, number))
                for panel in k.loop(stop, start):
                    tiling.pack_panel(k, packed + number * tiling.packed_size, panel, element)

    for k, _, count, place, panels in _blocks(
        site, "matmul", tiling, blocks, 1, not is_in_place(site, op.lhs)
    ):
        number = flatten([place(expr(0))[axis] for axis in batch.axes], batch.sizes)
        left = left_operand(k, op.lhs, count, place, blocks.most)
        tiling.multiply(
            k, count, panels, left, packed + number * tiling.packed_size, epilogue(k, op, place)
        )


def packed_filter(site: Site, op: ap.ConvOp, tiling: Tiling) -> Memory:
    """[group, panel, depth, width], where the depth runs over taps and then input channels."""
    *window, inputs, _ = map(int, shape_of(op.filter))
    if (weights := site.body.constant(op.filter)) is not None:
        grouped = weights.reshape(int(tiling.depth), op.groups, int(tiling.columns)).swapaxes(0, 1)
        return site.host.constant(tiling.pack(grouped))
    packed = site.host.scratch(tiling.packed_size * op.groups, op.dtype)
    with site.launch("pack", tiling.panels * op.groups, tiling.depth * tiling.width) as k:
        for group, start, stop in k.groups(tiling.panels):

            def element(depth: Expr, column: Expr, lanes: Lanes, group: Expr = group) -> Value:
                index = [*unflatten(depth, [*window, inputs]), group * tiling.columns + column]
                return site.body.at(lanes, index).read(op.filter)

            for panel in k.loop(stop, start):
                tiling.pack_panel(k, packed + group * tiling.packed_size, panel, element)
    return packed


@schedules(ap.ConvOp)
def convolution(site: Site, op: ap.ConvOp) -> None:
    """Copies the windows of a block of outputs into rows, and multiplies those by the filter."""
    body, shape, source = site.body, op.shape, shape_of(op.source)
    *window, inputs, outputs = map(int, shape_of(op.filter))
    depth, columns = expr(math.prod(window) * inputs), expr(outputs // op.groups)
    wide = [axis for axis in range(len(shape) - 1) if shape[axis] != 1]
    pixels = Loops(tuple(wide), tuple(shape[axis] for axis in wide))
    tiling, blocks = _plan(site, Loops((), ()), pixels, depth, columns, op.dtype)
    packed, cuts = packed_filter(site, op, tiling), body.cuts([op.source], len(shape) - 1)

    for k, group, count, place, panels in _blocks(site, "conv", tiling, blocks, op.groups, True):
        staged, pitch = staging(k, blocks.most, depth, op.dtype)
        for row in k.loop(count):
            batch, *pixel, _ = index_of(len(shape), place(row))
            for taps in _nest(k, window):
                positions = [
                    s.position(p, t) for s, p, t in zip(op.slides, pixel, taps, strict=True)
                ]
                target = staged + row * pitch + flatten(taps, window) * inputs

                def copy(inside: bool) -> None:
                    for channel, lanes in k.sweep(
                        inputs, op.dtype, vectors=4, cuts=cuts if op.groups == 1 else ()
                    ):
                        point = body.at(lanes, [batch, *positions, group * inputs + channel])
                        lanes.write(
                            target,
                            channel,
                            point.read(op.source) if inside else k.constant(0, op.dtype),
                        )

                k.branch(
                    is_inside(k, positions, source[1:-1]), lambda: copy(True), lambda: copy(False)
                )
        left = staged_rows(k, staged, pitch)
        consume = epilogue(k, op, place, group * columns)
        tiling.multiply(k, count, panels, left, packed + group * tiling.packed_size, consume)


def is_inside(k: Kernel, positions: Sequence[Expr], sizes: Sequence[Expr]) -> Condition:
    pairs = zip(positions, sizes, strict=True)
    return k.at_most(*(bound for p, size in pairs for bound in ((0, p), (p + 1, size))))


def _nest(k: Kernel, sizes: Sequence[int]) -> Iterator[list[Expr]]:
    if not sizes:
        yield []
    for position in k.loop(sizes[0]) if sizes else ():
        yield from ([position, *rest] for rest in _nest(k, sizes[1:]))
