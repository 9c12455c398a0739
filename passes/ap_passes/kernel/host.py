"""The model's entry point, which launches the kernels, and the memory that they share."""

import json
import math
from collections.abc import Hashable, Sequence
from itertools import accumulate

import numpy as np
from xdsl.dialects import memref
from xdsl.dialects.builtin import ModuleOp, StringAttr, SymbolRefAttr
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from ap_dialects import ap
from ap_dialects.errors import Unsupported
from ap_dialects.expr import Atom, Expr, Int, expr, round_up, symbol
from ap_dialects.index import INDEX
from ap_dialects.program import MAIN, input_names, main_of, origin, origins, output_names, return_of
from ap_dialects.shape_manager import ShapeManager
from ap_dialects.tensors import INT64, Array, DType, dtype_of, shape_of
from ap_dialects.weights import Blob, StoredAttr
from ap_passes.kernel.builder import Buffer, Builder, Memory, memory_type
from ap_passes.memory.plan import ALIGNMENT, OUTPUT, largest, slot_bytes, value_bytes

THREADS = symbol("threads")
INTERFACE, CONSTANTS = "ap.interface", "ap.constants"
"""Module attributes: JSON that tells a runtime how to call the entry point, and the weights."""

_BYTE: DType = np.dtype("uint8")


class EntryBuilder(Builder):
    """Its parameters are fixed, and it computes sizes rather than capturing them."""

    def __init__(self, blocks: list[str], symbols: list[str]) -> None:
        super().__init__()
        self.blocks = {name: self.parameter(memory_type(_BYTE)) for name in blocks}
        self.sizes = {name: self.parameter(INDEX) for name in symbols}

    def given(self, atom: Atom) -> SSAValue | None:
        return self.sizes.get(atom)

    def argument(self, what: Expr | Buffer) -> SSAValue:
        if isinstance(what, Expr):
            return self.index(what)
        # Kernels take no sizes from their buffers, so a view's is left at 0.
        operands = self.blocks[what.block], self.index(what.start), self.index(0)
        return self.pure(memref.ViewOp, operands, memory_type(what.dtype))


class BaseHost:
    """What any target needs. The entry point takes `blocks`, the inputs, the outputs, `symbols`
    and the model's sizes."""

    def __init__(self, module: ModuleOp, blocks: Sequence[str], symbols: Sequence[str]) -> None:
        self.module, self.main = module, main_of(module)
        self.shapes = ShapeManager.load(module)
        self.outputs = list(return_of(self.main).operands)
        *self._slots, self._planned = accumulate(slot_bytes(self.main), initial=expr(0))
        self._buffers: dict[SSAValue, Buffer] = {
            v: Buffer(f"input{i}", expr(0), dtype_of(v)) for i, v in enumerate(self.main.args)
        }
        self._buffers |= {
            v: Buffer(f"output{i}", expr(0), dtype_of(v)) for i, v in enumerate(self.outputs)
        }
        self._entry = EntryBuilder(
            [*blocks, *(buffer.block for buffer in self._buffers.values())],
            [*symbols, *self.shapes.minimum],
        )
        self._constants: list[tuple[int, Array]] = []
        self._constant_bytes = 0
        self._scratch: list[Expr] = []
        self._launches: list[dict[str, object]] = []
        self._failures: list[str] = []
        self._defined: dict[Expr, Expr] = {}

    def begin(self, fusion: ap.FusionOp) -> None:
        """Kernels and scratch memory are from now on this fusion's."""
        self._fusion, self._first_launch = fusion, len(self._launches)
        self._scratch.append(expr(0))

    def memory(self, value: SSAValue) -> Memory:
        if value not in self._buffers:
            op = value.owner
            if isinstance(op, ap.ConstantOp):
                self._buffers[value] = self._pooled(op.read())
            elif isinstance(op, ap.FusionOp) and op.slots is not None:
                slot = op.slots.get_values()[op.results.index(value)]
                assert slot != OUTPUT
                self._buffers[value] = Buffer("arena", self._start(value, slot), dtype_of(value))
            else:
                raise Unsupported(f"{origin(self._fusion)} reads a value that is not in memory")
        return _whole(self._buffers[value])

    def _start(self, value: SSAValue, slot: int) -> Expr:
        return self.define(self._slots[slot])

    def constant(self, array: Array) -> Memory:
        return _whole(self._pooled(array))

    def _pooled(self, array: Array) -> Buffer:
        start = self._constant_bytes
        self._constants.append((start, array))
        self._constant_bytes += int(round_up(array.nbytes, ALIGNMENT))
        return Buffer("constants", expr(start), array.dtype)

    def scratch(self, count: Int, dtype: DType) -> Memory:
        """Memory that lasts for the launches of one fusion."""
        start = self._planned + self._scratch[-1]
        self._scratch[-1] += round_up(count * dtype.itemsize, ALIGNMENT)
        return _whole(Buffer("arena", start, dtype))

    def define(self, size: Expr) -> Expr:
        """A symbol for a size that launches and kernels use, to keep their expressions short."""
        if not size.symbols:
            return size
        if size not in self._defined:
            self._defined[size] = symbol(name := f"D{len(self._defined)}")
            self._entry.sizes[name] = self._entry.index(size)
        return self._defined[size]

    def fail(self, k: Builder, message: str) -> None:
        self._failures.append(message)
        status = _whole(Buffer("status", expr(0), INT64))
        k.store(status, k.constant(len(self._failures), INT64))

    def _record(self, kernel: str, **details: object) -> None:
        """Add a launch to the interface."""
        for earlier in self._launches[self._first_launch :]:  # the last one carries the work
            earlier.update(flops="0", bytes="0")
        described = {"kernel": kernel, "ops": origins(self._fusion.location)}
        self._launches.append({**described, **_work(self._fusion), **details})

    def _replace_contents(self, ops: Sequence[Operation]) -> None:
        constants = np.zeros(self._constant_bytes, np.uint8)
        while self._constants:
            start, array = self._constants.pop()
            constants[start : start + array.nbytes].view(array.dtype).reshape(array.shape)[...] = (
                array
            )
        self.module.attributes[CONSTANTS] = StoredAttr(Blob(constants))
        self.module.attributes[INTERFACE] = StringAttr(json.dumps(self._interface()))
        block = self.module.body.block
        for op in list(block.ops):
            block.erase_op(op)
        block.add_ops(ops)

    def _interface(self) -> dict[str, object]:
        def describe(names: list[str], values: list[SSAValue]) -> list[dict[str, object]]:
            return [
                {
                    "name": name,
                    "dtype": dtype_of(v).name,
                    "shape": [s.python() for s in shape_of(v)],
                }
                for name, v in zip(names, values, strict=True)
            ]

        conditions = dict(self.shapes.conditions)
        return {
            "inputs": describe(input_names(self.main), list(self.main.args)),
            "outputs": describe(output_names(self.main), self.outputs),
            "symbols": self.shapes.minimum,
            "definitions": {name: size.python() for name, size in self.shapes.definitions.items()},
            "names": self.shapes.names,
            "conditions": [
                {
                    "left": left.python(),
                    "relation": relation,
                    "right": right.python(),
                    "origin": why,
                }
                for (left, relation, right), why in conditions.items()
            ],
            "arena_bytes": (self._planned + largest(self._scratch)).python(),
            "launches": self._launches,
            "failures": self._failures,
        }


