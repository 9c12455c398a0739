"""Attention as one kernel, in the manner of FlashAttention. A block takes some queries through the
keys a tile at a time with an online softmax, so the scores never leave the multiprocessor."""

from collections.abc import Sequence
from functools import partial
from math import inf, nan

from xdsl.ir import SSAValue

from ap_dialects import ap
from ap_dialects.expr import Expr, ceil_div, expr, minimum, product, round_up
from ap_dialects.expr.indexing import flatten
from ap_dialects.tensors import FLOAT32, is_half, shape_of
from ap_passes.gpu.gemm import Epilogue, write_out
from ap_passes.gpu.kernel import Kernel, Site, Write
from ap_passes.gpu.matmul import fused_epilogue, left_operand, matmul, right_operand
from ap_passes.gpu.operands import Operand, Stored, Tile
from ap_passes.gpu.reduction import RowWork, reduce_rows
from ap_passes.gpu.softmax import Softmax
from ap_passes.gpu.threads import WARP
from ap_passes.gpu.warps import FRAGMENT_LINES, Arithmetic, TensorCores, Tiling, Warps
from ap_passes.kernel.anchors import reductions_in, second_matmul
from ap_passes.kernel.axes import Loops, index_of
from ap_passes.kernel.body import Point
from ap_passes.kernel.lanes import Lanes, powers_of_two
from ap_passes.kernel.values import Value

QUERIES = 64
"""In a block."""
WARPS = 4
LARGEST_HEAD = 128
"""The sums of a larger head do not fit in registers."""


def attention(site: Site, first: ap.MatmulOp) -> bool:
    second = second_matmul(site.body)
    if second is None:
        return False
    softmax = Softmax.find(site.body, reductions_in(site.body), second.lhs)
    if softmax is not None and _fits_in_registers(site, first, second):
        for k in site.kernels("attention", WARPS * WARP, resident=2, may_assume=False):
            _Block(k, first, second, softmax).run()
    else:
        _through_memory(site, first, second)
    return True


def _fits_in_registers(site: Site, first: ap.MatmulOp, second: ap.MatmulOp) -> bool:
    if first.dtype != second.dtype or Arithmetic.of(first.dtype, site.precision).sums != FLOAT32:
        return False
    head_sizes = shape_of(first.lhs)[-1].static, second.shape[-1].static
    return all(size is not None and 0 < size <= LARGEST_HEAD for size in head_sizes)


