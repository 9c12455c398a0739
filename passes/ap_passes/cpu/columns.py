"""The items of a kernel that must go along one axis in order."""

from collections.abc import Sequence
from dataclasses import dataclass

from ap_dialects.expr import Expr, ceil_div, expr, minimum
from ap_dialects.expr.indexing import Shape
from ap_passes.cpu.kernel import Kernel
from ap_passes.kernel.axes import NO_LOOPS, Loops, Place


@dataclass(frozen=True)
class ColumnStrips:
    """The loops over the other axes. `columns` is the innermost if that lies behind the ordered
    axis, and is cut into strips of at most `limit` for the lanes to run along."""

    outer: Loops
    columns: Loops
    limit: int

    @staticmethod
    def beside(shape: Shape, axis: int, accesses: Sequence[Expr], limit: int) -> "ColumnStrips":
        others = Loops.over(shape, [a for a in range(len(shape)) if a != axis], accesses)
        if others.innermost is None or others.innermost < axis:
            return ColumnStrips(others, NO_LOOPS, limit)
        return ColumnStrips(*others.split(), limit)

    @property
    def width(self) -> Expr:
        return minimum(self.columns.count, self.limit)

    @property
    def count(self) -> Expr:
        return self.outer.count * ceil_div(self.columns.count, self.limit)

    def locate(self, k: Kernel, item: Expr) -> tuple[Place, Expr, Expr]:
        """An item's outer coordinates, and the start and stop of its columns."""
        length = self.columns.count
        pieces = ceil_div(length, self.limit)
        if pieces == 1:
            return self.outer.locate(k, item), expr(0), length
        start, stop = k.piece(item % pieces, self.limit, length)
        return self.outer.locate(k, item // pieces), start, stop
