"""Lays out the operands of a product as its tiles read them."""

from collections.abc import Callable, Sequence

import numpy as np
from xdsl.ir import SSAValue

from ap_dialects.expr import Expr, Int, minimum, round_up
from ap_dialects.expr.indexing import axis_name
from ap_dialects.tensors import Array, DType, dtype_of, shape_of
from ap_passes.cpu.kernel import Kernel, Site
from ap_passes.cpu.tiles import Left, Tiling
from ap_passes.kernel.axes import Place, index_of
from ap_passes.kernel.buffers import Memory
from ap_passes.kernel.filters import filter_by_group
from ap_passes.kernel.lanes import Lanes, sweep
from ap_passes.kernel.values import Value
from ap_passes.support.estimates import typical

Element = Callable[[Expr, Expr, Lanes], Value]
"""The right operand at a depth and a column, either of which may vary with the lane."""


def in_panels(matrices: Array, width: int) -> Array:
    """[..., depth, columns] as [..., panel, depth, width], the last panel filled up with zeros."""
    *leading, columns = matrices.shape
    if spare := -columns % width:
        matrices = np.pad(matrices, [(0, 0)] * len(leading) + [(0, spare)])
    return matrices.reshape(*leading, (columns + spare) // width, width).swapaxes(-3, -2)


def filter_in_panels(weights: Array, groups: int, width: int) -> Array:
    """[window..., inputs, outputs] as [group, panel, depth, width]."""
    return in_panels(filter_by_group(weights, groups), width)


def pack_right(
    k: Kernel, tiling: Tiling, packed: Memory, operand: SSAValue, batch: Place, panel: Expr
) -> Memory:
    """One panel of a matmul's operand, at run time. The lanes follow its contiguous axis."""
    body, rank = k.site.body, len(shape_of(operand))

    def element(depth: Expr, column: Expr, lanes: Lanes) -> Value:
        index = index_of(rank, batch if rank > 2 else {}, {rank - 2: depth, rank - 1: column})
        return body.at(lanes, index).vector(operand)

    if is_transposed(k.site, operand):
        return _pack_transposed(k, tiling, packed, element, panel, body.cost([operand]) <= 4)
    return pack_panel(k, tiling, packed, element, panel)


def is_transposed(site: Site, operand: SSAValue) -> bool:
    """Whether a right operand's loads are mostly contiguous along the depth."""
    body, rank = site.body, len(shape_of(operand))
    loads = [body.expression(op) for op in body.cone([operand]) if body.plain_load(op.results[0])]
    along_depth, along_columns = (
        sum(o.stride(axis_name(a)) == 1 for o in loads) for a in (rank - 2, rank - 1)
    )
    return along_depth > along_columns


def pack_panel(k: Kernel, tiling: Tiling, packed: Memory, element: Element, panel: Expr) -> Memory:
    def copy(panel: Expr, count: Expr) -> None:
        for depth in k.loop(tiling.depth):
            line = packed + depth * tiling.width
            for start in range(0, tiling.width, tiling.native) if count != tiling.width else ():
                k.store(line + start, k.constant(0, tiling.dtype).spread(tiling.native))
            for position, lanes in sweep(k, 0, count, tiling.width, tiling.native):
                lanes.write(line, position, element(depth, panel * tiling.width + position, lanes))

    tiling.each_panel(k, (panel, panel + 1), copy)
    return packed


def _pack_transposed(
    k: Kernel, tiling: Tiling, packed: Memory, element: Element, panel: Expr, is_cheap: bool
) -> Memory:
    """Square blocks are read along the depth and turned in registers. Columns past the last
    repeat it."""
    side, last = tiling.native, tiling.columns - 1
    square = k.stack(side * side, tiling.dtype)
    for group in k.loop(tiling.width // side):
        for depth, lanes in sweep(k, 0, tiling.depth, side, side):
            for row in range(side) if is_cheap else k.loop(side):
                column = k.let(minimum(panel * tiling.width + group * side + row, last), 0, last)
                value = element(depth, column, lanes).lanes([i % lanes.width for i in range(side)])
                k.store(square + row * side, value.spread(side))
            lines = transposed([k.load(square + row * side, side) for row in range(side)])
            for number in reversed(range(lanes.width)):  # lanes not in use are overwritten
                lane = number if lanes.count is None else minimum(number, lanes.count - 1)
                k.store(
                    packed + (lanes.at(depth, 0) + lane) * tiling.width + group * side,
                    lines[number],
                )
    return packed


def transposed(rows: Sequence[Value]) -> list[Value]:
    """Swaps the off-diagonal halves of ever smaller squares."""
    rows, side = list(rows), len(rows)
    for half in (side >> shift for shift in range(1, side.bit_length())):
        low = [side + lane - half if lane & half else lane for lane in range(side)]
        high = [pick + half for pick in low]
        for top in (row for row in range(side) if not row & half):
            a, b = rows[top], rows[top + half]
            rows[top], rows[top + half] = a.lanes(low, b), a.lanes(high, b)
    return rows


def is_in_place(site: Site, operand: SSAValue) -> bool:
    """Whether a left operand is a plain walk along the depth, which needs no copy."""
    load, depth = site.body.plain_load(operand), axis_name(len(shape_of(operand)) - 1)
    return load is not None and site.body.expression(load).stride(depth) in (0, 1)


def left_operand(
    k: Kernel, operand: SSAValue, rows: Expr, place: Callable[[Expr], Place], most: int
) -> Left:
    """Reads the operand where it is, or else computes a block of it."""
    body, shape, dtype = k.site.body, shape_of(operand), dtype_of(operand)
    last = len(shape) - 1

    def read(row: Expr, depth: Expr, lanes: Lanes) -> Value:
        return body.at(lanes, index_of(len(shape), place(row), {last: depth})).read(operand)

    if is_in_place(k.site, operand):
        return lambda row, depth: read(row, depth, Lanes(k))
    staged, pitch = staging(k, most, shape[-1], dtype)
    for row in k.loop(rows):
        for depth, lanes in k.sweep(shape[-1], dtype, cuts=body.cuts([operand], last)):
            lanes.write(staged, row * pitch + depth, read(row, depth, lanes))
    return staged_rows(k, staged, pitch)


def staged_rows(k: Kernel, staged: Memory, pitch: Int) -> Left:
    return lambda row, depth: k.load(staged + row * pitch + depth)


def staging(k: Kernel, rows: int, depth: Expr, dtype: DType) -> tuple[Memory, Expr]:
    """Room for a block, and the distance between its rows: an odd number of cache lines, so that
    the rows fall in different sets."""
    line = 64 // dtype.itemsize
    pitch = depth if typical(depth) < 4 * line else round_up(depth + line, 2 * line) - line
    return k.private(pitch * rows, dtype), pitch
