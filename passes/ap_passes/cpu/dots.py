"""A matmul of very few rows with a transposed operand, as dot products. Packing the operand would
cost more than using it."""

from ap_dialects import ap
from ap_dialects.expr import Expr
from ap_dialects.tensors import shape_of
from ap_passes.cpu.blocks import Block
from ap_passes.cpu.kernel import Kernel
from ap_passes.cpu.microkernel import Microkernel
from ap_passes.kernel.axes import index_of
from ap_passes.kernel.builder import Condition
from ap_passes.kernel.lanes import Run, runs
from ap_passes.kernel.values import Value

_MOST_ROWS = 2
_VECTORS = 4
"""Independent sums, to hide the latency of a multiply-add."""


def dots_are_faster(k: Kernel, micro: Microkernel, rows: Expr) -> Condition:
    return k.at_most((rows, _MOST_ROWS), (_VECTORS * micro.native, micro.depth))


def dot_products(
    op: ap.MatmulOp, block: Block, micro: Microkernel, panels: tuple[Expr, Expr]
) -> None:
    k = block.k
    sums = k.stack(micro.width, op.dtype)
    consume = block.epilogue(op)
    along_depth = runs(k, 0, micro.depth, _VECTORS * micro.native, micro.native)

    def emit(panel: Expr, count: Expr) -> None:
        first = panel * micro.width
        for row in k.loop(block.rows):
            for column in k.loop(count):
                parts = [_dot(op, block, row, first + column, run) for run in along_depth]
                k.store(sums + column, sum(parts, k.constant(0, op.dtype)))
            for position, lanes, value in micro.load_row(k, sums, count):
                consume(row, first + position, lanes, value)

    micro.each_panel(k, panels, emit)


def _dot(op: ap.MatmulOp, block: Block, row: Expr, column: Expr, run: Run) -> Value:
    """The part of a dot product that one run of the depth gives."""
    k = block.k
    place = block.place(row)
    left_rank, right_rank = len(op.shape), len(shape_of(op.rhs))

    def step(number: Expr, sums: list[Value]) -> list[Value]:
        depth, lanes = run.at(number)
        left_index = index_of(left_rank, place, {left_rank - 1: depth})
        right_index = index_of(right_rank, place, {right_rank - 2: depth, right_rank - 1: column})
        a = k.site.body.at(lanes, left_index).read(op.lhs)
        b = k.site.body.at(lanes, right_index).read(op.rhs)
        total = a.fma(b, sums[0])
        if lanes.count is not None:
            total = k.first_lanes(lanes.count, lanes.width).where(total, sums[0])
        return [total]

    [total] = k.fold(run.steps, [k.constant(0, op.dtype).spread(run.width)], step)
    return total.reduce("add")
