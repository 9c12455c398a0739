"""Lays out the operands of a matmul as the microkernel reads them."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from xdsl.ir import SSAValue

from ap_dialects import ap
from ap_dialects.expr import Expr, Int, minimum, round_up
from ap_dialects.expr.indexing import axis_name
from ap_dialects.tensors import Array, DType, dtype_of, shape_of
from ap_passes.cpu.blocks import Block
from ap_passes.cpu.kernel import Kernel
from ap_passes.cpu.microkernel import LeftReader, Microkernel
from ap_passes.kernel.axes import Place, index_of
from ap_passes.kernel.body import Body
from ap_passes.kernel.buffers import Memory
from ap_passes.kernel.filters import filter_by_group, pad_columns
from ap_passes.kernel.lanes import Lanes, powers_of_two, sweep
from ap_passes.kernel.values import Value
from ap_passes.support.estimates import typical

Element: TypeAlias = Callable[[Expr, Expr, Lanes], Value]
"""The right operand at a depth and a column, either of which may vary with the lane."""

_CHEAP = 4
"""An operand of up to this many instructions has its reads unrolled."""


def in_panels(matrices: Array, width: int) -> Array:
    """[..., depth, columns] as [..., panel, depth, width], the last panel filled up with zeros."""
    padded = pad_columns(matrices, width)
    *leading, columns = padded.shape
    return padded.reshape(*leading, columns // width, width).swapaxes(-3, -2)


def filter_in_panels(weights: Array, groups: int, width: int) -> Array:
    """[window..., inputs, outputs] as [group, panel, depth, width]."""
    return in_panels(filter_by_group(weights, groups), width)


def pack_right(
    k: Kernel, micro: Microkernel, packed: Memory, operand: SSAValue, batch: Place, panel: Expr
) -> Memory:
    """Packs one panel of a matmul's operand at run time. The lanes follow its contiguous axis."""
    body = k.site.body
    rank = len(shape_of(operand))

    def element(depth: Expr, column: Expr, lanes: Lanes) -> Value:
        index = index_of(rank, batch, {rank - 2: depth, rank - 1: column})
        return body.at(lanes, index).vector(operand)

    if is_transposed(body, operand):
        return _pack_transposed(k, micro, packed, element, panel, body.cost([operand]) <= _CHEAP)
    return pack_panel(k, micro, packed, element, panel)


def plain_loads(body: Body, operand: SSAValue) -> list[ap.LoadOp]:
    """The loads behind an operand whose positions do not come from data."""
    loads = (body.plain_load(op.results[0]) for op in body.cone([operand]))
    return [load for load in loads if load is not None]


def is_transposed(body: Body, operand: SSAValue) -> bool:
    """Whether a right operand's loads are mostly contiguous along the depth."""
    rank = len(shape_of(operand))
    offsets = [body.expression(load) for load in plain_loads(body, operand)]

    def contiguous_along(axis: int) -> int:
        return sum(offset.stride(axis_name(axis)) == 1 for offset in offsets)

    return contiguous_along(rank - 2) > contiguous_along(rank - 1)


def pack_panel(
    k: Kernel, micro: Microkernel, packed: Memory, element: Element, panel: Expr
) -> Memory:
    """With the lanes along the columns. A narrow panel is filled up with zeros."""

    def copy(panel: Expr, count: Expr) -> None:
        for depth in k.loop(micro.depth):
            line = packed + depth * micro.width
            if count != micro.width:
                for start in range(0, micro.width, micro.native):
                    k.store(line + start, k.constant(0, micro.dtype).spread(micro.native))
            for position, lanes in sweep(k, 0, count, micro.width, micro.native):
                lanes.write(line, position, element(depth, panel * micro.width + position, lanes))

    micro.each_panel(k, (panel, panel + 1), copy)
    return packed


def _pack_transposed(
    k: Kernel, micro: Microkernel, packed: Memory, element: Element, panel: Expr, is_cheap: bool
) -> Memory:
    """Square blocks are read along the depth and transposed in registers. Columns past the last
    repeat it."""
    side = micro.native
    last = micro.columns - 1
    square = k.stack(side * side, micro.dtype)
    for group in k.loop(micro.width // side):
        first_column = panel * micro.width + group * side
        for depth, lanes in sweep(k, 0, micro.depth, side, side):
            for row in range(side) if is_cheap else k.loop(side):
                column = k.let(minimum(first_column + row, last), 0, last)
                value = element(depth, column, lanes).lanes([i % lanes.width for i in range(side)])
                k.store(square + row * side, value.spread(side))
            lines = _transpose([k.load(square + row * side, side) for row in range(side)])
            corner = packed + lanes.at(depth, 0) * micro.width + group * side
            # Lanes that are not in use go to the last line first, and are then overwritten.
            for lane in reversed(range(lanes.width)):
                line = lane if lanes.count is None else minimum(lane, lanes.count - 1)
                k.store(corner + line * micro.width, lines[lane])
    return packed


def _transpose(rows: Sequence[Value]) -> list[Value]:
    """Swaps the off-diagonal quarters of ever smaller squares."""
    rows = list(rows)
    side = len(rows)
    for half in reversed(powers_of_two(1, side)):
        low = [side + lane - half if lane & half else lane for lane in range(side)]
        high = [pick + half for pick in low]
        for top in range(side):
            if not top & half:
                a, b = rows[top], rows[top + half]
                rows[top], rows[top + half] = a.lanes(low, b), a.lanes(high, b)
    return rows


def needs_staging(body: Body, operand: SSAValue) -> bool:
    """Whether a left operand is more than a plain walk along the depth."""
    load = body.plain_load(operand)
    depth = axis_name(len(shape_of(operand)) - 1)
    return load is None or body.expression(load).stride(depth) not in (0, 1)


def left_operand(block: Block, operand: SSAValue) -> LeftReader:
    """Reads the operand where it is, or else computes the block's rows of it first."""
    k = block.k
    body = k.site.body
    shape = shape_of(operand)
    dtype = dtype_of(operand)
    last = len(shape) - 1

    def read(row: Expr, depth: Expr, lanes: Lanes) -> Value:
        return body.at(lanes, index_of(len(shape), block.place(row), {last: depth})).read(operand)

    if not needs_staging(body, operand):
        return lambda row, depth: read(row, depth, Lanes(k))
    staged, pitch = staging(k, block.max_rows, shape[last], dtype)
    for row in k.loop(block.rows):
        for depth, lanes in k.sweep(shape[last], dtype, cuts=body.cuts([operand], last)):
            lanes.write(staged, row * pitch + depth, read(row, depth, lanes))
    return staged_rows(k, staged, pitch)


def staged_rows(k: Kernel, staged: Memory, pitch: Int) -> LeftReader:
    return lambda row, depth: k.load(staged + row * pitch + depth)


def staging(k: Kernel, rows: int, depth: Expr, dtype: DType) -> tuple[Memory, Expr]:
    """Room for a block, and the distance between its rows. For long rows that is an odd number of
    cache lines, so that they fall in different sets."""
    line = k.target.per_cache_line(dtype)
    pitch = depth if typical(depth) < 4 * line else round_up(depth + line, 2 * line) - line
    return k.private(pitch * rows, dtype), pitch