class Host(BaseHost):
    """A CPU's entry point takes `pool, constants, arena, inputs..., outputs..., threads, sizes...`
    and returns 0, or the number of a failure."""

    def __init__(self, module: ModuleOp) -> None:
        super().__init__(module, ["pool", "constants", "arena"], [str(THREADS)])
        self._kernels: dict[Hashable, FuncOp] = {}
        self._status = self._entry.stack(1, INT64)
        self._entry.store(self._status, self._entry.constant(0, INT64))

    def _start(self, value: SSAValue, slot: int) -> Expr:
        """Centred in the slot, so that each half of it stays in one core's cache."""
        start, room = map(self.define, (self._slots[slot], slot_bytes(self.main)[slot]))
        return start + (room - value_bytes(value)) // (2 * ALIGNMENT) * ALIGNMENT

    def launch(self, name: str, k: Builder, items: Expr, grain: Expr) -> None:
        """Kernels that are the same code share one function."""
        function = k.finish(f"{name}_{len(self._kernels)}")
        function.sym_visibility = StringAttr("private")
        function = self._kernels.setdefault(tuple(k.fingerprint), function)
        entry, status = self._entry, self._status.home
        assert isinstance(status, SSAValue)
        arguments = [
            status if isinstance(what, Buffer) and what.block == "status" else entry.argument(what)
            for what in k.captures
        ]
        operands = [entry.blocks["pool"], entry.index(items), entry.index(grain), *arguments]
        properties = {"kernel": SymbolRefAttr(function.sym_name)}
        location = self._fusion.location
        entry.place(ap.LaunchOp.create(operands=operands, properties=properties, location=location))
        self._record(function.sym_name.data)

    def finish(self) -> None:
        """Replace the module's contents by the kernels and the entry point."""
        status = self._entry.load(self._status).ssa
        self._replace_contents([*self._kernels.values(), self._entry.finish(MAIN, status)])


def _work(fusion: ap.FusionOp) -> dict[str, str]:
    """The arithmetic of direct products and convolutions, and the size of what is in memory."""
    flops = size = expr(0)
    for op in fusion.anchors:
        if isinstance(op, ap.MatmulOp):
            flops += math.prod((*op.shape, shape_of(op.lhs)[-1]), start=2)
        elif isinstance(op, ap.ConvOp):
            flops += math.prod((*op.shape, *shape_of(op.filter)[:-1]), start=2)
    for value in (*fusion.operands, *fusion.results):
        size += math.prod(shape_of(value), start=dtype_of(value).itemsize)
    return {"flops": flops.python(), "bytes": size.python()}


def _whole(buffer: Buffer) -> Memory:
    return Memory(buffer, buffer.dtype, expr(0))
