"""Loop nests with as few loops as the accesses allow."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ap_dialects.expr import Expr, Int, expr, product
from ap_dialects.expr.indexing import Shape, axis_name
from ap_passes.kernel.builder import Builder
from ap_passes.support.estimates import typical

Place = dict[int, Expr]
"""The coordinates along some axes."""

_FAR = 16
"""A stride of so many elements lands on a new cache line at each step."""
_LONG = 16
"""A loop of so many steps uses the whole of the cache lines that it walks along."""


@dataclass(frozen=True)
class Loops:
    """Some axes of a shape as loops. Neighbouring axes that every access walks with one stride
    are one loop, whose position is given to the innermost of them."""

    axes: tuple[int, ...]
    sizes: Shape

    @staticmethod
    def over(shape: Shape, axes: Iterable[int], accesses: Sequence[Expr]) -> "Loops":
        """Merges the axes that the accesses allow to be merged."""
        kept: list[int] = []
        sizes: list[Expr] = []
        for axis in Loops.separate(shape, axes).axes:
            if kept and all(_continues(a, kept[-1], axis, shape[axis]) for a in accesses):
                kept[-1] = axis
                sizes[-1] *= shape[axis]
            else:
                kept.append(axis)
                sizes.append(shape[axis])
        return Loops(tuple(kept), tuple(sizes))

    @staticmethod
    def separate(shape: Shape, axes: Iterable[int]) -> "Loops":
        """A loop for each of the axes whose size is not 1."""
        wide = tuple(axis for axis in axes if shape[axis] != 1)
        return Loops(wide, tuple(shape[axis] for axis in wide))

    @staticmethod
    def of(sizes: Sequence[Expr]) -> "Loops":
        """A loop for each of the leading axes, which have these sizes."""
        return Loops(tuple(range(len(sizes))), tuple(sizes))

    def __add__(self, inner: "Loops") -> "Loops":
        return Loops(self.axes + inner.axes, self.sizes + inner.sizes)

    @property
    def innermost(self) -> int | None:
        return self.axes[-1] if self.axes else None

    @property
    def count(self) -> Expr:
        return product(self.sizes)

    def split(self) -> tuple["Loops", "Loops"]:
        """All but the innermost loop, and that one."""
        return Loops(self.axes[:-1], self.sizes[:-1]), Loops(self.axes[-1:], self.sizes[-1:])

    def apart(self, axis: int) -> tuple["Loops", "Loops"]:
        """All the loops but one, and that one."""
        sizes = dict(zip(self.axes, self.sizes, strict=True))
        chosen = Loops((axis,), (sizes.pop(axis),))
        return Loops(tuple(sizes), tuple(sizes.values())), chosen

    def locate(self, k: Builder, position: Int) -> Place:
        """The coordinates of one of the `count` steps."""
        if len(self.axes) <= 1:
            return dict.fromkeys(self.axes, expr(position))
        place: Place = {}
        rest = k.let(position, 0, self.count - 1)
        for number in reversed(range(1, len(self.axes))):
            size = self.sizes[number]
            place[self.axes[number]] = k.let(rest % size, 0, size - 1)
            rest = k.let(rest // size, 0, product(self.sizes[:number]) - 1)
        return place | {self.axes[0]: rest}


NO_LOOPS = Loops((), ())


def index_of(rank: int, *parts: Place) -> list[Expr]:
    """A full index from the coordinates of some axes. The others are 0."""
    merged = {axis: value for part in parts for axis, value in part.items()}
    return [merged.get(axis, expr(0)) for axis in range(rank)]


def transposed_axis(outer: Loops, inner: Loops, accesses: Sequence[Expr]) -> int | None:
    """A long outer axis along which a load is contiguous, where the innermost makes it jump."""
    if inner.innermost is None:
        return None
    for access in accesses:
        jump = access.stride(axis_name(inner.innermost))
        if jump is None or typical(jump) < _FAR:
            continue
        for axis, size in zip(outer.axes, outer.sizes, strict=True):
            if typical(size) >= _LONG and access.stride(axis_name(axis)) == 1:
                return axis
    return None


def _continues(access: Expr, outer: int, inner: int, inner_size: Expr) -> bool:
    """Whether a step along `outer` goes on from where a whole loop along `inner` ends."""
    slow, fast = access.stride(axis_name(outer)), access.stride(axis_name(inner))
    return slow is not None and fast is not None and slow == fast * inner_size
