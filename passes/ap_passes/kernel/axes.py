"""Loop nests with as few loops as the accesses allow."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ap_dialects.expr import Expr, Int, expr, product
from ap_dialects.expr.indexing import Shape, axis_name
from ap_passes.kernel.builder import Builder
from ap_passes.support.estimates import typical

Place = dict[int, Expr]
"""The coordinates along some axes."""


@dataclass(frozen=True)
class Loops:
    """Some axes of a shape as loops. Neighbouring axes that every access walks with one stride
    are one loop, whose position is given to the innermost of them."""

    axes: tuple[int, ...]
    sizes: Shape

    @staticmethod
    def over(shape: Shape, axes: Iterable[int], accesses: Sequence[Expr]) -> "Loops":
        kept, sizes = list[int](), list[Expr]()
        for axis in (axis for axis in axes if shape[axis] != 1):
            if kept and all(_continues(a, kept[-1], axis, shape[axis]) for a in accesses):
                kept[-1], sizes[-1] = axis, sizes[-1] * shape[axis]
            else:
                kept.append(axis)
                sizes.append(shape[axis])
        return Loops(tuple(kept), tuple(sizes))

    @staticmethod
    def separate(shape: Shape, axes: Iterable[int]) -> "Loops":
        wide = tuple(axis for axis in axes if shape[axis] != 1)
        return Loops(wide, tuple(shape[axis] for axis in wide))

    @property
    def count(self) -> Expr:
        return product(self.sizes)

    def split(self, inner: int = 1) -> tuple["Loops", "Loops"]:
        """All but the innermost loops, and those."""
        cut = max(len(self.axes) - inner, 0)
        return Loops(self.axes[:cut], self.sizes[:cut]), Loops(self.axes[cut:], self.sizes[cut:])

    def apart(self, axis: int) -> tuple["Loops", "Loops"]:
        """All the loops but one, and that one."""
        sizes = dict(zip(self.axes, self.sizes, strict=True))
        chosen = Loops((axis,), (sizes.pop(axis),))
        return Loops(tuple(sizes), tuple(sizes.values())), chosen

    def locate(self, k: Builder, position: Int) -> Place:
        """The coordinates of one of the `count` steps."""
        if len(self.axes) <= 1:
            return dict.fromkeys(self.axes, expr(position))
        place, rest = dict[int, Expr](), k.let(position, 0, self.count - 1)
        for number in reversed(range(1, len(self.axes))):
            size = self.sizes[number]
            place[self.axes[number]] = k.let(rest % size, 0, size - 1)
            rest = k.let(rest // size, 0, product(self.sizes[:number]) - 1)
        return place | {self.axes[0]: rest}


def index_of(rank: int, *parts: Place) -> list[Expr]:
    """A full index from the coordinates of some axes. The others are 0."""
    merged = {axis: value for part in parts for axis, value in part.items()}
    return [merged.get(axis, expr(0)) for axis in range(rank)]


def transposed_axis(outer: Loops, inner: Loops, accesses: Sequence[Expr]) -> int | None:
    """A long outer axis along which a load is contiguous, where the innermost makes it jump."""
    for access in accesses if inner.axes else ():
        jump = access.stride(axis_name(inner.axes[0]))
        for axis, size in zip(outer.axes, outer.sizes, strict=True):
            is_long = typical(size) >= 16
            if (
                jump is not None
                and typical(jump) >= 16
                and is_long
                and access.stride(axis_name(axis)) == 1
            ):
                return axis
    return None


def _continues(access: Expr, outer: int, inner: int, inner_size: Expr) -> bool:
    slow, fast = access.stride(axis_name(outer)), access.stride(axis_name(inner))
    return slow is not None and fast is not None and slow == fast * inner_size
