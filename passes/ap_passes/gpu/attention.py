"""Attention as one kernel. A block takes some queries through the keys a tile at a time, and
rescales its sums whenever a row's maximum grows, so the scores never leave the multiprocessor."""

from collections.abc import Sequence
from functools import partial
from math import inf, nan

from xdsl.ir import SSAValue

from ap_dialects import ap
from ap_dialects.expr import Expr, ceil_div, expr, minimum, product, round_up
from ap_dialects.expr.indexing import flatten
from ap_dialects.tensors import FLOAT32, is_half, shape_of
from ap_passes.gpu.kernel import Kernel, Site, Write
from ap_passes.gpu.matmul import epilogue, left_operand, matrix_product, right_operand
from ap_passes.gpu.operands import Operand, Stored, Tile
from ap_passes.gpu.products import Result, write_out
from ap_passes.gpu.reduction import Rows, reduce_rows
from ap_passes.gpu.softmax import Softmax
from ap_passes.gpu.threads import WARP
from ap_passes.gpu.warps import Arithmetic, TensorCores, Tiling, Warps
from ap_passes.kernel.axes import Loops, index_of
from ap_passes.kernel.body import Point
from ap_passes.kernel.lanes import Lanes
from ap_passes.kernel.values import Value

QUERIES, WARPS = 64, 4
LARGEST_HEAD = 128


def attention(site: Site, first: ap.MatmulOp) -> bool:
    _, *between = site.body.fusion.anchors
    if not between or not isinstance(second := between.pop(), ap.MatmulOp):
        return False
    reductions = [op for op in between if isinstance(op, ap.ReduceOp)]
    softmax = Softmax.find(site.body, reductions, second.lhs)
    heads = shape_of(first.lhs)[-1].static, second.shape[-1].static
    is_float = Arithmetic.of(first.dtype, site.precision).sums == FLOAT32
    fits = all(0 < (size or 0) <= LARGEST_HEAD for size in heads)
    if softmax and is_float and fits and first.dtype == second.dtype:
        for k in site.kernels("attention", WARPS * WARP, resident=2, may_assume=False):
            _Block(k, first, second, softmax).run()
    else:
        _through_memory(site, first, second, reductions)
    return True


