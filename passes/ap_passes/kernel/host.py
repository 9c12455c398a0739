"""The model's entry point, which launches the kernels, and the memory that they share."""

import json
import math
from collections.abc import Sequence
from itertools import accumulate

import numpy as np
from xdsl.dialects import memref
from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.ir import Operation, SSAValue

from ap_dialects import ap
from ap_dialects.errors import InvalidProgram, Unsupported
from ap_dialects.expr import Atom, Expr, Int, expr, round_up, symbol
from ap_dialects.index import INDEX
from ap_dialects.program import (
    initial_state,
    input_names,
    main_of,
    output_names,
    return_of,
    squeezed_axes,
)
from ap_dialects.shape_manager import ShapeManager
from ap_dialects.support.locations import origin, origins
from ap_dialects.tensors import INT64, Array, DType, dtype_of, shape_of
from ap_dialects.weights import Blob, StoredAttr
from ap_passes.kernel.builder import Buffer, Builder, Memory, memory_type
from ap_passes.kernel.failures import Detail, Failures, store_detail
from ap_passes.memory.plan import ALIGNMENT, cell_of, largest, slot_bytes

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
        if atom.kind == "symbol" and atom not in self.sizes:
            raise InvalidProgram(f"the size {atom} is used before anything has found it")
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
        self._failures = Failures(self.main)
        starts = accumulate(slot_bytes(self.main), initial=self._failures.arena_bytes)
        *self._slots, self._planned = starts
        self._buffers: dict[SSAValue, Buffer] = {
            v: Buffer(f"input{i}", expr(0), dtype_of(v)) for i, v in enumerate(self.main.args)
        }
        self._buffers |= {
            v: Buffer(f"output{i}", expr(0), dtype_of(v)) for i, v in enumerate(self.outputs)
        }
        self._symbols = {
            name: least
            for name, least in self.shapes.minimum.items()
            if name not in self.shapes.data_dependent
        }
        self._entry = EntryBuilder(
            [*blocks, *(buffer.block for buffer in self._buffers.values())],
            [*symbols, *self._symbols],
        )
        self._constants: list[tuple[int, Array]] = []
        self._constant_bytes = 0
        self._scratch: list[Expr] = []
        self._launches: list[dict[str, object]] = []
        self._defined: dict[Expr, Expr] = {}
        self._state = [
            {"shape": array.shape, "offset": int(self._pooled(array).start)}
            for array in initial_state(self.main).values()
        ]

    def begin(self, fusion: ap.FusionOp) -> None:
        """Kernels and scratch memory are from now on this fusion's."""
        self._fusion, self._first_launch = fusion, len(self._launches)
        self._scratch.append(expr(0))

    def memory(self, value: SSAValue) -> Memory:
        if value not in self._buffers:
            op = value.owner
            if isinstance(op, ap.ConstantOp):
                self._buffers[value] = self._pooled(op.read())
            elif (slot := slot_of(value)) is not None and slot >= 0:
                self._buffers[value] = Buffer("arena", self._start(value, slot), dtype_of(value))
            else:
                raise Unsupported(f"{origin(self._fusion)} reads a value that is not in memory")
        return whole(self._buffers[value])

    def _start(self, value: SSAValue, slot: int) -> Expr:
        return self.define(self._slots[slot])

    def constant(self, array: Array) -> Memory:
        return whole(self._pooled(array))

    def _pooled(self, array: Array) -> Buffer:
        start = self._constant_bytes
        self._constants.append((start, array))
        self._constant_bytes += int(round_up(array.nbytes, ALIGNMENT))
        return Buffer("constants", expr(start), array.dtype)

    def scratch(self, count: Int, dtype: DType) -> Memory:
        """Memory that lasts for the launches of one fusion."""
        start = self._planned + self._scratch[-1]
        self._scratch[-1] += round_up(count * dtype.itemsize, ALIGNMENT)
        return whole(Buffer("arena", start, dtype))

    def define(self, size: Expr) -> Expr:
        """A symbol for a size that launches and kernels use, to keep their expressions short."""
        if not size.symbols:
            return size
        if size not in self._defined:
            self._defined[size] = symbol(name := f"D{len(self._defined)}")
            self._entry.sizes[name] = self._entry.index(size)
        return self._defined[size]

    def fail(self, k: Builder, check: Operation, message: str, detail: Detail | None) -> None:
        """An earlier failure stays, since it may be the cause of this one."""
        status = whole(Buffer("status", expr(0), INT64))

        def record() -> None:
            if detail:
                store_detail(k, whole(self._failures.buffer(check)), detail)
            k.store(status, k.constant(self._failures.number(message, detail, check), INT64))

        k.branch(k.load(status).compare("eq", 0), record)

    def _record(self, kernel: str, **details: object) -> None:
        """Add a launch to the interface."""
        for earlier in self._launches[self._first_launch :]:  # the last one carries the work
            earlier.update(flops="0", bytes="0")
        described = {"kernel": kernel, "ops": origins(self._fusion.location)}
        work = {k: v.python() if self._is_given(v) else "0" for k, v in _work(self._fusion).items()}
        self._launches.append({**described, **work, **details})

    def _is_given(self, *sizes: Expr) -> bool:
        """Whether the inputs' shapes decide these sizes."""
        return all(self.shapes.data_dependent.isdisjoint(size.symbols) for size in sizes)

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

        outputs = describe(output_names(self.main), self.outputs)
        for output, value, axes in zip(
            outputs, self.outputs, squeezed_axes(self.main), strict=True
        ):
            output.update(is_late=in_cell(value) is not None, squeezed=axes)
        conditions = {
            c: why for c, why in self.shapes.conditions.items() if self._is_given(c[0], c[2])
        }
        return {
            "inputs": describe(input_names(self.main), list(self.main.args)),
            "outputs": outputs,
            "symbols": self._symbols,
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
            **self._failures.describe(),
            **({"state": self._state} if self._state else {}),
        }


def slot_of(value: SSAValue) -> int | None:
    op = value.owner
    if isinstance(op, ap.FusionOp | ap.AppendOp | ap.ControlOp) and op.slots is not None:
        return op.slots.get_values()[op.results.index(value)]
    return None


def in_cell(value: SSAValue) -> int | None:
    return None if (slot := slot_of(value)) is None else cell_of(slot)


def _work(fusion: ap.FusionOp) -> dict[str, Expr]:
    """The arithmetic of direct products and convolutions, and the size of what is in memory."""
    flops = size = expr(0)
    for op in fusion.anchors:
        if isinstance(op, ap.MatmulOp):
            flops += math.prod((*op.shape, shape_of(op.lhs)[-1]), start=2)
        elif isinstance(op, ap.ConvOp):
            flops += math.prod((*op.shape, *shape_of(op.filter)[:-1]), start=2)
    for value in (*fusion.operands, *fusion.results):
        size += math.prod(shape_of(value), start=dtype_of(value).itemsize)
    return {"flops": flops, "bytes": size}


def whole(buffer: Buffer) -> Memory:
    return Memory(buffer, buffer.dtype, expr(0))
