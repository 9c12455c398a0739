"""The microkernel of every matmul: a tile of sums that stays in registers through the depth."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import NamedTuple, TypeAlias

from ap_dialects.expr import Expr, Int, ceil_div, expr, maximum, minimum
from ap_dialects.target import Target
from ap_dialects.tensors import DType
from ap_passes.cpu.kernel import Kernel
from ap_passes.kernel.buffers import Memory
from ap_passes.kernel.lanes import Lanes, sweep
from ap_passes.kernel.values import Value
from ap_passes.support.estimates import typical

LeftReader: TypeAlias = Callable[[Expr, Expr], Value]
"""Gives the left operand's element at a row and a depth."""
Consumer: TypeAlias = Callable[[Expr, Expr, Lanes, Value], None]
"""Takes a row, the column of each lane, the lanes and their sums."""

_MAX_ROWS = 8
"""Each row may need a register for its address."""
_MAX_VECTORS = 4
_MANY = 840
"""Stands for a large count. Every tile divides it."""
_SHALLOW = 64
"""Under this depth, the epilogue is a large part of the work and is unrolled for a whole tile."""


class Prefetch(NamedTuple):
    """Memory that will be needed next, and is fetched a little at each step of a matmul."""

    start: Memory
    size: Expr


def _likely_row_counts(rows: Expr) -> list[int]:
    """The numbers of rows that a tile should suit."""
    # A multiple of an unknown size is most often that multiple itself: a batch of one.
    fewest = int(rows.substitute(dict.fromkeys(rows.symbols, 1)))
    if not rows.symbols:
        return [max(fewest, 1)]
    return [fewest, _MANY] if fewest > 3 else [_MANY]


