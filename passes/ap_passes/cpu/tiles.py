"""The register tile at the heart of every product."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ap_dialects.expr import Expr, Int, ceil_div, expr, maximum, minimum
from ap_dialects.target import Target
from ap_dialects.tensors import DType
from ap_passes.cpu.kernel import Kernel
from ap_passes.kernel.buffers import Memory
from ap_passes.kernel.lanes import Lanes, sweep
from ap_passes.kernel.values import Value
from ap_passes.support.estimates import typical

Left = Callable[[Expr, Expr], Value]
"""The left operand's element at a row and a depth."""
Consumer = Callable[[Expr, Expr, Lanes, Value], None]
"""Takes sums, after their row, their columns and their lanes."""

_FMAS_IN_FLIGHT = 8
"""Two units with a latency of four cycles."""
_MAX_ROWS = 8
"""Each row may need a register for its address."""
_MANY = 840
"""Stands for a large count. Every tile divides it."""


class Stream(NamedTuple):
    """Memory that will be needed next, and is fetched a little at each step of a product."""

    start: Memory
    size: Expr


@dataclass(frozen=True)
class Tiling:
    """A product with a right operand [depth, columns] that is packed in panels: [panel, depth,
    width]. A tile is `rows` by `width`, and stays in registers through the whole depth."""

    depth: Expr
    columns: Expr
    dtype: DType
    native: int
    rows: int
    width: int

    @staticmethod
    def choose(target: Target, rows: Expr, depth: Expr, columns: Expr, dtype: DType) -> "Tiling":
        native = target.lanes(dtype)
        needed = -(-(columns.static or _MANY * native) // native)
        # A multiple of an unknown size is most often that multiple itself: a batch of one.
        fewest = int(rows.substitute(dict.fromkeys(rows.symbols, 1)))
        counts = [max(fewest, 1)] * (fewest > 3 or not rows.symbols) + [_MANY] * bool(rows.symbols)

        def cycles(tile: tuple[int, int]) -> float:
            """For one row and one step in depth, at two loads and two multiply-adds a cycle."""
            height, vectors = tile
            panels = [vectors] * (needed // vectors) + [needed % vectors] * (needed % vectors > 0)
            busy = sum(
                max(height * v, height + v, _FMAS_IN_FLIGHT + 2) + 0.1 * (height + v)
                for v in panels
            )
            tiles = sum((n // height + min(n % height * 2 / height, 1)) / n for n in counts)
            return (
                tiles * busy * (1.02 if needed % vectors else 1)
            )  # a second width doubles the code

        fitting = [
            (height, vectors)
            for vectors in ((2,) if columns.symbols else (1, 2, 3, 4))
            for height in range(1, min(_MAX_ROWS, max(counts)) + 1)
            if height * vectors + vectors + 1 <= target.registers
        ]
        height, vectors = min(fitting, key=cycles)
        return Tiling(depth, columns, dtype, native, height, vectors * native)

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
        return typical(self.depth) < 64

    def panels_in(self, packed: Memory) -> Callable[[Expr], Memory]:
        return lambda panel: packed + panel * self.panel_size

    def cost(self, rows: Int, epilogue: int) -> Expr:
        """Of one panel, in vector instructions."""
        return (self.depth + epilogue + 4) * rows * (self.width // self.native)

    def each_panel(
        self, k: Kernel, panels: tuple[Int, Int], emit: Callable[[Expr, Expr], None]
    ) -> None:
        """Calls `emit(panel, columns in it)` for the whole panels, and for a narrower last one."""
        whole, rest = self.columns // self.width, self.columns % self.width
        start, stop = panels
        for panel in k.loop(k.let(minimum(stop, whole), 0, whole), start) if whole != 0 else ():
            emit(panel, expr(self.width))
        if rest != 0:
            k.branch(
                k.at_most((whole + 1, stop)), lambda: emit(whole, k.let(rest, 1, self.width - 1))
            )

    def multiply(
        self,
        k: Kernel,
        rows: Expr,
        panels: tuple[Int, Int],
        left: Left,
        right: Callable[[Expr], Memory],
        consume: Consumer,
        ahead: Callable[[Expr], Stream] | None = None,
    ) -> None:
        """The product of some rows, at least one, with a range of panels. `right` gives a
        panel, and `ahead` what to fetch during it."""
        sums = k.stack(self.rows * self.width, self.dtype)

        def emit(panel: Expr, count: Expr) -> None:
            weights, stream = right(panel), ahead and ahead(panel)
            for first, height in self.tiles(
                k, rows, count, left, weights, lambda _: sums, self.width, stream
            ):
                for slot in range(self.rows) if self.is_shallow else k.loop(height):
                    row = minimum(slot, height - 1) if self.is_shallow else slot
                    for position, lanes in sweep(k, 0, count, self.width, self.native):
                        value = k.load(
                            sums + slot * self.width + lanes.at(position, 0), lanes.width
                        )
                        consume(first + row, panel * self.width + position, lanes, value)

        self.each_panel(k, panels, emit)

    def multiply_into(
        self,
        k: Kernel,
        rows: Expr,
        count: Expr,
        left: Left,
        right: Memory,
        sums: Memory,
        pitch: Int,
        stream: Stream | None = None,
    ) -> None:
        """The product with one panel of `count` columns. `sums` needs room for whole tiles."""
        for _ in self.tiles(
            k, rows, count, left, right, lambda row: sums + row * pitch, pitch, stream
        ):
            pass

    def tiles(
        self,
        k: Kernel,
        rows: Expr,
        count: Expr,
        left: Left,
        right: Memory,
        place: Callable[[Expr], Memory],
        pitch: Int,
        stream: Stream | None,
    ) -> Iterator[tuple[Expr, Expr]]:
        """Yields each tile's first row and height once its sums are at `place(first row)`. A short
        tile repeats its last row, unless taking its rows one at a time is cheaper."""
        vectors = self.width // self.native if count.symbols else int(ceil_div(count, self.native))
        tiles = k.let(ceil_div(rows, self.rows), 1, rows)
        line = 64 // self.dtype.itemsize
        step = stream and k.let(
            minimum(ceil_div(stream.size, maximum(tiles * self.depth, 1)), line), 0, line
        )
        for tile in k.loop(tiles):
            first = tile * self.rows
            height = k.let(minimum(rows - first, self.rows), 1, self.rows)

            def advance(numbers: Sequence[Expr], depth: Expr, sums: Sequence[Value]) -> list[Value]:
                row_of_weights = right + depth * self.width
                weights = [
                    k.load(row_of_weights + v * self.native, self.native) for v in range(vectors)
                ]
                if stream and step is not None and len(numbers) > 1:
                    k.prefetch(stream.start + (tile * self.depth + depth) * step)
                factors = (left(first + number, depth) for number in numbers)
                products = ((factor, weight) for factor in factors for weight in weights)
                return [a.fma(b, s) for (a, b), s in zip(products, sums, strict=True)]

            def compute(numbers: Sequence[Expr], slots: Sequence[Int], ways: int) -> None:
                sums = iter(
                    self._accumulate(
                        k, len(numbers) * vectors, ways, lambda d, s: advance(numbers, d, s)
                    )
                )
                for slot in slots:
                    for v in range(vectors):
                        k.store(place(first) + expr(slot) * pitch + v * self.native, next(sums))

            def together() -> None:
                compute([minimum(row, height - 1) for row in range(self.rows)], range(self.rows), 1)

            def singly() -> None:
                for row in k.loop(height):
                    compute([row], [row], max(_FMAS_IN_FLIGHT // vectors, 1))

            few = not self.is_shallow and k.at_most((height, self.rows // 3))
            k.branch(self.rows == 1 or few, singly, together)
            yield first, height

    def _accumulate(
        self, k: Kernel, count: int, ways: int, advance: Callable[[Expr, list[Value]], list[Value]]
    ) -> list[Value]:
        """`count` vectors of sums. Several `ways` take turns along the depth, to hide latency."""

        def in_turn(group: Expr, sums: list[Value]) -> list[Value]:
            return [
                s
                for way in range(ways)
                for s in advance(group * ways + way, sums[way * count :][:count])
            ]

        sums, done = [k.constant(0, self.dtype).spread(self.native)] * count, expr(0)
        if ways > 1 and not k.ranges.proves(self.depth, ways):
            partial, done = (
                k.fold(self.depth // ways, sums * ways, in_turn),
                self.depth // ways * ways,
            )
            sums = [sum(partial[v + count :: count], partial[v]) for v in range(count)]
        return k.fold(self.depth, sums, advance, done)