class _Block:
    """Some queries of one head. `scorer` multiplies queries by keys, and `mixer` multiplies the
    softmax's weights by values. A thread has the same rows in both."""

    def __init__(
        self, k: Kernel, first: ap.MatmulOp, second: ap.MatmulOp, softmax: Softmax
    ) -> None:
        self.k = k
        self.first = first
        self.second = second
        self.softmax = softmax

        *leading, query_count, self.key_count = first.shape
        heads = Loops.separate(first.shape, range(len(leading)))
        self.query_loop = Loops.separate(first.shape, [len(leading)])
        per_head = k.site.host.define(ceil_div(query_count, QUERIES))
        block = k.grid(heads.count * per_head)
        self.head = heads.locate(k, k.let(block // per_head, 0, heads.count - 1))
        self.top = k.let(block % per_head, 0, ceil_div(query_count, QUERIES) - 1) * QUERIES

        self.queries = left_operand(k, first.lhs, self.head, self.query_loop)
        self.keys = right_operand(k, first.rhs, self.head)
        self.values = right_operand(k, second.rhs, self.head)

        arithmetic = Arithmetic.of(first.dtype, k.site.precision)
        allocate = partial(Tile.allocate, k, dtype=arithmetic.operands)
        depth = int(round_up(self.queries.depth, FRAGMENT_LINES))
        columns = int(round_up(self.values.lines, FRAGMENT_LINES))
        self.keys_per_step = 64 if max(depth, columns) <= LARGEST_HEAD // 2 else 32
        self.query_tile = allocate(QUERIES, depth, is_k_major=True)
        self.key_tile = allocate(self.keys_per_step, depth, self.keys.is_k_major)
        self.value_tile = allocate(columns, self.keys_per_step, self.values.is_k_major)

        scoring = Tiling(QUERIES, self.keys_per_step, depth, row_warps=WARPS)
        mixing = Tiling(QUERIES, columns, self.keys_per_step, row_warps=WARPS)
        self.scorer = Warps.of(k, scoring, arithmetic, self.query_tile, self.key_tile)
        # The weights' tile, if there is one, is K-major as the queries' is.
        self.mixer = Warps.of(k, mixing, arithmetic, self.query_tile, self.value_tile)

    def run(self) -> None:
        k = self.k
        sums = k.branch(k.at_most((1, self.key_count)), self._attend, self.mixer.zeros)
        epilogue = fused_epilogue(k, self.second, self.head, self.query_loop, self.values.lines)
        write_out(self.mixer, sums, epilogue, self.top, 0)

    def _attend(self) -> list[Value]:
        """The second matmul's result for each of the thread's rows."""
        k = self.k
        dtype = self.value_tile.memory.dtype
        weight_tile = None  # half weights stay in registers
        if not is_half(dtype):
            weight_tile = Tile.allocate(
                k, QUERIES, self.keys_per_step, is_k_major=True, dtype=dtype
            )
        write_queries = self.queries.fetch(k, self.query_tile, self.top, 0)
        write_queries()
        write_keys = self.keys.fetch(k, self.key_tile, 0, 0)
        write_keys()
        k.end_copies()

        rows = self.scorer.rows
        maxima = [k.constant(-inf, FLOAT32)] * len(rows)
        totals = [k.constant(0, FLOAT32)] * len(rows)
        steps = ceil_div(self.key_count, self.keys_per_step)
        state = k.fold(
            steps, maxima + totals + self.mixer.zeros(), partial(self._step, weight_tile)
        )
        return list(map(self._normalise, rows, *self._unpack(state)))

    def _unpack(self, state: list[Value]) -> tuple[list[Value], list[Value], list[Value]]:
        """For each row: the greatest score so far, the total of the thread's weights, and the sum
        of the weighted values."""
        rows = len(self.scorer.rows)
        return state[:rows], state[rows : 2 * rows], state[2 * rows :]

    def _step(self, weight_tile: Tile | None, number: Expr, state: list[Value]) -> list[Value]:
        """Values arrive while the scores are made, and the next keys while those are used."""
        k = self.k
        exp = k.functions[ap.ExpOp]
        start = number * self.keys_per_step
        maxima, totals, sums = self._unpack(state)

        k.barrier(copies_left=0)
        write_values = self.values.fetch(k, self.value_tile, 0, start)
        k.end_copies()
        dots = self.scorer.multiply(self.scorer.zeros(), self.query_tile, self.key_tile)
        write_values()

        *score_rows, uniform = self._scores(dots, start)
        weights: list[Value] = []
        for i, scores in enumerate(score_rows):
            before = maxima[i]
            maxima[i] = before.maximum(self._over_row(scores.reduce("max"), "max"))
            is_masked = maxima[i].compare("eq", -inf)
            weights.append(exp(is_masked.where(uniform, scores - maxima[i])))
            scale = is_masked.where(before.like(1), exp(before - maxima[i]))
            totals[i] = totals[i].fma(scale, weights[i].reduce("add"))
            sums[i] *= scale
        if weight_tile is not None:
            self.scorer.store(weights, weight_tile.at)

        k.barrier(copies_left=0)
        write_keys = self.keys.fetch(k, self.key_tile, start + self.keys_per_step, 0)
        k.end_copies()
        if weight_tile is not None:
            sums = self.mixer.multiply(sums, weight_tile, self.value_tile)
        else:
            assert isinstance(self.mixer, TensorCores)
            sums = self.mixer.multiply_registers(sums, weights, self.value_tile)
        write_keys()
        return maxima + totals + sums

    def _scores(self, dots: Sequence[Value], start: Expr) -> list[Value]:
        """Each row after the ops in front of the softmax, and then a row of zeros, which stands in
        for one that is wholly masked. Past the last key, all are -inf."""
        k = self.k
        source = self.softmax.greatest.source
        lanes = k.lanes(self.scorer.width)
        key = start + self.scorer.column(lanes.index)

        def at(key: Expr) -> list[Value]:
            scores = [
                self._point(lanes, row, key, {self.first.result: vector}).vector(source)
                for row, vector in zip(self.scorer.rows, dots, strict=True)
            ]
            return [*scores, k.constant(0, FLOAT32).spread(lanes.width)]

        def at_edge() -> list[Value]:
            exists = lanes.tabulate(key).compare("lt", k.integer(self.key_count))
            return [exists.where(scores, -inf) for scores in at(minimum(key, self.key_count - 1))]

        is_whole = k.at_most((start + self.keys_per_step, self.key_count))
        return k.branch(is_whole, partial(at, key), at_edge)

    def _normalise(self, row: Expr, greatest: Value, total: Value, sums: Value) -> Value:
        """The factor that the sums still lack is the weight of an exponential of 1."""
        softmax = self.softmax
        given = {
            softmax.greatest.result: greatest,
            softmax.total.result: self._over_row(total, "add"),
            softmax.total.source: total.like(1),
        }
        point = self._point(self.k.lanes(), row, expr(0), given)
        is_defined = point.read(softmax.shift).compare("ne", -inf)
        return sums * is_defined.where(point.read(softmax.weights), nan)

    def _point(self, lanes: Lanes, row: Expr, key: Expr, given: dict[SSAValue, Value]) -> Point:
        k = self.k
        rank = len(self.first.shape)
        query = self.query_loop.locate(k, k.clamped(self.top + row, self.query_loop.count))
        return k.body.at(lanes, index_of(rank, self.head, query, {rank - 1: key}), given)

    def _over_row(self, value: Value, combiner: ap.Combiner) -> Value:
        """Combines the values of the threads that share a row."""
        for distance in powers_of_two(1, self.scorer.threads_per_row):
            value = value.combine(combiner, self.k.exchange(value, distance))
        return value


def _through_memory(site: Site, first: ap.MatmulOp, second: ap.MatmulOp) -> None:
    """For what is no softmax, or has too large a head: a matmul, the rows, and a matmul."""
    shape = first.shape
    queries, keys = shape[-2:]
    count = product(shape)
    scores = site.host.scratch(count, Arithmetic.of(first.dtype, site.precision).sums)
    weights = site.host.scratch(count, Arithmetic.of(second.dtype, site.precision).operands)

    def store_scores(k: Kernel, batch: Expr) -> Epilogue:
        def consume(row: Expr, column: Expr, lanes: Lanes, sums: Value) -> Write:
            return partial(lanes.write, scores, (batch * queries + row) * keys + column, sums)

        return Epilogue(queries, keys, consume)

    def load_score(point: Point) -> Value:
        return point.lanes.read(scores, flatten(point.index, shape))

    def store_weight(point: Point) -> Write:
        offset = flatten(point.index, shape)
        return partial(point.lanes.write, weights, offset, point.read(second.lhs))

    def stored_weights(k: Kernel, batch: Expr) -> Operand:
        return Stored(queries, keys, is_k_major=True, memory=weights + batch * queries * keys)

    matmul(site, first, epilogue=store_scores)
    reductions = reductions_in(site.body)
    work = RowWork(reductions, [second.lhs], store_weight, given={first.result: load_score})
    reduce_rows(site, work)
    matmul(site, second, left=stored_weights)
