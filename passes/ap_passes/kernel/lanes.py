"""Vector loops, and loads and stores at offsets that depend on the lane.

An access is uniform, contiguous, a fixed pattern that shuffles serve, or else lane by lane.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from ap_dialects.expr import Expr, Int, ceil_div, expr, minimum, symbol
from ap_dialects.tensors import DType
from ap_passes.kernel.buffers import Memory
from ap_passes.kernel.builder import Builder
from ap_passes.kernel.values import Value

_NEARBY = 4
"""Elements up to this far apart are read by one load and a shuffle."""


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
        """An index expression in one of the lanes."""
        return self.k.ranges.simplify(value.substitute({self.name: lane}))

    def each(self) -> Iterator[Expr]:
        """The lanes in use, one at a time."""
        if self.only:
            return map(expr, self.only)
        return self.k.loop(self.width if self.count is None else self.count)

    def assemble(self, dtype: DType, element: Callable[[Expr], Value]) -> Value:
        """A vector from scalar code for each lane in use."""
        staged = self.k.stack(self.width, dtype)
        self.k.store(staged, self.k.constant(0, dtype).spread(self.width))
        for lane in self.each():
            self.k.store(staged + lane, element(lane))
        return self.k.load(staged, self.width)

    def picker(self, vector: Value) -> Callable[[Expr], Value]:
        """The reverse of `assemble`: a function that gives a vector's element in a lane."""
        staged = self.k.stack(vector.width, vector.dtype)
        self.k.store(staged, vector)
        return lambda lane: self.k.load(staged + lane)

    def _clusters(self, offset: Expr) -> list[dict[int, Expr]]:
        """The lanes' offsets, in groups that lie a few elements from each other."""
        clusters: list[dict[int, Expr]] = []
        for lane in self.active:
            here = self.at(offset, lane)
            for cluster in clusters:
                if any(_are_near(here, other) for other in cluster.values()):
                    cluster[lane] = here
                    break
            else:
                clusters.append({lane: here})
        return clusters

    def read(self, memory: Memory, offset: Expr) -> Value:
        """A scalar if the offset is the same in every lane."""
        k = self.k
        offset = k.ranges.simplify(offset)
        if self.name not in offset.symbols:
            return k.load(memory + offset)
        stride = offset.stride(self.name)
        if stride is not None and self.only is None and k.ranges.within(stride, 2):
            # The stride is 1, or 0 where a size turns out to be broadcast at run time.
            first = memory + self.at(offset, 0)
            return k.branch(
                k.at_most((1, stride)),
                lambda: [k.load(first, self.width, self.count)],
                lambda: [k.load(first).spread(self.width)],
            )[0]
        if self.count is not None:
            return self.assemble(memory.dtype, lambda lane: k.load(memory + self.at(offset, lane)))
        first_cluster, *clusters = self._clusters(offset)
        result = self._read_cluster(memory, first_cluster)
        for cluster in clusters:
            result = result.merged(self._read_cluster(memory, cluster), list(cluster), self.width)
        return result

    def _read_cluster(self, memory: Memory, cluster: dict[int, Expr]) -> Value:
        """One load spans it. That is safe: what lies between two elements is in their buffer."""
        ordered = sorted(cluster.values(), key=lambda place: place.offset)
        low, high = ordered[0], ordered[-1]
        picks = [int(cluster[lane] - low) if lane in cluster else -1 for lane in range(self.width)]
        return self.k.load(memory + low, int(high - low) + 1).lanes(picks)

    def write(self, memory: Memory, offset: Expr, value: Value) -> None:
        k = self.k
        offset = k.ranges.simplify(offset)
        value = value.spread(self.width)
        if self.width == 1 or offset.stride(self.name) == 1:
            k.store(memory + self.at(offset, 0), value, self.count)
        elif self.count is not None:
            staged = k.stack(self.width, memory.dtype)
            k.store(staged, value)
            for lane in self.each():
                k.store(memory + self.at(offset, lane), k.load(staged + lane))
        else:
            offsets = [self.at(offset, lane) for lane in range(self.width)]
            gaps = [i for i in range(1, self.width) if offsets[i] != offsets[i - 1] + 1]
            for start, stop in pairwise([0, *gaps, self.width]):
                k.store(memory + offsets[start], value.lanes(range(start, stop)))

    def tabulate(self, value: Expr) -> Value:
        """An index expression as int64 data."""
        k = self.k
        value = k.ranges.simplify(value)
        first = k.integer(self.at(value, 0))
        if self.name not in value.symbols:
            return first
        if (stride := value.stride(self.name)) is not None:
            return first + k.constant(range(self.width), first.dtype) * k.integer(stride)
        return self.assemble(first.dtype, lambda lane: k.integer(self.at(value, lane)))


def _are_near(a: Expr, b: Expr) -> bool:
    distance = (a - b).static
    return distance is not None and abs(distance) <= _NEARBY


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
        count = None
        if self.stop is not None:
            count = self.k.let(minimum(self.stop - first, self.width), 1, self.width)
        lanes = Lanes(self.k, self.width, count)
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
    start = expr(start)
    stop = k.ranges.simplify(expr(stop))
    length = stop - start
    inside = sorted(cut for cut in set(cuts) if k.ranges.within(cut - 1 - start, length - 1))
    if inside:
        parts = pairwise([start, *inside, stop])
        return [
            run for low, high in parts for run in runs(k, low, high, width, native, (), overlap)
        ]

    width = floor_power_of_two(width)
    steps = k.ranges.simplify(length // width)
    result = [Run(k, start, steps, width)] if steps != 0 else []
    position = start + steps * width
    rest = k.ranges.simplify(length % width).static
    if rest is None:
        native = min(native, width)
        return [*result, Run(k, position, ceil_div(stop - position, native), native, stop)]
    while rest:
        covering = ceil_power_of_two(rest)
        if overlap and covering - rest < native and k.ranges.proves(covering, length):
            return [*result, Run(k, stop - covering, expr(1), covering)]
        width = floor_power_of_two(rest)
        result.append(Run(k, position, expr(1), width))
        position += width
        rest -= width
    return result


def floor_power_of_two(number: int) -> int:
    return 1 << (number.bit_length() - 1)


def ceil_power_of_two(number: int) -> int:
    return 1 << max(number - 1, 0).bit_length()


def powers_of_two(start: int, stop: int) -> list[int]:
    """Those from `start` up to but not including `stop`, which are both powers of two."""
    return [1 << bit for bit in range(start.bit_length() - 1, stop.bit_length() - 1)]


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
