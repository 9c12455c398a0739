"""A product of very few rows with a transposed operand, as dot products. Packing the operand would
cost more than using it."""

from ap_dialects import ap
from ap_dialects.expr import Expr
from ap_dialects.tensors import shape_of
from ap_passes.cpu.blocks import Block
from ap_passes.cpu.tiles import Tiling
from ap_passes.kernel.axes import index_of
from ap_passes.kernel.lanes import Run, runs, sweep
from ap_passes.kernel.values import Value

MOST_ROWS = 2
VECTORS = 4


def dot_products(op: ap.MatmulOp, block: Block, tiling: Tiling, panels: tuple[Expr, Expr]) -> None:
    k, sums = block.k, block.k.stack(tiling.width, op.dtype)

    def emit(panel: Expr, count: Expr) -> None:
        for row in k.loop(block.rows):
            for column in k.loop(count):
                found = runs(k, 0, tiling.depth, VECTORS * tiling.native, tiling.native)
                parts = [_dot(op, block, row, panel * tiling.width + column, run) for run in found]
                k.store(sums + column, sum(parts, k.constant(0, op.dtype)))
            for position, lanes in sweep(k, 0, count, tiling.width, tiling.native):
                value = k.load(sums + lanes.at(position, 0), lanes.width)
                block.epilogue(op)(row, panel * tiling.width + position, lanes, value)

    tiling.each_panel(k, panels, emit)


def _dot(op: ap.MatmulOp, block: Block, row: Expr, column: Expr, run: Run) -> Value:
    k, place, left, right = block.k, block.place(row), len(op.shape), len(shape_of(op.rhs))

    def step(number: Expr, sums: list[Value]) -> list[Value]:
        depth, lanes = run.at(number)
        a = k.site.body.at(lanes, index_of(left, place, {left - 1: depth})).read(op.lhs)
        index = index_of(right, place, {right - 2: depth, right - 1: column})
        more = a.fma(k.site.body.at(lanes, index).read(op.rhs), sums[0])
        return [
            k.first_lanes(lanes.count, lanes.width).where(more, sums[0]) if lanes.count else more
        ]

    return k.fold(run.steps, [k.constant(0, op.dtype).spread(run.width)], step)[0].reduce("add")
