"""The schedule for matmuls."""

from collections.abc import Callable
from functools import partial

from ap_dialects import ap
from ap_dialects.expr import Expr, ceil_div, expr
from ap_dialects.expr.indexing import axis_name, flatten
from ap_dialects.tensors import shape_of
from ap_passes.cpu.blocks import Block, RowBlocks, stays_cached
from ap_passes.cpu.dots import dot_products, dots_are_faster
from ap_passes.cpu.kernel import Site
from ap_passes.cpu.microkernel import Prefetch
from ap_passes.cpu.packing import (
    in_panels,
    is_transposed,
    left_operand,
    needs_staging,
    pack_right,
    plain_loads,
)
from ap_passes.kernel.anchors import matmul_loops
from ap_passes.kernel.axes import index_of
from ap_passes.kernel.lanes import Lanes


def matmul(site: Site, op: ap.MatmulOp) -> None:
    body = site.body
    depth, columns = shape_of(op.rhs)[-2:]
    batch, rows = matmul_loops(body, op)
    weights = body.weights(op.rhs)
    has_small_weights = weights is not None and stays_cached(site, depth * columns, op.dtype)
    blocks = RowBlocks.plan(site, batch, rows, depth, columns, op.dtype, has_small_weights)
    micro = blocks.micro

    def in_tiles(block: Block, panels: tuple[Expr, Expr]) -> None:
        k = block.k
        place = block.place(expr(0))
        if weights is None:
            # Packing a panel again for each block costs little, and keeps it in this core's cache.
            panel = k.private(micro.panel_size, op.dtype)
            right = partial(pack_right, k, micro, panel, op.rhs, place)
            ahead = None
        else:
            packed = weights.packed(
                partial(in_panels, width=micro.width), batch.count * micro.packed_size
            )
            packed += flatten([place[axis] for axis in batch.axes], batch.sizes) * micro.packed_size
            right = partial(micro.panel_at, packed)
            if has_small_weights:
                ahead = _next_rows(op, blocks, block)
            else:
                ahead = partial(micro.panel_after, packed)
        left = left_operand(block, op.lhs)
        micro.multiply(k, block.rows, panels, left, right, block.epilogue(op), ahead)

    is_staged = needs_staging(body, op.lhs)
    may_use_dots = weights is None and not is_staged and is_transposed(body, op.rhs)
    for block, _, panels in blocks.launch(site, "matmul", is_staged=is_staged):
        uses_dots = may_use_dots and dots_are_faster(block.k, micro, rows.count)
        as_dots = partial(dot_products, op, block, micro, panels)
        block.k.branch(uses_dots, as_dots, partial(in_tiles, block, panels))


def _next_rows(
    op: ap.MatmulOp, blocks: RowBlocks, block: Block
) -> Callable[[Expr], Prefetch] | None:
    """For each panel, its share of the next block's rows, in the first tensor that the left operand
    walks through."""
    if len(blocks.inner.axes) != 1:
        return None
    body = block.k.site.body
    row = axis_name(blocks.inner.axes[0])
    for load in plain_loads(body, op.lhs):
        pitch = body.expression(load).stride(row)
        if pitch is None or pitch == 0 or pitch.depends_on_coordinates:
            continue
        point = body.at(Lanes(block.k), index_of(len(op.shape), block.place(expr(0))))
        start = point.address(load) + block.rows * pitch
        share = ceil_div(blocks.size * pitch, blocks.micro.panels)
        return lambda panel: Prefetch(start + panel * share, share)
    return None
