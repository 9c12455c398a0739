"""The register tile at the heart of every product, and the packing of its right operand."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ap_dialects.expr import Expr, Int, ceil_div, expr, minimum
from ap_dialects.tensors import Array, DType
from ap_passes.cpu.kernel import Kernel
from ap_passes.cpu.target import Target
from ap_passes.estimates import typical
from ap_passes.kernel.builder import Memory
from ap_passes.kernel.lanes import Lanes, sweep
from ap_passes.kernel.values import Value

Left = Callable[[Expr, Expr], Value]
"""The left operand's element at a row and a depth."""
Consumer = Callable[[Expr, Expr, Lanes, Value], None]
"""Takes sums, after their row, their columns and their lanes."""

_FMAS_IN_FLIGHT = 8
"""Two units with a latency of four cycles."""
_MAX_ROWS = 8
"""Each row may need a register for its address."""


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

        def cycles(tile: tuple[int, int]) -> float:
            """For one step in depth, at two loads and two multiply-adds a cycle."""
            height, vectors = tile
            needed = -(-(columns.static or 48 * native) // native)
            tiles = -(-(rows.static or 840) // height)
            panels = [vectors] * (needed // vectors) + [needed % vectors] * (needed % vectors > 0)
            busy = sum(
                max(height * v, height + v, _FMAS_IN_FLIGHT + 2) + 0.1 * (height + v)
                for v in panels
            )
            return (
                tiles * busy * (1.02 if needed % vectors else 1)
            )  # a second width doubles the code

        fitting = [
            (height, vectors)
            for vectors in ((2,) if columns.symbols else (1, 2, 3, 4))
            for height in range(1, _MAX_ROWS + 1)
            if height * vectors + vectors + 1 <= target.registers
            and height <= (rows.static or _MAX_ROWS)
        ]
        height, vectors = min(fitting, key=cycles)
        return Tiling(depth, columns, dtype, native, height, vectors * native)

    @property
    def panels(self) -> Expr:
        return ceil_div(self.columns, self.width)

    @property
    def packed_size(self) -> Expr:
        return self.panels * self.depth * self.width

    def cost(self, rows: Int, epilogue: int) -> Expr:
        """Of one panel, in vector instructions."""
        return (self.depth + epilogue + 4) * rows * (self.width // self.native)

    def pack(self, matrices: Array) -> Array:
        """[..., depth, columns] as panels, the last one filled up with zeros."""
        if spare := -matrices.shape[-1] % self.width:
            matrices = np.pad(matrices, [*[(0, 0)] * (matrices.ndim - 1), (0, spare)])
        return matrices.reshape(*matrices.shape[:-1], int(self.panels), self.width).swapaxes(-3, -2)

    def pack_panel(
        self, k: Kernel, packed: Memory, panel: Expr, element: Callable[[Expr, Expr, Lanes], Value]
    ) -> None:
        """The same at run time, from the element at a depth and columns."""

        def copy(count: Expr) -> None:
            for depth in k.loop(self.depth):
                line = packed + (panel * self.depth + depth) * self.width
                if count != self.width:
                    for start in range(0, self.width, self.native):
                        k.store(line + start, k.constant(0, self.dtype).spread(self.native))
                for position, lanes in sweep(k, 0, count, self.width, self.native):
                    lanes.write(
                        line, position, element(depth, panel * self.width + position, lanes)
                    )

        self._by_width(k, panel, lambda _, count: copy(count))

    def _by_width(self, k: Kernel, panel: Expr, emit: Callable[[Expr, Expr], None]) -> None:
        """Calls `emit(panel, columns in it)` for a whole panel, and for a narrower last one."""
        whole, rest = self.columns // self.width, self.columns % self.width
        if rest == 0 or whole == 0:
            emit(panel, rest if whole == 0 else expr(self.width))
            return
        rest = k.let(rest, 1, self.width - 1)
        k.branch(
            k.at_most((panel + 1, whole)),
            lambda: emit(k.name(k.index(panel), 0, whole - 1), expr(self.width)),
            lambda: emit(whole, rest),
        )

    def multiply(
        self,
        k: Kernel,
        rows: Expr,
        panels: tuple[Int, Int],
        left: Left,
        packed: Memory,
        consume: Consumer,
    ) -> None:
        """The product of some rows, at least one, with a range of panels."""
        sums = k.stack(self.rows * self.width, self.dtype)

        def emit(panel: Expr, count: Expr) -> None:
            width = self.width if count.symbols else int(ceil_div(count, self.native)) * self.native
            right = packed + panel * self.depth * self.width
            for tile in k.loop(ceil_div(rows, self.rows)):
                first = tile * self.rows
                height = k.let(minimum(rows - first, self.rows), 1, self.rows)
                self._tile(k, first, height, width, left, right, sums)
                for row in k.loop(height):
                    for position, lanes in sweep(k, 0, count, self.width, self.native):
                        value = k.load(sums + row * self.width + lanes.at(position, 0), lanes.width)
                        consume(first + row, panel * self.width + position, lanes, value)

        for panel in k.loop(panels[1], panels[0]):
            self._by_width(k, panel, emit)

    def _tile(
        self,
        k: Kernel,
        first: Expr,
        height: Expr,
        width: int,
        left: Left,
        right: Memory,
        sums: Memory,
    ) -> None:
        """A short tile repeats its last row, unless taking its rows one at a time is cheaper."""

        def keep(row: Int, vectors: Sequence[Value]) -> None:
            for number, value in enumerate(vectors):
                k.store(sums + row * self.width + number * self.native, value)

        def together() -> None:
            rows = [first + minimum(row, height - 1) for row in range(self.rows)]
            for row, vectors in enumerate(self._accumulate(k, rows, 1, width, left, right)):
                keep(row, vectors)

        def singly() -> None:
            ways = max(_FMAS_IN_FLIGHT * self.native // width, 1)
            for row in k.loop(height):
                keep(row, *self._accumulate(k, [first + row], ways, width, left, right))

        few = k.at_most((height, self.rows // 3)) if self.rows > 1 else True
        k.branch(few if self.rows == 1 or typical(self.depth) >= 64 else False, singly, together)

    def _accumulate(
        self, k: Kernel, rows: Sequence[Expr], ways: int, width: int, left: Left, right: Memory
    ) -> list[list[Value]]:
        """Each row's vectors of sums. Several `ways` take turns along the depth."""
        vectors = width // self.native

        def step(depth: Expr, sums: Sequence[Value]) -> list[Value]:
            weights = [
                k.load(right + depth * self.width + v * self.native, self.native)
                for v in range(vectors)
            ]
            factors = (left(row, depth) for row in rows)
            products = ((factor, weight) for factor in factors for weight in weights)
            return [a.fma(b, s) for (a, b), s in zip(products, sums, strict=True)]

        def steps(group: Expr, sums: list[Value]) -> list[Value]:
            return [
                s
                for way in range(ways)
                for s in step(group * ways + way, sums[way * vectors :][:vectors])
            ]

        sums, done = (
            [k.constant(0, self.dtype).spread(self.native)] * (vectors * len(rows)),
            expr(0),
        )
        if ways > 1 and not k.ranges.proves(self.depth, ways):
            partial, done = (
                k.fold(self.depth // ways, sums * ways, steps),
                self.depth // ways * ways,
            )
            sums = [sum(partial[v + vectors :: vectors], partial[v]) for v in range(vectors)]
        sums = k.fold(self.depth, sums, step, done)
        return [sums[row * vectors :][:vectors] for row in range(len(rows))]
