"""What a GPU schedule is given."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

from xdsl.dialects import gpu
from xdsl.dialects.builtin import DenseArrayBase, IntegerAttr, UnitAttr, i32
from xdsl.ir import Region, SSAValue

from ap_dialects import ap, nvvm
from ap_dialects.errors import Unsupported
from ap_dialects.expr import Expr, Int, expr, maximum, minimum
from ap_dialects.ranges import Ranges
from ap_dialects.tensors import dtype_of
from ap_passes.gpu.threads import VECTOR_BYTES, WORD_BYTES, Thread
from ap_passes.kernel.axes import Loops, Place
from ap_passes.kernel.body import Body, Point
from ap_passes.kernel.builder import Condition
from ap_passes.kernel.requests import Grid, Launch, Requests
from ap_passes.kernel.schedules import AnchorKind, registrar

Write: TypeAlias = Callable[[], None]
"""Emits the stores of values that have been computed. Putting these off keeps the loads of several
elements together, in front of any branch."""


class Kernel(Thread):
    def __init__(self, site: "Site", threads: int, may_assume: bool) -> None:
        super().__init__(threads, may_assume)
        self.site = site
        self.body = site.body

    def write_where(self, writes: Iterable[tuple[Condition, Write]]) -> None:
        """Computes all the values first, and then makes each write under its condition."""
        for condition, write in list(writes):
            self.branch(condition, write)


@dataclass(frozen=True)
class Site:
    """One fusion that is to become kernels."""

    body: Body
    precision: str

    @property
    def host(self) -> Requests:
        return self.body.host

    def kernels(
        self, name: str, threads: int, when: Int = 1, resident: int = 1, may_assume: bool = True
    ) -> Iterator[Kernel]:
        """`for k in site.kernels(...)` writes a kernel, which runs `when` a size is 1 and not 0. If
        it assumes that sizes are multiples of its vectors, the loop writes a second kernel that
        does not. `resident` blocks must fit in a multiprocessor's registers."""
        if when == 0:
            return
        k = Kernel(self, threads, may_assume)
        yield k
        is_ragged = minimum(maximum(*k.assumed), 1) if k.assumed else expr(0)
        self._launch(name, k, all_of(when, 1 - is_ragged), resident)
        if k.assumed:
            general = Kernel(self, threads, may_assume=False)
            yield general
            self._launch(name, general, all_of(when, is_ragged), resident)

    def _launch(self, name: str, k: Kernel, when: Expr, resident: int) -> None:
        """The grid is empty unless `when` is 1."""
        if k.shared_bytes > k.target.cache_bytes:
            raise Unsupported(
                f"the kernel {name} needs {k.shared_bytes} bytes of shared memory, but a block has "
                f"{k.target.cache_bytes}; give it smaller tiles"
            )
        k.place(gpu.ReturnOp([]))
        types = tuple(k.entry.arg_types)
        function = gpu.FuncOp(name, (types, ()), Region(k.entry))
        function.attributes |= {
            "gpu.kernel": UnitAttr(),  # MLIR has it as an attribute, and xDSL as a property
            nvvm.BLOCK_SIZE: DenseArrayBase.from_list(i32, [k.threads, 1, 1]),
            nvvm.RESIDENT_BLOCKS: IntegerAttr(resident, 32),
        }
        blocks = self.host.define(k.blocks) * self.host.define(when)
        grid = Grid(blocks, k.threads, k.shared_bytes)
        self.host.launch(Launch(name, function, types, tuple(k.captures), grid))

    def vector_width(self, roots: Iterable[SSAValue], axis: int | None = None) -> int:
        """The elements in a full vector of the narrowest floats that computing these values
        moves. Along an axis, no vector straddles two parts of a concat."""
        roots = list(roots)
        moved = [op for op in self.body.cone(roots) if isinstance(op, ap.LoadOp | ap.StoreOp)]
        sizes = [dtype_of(op.results[0]).itemsize for op in moved]
        narrowest = min([WORD_BYTES, *(size for size in sizes if size > 1)])
        cuts = [] if axis is None else self.body.cuts(roots, axis)
        return math.gcd(VECTOR_BYTES // narrowest, *cuts)


def all_of(*flags: Int) -> Expr:
    """The conjunction of sizes that are 0 or 1."""
    undecided = [flag for flag in flags if flag != 1]
    if 0 in undecided:
        return expr(0)
    return minimum(*undecided) if undecided else expr(1)


def reaches(size: Expr, least: int) -> Expr:
    """1 where the size is at least so much, and else 0. It chooses between kernels that are both
    right, so it ignores that tensors may be empty."""
    if Ranges(minimum=dict.fromkeys(size.symbols, 1)).proves(least, size):
        return expr(1)
    return minimum(size // least, 1)


def deferred_store(point: Point, stores: Sequence[ap.StoreOp] | None = None) -> Write:
    """Computes the fusion's results at a point, and leaves storing them for later."""
    for store in point.body.stores if stores is None else stores:
        point.read(store.value)
    return lambda: point.store(stores)


class Vectors:
    """Loops whose innermost one goes a vector at a time."""

    def __init__(self, k: Kernel, loops: Loops, roots: Iterable[SSAValue] | None) -> None:
        """With no `roots`, a vector is one element."""
        axis = loops.innermost
        most = 1 if roots is None or axis is None else k.site.vector_width(roots, axis)
        outer, inner = loops.split()
        width = k.width_for(inner.count, most)
        self.k = k
        self.lanes = k.lanes(width)
        self._steps = outer + Loops(inner.axes, tuple(size // width for size in inner.sizes))
        self.count = self._steps.count

    def locate(self, number: Expr) -> tuple[Place, Condition]:
        """The coordinates of a vector, and whether it exists. If not, they are the last one's."""
        place = self._steps.locate(self.k, self.k.clamped(number, self.count))
        if (axis := self._steps.innermost) is not None:
            place[axis] = place[axis] * self.lanes.width + self.lanes.index
        return place, self.k.below(number, self.count)

    def per_thread(self) -> int:
        """How many vectors a thread takes at a time, to keep enough loads in flight."""
        return 2 if self.lanes.width >= 4 else 4


ScheduleT = TypeVar("ScheduleT", bound=Callable[[Site, Any], bool | None])


def schedules(anchor: AnchorKind) -> Callable[[ScheduleT], ScheduleT]:
    """Register a schedule for the target `gpu`, which is given this module's `Site`."""
    return registrar(anchor, "gpu")
