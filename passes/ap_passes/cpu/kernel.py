"""What a CPU schedule is given."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

from xdsl.dialects.builtin import StringAttr

from ap_dialects import ap
from ap_dialects.errors import Unsupported
from ap_dialects.expr import Expr, Int, ceil_div, expr, maximum, minimum, round_up
from ap_dialects.host.attributes import THREADS
from ap_dialects.index import INDEX
from ap_dialects.target import Target
from ap_dialects.tensors import DType, is_half
from ap_passes.kernel.body import Body
from ap_passes.kernel.buffers import Memory
from ap_passes.kernel.builder import Builder
from ap_passes.kernel.lanes import Lanes, sweep
from ap_passes.kernel.requests import Launch, Requests, Split
from ap_passes.kernel.schedules import AnchorKind, registrar

SMALLEST_TASK = 12000
"""In vector instructions. Less than this is done sooner than another thread could take it up."""
_PLENTY = 4
"""With so many groups for each thread, it matters little if one has a group more."""


class Kernel(Builder):
    """A function that does a range of a launch's items, on one thread."""

    def __init__(self, site: "Site", items: Expr) -> None:
        super().__init__(site.target)
        self.site = site
        self.count = items
        self.begin = self.name(self.parameter(INDEX), 0, items - 1)
        self.end = self.name(self.parameter(INDEX), 1, items)
        self.thread = self.name(self.parameter(INDEX), 0, THREADS - 1)

    def items(self) -> Iterator[Expr]:
        """A loop over this call's items."""
        return self.loop(1) if self.count == 1 else self.loop(self.end, self.begin)

    def groups(self, size: Int) -> Iterator[tuple[Expr, Expr, Expr]]:
        """The items in groups of `size`: a group, and the start and stop of this call's part."""
        size = expr(size)
        if size == 1:
            yield from ((item, expr(0), size) for item in self.items())
            return
        for group in self.loop((self.end - 1) // size + 1, self.begin // size):
            start = self.let(maximum(self.begin - group * size, 0), 0, size - 1)
            yield group, start, self.let(minimum(self.end - group * size, size), 1, size)

    def piece(self, number: Expr, size: Int, length: Expr) -> tuple[Expr, Expr]:
        """The start and stop of one piece of a length that is cut into pieces of `size`."""
        start = self.let(number * size, 0, length - 1)
        return start, self.let(minimum(start + size, length), 1, length)

    def private(self, count: Int, dtype: DType) -> Memory:
        """Scratch memory for each thread. No two share a cache line, even if elements are bytes."""
        stride = round_up(count, self.target.cache_line_bytes)
        return self.site.host.scratch(stride * THREADS, dtype) + self.thread * stride

    def sweep(
        self, stop: Int, dtype: DType, start: Int = 0, vectors: int = 2, cuts: Sequence[int] = ()
    ) -> Iterator[tuple[Expr, Lanes]]:
        """A vector loop, each step of which is up to `vectors` registers wide."""
        native = self.target.lanes(dtype)
        return sweep(self, start, stop, native * vectors, native, cuts)


@dataclass(frozen=True)
class Site:
    """One fusion that is to become kernels."""

    body: Body
    target: Target

    def __post_init__(self) -> None:
        for op in self.body.fusion.anchors:
            if isinstance(op, ap.AnchorOp) and is_half(op.dtype):
                raise Unsupported(f"a CPU has no {op.name} in {op.dtype}; cast to float32 first")

    @property
    def host(self) -> Requests:
        return self.body.host

    def grain_for_setup(self, groups: Expr, size: Expr) -> Expr:
        """The grain where each thread that takes items of a group has to prepare the group: whole
        groups if there are plenty, else about one share for each thread."""
        threads_per_group = ceil_div(THREADS, maximum(groups, 1))
        # 1 for a few groups, which may not divide evenly among the threads, and else 0.
        is_uneven = maximum(minimum(_PLENTY * THREADS - groups, groups - 1, 1), 0)
        return size // (threads_per_group + is_uneven)

    @contextmanager
    def launch(self, name: str, items: Int, cost: Int, grain: Int = 1) -> Generator[Kernel]:
        """A kernel for independent items, each of about `cost` vector instructions. A thread takes
        at least `grain` at a time."""
        k = Kernel(self, expr(items))
        yield k
        function = k.finish(name)
        function.sym_visibility = StringAttr("private")
        worthwhile = ceil_div(SMALLEST_TASK, maximum(cost, 1))
        split = Split(k.count, maximum(grain, worthwhile))
        types = tuple(k.entry.arg_types)
        self.host.launch(Launch(name, function, types, tuple(k.captures), split))


ScheduleT = TypeVar("ScheduleT", bound=Callable[[Site, Any], bool | None])


def schedules(anchor: AnchorKind, target: str = "cpu") -> Callable[[ScheduleT], ScheduleT]:
    """Register a schedule for fusions whose first anchor is of a class, or that have none. It is
    given the site and the anchor. The latest is asked first, and declines by returning False."""
    return registrar(anchor, target)
