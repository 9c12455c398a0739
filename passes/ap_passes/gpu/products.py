"""The kernel for matrix products and convolutions.

A block keeps a ring of tiles in shared memory, and fills the later ones while it multiplies the
first. Its sums then pass through shared memory, so that the epilogue is written once and moves
whole vectors, however the warps held them.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import reduce
from typing import TypeAlias

from ap_dialects.expr import Expr, Int, ceil_div, expr, minimum, round_up
from ap_dialects.tensors import FLOAT32, is_half
from ap_passes.gpu.kernel import Kernel, Site, Write, all_of, reaches
from ap_passes.gpu.operands import Operand, Tile
from ap_passes.gpu.threads import both
from ap_passes.gpu.warps import Arithmetic, Tiling, Warps
from ap_passes.kernel.builder import Condition
from ap_passes.kernel.lanes import Lanes
from ap_passes.kernel.values import Value
from ap_passes.support.estimates import typical

STAGES = 3
ENOUGH_BLOCKS = 64
"""With fewer, so many multiprocessors are idle that smaller tiles are faster."""
SHALLOW = 128
"""Up to this depth memory is the limit, and many small blocks keep more loads in flight."""
BAND = 8
"""Rows of tiles that neighbouring blocks take, so that both operands stay in the L2 cache."""

Consumer: TypeAlias = Callable[[Expr, Expr, Lanes, Value], Write]
"""Takes a row, the column of each lane, the lanes and their sums."""


class Loading(IntEnum):
    """What it takes to fill a tile of an operand. The more, the fewer registers are left."""

    SIMPLE = 0
    """Copies of whole vectors, at even distances."""
    SCATTERED = 1
    COMPUTED = 2


@dataclass(frozen=True)
class Result:
    rows: Expr
    columns: Expr
    consume: Consumer
    widest: int = 4
    is_transposed: bool = False
    """Whether neighbouring rows are neighbours in memory."""
    is_cheap: bool = True


@dataclass(frozen=True)
class Product:
    rows: Expr
    columns: Expr
    depth: Expr
    batches: Expr
    arithmetic: Arithmetic
    parts: Callable[[Kernel, Expr], tuple[Operand, Operand, Result]]
    """For one of the batches."""
    loading: Loading
    has_data: Expr
    """0 where an operand is an empty tensor."""


def _power_above(number: int) -> int:
    return 1 << max(number - 1, 0).bit_length()


def _tilings(p: Product) -> list[Tiling]:
    """From the largest, which is the most efficient, down. Each is for four warps."""
    columns, step, on_cores = typical(p.columns), p.arithmetic.step, not p.arithmetic.mma_type
    depth = max(_power_above(typical(p.depth)), step)
    breadth = next((n for n in (128, 64, 32) if -columns % n <= columns // 4), 32)
    breadth = 16 if columns <= 16 else breadth
    # A deep tile has fewer barriers, but each of its copies needs registers, unless it is simple.
    deep = min((4 if on_cores or p.loading is Loading.SIMPLE else 2) * step, depth)
    height = 64 if p.loading is Loading.COMPUTED and not on_cores else 128
    medium = Tiling(64, 64, deep, 2, 2) if breadth >= 64 else Tiling(height, breadth, deep, 4)
    if p.arithmetic.sums != FLOAT32:
        return [medium]
    sliced = min(4 * deep if on_cores else 2 * deep, depth)
    small = [Tiling(32, min(breadth, 32), sliced, 1, 1, 4)] * (depth > max(8 * step, 64))
    if breadth < 64 or depth <= SHALLOW:
        return [medium, *small]
    if on_cores:
        return [Tiling(128, 64, deep, 4), *small]
    return [
        Tiling(128, 64 if p.loading is Loading.COMPUTED else breadth, deep, 2, 2),
        medium,
        *small,
    ]


def _choices(p: Product) -> Iterator[tuple[Tiling, Expr]]:
    """Each tiling, with a size that is 1 where it is the first to give enough blocks."""
    *larger, smallest = _tilings(p)
    passed_over = expr(1)
    for tiling in larger:
        blocks = p.batches * ceil_div(p.rows, tiling.rows) * ceil_div(p.columns, tiling.columns)
        fits = reaches(blocks, ENOUGH_BLOCKS)
        yield tiling, all_of(passed_over, fits)
        passed_over = all_of(passed_over, 1 - fits)
    yield smallest, passed_over


def multiply(site: Site, name: str, p: Product) -> None:
    for tiling, when in _choices(p):
        sums = tiling.rows * tiling.columns * tiling.slices * p.arithmetic.sums.itemsize
        # Three blocks leave a thread 168 registers, and two leave it 255.
        resident = 3 if sums <= 32 * 1024 and p.loading is not Loading.COMPUTED else 2
        for k in site.kernels(name, tiling.threads, when, resident):
            batch, row, column = _place_block(k, p, tiling)
            left, right, result = p.parts(k, batch)
            write_out(*_pipeline(k, p, tiling, (left, row), (right, column)), result, row, column)


def _place_block(k: Kernel, p: Product, tiling: Tiling) -> tuple[Expr, Expr, Expr]:
    """The block's batch, first row and first column."""
    counts = ceil_div(p.rows, tiling.rows), ceil_div(p.columns, tiling.columns)
    down, across = map(k.site.host.define, counts)
    block = k.grid(p.batches * down * across)
    batch, number = expr(0), block
    if p.batches != 1:
        batch = k.let(block // (down * across), 0, p.batches - 1)
        number = k.let(block % (down * across), 0, down * across - 1)
    row, column = number // across, number % across
    if not k.ranges.proves(across, 2 * BAND):
        first = k.let(row // BAND, 0, down - 1) * BAND
        height = k.let(minimum(down - first, BAND), 1, BAND)
        within = k.let(number - first * across, 0, BAND * across - 1)
        row, column = first + within % height, within // height
    row, column = k.let(row, 0, counts[0] - 1), k.let(column, 0, counts[1] - 1)
    return batch, row * tiling.rows, column * tiling.columns


def _pipeline(
    k: Kernel, p: Product, tiling: Tiling, *operands: tuple[Operand, Expr]
) -> tuple[Warps, list[Value]]:
    steps = ceil_div(p.depth, tiling.depth)
    is_ring = not k.ranges.proves(steps, STAGES)
    stages = STAGES if is_ring else max(int(steps) if not steps.symbols else STAGES, 1)
    left, right = tiles = [
        Tile.make(k, lines, tiling.depth, operand.is_deep, p.arithmetic.operands, stages)
        for lines, (operand, _) in zip((tiling.rows, tiling.columns), operands, strict=True)
    ]
    warps = Warps.of(k, tiling, p.arithmetic, left, right)

    # Where a step is long, its copies are issued while the tensor cores are at work on it.
    is_late = is_half(p.arithmetic.operands) and tiling.rows * tiling.columns >= 128 * 128

    def fetch(step: Expr) -> list[Write]:
        writes = [
            operand.fetch(k, tile.stage(step % stages), first, step * tiling.depth)
            for tile, (operand, first) in zip(tiles, operands, strict=True)
        ]
        k.end_copies()
        return writes

    def step(number: Expr, sums: list[Value]) -> list[Value]:
        if is_ring:  # after this barrier, no warp still reads the tile that is filled next
            k.barrier(copies_left=stages - 2)
        writes = fetch(number + stages - 1) if is_ring and not is_late else []
        sums = warps.multiply(sums, left.stage(number % stages), right.stage(number % stages))
        for write in fetch(number + stages - 1) if is_ring and is_late else writes:
            write()
        return sums

    def run() -> list[Value]:
        for number in k.loop(stages - 1 if is_ring else steps):
            for write in fetch(number):
                write()
        if not is_ring:
            k.barrier(copies_left=0)
        return k.fold(steps, warps.zeros(), step)

    return warps, k.branch(k.at_most((1, p.has_data)), run, warps.zeros)


def write_out(warps: Warps, sums: Sequence[Value], result: Result, top: Int, left: Int) -> None:
    """Hand the block's sums to the consumer, a vector for each thread at a time."""
    k, tiling = warps.k, warps.tiling
    # The padding spreads the rows over the banks, for the stores or for reading down a column.
    pitch = int(round_up(tiling.columns, 32)) + (1 if result.is_transposed else 8)
    k.reuse_shared()
    staged = k.shared(tiling.slices * tiling.rows * pitch, warps.arithmetic.sums)
    warps.store(sums, lambda r, column: staged + (warps.slice * tiling.rows + r) * pitch + column)
    k.barrier()

    width = 1 if result.is_transposed else k.width_for(result.columns, result.widest)
    lanes, per_row = k.lanes(width), tiling.columns // width
    turns = int(ceil_div(tiling.rows * per_row, k.threads))
    unrolled = 4 if result.is_cheap and turns % 4 == 0 else 2 if turns % 2 == 0 else 1

    def consume(number: Expr) -> tuple[Condition, Write]:
        is_due, number = k.at_most((number + 1, tiling.rows * per_row)), k.ranges.simplify(number)
        number %= tiling.rows * per_row
        row, column = number // per_row, number % per_row * width
        if result.is_transposed:
            row, column = number % tiling.rows, number // tiling.rows
        slices = (staged + (s * tiling.rows + row) * pitch + column for s in range(tiling.slices))
        total = reduce(Value.__add__, (k.load(memory, width) for memory in slices))
        row, column = row + top, column + left
        inside = k.at_most((row + 1, result.rows), (column + 1, result.columns))
        row, column = k.clamped(row, result.rows), k.clamped(column, result.columns, width)
        return both(is_due, inside), result.consume(row, column + lanes.index, lanes, total)

    for step in k.loop(turns // unrolled):
        k.write_where(
            consume((step * unrolled + i) * k.threads + k.thread) for i in range(unrolled)
        )