def _cycles(
    target: Target, row_counts: Sequence[int], row_vectors: int, height: int, vectors: int
) -> float:
    """What a tile of `height` rows by `vectors` takes for one row and one step in depth, in units
    of a load or a multiply-add."""

    def panel(vectors: int) -> float:
        loads = height + vectors
        return max(height * vectors, loads, target.fmas_in_flight + 2) + 0.1 * loads

    whole, rest = divmod(row_vectors, vectors)
    widths = [vectors] * whole
    if rest:
        widths.append(rest)
    # A short last tile costs double for each of its rows, but no more than a whole one.
    tiles_per_row = sum((n // height + min(n % height * 2 / height, 1)) / n for n in row_counts)
    penalty = 1.02 if rest else 1  # a second width doubles the code
    return tiles_per_row * sum(map(panel, widths)) * penalty


@dataclass(frozen=True)
class Microkernel:
    """For a right operand [depth, columns] that is packed in panels, as [panel, depth, width].
    A tile is `rows` by `width`."""

    depth: Expr
    columns: Expr
    dtype: DType
    native: int
    """The lanes of a vector register."""
    rows: int
    width: int

    @staticmethod
    def choose(
        target: Target, rows: Expr, depth: Expr, columns: Expr, dtype: DType
    ) -> "Microkernel":
        native = target.lanes(dtype)
        row_vectors = math.ceil(columns.static / native) if columns.static else _MANY
        row_counts = _likely_row_counts(rows)
        vector_counts = [2] if columns.symbols else range(1, _MAX_VECTORS + 1)
        # The registers hold the sums, a row of the panel, and an element of the left operand.
        fitting = [
            (height, vectors)
            for vectors in vector_counts
            for height in range(1, min(_MAX_ROWS, max(row_counts)) + 1)
            if height * vectors + vectors + 1 <= target.registers
        ]
        cycles = partial(_cycles, target, row_counts, row_vectors)
        height, vectors = min(fitting, key=lambda tile: cycles(*tile))
        return Microkernel(depth, columns, dtype, native, height, vectors * native)

    @property
    def panels(self) -> Expr:
        return ceil_div(self.columns, self.width)

    @property
    def panel_size(self) -> Expr:
        return self.depth * self.width

    @property
    def packed_size(self) -> Expr:
        return self.panels * self.panel_size

    @property
    def is_shallow(self) -> bool:
        return typical(self.depth) < _SHALLOW

    def panel_at(self, packed: Memory, panel: Expr) -> Memory:
        return packed + panel * self.panel_size

    def panel_after(self, packed: Memory, panel: Expr) -> Prefetch:
        return Prefetch(self.panel_at(packed, panel + 1), self.panel_size)

    def cost(self, rows: Int, epilogue: int) -> Expr:
        """The vector instructions for one panel."""
        return (self.depth + epilogue + 4) * rows * (self.width // self.native)

    def each_panel(
        self, k: Kernel, panels: tuple[Int, Int], emit: Callable[[Expr, Expr], None]
    ) -> None:
        """Calls `emit(panel, columns in it)` for the whole panels, and for a narrower last one."""
        start, stop = panels
        whole, rest = self.columns // self.width, self.columns % self.width
        if whole != 0:
            for panel in k.loop(k.let(minimum(stop, whole), 0, whole), start):
                emit(panel, expr(self.width))
        if rest != 0:
            has_last = k.at_most((whole + 1, stop))
            k.branch(has_last, lambda: emit(whole, k.let(rest, 1, self.width - 1)))

    def load_row(self, k: Kernel, sums: Memory, count: Expr) -> Iterator[tuple[Expr, Lanes, Value]]:
        """The vectors of a row of `count` sums, each after its position and its lanes."""
        for position, lanes in sweep(k, 0, count, self.width, self.native):
            yield position, lanes, k.load(sums + lanes.at(position, 0), lanes.width)

    def multiply(
        self,
        k: Kernel,
        rows: Expr,
        panels: tuple[Int, Int],
        left: LeftReader,
        right: Callable[[Expr], Memory],
        consume: Consumer,
        ahead: Callable[[Expr], Prefetch] | None = None,
    ) -> None:
        """Multiplies some rows, at least one, by a range of panels. For a panel's number, `right`
        gives the panel, and `ahead` what to prefetch during it."""
        sums = k.stack(self.rows * self.width, self.dtype)

        def emit(panel: Expr, count: Expr) -> None:
            weights = right(panel)
            prefetch = ahead(panel) if ahead else None
            for tile in self._tiles(k, rows, count, left, weights, prefetch):
                tile.compute(sums, self.width)
                for slot, row in tile.slots():
                    for position, lanes, value in self.load_row(k, sums + slot * self.width, count):
                        consume(row, panel * self.width + position, lanes, value)

        self.each_panel(k, panels, emit)

    def multiply_into(
        self,
        k: Kernel,
        rows: Expr,
        count: Expr,
        left: LeftReader,
        right: Memory,
        sums: Memory,
        pitch: Int,
        prefetch: Prefetch | None = None,
    ) -> None:
        """Multiplies by one panel of `count` columns. `sums` needs room for whole tiles."""
        for tile in self._tiles(k, rows, count, left, right, prefetch):
            tile.compute(sums + tile.first * pitch, pitch)

    def _tiles(
        self,
        k: Kernel,
        rows: Expr,
        count: Expr,
        left: LeftReader,
        right: Memory,
        prefetch: Prefetch | None,
    ) -> Iterator["_Tile"]:
        vectors = self.width // self.native if count.symbols else int(ceil_div(count, self.native))
        tiles = k.let(ceil_div(rows, self.rows), 1, rows)
        if prefetch is not None:
            line = k.target.per_cache_line(self.dtype)
            per_step = ceil_div(prefetch.size, maximum(tiles * self.depth, 1))
            prefetch = Prefetch(prefetch.start, k.let(minimum(per_step, line), 0, line))
        for number in k.loop(tiles):
            first = number * self.rows
            height = k.let(minimum(rows - first, self.rows), 1, self.rows)
            yield _Tile(k, self, number, height, vectors, left, right, prefetch)


@dataclass(frozen=True)
class _Tile:
    k: Kernel
    micro: Microkernel
    number: Expr
    height: Expr
    vectors: int
    """In a row."""
    left: LeftReader
    right: Memory
    prefetch: Prefetch | None
    """Its size is the share of one step in depth."""

    @property
    def first(self) -> Expr:
        return self.number * self.micro.rows

    def slots(self) -> Iterator[tuple[Int, Expr]]:
        """Each row of the stored sums, with the row of the matmul that it holds."""
        if self.micro.is_shallow:
            for slot in range(self.micro.rows):
                yield slot, self.first + minimum(slot, self.height - 1)
        else:
            for slot in self.k.loop(self.height):
                yield slot, self.first + slot

    def compute(self, sums: Memory, pitch: Int) -> None:
        """A short tile repeats its last row, unless taking its rows one at a time is cheaper."""
        k = self.k
        micro = self.micro

        def store(slot: Int, vectors: Sequence[Value]) -> None:
            for number, vector in enumerate(vectors):
                k.store(sums + slot * pitch + number * micro.native, vector)

        def together() -> None:
            rows = [minimum(row, self.height - 1) for row in range(micro.rows)]
            vectors = self._accumulate(rows, chains=1)
            for slot in range(micro.rows):
                store(slot, vectors[slot * self.vectors : (slot + 1) * self.vectors])

        def singly() -> None:
            chains = max(k.target.fmas_in_flight // self.vectors, 1)
            for row in k.loop(self.height):
                store(row, self._accumulate([row], chains))

        is_short = not micro.is_shallow and k.at_most((self.height, micro.rows // 3))
        k.branch(micro.rows == 1 or is_short, singly, together)

    def _accumulate(self, rows: Sequence[Expr], chains: int) -> list[Value]:
        """The sums of some rows. Several `chains` take turns along the depth, to hide latency."""
        k = self.k
        depth = self.micro.depth
        count = len(rows) * self.vectors

        def in_turn(group: Expr, sums: list[Value]) -> list[Value]:
            results: list[Value] = []
            for chain in range(chains):
                own = sums[chain * count : (chain + 1) * count]
                results += self._step(rows, group * chains + chain, own)
            return results

        sums = [k.constant(0, self.micro.dtype).spread(self.micro.native)] * count
        done = expr(0)
        if chains > 1 and not k.ranges.proves(depth, chains):
            chained = k.fold(depth // chains, sums * chains, in_turn)
            sums = [reduce(Value.__add__, chained[number::count]) for number in range(count)]
            done = depth // chains * chains
        return k.fold(depth, sums, partial(self._step, rows), done)

    def _step(self, rows: Sequence[Expr], depth: Expr, sums: Sequence[Value]) -> list[Value]:
        """Adds the outer product at one depth."""
        k = self.k
        native = self.micro.native
        line = self.right + depth * self.micro.width
        weights = [k.load(line + number * native, native) for number in range(self.vectors)]
        if self.prefetch is not None and len(rows) > 1:
            steps_done = self.number * self.micro.depth + depth
            k.prefetch(self.prefetch.start + steps_done * self.prefetch.size)
        addends = iter(sums)
        results: list[Value] = []
        for row in rows:
            factor = self.left(self.first + row, depth)
            results += [factor.fma(weight, next(addends)) for weight in weights]
        return results
