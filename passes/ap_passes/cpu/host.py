"""A CPU's entry point: its launches, and the memory that grows in mid-run."""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
from xdsl.dialects import func, memref
from xdsl.dialects.builtin import ModuleOp, StringAttr, SymbolRefAttr, i1
from xdsl.ir import Attribute, BlockArgument, SSAValue

from ap_dialects import ap
from ap_dialects.ap.control import steps_of
from ap_dialects.errors import Unsupported
from ap_dialects.expr import Expr, Int, expr, symbol
from ap_dialects.program import MAIN
from ap_dialects.support.locations import origin
from ap_dialects.tensors import BOOL, INT64, MAX_SIZE, DType, dtype_of, shape_of
from ap_passes.kernel.builder import Buffer, Builder, Memory, memory_type
from ap_passes.kernel.failures import Detail, store_detail
from ap_passes.kernel.host import THREADS, BaseHost, in_cell, whole
from ap_passes.kernel.values import Value
from ap_passes.memory.plan import ALIGNMENT, slot_bytes, value_bytes

MAX_CELLS = 1024
CELL, RESERVE, SWAP, GOES_ON = "apc_cell", "apc_reserve", "apc_swap", "apc_goes_on"
"""The back end defines these. Each takes the pool first."""

BYTE: DType = np.dtype("uint8")
_FLOAT64: DType = np.dtype("float64")
_CELL = "cell"


