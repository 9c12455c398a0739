"""How a matmul's rows and panels are shared among threads and caches."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from ap_dialects import ap
from ap_dialects.expr import Expr, Int, ceil_div, expr, maximum, minimum, round_up
from ap_dialects.host.attributes import THREADS
from ap_dialects.tensors import DType
from ap_passes.cpu.kernel import Kernel, Site
from ap_passes.cpu.microkernel import Consumer, Microkernel
from ap_passes.kernel.axes import Loops, Place, index_of
from ap_passes.kernel.lanes import Lanes
from ap_passes.kernel.values import Value
from ap_passes.support.estimates import typical

_FEWEST_ROWS = 48
"""With fewer, it does not pay for a thread to read all the weights."""
_LONG_LINE = 24
"""A line of so many rows makes blocks of its own."""


@dataclass(frozen=True)
class Block:
    """Some rows of a matmul, as a kernel sees them."""

    k: Kernel
    rows: Expr
    max_rows: int
    place: Callable[[Expr], Place]
    """The coordinates of a row."""
    is_streamed: bool
    """Whether the rows of the next block lie at a fixed distance, and will be needed soon."""

    def epilogue(self, anchor: ap.AnchorOp, first_column: Int = 0) -> Consumer:
        """The ops that follow the anchor in its fusion, and their stores."""
        body = self.k.site.body
        rank = len(anchor.shape)

        def consume(row: Expr, column: Expr, lanes: Lanes, sums: Value) -> None:
            columns = {rank - 1: first_column + column}
            body.at(lanes, index_of(rank, self.place(row), columns), {anchor.result: sums}).store()
            if self.is_streamed:
                in_next_block = index_of(rank, self.place(row + self.rows), columns)
                body.at(lanes, in_next_block).prefetch(body.fusion.yielded)

        return consume


@dataclass(frozen=True)
class RowBlocks:
    """The rows of a matmul, in even blocks whose left operand stays in the cache."""

    micro: Microkernel
    outer: Loops
    """A block has one position in these, and a range in `inner`."""
    inner: Loops
    size: Expr
    """The rows of each block but the last."""
    max_rows: int
    per_outer: Expr
    """The blocks that `inner` is cut into."""

    @staticmethod
    def of(site: Site, micro: Microkernel, outer: Loops, inner: Loops, limit: int) -> "RowBlocks":
        """Blocks of whole tiles, with about `limit` rows or fewer. Where there are rows enough,
        each thread gets blocks of its own. It then mostly reads what it wrote a kernel before."""
        define = site.host.define
        max_rows = max(limit // micro.rows, 1) * micro.rows
        rows = define(inner.count)
        blocks = maximum(ceil_div(rows, max_rows), 1)
        if outer.count == 1:
            threads = maximum(minimum(rows // _FEWEST_ROWS, THREADS), 1)
            blocks = ceil_div(blocks, threads) * threads
        size = expr(max_rows)
        if max_rows > micro.rows:
            size = define(maximum(round_up(ceil_div(rows, blocks), micro.rows), 1))
        return RowBlocks(micro, outer, inner, size, max_rows, define(ceil_div(rows, size)))

    @staticmethod
    def plan(
        site: Site,
        batch: Loops,
        rows: Loops,
        depth: Expr,
        columns: Expr,
        dtype: DType,
        has_small_weights: bool,
    ) -> "RowBlocks":
        """Small weights are cheap to read again, so blocks are short and keep to one line of
        rows, which spares a division for each row. Large ones are shared by as many rows as fit."""
        rows_in_cache = site.target.cache_bytes // dtype.itemsize // max(typical(depth), 1)
        if has_small_weights:
            limit = min(max(rows_in_cache // 32, 12), 48)
            lines, line = rows.split()
            if typical(line.count) >= _LONG_LINE:
                batch += lines
                rows = line
        else:
            limit = min(max(rows_in_cache // 2, 64), 256)
        micro = Microkernel.choose(site.target, rows.count, depth, columns, dtype)
        return RowBlocks.of(site, micro, batch, rows, limit)

    @property
    def count(self) -> Expr:
        return self.outer.count * self.per_outer

    def locate(self, k: Kernel, place: Place, number: Expr) -> Block:
        """One of the `per_outer` blocks."""
        total = self.inner.count
        first = k.let(number * self.size, 0, total - 1)
        rows = self.size if total % self.size == 0 else minimum(total - first, self.size)
        has_small_weights = stays_cached(k.site, self.micro.packed_size, self.micro.dtype)
        return Block(
            k,
            k.let(rows, 1, self.max_rows),
            self.max_rows,
            lambda row: place | self.inner.locate(k, first + row),
            is_streamed=len(self.inner.axes) == 1 and has_small_weights,
        )

    def launch(
        self, site: Site, name: str, *, groups: int = 1, is_staged: bool = True, repeats: int = 1
    ) -> Iterator[tuple[Block, Expr, tuple[Expr, Expr]]]:
        """An item is a panel of one group for a block of rows, and is worth `repeats` matmuls.
        Yields the block, the group and a range of panels."""
        panels = self.micro.panels
        epilogue = site.body.cost(site.body.fusion.yielded)
        cost = self.micro.cost(minimum(self.size, self.inner.count), epilogue) * repeats
        grain = site.grain_for_setup(self.count * groups, panels) if is_staged else 1
        with site.launch(name, self.count * groups * panels, cost, grain) as k:
            for item, start, stop in k.groups(panels):
                number = item // groups
                outer = k.let(number // self.per_outer, 0, self.outer.count - 1)
                block = self.locate(k, self.outer.locate(k, outer), number % self.per_outer)
                yield block, k.let(item % groups, 0, groups - 1), (start, stop)


def stays_cached(site: Site, elements: Int, dtype: DType) -> bool:
    return typical(elements) * dtype.itemsize <= site.target.cache_bytes // 4
