"""The items of a kernel that must go along one axis in order."""

from collections.abc import Sequence
from dataclasses import dataclass

from ap_dialects.expr import Expr, ceil_div, expr, minimum
from ap_dialects.expr.indexing import Shape
from ap_passes.kernel.axes import Loops, Place
from ap_passes.kernel.builder import Builder


@dataclass(frozen=True)
class Strips:
    """The other axes. `columns` is their innermost loop if that lies behind the axis, and is cut
    into strips for the lanes to run along."""

    outer: Loops
    columns: Loops
    limit: int

    @staticmethod
    def beside(shape: Shape, axis: int, accesses: Sequence[Expr], limit: int) -> "Strips":
        others = Loops.over(shape, [a for a in range(len(shape)) if a != axis], accesses)
        return Strips(*others.split(int(max(others.axes, default=axis) > axis)), limit)

    @property
    def width(self) -> Expr:
        return minimum(self.columns.count, self.limit)

    @property
    def count(self) -> Expr:
        return self.outer.count * ceil_div(self.columns.count, self.limit)

    def locate(self, k: Builder, item: Expr) -> tuple[Place, Expr, Expr]:
        """An item's outer coordinates, and the start and stop of its columns."""
        length = self.columns.count
        if (pieces := ceil_div(length, self.limit)) == 1:
            return self.outer.locate(k, item), expr(0), length
        start = k.let(item % pieces * self.limit, 0, length - 1)
        stop = k.let(minimum(start + self.limit, length), 1, length)
        return self.outer.locate(k, item // pieces), start, stop
