"""Attention as one kernel: a block of score rows is made, normalised and used in the cache."""

from functools import partial

from xdsl.ir import SSAValue

from ap_dialects import ap
from ap_dialects.expr import Expr, expr, round_up
from ap_dialects.tensors import shape_of
from ap_passes.cpu.blocks import RowBlocks
from ap_passes.cpu.kernel import Kernel, Site
from ap_passes.cpu.microkernel import Microkernel
from ap_passes.cpu.packing import left_operand, pack_right, staged_rows, staging
from ap_passes.cpu.rows import RowProgram
from ap_passes.kernel.anchors import reductions_in, second_matmul
from ap_passes.kernel.axes import Loops, Place
from ap_passes.kernel.body import Point
from ap_passes.kernel.buffers import Memory
from ap_passes.kernel.values import Value

BLOCK_ROWS = 24
_SOFTMAX_COST = 20
"""In instructions for a vector of scores."""


def attention(site: Site, first: ap.MatmulOp) -> bool:
    second = second_matmul(site.body)
    if second is None:
        return False
    *leading, queries, keys = first.shape
    heads = Loops.separate(first.shape, range(len(leading)))
    query_loop = Loops.separate(first.shape, [len(leading)])
    scoring = Microkernel.choose(site.target, queries, shape_of(first.lhs)[-1], keys, first.dtype)
    mixing = Microkernel.choose(site.target, queries, keys, second.shape[-1], second.dtype)
    blocks = RowBlocks.of(site, scoring, heads, query_loop, BLOCK_ROWS)
    cost = scoring.cost(blocks.size, _SOFTMAX_COST) * scoring.panels
    cost += mixing.cost(blocks.size, 0) * mixing.panels
    grain = site.grain_for_setup(heads.count, blocks.per_outer)

    with site.launch("attention", blocks.count, cost, grain) as k:
        packed_keys = k.private(scoring.packed_size, first.dtype)
        packed_values = k.private(mixing.packed_size, second.dtype)
        scores, pitch = staging(k, blocks.max_rows, round_up(keys, scoring.width), first.dtype)
        weights = scores
        if second.dtype != first.dtype:
            weights = k.private(pitch * blocks.max_rows, second.dtype)

        for number, start, stop in k.groups(blocks.per_outer):
            head = heads.locate(k, number)
            _pack_whole(k, scoring, packed_keys, first.rhs, head)
            _pack_whole(k, mixing, packed_values, second.rhs, head)
            for part in k.loop(stop, start):
                block = blocks.locate(k, head, part)
                left = left_operand(block, first.lhs)
                for panel in k.loop(scoring.panels):
                    right = scoring.panel_at(packed_keys, panel)
                    sums = scores + panel * scoring.width
                    count = expr(scoring.width)
                    scoring.multiply_into(k, block.rows, count, left, right, sums, pitch)

                for row in k.loop(block.rows):
                    line = row * pitch
                    _weigh_row(k, first, second, block.place(row), scores + line, weights + line)

                left = staged_rows(k, weights, pitch)
                values = partial(mixing.panel_at, packed_values)
                panels = 0, mixing.panels
                mixing.multiply(k, block.rows, panels, left, values, block.epilogue(second))
    return True


def _pack_whole(
    k: Kernel, micro: Microkernel, packed: Memory, operand: SSAValue, head: Place
) -> None:
    for panel in k.loop(micro.panels):
        pack_right(k, micro, micro.panel_at(packed, panel), operand, head, panel)


def _weigh_row(
    k: Kernel, first: ap.MatmulOp, second: ap.MatmulOp, row: Place, scores: Memory, weights: Memory
) -> None:
    """Takes one row of scores through the ops between the matmuls."""

    def first_key(point: Point) -> Expr:
        return point.lanes.at(point.index[-1], 0)

    def load_score(point: Point) -> Value:
        return k.load(scores + first_key(point), point.lanes.width)

    def store_weight(point: Point) -> None:
        k.store(weights + first_key(point), point.vector(second.lhs))

    reductions = reductions_in(k.site.body)
    RowProgram(k, reductions, [second.lhs], row, {first.result: load_score}).along(store_weight)
