"""How a product's rows and panels are shared among threads and caches."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from ap_dialects import ap
from ap_dialects.expr import Expr, Int, ceil_div, expr, maximum, minimum, round_up
from ap_dialects.host.attributes import THREADS
from ap_dialects.tensors import DType
from ap_passes.cpu.kernel import Kernel, Site
from ap_passes.cpu.tiles import Consumer, Stream, Tiling
from ap_passes.kernel.axes import Loops, Place, index_of
from ap_passes.kernel.buffers import Memory
from ap_passes.kernel.lanes import Lanes
from ap_passes.kernel.values import Value
from ap_passes.support.estimates import typical

_FEWEST_ROWS = 48
"""For a thread to read all the weights."""


@dataclass(frozen=True)
class Block:
    """Some rows of a product, as a kernel sees them."""

    k: Kernel
    rows: Expr
    place: Callable[[Expr], Place]
    """The coordinates of a row."""
    is_streamed: bool
    """Whether the rows of the next block lie at a fixed distance, and will be needed soon."""

    def epilogue(self, anchor: ap.AnchorOp, first_column: Int = 0) -> Consumer:
        def consume(row: Expr, column: Expr, lanes: Lanes, sums: Value) -> None:
            rank = len(anchor.shape)
            index = index_of(rank, self.place(row), {rank - 1: column + first_column})
            self.k.site.body.at(lanes, index, {anchor.result: sums}).store()
            if self.is_streamed:
                later = index_of(
                    rank, self.place(row + self.rows), {rank - 1: column + first_column}
                )
                self.k.site.body.at(lanes, later).prefetch(self.k.site.body.fusion.yielded)

        return consume


@dataclass(frozen=True)
class RowBlocks:
    """The rows of a product, in even blocks whose left operand stays in the cache."""

    tiling: Tiling
    outer: Loops
    """A block has one position in these, and a range in `inner`."""
    inner: Loops
    size: Expr
    most: int
    per_outer: Expr

    @staticmethod
    def of(site: Site, tiling: Tiling, outer: Loops, inner: Loops, most: int) -> "RowBlocks":
        """Where there are rows enough, each thread gets blocks of its own. It then mostly reads
        what it wrote in the kernel before."""
        most, rows = max(most // tiling.rows, 1) * tiling.rows, site.host.define(inner.count)
        blocks = maximum(ceil_div(rows, most), 1)
        if outer.count == 1:
            shares = maximum(minimum(rows // _FEWEST_ROWS, THREADS), 1)
            blocks = ceil_div(blocks, shares) * shares
        even = maximum(round_up(ceil_div(rows, blocks), tiling.rows), 1)
        size = site.host.define(even if most > tiling.rows else expr(most))
        return RowBlocks(tiling, outer, inner, size, most, site.host.define(ceil_div(rows, size)))

    @staticmethod
    def plan(
        site: Site,
        batch: Loops,
        rows: Loops,
        depth: Expr,
        columns: Expr,
        dtype: DType,
        is_small: bool,
    ) -> "RowBlocks":
        """Small weights are cheap to read again, so blocks are short and keep to one line of
        rows, which spares a division for each row. Large ones are shared by as many rows as fit."""
        cache, (lines, line) = site.target.cache_bytes // dtype.itemsize, rows.split()
        if is_small and typical(line.count) >= 24:
            batch, rows = Loops(batch.axes + lines.axes, batch.sizes + lines.sizes), line
        share, fewest, most = (32, 12, 48) if is_small else (2, 64, 256)
        fitting = min(max(cache // share // max(typical(depth), 1), fewest), most)
        return RowBlocks.of(
            site,
            Tiling.choose(site.target, rows.count, depth, columns, dtype),
            batch,
            rows,
            fitting,
        )

    @property
    def count(self) -> Expr:
        return self.outer.count * self.per_outer

    def locate(self, k: Kernel, place: Place, number: Expr) -> Block:
        """One of the `per_outer` blocks."""
        total = self.inner.count
        first = k.let(number * self.size, 0, total - 1)
        rows = self.size if total % self.size == 0 else minimum(total - first, self.size)
        return Block(
            k,
            k.let(rows, 1, self.most),
            lambda row: place | self.inner.locate(k, first + row),
            len(self.inner.axes) == 1
            and stays_cached(k.site, self.tiling.packed_size, self.tiling.dtype),
        )

    def launch(
        self, site: Site, name: str, *, groups: int = 1, is_staged: bool = True, repeats: int = 1
    ) -> Iterator[tuple[Block, Expr, tuple[Expr, Expr]]]:
        """An item is a panel of one group for a block of rows, and is worth `repeats` products.
        Yields the block, the group and a range of panels."""
        tiling, epilogue = self.tiling, site.body.cost(site.body.fusion.yielded)
        cost = tiling.cost(minimum(self.size, self.inner.count), epilogue) * repeats
        grain = site.shared_setup(self.count * groups, tiling.panels) if is_staged else 1
        with site.launch(name, self.count * groups * tiling.panels, cost, grain) as k:
            for item, start, stop in k.groups(tiling.panels):
                number = item // groups
                place = self.outer.locate(
                    k, k.let(number // self.per_outer, 0, self.outer.count - 1)
                )
                yield (
                    self.locate(k, place, number % self.per_outer),
                    k.let(item % groups, 0, groups - 1),
                    (start, stop),
                )


def stays_cached(site: Site, elements: Int, dtype: DType) -> bool:
    return typical(elements) * dtype.itemsize <= site.target.cache_bytes // 4


def next_panel(tiling: Tiling, packed: Memory) -> Callable[[Expr], Stream]:
    return lambda panel: Stream(packed + (panel + 1) * tiling.panel_size, tiling.panel_size)
