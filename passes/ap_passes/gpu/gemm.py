"""The GEMM kernel, which serves matmuls and convolutions.

A block keeps a ring of tiles in shared memory, and fills the later ones while it multiplies the
first. Its sums then pass through shared memory, so that the epilogue is written once and moves
whole vectors, however the warps held them.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import partial, reduce
from typing import NamedTuple, TypeAlias

from ap_dialects.expr import Expr, Int, ceil_div, expr, minimum, round_up
from ap_dialects.target import CUDA
from ap_dialects.tensors import FLOAT32, is_half
from ap_passes.gpu.kernel import Kernel, Site, Write, all_of, reaches
from ap_passes.gpu.operands import Operand, Tile
from ap_passes.gpu.threads import WORD_BYTES, both
from ap_passes.gpu.warps import Arithmetic, Tiling, Warps
from ap_passes.kernel.buffers import Memory
from ap_passes.kernel.builder import Condition
from ap_passes.kernel.lanes import Lanes, ceil_power_of_two
from ap_passes.kernel.values import Value
from ap_passes.support.estimates import typical

STAGES = 3
ENOUGH_BLOCKS = 64
"""With fewer, so many multiprocessors are idle that smaller tiles are faster."""
SHALLOW = 128
"""Up to this depth memory is the limit, and many small blocks keep more loads in flight."""
BAND = 8
"""Rows of tiles that neighbouring blocks take, so that both operands stay in the L2 cache."""
_FEW_SUMS_BYTES = 32 * 1024
"""A block with no more sums than this can do with fewer registers."""
_BANKS = CUDA.bank_row_bytes // WORD_BYTES

Consumer: TypeAlias = Callable[[Expr, Expr, Lanes, Value], Write]
"""Takes a row, the column of each lane, the lanes and their sums."""


class Loading(IntEnum):
    """What it takes to fill a tile of an operand. The more, the fewer registers are left."""

    SIMPLE = 0
    """Copies of whole vectors, at even distances."""
    SCATTERED = 1
    """Copies that each need an address of their own."""
    COMPUTED = 2
    """Loads and arithmetic, through registers."""


@dataclass(frozen=True)
class Epilogue:
    """What becomes of the sums."""

    rows: Expr
    columns: Expr
    consume: Consumer
    vector_width: int = 4
    is_transposed: bool = False
    """Whether neighbouring rows are neighbours in memory."""
    is_cheap: bool = True


class Matrices(NamedTuple):
    left: Operand
    right: Operand
    epilogue: Epilogue


@dataclass(frozen=True, kw_only=True)
class Gemm:
    batches: Expr
    rows: Expr
    columns: Expr
    depth: Expr
    arithmetic: Arithmetic
    matrices: Callable[[Kernel, Expr], Matrices]
    """Those of one batch."""
    loading: Loading
    has_data: Expr
    """0 where an operand is an empty tensor."""

    def schedule(self, site: Site, name: str) -> None:
        for tiling, when in _choices(self):
            for k in site.kernels(name, tiling.threads, when, _resident_blocks(self, tiling)):
                batch, top, left = _place_block(k, self, tiling)
                matrices = self.matrices(k, batch)
                warps, sums = _main_loop(k, self, tiling, matrices, top, left)
                write_out(warps, sums, matrices.epilogue, top, left)


def _tile_columns(columns: int) -> int:
    """The widest tile that pads the columns by no more than a quarter."""
    if columns <= 16:
        return 16
    return next((width for width in (128, 64) if -columns % width <= columns // 4), 32)


def _tilings(gemm: Gemm) -> list[Tiling]:
    """From the largest, which is the most efficient, down. Each is for four warps."""
    step = gemm.arithmetic.step
    uses_fma = gemm.arithmetic.mma_type is None
    is_computed = gemm.loading is Loading.COMPUTED
    whole_depth = max(ceil_power_of_two(typical(gemm.depth)), step)
    columns = _tile_columns(typical(gemm.columns))
    # A deep tile has fewer barriers, but each of its copies needs registers, unless it is simple.
    steps = 4 if uses_fma or gemm.loading is Loading.SIMPLE else 2
    depth = min(steps * step, whole_depth)

    if columns >= 64:
        medium = Tiling(64, 64, depth, row_warps=2, column_warps=2)
    else:
        rows = 64 if is_computed and not uses_fma else 128
        medium = Tiling(rows, columns, depth, row_warps=4)
    if gemm.arithmetic.sums != FLOAT32:
        return [medium]

    if columns < 64 or whole_depth <= SHALLOW:
        tilings = [medium]
    elif uses_fma:
        tilings = [Tiling(128, 64, depth, row_warps=4)]
    else:
        large = Tiling(128, 64 if is_computed else columns, depth, row_warps=2, column_warps=2)
        tilings = [large, medium]
    if whole_depth > max(8 * step, 64):
        split_depth = min(depth * (4 if uses_fma else 2), whole_depth)
        tilings.append(Tiling(32, min(columns, 32), split_depth, depth_warps=4))
    return tilings


def _choices(gemm: Gemm) -> Iterator[tuple[Tiling, Expr]]:
    """Each tiling, with a size that is 1 where it is the first to give enough blocks."""
    *larger, smallest = _tilings(gemm)
    none_chosen = expr(1)
    for tiling in larger:
        tiles = ceil_div(gemm.rows, tiling.rows) * ceil_div(gemm.columns, tiling.columns)
        fills_device = reaches(gemm.batches * tiles, ENOUGH_BLOCKS)
        yield tiling, all_of(none_chosen, fills_device)
        none_chosen = all_of(none_chosen, 1 - fills_device)
    yield smallest, none_chosen


def _resident_blocks(gemm: Gemm, tiling: Tiling) -> int:
    """Three blocks on a multiprocessor leave a thread 168 registers, and two leave it 255."""
    sums = tiling.rows * tiling.columns * tiling.depth_warps
    has_few_sums = sums * gemm.arithmetic.sums.itemsize <= _FEW_SUMS_BYTES
    return 3 if has_few_sums and gemm.loading is not Loading.COMPUTED else 2


def _place_block(k: Kernel, gemm: Gemm, tiling: Tiling) -> tuple[Expr, Expr, Expr]:
    """The block's batch, first row and first column."""
    tile_rows = ceil_div(gemm.rows, tiling.rows)
    tile_columns = ceil_div(gemm.columns, tiling.columns)
    down = k.site.host.define(tile_rows)
    across = k.site.host.define(tile_columns)
    block = k.grid(gemm.batches * down * across)
    if gemm.batches == 1:
        batch = expr(0)
        tile = block
    else:
        batch = k.let(block // (down * across), 0, gemm.batches - 1)
        tile = k.let(block % (down * across), 0, down * across - 1)

    if k.ranges.proves(across, 2 * BAND):
        row, column = tile // across, tile % across
    else:  # column by column within each band
        band_top = k.let(tile // across // BAND, 0, down - 1) * BAND
        height = k.let(minimum(down - band_top, BAND), 1, BAND)
        in_band = k.let(tile - band_top * across, 0, BAND * across - 1)
        row, column = band_top + in_band % height, in_band // height
    top = k.let(row, 0, tile_rows - 1) * tiling.rows
    left = k.let(column, 0, tile_columns - 1) * tiling.columns
    return batch, top, left


def _main_loop(
    k: Kernel, gemm: Gemm, tiling: Tiling, matrices: Matrices, top: Expr, left: Expr
) -> tuple[Warps, list[Value]]:
    """The pipelined loop along the depth. If all of that fits in the stages, it is fetched at once
    and there is no ring."""
    steps = ceil_div(gemm.depth, tiling.depth)
    is_ring = not k.ranges.proves(steps, STAGES)
    stages = STAGES if is_ring or steps.symbols else max(int(steps), 1)
    a, b, _ = matrices
    dtype = gemm.arithmetic.operands
    a_tiles = Tile.allocate(k, tiling.rows, tiling.depth, a.is_k_major, dtype, stages)
    b_tiles = Tile.allocate(k, tiling.columns, tiling.depth, b.is_k_major, dtype, stages)
    warps = Warps.of(k, tiling, gemm.arithmetic, a_tiles, b_tiles)
    # Where a step is long, its copies are issued while the tensor cores are at work on it.
    fetches_late = is_half(dtype) and tiling.rows * tiling.columns >= 128 * 128

    def fetch(step: Expr) -> Write:
        write_a = a.fetch(k, a_tiles.stage(step % stages), top, step * tiling.depth)
        write_b = b.fetch(k, b_tiles.stage(step % stages), left, step * tiling.depth)
        k.end_copies()

        def write() -> None:
            write_a()
            write_b()

        return write

    def multiply(step: Expr, sums: list[Value]) -> list[Value]:
        return warps.multiply(sums, a_tiles.stage(step % stages), b_tiles.stage(step % stages))

    def multiply_and_refill(step: Expr, sums: list[Value]) -> list[Value]:
        k.barrier(copies_left=stages - 2)  # now no warp still reads the stage that is filled next
        if fetches_late:
            sums = multiply(step, sums)
            write = fetch(step + stages - 1)
        else:
            write = fetch(step + stages - 1)
            sums = multiply(step, sums)
        write()
        return sums

    def run() -> list[Value]:
        for step in k.loop(stages - 1 if is_ring else steps):
            write = fetch(step)
            write()
        if is_ring:
            return k.fold(steps, warps.zeros(), multiply_and_refill)
        k.barrier(copies_left=0)
        return k.fold(steps, warps.zeros(), multiply)

    return warps, k.branch(k.at_most((1, gemm.has_data)), run, warps.zeros)


def write_out(warps: Warps, sums: Sequence[Value], epilogue: Epilogue, top: Int, left: Int) -> None:
    """Hand the block's sums to the epilogue, a vector for each thread at a time."""
    k = warps.k
    tiling = warps.tiling
    # The padding spreads the rows over the banks, for the stores or for reading down a column.
    pitch = int(round_up(tiling.columns, _BANKS)) + (1 if epilogue.is_transposed else 8)
    k.reuse_shared()
    staged = k.shared(tiling.depth_warps * tiling.rows * pitch, warps.arithmetic.sums)

    def staged_at(depth_slice: Int, row: Expr, column: Expr) -> Memory:
        return staged + (depth_slice * tiling.rows + row) * pitch + column

    warps.store(sums, partial(staged_at, warps.depth_slice))
    k.barrier()

    width = 1 if epilogue.is_transposed else k.width_for(epilogue.columns, epilogue.vector_width)
    lanes = k.lanes(width)
    per_row = tiling.columns // width
    vectors = tiling.rows * per_row

    def consume(number: Expr) -> tuple[Condition, Write]:
        exists = k.below(number, vectors)
        number = k.ranges.simplify(number) % vectors
        if epilogue.is_transposed:
            row, column = number % tiling.rows, number // tiling.rows
        else:
            row, column = number // per_row, number % per_row * width
        slices = (k.load(staged_at(i, row, column), width) for i in range(tiling.depth_warps))
        total = reduce(Value.__add__, slices)
        row += top
        column += left
        inside = k.at_most((row + 1, epilogue.rows), (column + 1, epilogue.columns))
        row = k.clamped(row, epilogue.rows)
        column = k.clamped(column, epilogue.columns, width)
        return both(exists, inside), epilogue.consume(row, column + lanes.index, lanes, total)

    turns = math.ceil(vectors / k.threads)
    unrolled = math.gcd(turns, 4 if epilogue.is_cheap else 2)
    for step in k.loop(turns // unrolled):
        first = step * unrolled * k.threads + k.thread
        k.write_where(consume(first + i * k.threads) for i in range(unrolled))
