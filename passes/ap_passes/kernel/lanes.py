"""Vector loops, and loads and stores at offsets that depend on the lane.

An access is uniform, contiguous, a fixed pattern that shuffles serve, or else lane by lane.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from ap_dialects.expr import Expr, Int, ceil_div, expr, minimum, symbol
from ap_dialects.tensors import DType
from ap_passes.kernel.buffers import Memory
from ap_passes.kernel.builder import Builder
from ap_passes.kernel.values import Value


@dataclass(frozen=True)
class Lanes:
    """The lanes of one step of a vector loop. `index` is the lane's number, for use in indices."""

    k: Builder
    width: int = 1
    count: Expr | None = None
    """How many lanes are in use, at least one, if that is only known at run time."""
    only: tuple[int, ...] | None = None
    """The lanes in use, if that is a fixed subset."""

    def __post_init__(self) -> None:
        self.k.ranges.bounds[self.name] = expr(0), expr(self.width - 1)

    @property
    def name(self) -> str:
        return f"lane{self.width}"

    @property
    def index(self) -> Expr:
        return symbol(self.name) if self.width > 1 else expr(0)

    @property
    def active(self) -> Sequence[int]:
        return self.only or range(self.width)

    def at(self, value: Expr, lane: Int) -> Expr:
        return self.k.ranges.simplify(value.substitute({self.name: lane}))

    def each(self) -> Iterator[Expr]:
        """The lanes in use, one at a time."""
        return map(expr, self.only) if self.only else self.k.loop(self.count or self.width)

    def assemble(self, dtype: DType, element: Callable[[Expr], Value]) -> Value:
        """A vector from scalar code for each lane in use."""
        staged = self.k.stack(self.width, dtype)
        self.k.store(staged, self.k.constant(0, dtype).spread(self.width))
        for lane in self.each():
            self.k.store(staged + lane, element(lane))
        return self.k.load(staged, self.width)

    def picker(self, vector: Value) -> Callable[[Expr], Value]:
        """The reverse: a vector's element for a lane that `assemble` gives."""
        self.k.store(staged := self.k.stack(vector.width, vector.dtype), vector)
        return lambda lane: self.k.load(staged + lane)

    def _clusters(self, offset: Expr) -> list[dict[int, Expr]]:
        """The lanes' offsets, in groups that lie a few elements from each other."""
        clusters: list[dict[int, Expr]] = []
        for lane in self.active:
            here = self.at(offset, lane)
            for cluster in clusters:
                distances = [(here - other).static for other in cluster.values()]
                if None not in distances and min(abs(d or 0) for d in distances) <= 4:
                    cluster[lane] = here
                    break
            else:
                clusters.append({lane: here})
        return clusters

    def read(self, memory: Memory, offset: Expr) -> Value:
        k, offset = self.k, self.k.ranges.simplify(offset)
        if self.name not in offset.symbols:
            return k.load(memory + offset)
        stride, first = offset.stride(self.name), memory + self.at(offset, 0)
        if stride is not None and self.only is None and k.ranges.within(stride, 2):
            return k.branch(  # a stride that may be 0 is a broadcast that may happen
                k.at_most((1, stride)),
                lambda: [k.load(first, self.width, self.count)],
                lambda: [k.load(first).spread(self.width)],
            )[0]
        if self.count is not None:
            return self.assemble(memory.dtype, lambda lane: k.load(memory + self.at(offset, lane)))
        result = None
        for cluster in self._clusters(offset):
            # What lies between two elements of a buffer is in it too.
            low, high = (pick(cluster.values(), key=lambda e: e.offset) for pick in (min, max))
            picks = [
                int(cluster[lane] - low) if lane in cluster else -1 for lane in range(self.width)
            ]
            part = k.load(memory + low, int(high - low) + 1).lanes(picks)
            result = part if result is None else result.merged(part, list(cluster), self.width)
        assert result is not None
        return result

    def write(self, memory: Memory, offset: Expr, value: Value) -> None:
        k, offset, value = self.k, self.k.ranges.simplify(offset), value.spread(self.width)
        if self.width == 1 or offset.stride(self.name) == 1:
            k.store(memory + self.at(offset, 0), value, self.count)
        elif self.count is not None:
            k.store(staged := k.stack(self.width, memory.dtype), value)
            for lane in self.each():
                k.store(memory + self.at(offset, lane), k.load(staged + lane))
        else:
            offsets, start = [self.at(offset, lane) for lane in range(self.width)], 0
            for end in range(1, self.width + 1):
                if end == self.width or offsets[end] != offsets[end - 1] + 1:
                    k.store(memory + offsets[start], value.lanes(range(start, end)))
                    start = end

    def tabulate(self, value: Expr) -> Value:
        """An index expression as int64 data."""
        k, value = self.k, self.k.ranges.simplify(value)
        first = k.integer(self.at(value, 0))
        if self.name not in value.symbols:
            return first
        if (stride := value.stride(self.name)) is not None:
            return first + k.constant(range(self.width), first.dtype) * k.integer(stride)
        return self.assemble(first.dtype, lambda lane: k.integer(self.at(value, lane)))


@dataclass(frozen=True)
class Run:
    """Steps of a vector loop that have the same width."""

    k: Builder
    start: Expr
    steps: Expr
    width: int
    stop: Expr | None = None
    """Where a masked run ends."""

    def at(self, step: Expr) -> tuple[Expr, Lanes]:
        """The position of each lane, and the lanes."""
        first = self.start + step * self.width
        left = self.stop and self.k.let(minimum(self.stop - first, self.width), 1, self.width)
        lanes = Lanes(self.k, self.width, left)
        return first + lanes.index, lanes


def runs(
    k: Builder,
    start: Int,
    stop: Int,
    width: int,
    native: int,
    cuts: Sequence[int] = (),
    overlap: bool = False,
) -> list[Run]:
    """Whole vectors, and then the rest: narrower vectors if its size is known, else masked ones
    of the `native` width. Widths are powers of two, since LLVM takes any other vector apart where
    it crosses a block. No vector straddles one of the `cuts`. With `overlap`, the last one may
    repeat some positions."""
    start, stop = expr(start), k.ranges.simplify(expr(stop))
    inner = sorted(
        cut for cut in set(cuts) if k.ranges.within(expr(cut - 1) - start, stop - start - 1)
    )
    if inner:
        ends = zip([start, *inner], [*inner, stop], strict=True)
        return [run for low, high in ends for run in runs(k, low, high, width, native, (), overlap)]
    width = _power_below(width)
    whole = k.ranges.simplify((stop - start) // width)
    position, found = start + whole * width, [Run(k, start, whole, width)] if whole != 0 else []
    if (rest := k.ranges.simplify((stop - start) % width).static) is None:
        native = min(native, width)
        return [*found, Run(k, position, ceil_div(stop - position, native), native, stop)]
    while rest:
        width, above = _power_below(rest), _power_below(2 * rest - 1)
        if overlap and above - rest < native and k.ranges.proves(above, stop - start):
            return [*found, Run(k, stop - above, expr(1), above)]
        found.append(Run(k, position, expr(1), width))
        position, rest = position + width, rest - width
    return found


def _power_below(number: int) -> int:
    return 1 << number.bit_length() - 1


def sweep(
    k: Builder,
    start: Int,
    stop: Int,
    width: int,
    native: int,
    cuts: Sequence[int] = (),
    overlap: bool = True,
) -> Iterator[tuple[Expr, Lanes]]:
    """`for position, lanes in sweep(...)` emits a vector loop."""
    for run in runs(k, start, stop, width, native, cuts, overlap):
        for step in k.loop(run.steps):
            yield run.at(step)
