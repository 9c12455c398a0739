"""What scheduling one fusion gives: its kernels, and what they ask of the host."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from xdsl.ir import Attribute

from ap_dialects.expr import Expr, Int, Role, expr, symbol
from ap_dialects.tensors import INT64, Array, DType
from ap_passes.kernel.buffers import Argument, Buffer, BufferKind, FailureCode, Memory
from ap_passes.kernel.builder import Builder
from ap_passes.kernel.values import Value


class Split(NamedTuple):
    """How a CPU's threads share a launch."""

    items: Expr
    grain: Expr


class Grid(NamedTuple):
    """A GPU's blocks for a launch."""

    blocks: Expr
    threads: int
    shared_bytes: int


@dataclass(frozen=True, eq=False)
class Launch:
    name: str
    code: Any
    """The kernel's function, or what a back end has made of that."""
    parameter_types: tuple[Attribute, ...]
    arguments: tuple[Argument, ...]
    geometry: Split | Grid


@dataclass(frozen=True)
class Packing:
    """The recipe for laying out a constant operand. It pickles, so `pack` is no closure."""

    operand: int
    pack: Callable[[Array], Array]
    count: int
    """Of the elements that it gives."""
    dtype: DType


class Failure(NamedTuple):
    position: int
    """Of the op that fails, in the fusion's body."""
    complaint: str
    """What follows that op's name in the message."""
    detail: str
    """It has a `{}` for each value that the kernel leaves."""


@dataclass(frozen=True)
class KernelSet:
    """It speaks only of a canonical fusion, so it serves every instance of that."""

    launches: tuple[Launch, ...]
    derived: dict[str, Expr]
    """The sizes behind the symbols `D0, D1, ...`."""
    constants: tuple[Array | Packing, ...]
    scratch_bytes: tuple[Expr, ...]
    failures: tuple[Failure, ...]


class Requests:
    """What a schedule sees of the host. It only takes notes, and knows no model."""

    def __init__(self) -> None:
        self._launches: list[Launch] = []
        self._derived: dict[Expr, Expr] = {}
        self._constants: list[Array | Packing] = []
        self._scratch_bytes: list[Expr] = []
        self._failures: dict[Failure, int] = {}

    def define(self, size: Expr) -> Expr:
        """A symbol for a size that launches and kernels use, to keep their expressions short."""
        if not size.symbols or size.is_symbol:
            return size
        return self._derived.setdefault(size, symbol(Role.DERIVED.name_of(len(self._derived))))

    def constant(self, array: Array) -> Memory:
        return self._constant(array, array.dtype)

    def packed(self, packing: Packing) -> Memory:
        """The host follows the recipe for each instance."""
        return self._constant(packing, packing.dtype)

    def _constant(self, source: Array | Packing, dtype: DType) -> Memory:
        self._constants.append(source)
        return Buffer(BufferKind.CONSTANT, len(self._constants) - 1, dtype).memory

    def scratch(self, count: Int, dtype: DType) -> Memory:
        """Memory that lasts for the launches of the fusion."""
        size = expr(count) * dtype.itemsize
        for long, short in reversed(self._derived.items()):
            size = size.substitute({str(short): long})
        self._scratch_bytes.append(size)
        return Buffer(BufferKind.SCRATCH, len(self._scratch_bytes) - 1, dtype).memory

    def fail(self, k: Builder, failure: Failure, shown: Sequence[Value]) -> None:
        """An earlier failure stays, since it may be the cause of this one.

        Threads that fail at once need no atomics. Each failure has words of its own, and within a
        launch only the first value differs between threads. So whichever code is left in the
        status, its values belong together.
        """
        number = self._failures.setdefault(failure, len(self._failures))
        status = Buffer(BufferKind.STATUS, 0, INT64).memory
        words = Buffer(BufferKind.SHOWN, number, INT64).memory

        def record() -> None:
            for position, value in enumerate(shown):
                k.store(words + position, value.cast(INT64))
            k.store(status, k.failure_code(FailureCode(number)))

        k.branch(k.load(status).compare("eq", 0), record)

    def launch(self, launch: Launch) -> None:
        self._launches.append(launch)

    def finish(self) -> KernelSet:
        return KernelSet(
            tuple(self._launches),
            {str(short): long for long, short in self._derived.items()},
            tuple(self._constants),
            tuple(self._scratch_bytes),
            tuple(self._failures),
        )
