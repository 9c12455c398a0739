"""What a CPU schedule is given, and the registry of schedules."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

from xdsl.ir import Operation

from ap_dialects import ap
from ap_dialects.errors import InvalidProgram, Unsupported, unknown_name
from ap_dialects.expr import Expr, Int, ceil_div, expr, maximum, minimum, round_up
from ap_dialects.index import INDEX
from ap_dialects.support.anchor import Anchor
from ap_dialects.support.locations import origin
from ap_dialects.tensors import DType, is_half
from ap_passes.cpu.host import Host
from ap_passes.cpu.target import Target
from ap_passes.extensions import TARGETS, Registry
from ap_passes.kernel.body import Body
from ap_passes.kernel.builder import Builder, Memory
from ap_passes.kernel.host import THREADS
from ap_passes.kernel.lanes import Lanes, sweep

SMALLEST_TASK = 12000
"""In vector instructions. Less than this is done sooner than another thread could take it up."""


class Kernel(Builder):
    """A function that does a range of a launch's items, on one thread."""

    def __init__(self, site: "Site", items: Expr) -> None:
        super().__init__()
        self.site, self.count = site, items
        self.converts_float16 = site.target.converts_float16
        self.begin = self.name(self.parameter(INDEX), 0, items - 1)
        self.end = self.name(self.parameter(INDEX), 1, items)
        self.thread = self.name(self.parameter(INDEX), 0, THREADS - 1)

    def items(self) -> Iterator[Expr]:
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

    def private(self, count: Int, dtype: DType) -> Memory:
        """Scratch memory for each thread."""
        stride = round_up(count, 64)
        return self.site.host.scratch(stride * THREADS, dtype) + self.thread * stride

    def sweep(
        self, stop: Int, dtype: DType, start: Int = 0, vectors: int = 2, cuts: Sequence[int] = ()
    ) -> Iterator[tuple[Expr, Lanes]]:
        native = self.site.target.lanes(dtype)
        return sweep(self, start, stop, native * vectors, native, cuts)


@dataclass(frozen=True)
class Site:
    """One fusion that is to become kernels."""

    body: Body
    target: Target
    host: Host

    def __post_init__(self) -> None:
        for op in self.body.fusion.anchors:
            if isinstance(op, ap.AnchorOp) and is_half(op.dtype):
                raise Unsupported(
                    f"{origin(op)}: a CPU has no {op.name} in {op.dtype}; cast to float32 first"
                )

    def shared_setup(self, groups: Expr, size: Expr) -> Expr:
        """The grain where each thread that takes items of a group has to prepare the group: whole
        groups if there are plenty, else about one share for each thread."""
        uneven = maximum(minimum(4 * THREADS - groups, groups - 1, 1), 0)
        return size // (ceil_div(THREADS, maximum(groups, 1)) + uneven)

    @contextmanager
    def launch(self, name: str, items: Int, cost: Int, grain: Int = 1) -> Generator[Kernel]:
        """A kernel for independent items, each of about `cost` vector instructions. A thread takes
        at least `grain` at a time."""
        yield (k := Kernel(self, expr(items)))
        self.host.launch(
            name, k, k.count, maximum(grain, ceil_div(SMALLEST_TASK, maximum(cost, 1)))
        )


Schedule: TypeAlias = Callable[[Site, Any], bool | None]
ScheduleT = TypeVar("ScheduleT", bound=Schedule)

SCHEDULES = Registry[tuple[type[Operation] | None, str], Schedule]()


def _is_anchor(kind: object) -> bool:
    return isinstance(kind, type) and issubclass(kind, Anchor) and "name" in vars(kind)


def schedules(
    anchor: type[Operation] | None, target: str = "cpu"
) -> Callable[[ScheduleT], ScheduleT]:
    """Register a schedule for fusions whose first anchor is of a class, or that have none. It is
    given the site and the anchor. The latest is asked first, and declines by returning False."""
    if target not in TARGETS:
        raise unknown_name("target", target, TARGETS)
    if anchor is not None and not _is_anchor(anchor):
        raise InvalidProgram(
            f"{anchor!r} anchors no fusion: a schedule is for one op, such as ap.MatmulOp or a "
            "declared one, or for None"
        )

    def register(schedule: ScheduleT) -> ScheduleT:
        SCHEDULES.add((anchor, target), schedule)
        return schedule

    return register