class Host(BaseHost):
    """The entry point takes `pool, constants, arena, inputs..., outputs..., threads, sizes...` and
    returns 0, or the number of a failure. For an output that is in a cell, it is given room for
    the cell's number and the sizes."""

    def __init__(self, module: ModuleOp) -> None:
        super().__init__(module, ["pool", "constants", "arena"], [str(THREADS)])
        self.entry = self._entry
        self._functions: dict[Hashable, func.FuncOp] = {}
        self._status = self.entry.stack(1, INT64)
        self.entry.store(self._status, self.entry.constant(0, INT64))
        cells = (in_cell(v) for op in steps_of(self.main.body.block) for v in op.results)
        self._spare_cell = self._first_spare = max(
            (c + 1 for c in cells if c is not None), default=0
        )

    # Memory

    def cell(self, value: SSAValue) -> int | None:
        if isinstance(value, BlockArgument) and isinstance(
            op := value.block.parent_op(), ap.ControlOp
        ):
            return self.cell(op.inputs[value.index])
        return in_cell(value)

    def memory(self, value: SSAValue) -> Memory:
        if (cell := self.cell(value)) is not None:
            return whole(Buffer(f"{_CELL}{cell}", expr(0), dtype_of(value)))
        if isinstance(value, BlockArgument) and isinstance(
            op := value.block.parent_op(), ap.ControlOp
        ):
            return self.memory(op.inputs[value.index])
        return super().memory(value)

    def _start(self, value: SSAValue, slot: int) -> Expr:
        """Centred in the slot, so that each half of it stays in one core's cache."""
        start, room = map(self.define, (self._slots[slot], slot_bytes(self.main)[slot]))
        return start + (room - value_bytes(value)) // (2 * ALIGNMENT) * ALIGNMENT

    def begin(self, fusion: ap.FusionOp) -> None:
        super().begin(fusion)
        self._spare_cell = self._first_spare
        inner = [value for op in fusion.anchors for value in (*op.operands, *op.results)]
        self.limit([*fusion.results, *inner], origin(fusion))
        for result in fusion.results:
            if (cell := in_cell(result)) is not None:
                self.reserve(cell, value_bytes(result), origin(fusion))

    def scratch(self, count: Int, dtype: DType) -> Memory:
        if self._is_given(expr(count)):
            return super().scratch(count, dtype)
        cell, self._spare_cell = self._spare_cell, self._spare_cell + 1
        self.reserve(cell, count * expr(dtype.itemsize), origin(self._fusion))
        return whole(Buffer(f"{_CELL}{cell}", expr(0), dtype))

    def define(self, size: Expr) -> Expr:
        short = super().define(size)
        self.shapes.data_dependent.update(() if self._is_given(size) else short.symbols)
        return short

    def reserve(self, cell: int, size: Expr, user: str, kept: Int = 0) -> None:
        """The first `kept` bytes stay as they are."""
        if cell >= MAX_CELLS:
            raise Unsupported(f"{user}: over {MAX_CELLS} tensors of unknown size exist at once")
        self.require(self.ask(RESERVE, cell, size, kept), f"there is not enough memory for {user}")

    def limit(self, values: Sequence[SSAValue], user: str) -> None:
        """Sizes from data could overflow, so their products are tried in floats first."""
        k = self.entry

        def real(number: Any) -> Value:
            return number if isinstance(number, Value) else k.constant(number, _FLOAT64)

        functions: dict[str, Callable[[Any, Any], Any]] = {
            "floordiv": lambda a, b: real(a) / real(b).maximum(1),
            "mod": lambda _, b: b,
            "min": lambda a, b: real(a).minimum(b),
            "max": lambda a, b: real(a).maximum(b),
            "broadcast": lambda a, b: real(a).maximum(b),
            "varies": lambda _, __=None: 1,
        }
        for shape in dict.fromkeys(map(shape_of, values)):
            if not self._is_given(*shape):
                names = sorted({name for size in shape for name in size.symbols})
                known = {name: k.integer(symbol(name)).cast(_FLOAT64) for name in names}
                sizes = (real(size.evaluate(known, functions)).maximum(1) for size in shape)
                count = math.prod(sizes, start=real(1))
                self.require(
                    count.compare("le", MAX_SIZE), f"there is not enough memory for {user}"
                )

    def address(self, what: Expr | Buffer) -> SSAValue:
        """A size, or a buffer as it is at this point of the run."""
        k = self.entry
        if isinstance(what, Buffer) and what.block == "status":
            assert isinstance(self._status.home, SSAValue)
            return self._status.home
        if isinstance(what, Expr) or not what.block.startswith(_CELL):
            return k.argument(what)
        cell = k.index(int(what.block.removeprefix(_CELL)))
        [start] = self.call(CELL, [k.blocks["pool"], cell], memory_type(BYTE))
        operands = start, k.index(what.start), k.index(0)
        return k.pure(memref.ViewOp, operands, memory_type(what.dtype))

    # Steps

    def call(
        self, name: str, arguments: Sequence[SSAValue], *types: Attribute
    ) -> Sequence[SSAValue]:
        if name not in self._functions:
            self._functions[name] = func.FuncOp.external(name, [a.type for a in arguments], types)
        return self.entry.place(func.CallOp(name, arguments, types))

    def ask(self, name: str, *numbers: Int) -> Value:
        """Call one of the pool's functions that say yes or no."""
        k = self.entry
        return Value(k, self.call(name, [k.blocks["pool"], *map(k.index, numbers)], i1)[0], BOOL)

    def require(self, condition: Value, failure: str, detail: Detail | None = None) -> None:
        """The run ends here unless the condition holds."""
        k = self.entry
        if detail:
            store_detail(k, Memory(k.argument(self._failures.buffer(None)), INT64, expr(0)), detail)
        self._stop_unless(
            condition, k.constant(self._failures.number(failure, detail, None), INT64)
        )

    def read(self, value: SSAValue, count: int = 1) -> list[Value]:
        """The first elements of a tensor. After a kernel has failed they would mean nothing."""
        k, buffer = self.entry, self.memory(value).home
        assert isinstance(buffer, Buffer)
        status = k.load(self._status)
        self._stop_unless(status.compare("eq", 0), status)
        memory = Memory(self.address(buffer), buffer.dtype, expr(0))
        return [k.load(memory + number) for number in range(count)]

    def _stop_unless(self, condition: Value, status: Value) -> None:
        self.entry.place(ap.StopOp.create(operands=[condition.ssa, status.ssa]))

    def launch(self, name: str, k: Builder, items: Expr, grain: Expr) -> None:
        """Kernels that are the same code share one function."""
        function = k.finish(f"{name}_{len(self._functions)}")
        function.sym_visibility = StringAttr("private")
        function = self._functions.setdefault(tuple(k.fingerprint), function)
        entry, arguments = self.entry, list(map(self.address, k.captures))
        operands = [entry.blocks["pool"], entry.index(items), entry.index(grain), *arguments]
        properties = {"kernel": SymbolRefAttr(function.sym_name)}
        location = self._fusion.location
        entry.place(ap.LaunchOp.create(operands=operands, properties=properties, location=location))
        self._record(function.sym_name.data)

    def finish(self) -> None:
        """Replace the module's contents by the kernels and the entry point."""
        k = self.entry
        for output in (output for output in self.outputs if in_cell(output) is not None):
            room = self._buffers[output].block
            words = Memory(k.argument(Buffer(room, expr(0), INT64)), INT64, expr(0))
            k.store(words, k.constant(self.cell(output) or 0, INT64))
            for axis, size in enumerate(shape_of(output)):
                k.store(words + 1 + axis, k.integer(size))
        status = k.load(self._status).ssa
        self._replace_contents([*self._functions.values(), k.finish(MAIN, status)])