class _Block:
    def __init__(
        self, k: Kernel, first: ap.MatmulOp, second: ap.MatmulOp, softmax: Softmax
    ) -> None:
        self.k, self.first, self.second, self.softmax = k, first, second, softmax
        *leading, queries, self.keys = first.shape
        heads = Loops.separate(first.shape, range(len(leading)))
        self.queries = Loops.separate(first.shape, [len(leading)])
        per_head = k.site.host.define(ceil_div(queries, QUERIES))
        block = k.grid(heads.count * per_head)
        self.head = heads.locate(k, k.let(block // per_head, 0, heads.count - 1))
        self.top = k.let(block % per_head, 0, ceil_div(queries, QUERIES) - 1) * QUERIES
        self.q = left_operand(k, first.lhs, self.head, self.queries)
        self.key, self.value = (right_operand(k, op.rhs, self.head) for op in (first, second))

        arithmetic = Arithmetic.of(first.dtype, k.site.precision)
        depth, columns = (int(round_up(size, 16)) for size in (self.q.depth, self.value.lines))
        self.span = 64 if max(depth, columns) <= 64 else 32
        self.q_tile = Tile.make(k, QUERIES, depth, True, arithmetic.operands)
        self.key_tile = Tile.make(k, self.span, depth, self.key.is_deep, arithmetic.operands)
        self.value_tile = Tile.make(k, columns, self.span, self.value.is_deep, arithmetic.operands)
        tilings = (
            Tiling(QUERIES, self.span, depth, WARPS),
            Tiling(QUERIES, columns, self.span, WARPS),
        )
        self.scorer = Warps.of(k, tilings[0], arithmetic, self.q_tile, self.key_tile)
        self.mixer = Warps.of(k, tilings[1], arithmetic, self.q_tile, self.value_tile)

    def _point(self, lanes: Lanes, row: Expr, key: Expr, given: dict[SSAValue, Value]) -> Point:
        k, rank = self.k, len(self.first.shape)
        query = self.queries.locate(k, k.clamped(self.top + row, self.queries.count))
        return k.body.at(lanes, index_of(rank, self.head, query, {rank - 1: key}), given)

    def _scores(self, products: Sequence[Value], start: Expr) -> list[Value]:
        """Through the ops in front of the softmax, and last a row of zeros. Past the last key,
        all are -inf."""
        k, scorer, source = self.k, self.scorer, self.softmax.greatest.source
        lanes = k.lanes(scorer.width)
        key = start + scorer.column(lanes.index)

        def at(key: Expr) -> list[Value]:
            scores = [
                self._point(lanes, row, key, {self.first.result: vector}).vector(source)
                for row, vector in zip(scorer.rows, products, strict=True)
            ]
            return [*scores, k.constant(0, FLOAT32).spread(lanes.width)]

        def at_edge() -> list[Value]:
            exists = lanes.tabulate(key).compare("lt", k.integer(self.keys))
            return [exists.where(scores, -inf) for scores in at(minimum(key, self.keys - 1))]

        return k.branch(k.at_most((start + self.span, self.keys)), partial(at, key), at_edge)

    def _over_row(self, value: Value, combiner: ap.Combiner) -> Value:
        for bit in range(self.scorer.mates.bit_length() - 1):
            value = value.combine(combiner, self.k.exchange(value, 1 << bit))
        return value

    def _step(self, weight_tile: Tile | None, number: Expr, state: list[Value]) -> list[Value]:
        """Values arrive while the scores are made, and the next keys while those are used."""
        k, start, rows = self.k, number * self.span, len(self.scorer.rows)
        greatest, totals, sums = state[:rows], state[rows : 2 * rows], state[2 * rows :]
        k.barrier(copies_left=0)
        write_values = self.value.fetch(k, self.value_tile, 0, start)
        k.end_copies()
        products = self.scorer.multiply(self.scorer.zeros(), self.q_tile, self.key_tile)
        write_values()
        weights, exp = list[Value](), k.functions[ap.ExpOp]
        *rows_of_scores, uniform = self._scores(products, start)
        for i, scores in enumerate(rows_of_scores):
            before = greatest[i]
            greatest[i] = before.maximum(self._over_row(scores.reduce("max"), "max"))
            is_masked = greatest[i].compare("eq", -inf)
            weights.append(exp(is_masked.where(uniform, scores - greatest[i])))
            scale = is_masked.where(before.like(1), exp(before - greatest[i]))
            totals[i], sums[i] = totals[i].fma(scale, weights[i].reduce("add")), sums[i] * scale
        if weight_tile:
            self.scorer.store(weights, weight_tile.at)
        k.barrier(copies_left=0)
        write_keys = self.key.fetch(k, self.key_tile, start + self.span, 0)
        k.end_copies()
        if weight_tile:
            sums = self.mixer.multiply(sums, weight_tile, self.value_tile)
        else:
            assert isinstance(self.mixer, TensorCores)
            sums = self.mixer.multiply_held(sums, weights, self.value_tile)
        write_keys()
        return [*greatest, *totals, *sums]

    def _mix(self) -> list[Value]:
        k, softmax, rows, dtype = (
            self.k,
            self.softmax,
            self.scorer.rows,
            self.value_tile.memory.dtype,
        )
        weight_tile = None if is_half(dtype) else Tile.make(k, QUERIES, self.span, True, dtype)
        self.q.fetch(k, self.q_tile, self.top, 0)()
        self.key.fetch(k, self.key_tile, 0, 0)()
        k.end_copies()
        initial = [k.constant(start, FLOAT32) for start in (-inf, 0) for _ in rows]
        steps, step = ceil_div(self.keys, self.span), partial(self._step, weight_tile)
        state = k.fold(steps, [*initial, *self.mixer.zeros()], step)
        mixed: list[Value] = []
        for i, row in enumerate(rows):
            greatest, total, sums = state[i :: len(rows)]
            given = {
                softmax.greatest.result: greatest,
                softmax.total.result: self._over_row(total, "add"),
                softmax.total.source: total.like(1),
            }
            point = self._point(k.lanes(), row, expr(0), given)
            is_defined = point.read(softmax.shift).compare("ne", -inf)
            mixed.append(sums * is_defined.where(point.read(softmax.weights), nan))
        return mixed

    def run(self) -> None:
        k = self.k
        sums = k.branch(k.at_most((1, self.keys)), self._mix, self.mixer.zeros)
        result = epilogue(k, self.second, self.head, self.queries, self.value.lines)
        write_out(self.mixer, sums, result, self.top, 0)


def _through_memory(
    site: Site, first: ap.MatmulOp, second: ap.MatmulOp, reductions: Sequence[ap.ReduceOp]
) -> None:
    """Any other rows, and heads too large for registers: a product, the rows, and a product."""
    *_, queries, keys = shape = first.shape
    scores = site.host.scratch(product(shape), Arithmetic.of(first.dtype, site.precision).sums)
    weights = site.host.scratch(
        product(shape), Arithmetic.of(second.dtype, site.precision).operands
    )

    def keep_scores(k: Kernel, batch: Expr) -> Result:
        def consume(row: Expr, column: Expr, lanes: Lanes, sums: Value) -> Write:
            return partial(lanes.write, scores, (batch * queries + row) * keys + column, sums)

        return Result(queries, keys, consume)

    def score(point: Point) -> Value:
        return point.lanes.read(scores, flatten(point.index, shape))

    def keep_weight(point: Point) -> Write:
        offset = flatten(point.index, shape)
        return partial(point.lanes.write, weights, offset, point.read(second.lhs))

    def kept_weights(k: Kernel, batch: Expr) -> Operand:
        return Stored(queries, keys, True, weights + batch * queries * keys)

    matrix_product(site, first, result=keep_scores)
    reduce_rows(site, Rows(reductions, [second.lhs], keep_weight, given={first.result: score}))
    matrix_product(site, second, left=kept_weights)
