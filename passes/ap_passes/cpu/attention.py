"""Attention as one kernel: a block of score rows is made, normalised and used in the cache."""

from functools import partial

from xdsl.ir import SSAValue

from ap_dialects import ap
from ap_dialects.expr import Expr, ceil_div
from ap_dialects.tensors import shape_of
from ap_passes.cpu.kernel import Site, schedules
from ap_passes.cpu.products import RowBlocks, epilogue, left_operand, right_element, staging
from ap_passes.cpu.rows import RowProgram
from ap_passes.cpu.tiles import Tiling
from ap_passes.kernel.axes import Loops
from ap_passes.kernel.body import Point, Source
from ap_passes.kernel.builder import Memory
from ap_passes.kernel.lanes import Lanes
from ap_passes.kernel.values import Value

BLOCK_ROWS = 24


@schedules(ap.MatmulOp)
def attention(site: Site, first: ap.MatmulOp) -> bool:
    _, *between = site.body.fusion.anchors
    if not between or not isinstance(second := between.pop(), ap.MatmulOp):
        return False
    reductions = [op for op in between if isinstance(op, ap.ReduceOp)]
    *leading, queries, keys = first.shape
    heads = Loops(tuple(range(len(leading))), tuple(leading))
    scoring = Tiling.choose(site.target, queries, shape_of(first.lhs)[-1], keys, first.dtype)
    mixing = Tiling.choose(site.target, queries, keys, second.shape[-1], second.dtype)
    blocks = RowBlocks.of(heads, Loops((len(leading),), (queries,)), scoring, BLOCK_ROWS)
    cost = (
        scoring.cost(blocks.size, 20) * scoring.panels + mixing.cost(blocks.size, 0) * mixing.panels
    )

    # Each thread that takes part in a head has to pack its keys and values.
    with site.launch("attention", blocks.count, cost, ceil_div(blocks.per_outer, 4)) as k:
        packed = [k.private(tiling.packed_size, tiling.dtype) for tiling in (scoring, mixing)]
        scores, pitch = staging(k, blocks.most, keys + scoring.width, first.dtype)
        weights = (
            scores if second.dtype == first.dtype else k.private(pitch * blocks.most, second.dtype)
        )

        def keep_scores(row: Expr, column: Expr, lanes: Lanes, sums: Value) -> None:
            k.store(scores + row * pitch + lanes.at(column, 0), sums)

        def score(line: Memory, point: Point) -> Value:
            return point.lanes.read(line, point.index[-1])

        def keep_weight(line: Memory, point: Point) -> None:
            k.store(line + point.lanes.at(point.index[-1], 0), point.vector(second.lhs))

        for head, start, stop in k.groups(blocks.per_outer):
            place = heads.locate(k, head)
            for op, tiling, memory in zip((first, second), (scoring, mixing), packed, strict=True):
                for panel in k.loop(tiling.panels):
                    tiling.pack_panel(k, memory, panel, right_element(k, op.rhs, place))
            for block in k.loop(stop, start):
                count, row_place = blocks.locate(k, place, block)
                left = left_operand(k, first.lhs, count, row_place, blocks.most)
                scoring.multiply(k, count, (0, scoring.panels), left, packed[0], keep_scores)
                for row in k.loop(count):
                    given: dict[SSAValue, Source] = {
                        first.result: partial(score, scores + row * pitch)
                    }
                    finish = partial(keep_weight, weights + row * pitch)
                    RowProgram(k, reductions, [second.lhs]).along(row_place(row), given, finish)
                mixing.multiply(
                    k,
                    count,
                    (0, mixing.panels),
                    lambda row, key: k.load(weights + row * pitch + key),
                    packed[1],
                    epilogue(k, second, row_place),
                )
    return True
