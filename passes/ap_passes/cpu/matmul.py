"""The schedule for matrix products."""

from collections.abc import Callable
from functools import partial

from ap_dialects import ap
from ap_dialects.expr import Expr, ceil_div, expr
from ap_dialects.expr.indexing import axis_name, flatten
from ap_dialects.tensors import shape_of
from ap_passes.cpu import dots
from ap_passes.cpu.blocks import Block, RowBlocks, next_panel, stays_cached
from ap_passes.cpu.kernel import Site
from ap_passes.cpu.packing import in_panels, is_in_place, is_transposed, left_operand, pack_right
from ap_passes.cpu.tiles import Stream
from ap_passes.kernel.axes import Loops, index_of
from ap_passes.kernel.lanes import Lanes


def matmul(site: Site, op: ap.MatmulOp) -> None:
    body, shape, right = site.body, op.shape, shape_of(op.rhs)
    batch = Loops.separate(shape, range(len(right) - 2))
    accesses = body.accesses([op.lhs, *body.fusion.yielded])
    rows = Loops.over(shape, range(len(right) - 2, len(shape) - 1), accesses)
    weights = body.weights(op.rhs)
    depth, columns = right[-2:]
    is_small = weights is not None and stays_cached(site, depth * columns, op.dtype)
    blocks = RowBlocks.plan(site, batch, rows, depth, columns, op.dtype, is_small)
    tiling = blocks.tiling

    is_staged = not is_in_place(site, op.lhs)

    def in_tiles(block: Block, panels: tuple[Expr, Expr]) -> None:
        k, place = block.k, block.place(expr(0))
        if weights is None:
            # Packing a panel again for each block costs little, and keeps it in this core's cache.
            own, ahead = k.private(tiling.panel_size, op.dtype), None
            panel_of = partial(pack_right, k, tiling, own, op.rhs, place)
        else:
            number = flatten([place[axis] for axis in batch.axes], batch.sizes)
            packed = weights.packed(partial(in_panels, width=tiling.width))
            own = packed + number * tiling.packed_size
            ahead = _next_rows(op, blocks, block) if is_small else next_panel(tiling, own)
            panel_of = tiling.panels_in(own)
        left = left_operand(k, op.lhs, block.rows, block.place, blocks.most)
        tiling.multiply(k, block.rows, panels, left, panel_of, block.epilogue(op), ahead)

    may_dot = weights is None and not is_staged and is_transposed(site, op.rhs)
    for block, _, panels in blocks.launch(site, "matmul", is_staged=is_staged):
        block.k.branch(
            may_dot
            and block.k.at_most(
                (rows.count, dots.MOST_ROWS), (dots.VECTORS * tiling.native, depth)
            ),
            partial(dots.dot_products, op, block, tiling, panels),
            partial(in_tiles, block, panels),
        )


def _next_rows(op: ap.MatmulOp, blocks: RowBlocks, block: Block) -> Callable[[Expr], Stream] | None:
    """The next block's part of the first tensor that the left operand walks through."""
    body, axes = block.k.site.body, blocks.inner.axes
    loads = (load for inner in body.cone([op.lhs]) if (load := body.plain_load(inner.results[0])))
    for load in loads if len(axes) == 1 else ():
        pitch = body.expression(load).stride(axis_name(axes[0]))
        if pitch not in (None, 0) and not pitch.depends_on_coordinates:
            point = body.at(Lanes(block.k), index_of(len(op.shape), block.place(expr(0))))
            start = point.address(load) + block.rows * pitch
            share = ceil_div(blocks.size * pitch, blocks.tiling.panels)
            return lambda panel: Stream(start + panel * share, share)
    return None
