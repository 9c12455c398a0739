"""Attention as one kernel: a block of score rows is made, normalised and used in the cache."""

from functools import partial

from xdsl.ir import SSAValue

from ap_dialects import ap
from ap_dialects.expr import expr, round_up
from ap_dialects.tensors import shape_of
from ap_passes.cpu.blocks import RowBlocks
from ap_passes.cpu.kernel import Site
from ap_passes.cpu.packing import left_operand, pack_right, staged_rows, staging
from ap_passes.cpu.rows import RowProgram
from ap_passes.cpu.tiles import Tiling
from ap_passes.kernel.axes import Loops
from ap_passes.kernel.body import Point, Source
from ap_passes.kernel.buffers import Memory
from ap_passes.kernel.values import Value

BLOCK_ROWS = 24


def attention(site: Site, first: ap.MatmulOp) -> bool:
    _, *between = site.body.fusion.anchors
    if not between or not isinstance(second := between.pop(), ap.MatmulOp):
        return False
    reductions = [op for op in between if isinstance(op, ap.ReduceOp)]
    *leading, queries, keys = first.shape
    heads = Loops.separate(first.shape, range(len(leading)))
    scoring = Tiling.choose(site.target, queries, shape_of(first.lhs)[-1], keys, first.dtype)
    mixing = Tiling.choose(site.target, queries, keys, second.shape[-1], second.dtype)
    blocks = RowBlocks.of(
        site, scoring, heads, Loops.separate(first.shape, [len(leading)]), BLOCK_ROWS
    )
    cost = (
        scoring.cost(blocks.size, 20) * scoring.panels + mixing.cost(blocks.size, 0) * mixing.panels
    )

    with site.launch(
        "attention", blocks.count, cost, site.shared_setup(heads.count, blocks.per_outer)
    ) as k:
        packed = [k.private(tiling.packed_size, tiling.dtype) for tiling in (scoring, mixing)]
        scores, pitch = staging(k, blocks.most, round_up(keys, scoring.width), first.dtype)
        weights = (
            scores if second.dtype == first.dtype else k.private(pitch * blocks.most, second.dtype)
        )

        def score(line: Memory, point: Point) -> Value:
            return k.load(line + point.lanes.at(point.index[-1], 0), point.lanes.width)

        def keep_weight(line: Memory, point: Point) -> None:
            k.store(line + point.lanes.at(point.index[-1], 0), point.vector(second.lhs))

        for head, start, stop in k.groups(blocks.per_outer):
            place = heads.locate(k, head)
            for op, tiling, memory in zip((first, second), (scoring, mixing), packed, strict=True):
                for panel in k.loop(tiling.panels):
                    pack_right(k, tiling, memory + panel * tiling.panel_size, op.rhs, place, panel)
            for number in k.loop(stop, start):
                block = blocks.locate(k, place, number)
                left = left_operand(k, first.lhs, block.rows, block.place, blocks.most)
                for panel in k.loop(scoring.panels):
                    right, sums = (
                        packed[0] + panel * scoring.panel_size,
                        scores + panel * scoring.width,
                    )
                    scoring.multiply_into(
                        k, block.rows, expr(scoring.width), left, right, sums, pitch
                    )
                for row in k.loop(block.rows):
                    given: dict[SSAValue, Source] = {
                        first.result: partial(score, scores + row * pitch)
                    }
                    finish = partial(keep_weight, weights + row * pitch)
                    RowProgram(k, reductions, [second.lhs], block.place(row), given).along(finish)
                left = staged_rows(k, weights, pitch)
                mixing.multiply(
                    k,
                    block.rows,
                    (0, mixing.panels),
                    left,
                    mixing.panels_in(packed[1]),
                    block.epilogue(second),
                )
    return True
