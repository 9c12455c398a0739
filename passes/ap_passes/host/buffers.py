"""Carries out the memory plan: where each tensor is at each point of a run."""

import operator
import pickle
from collections.abc import Callable, Iterable, Sequence
from functools import partial

import numpy as np
from xdsl.dialects.builtin import i1
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from ap_dialects import ap, host
from ap_dialects.ap.base import int_attr
from ap_dialects.ap.control import steps_of
from ap_dialects.ap.slots import Storage
from ap_dialects.errors import InvalidProgram, Unsupported
from ap_dialects.expr import Expr, Int, maximum, product, round_up, total
from ap_dialects.tensors import BOOL, MAX_SIZE, Array, DType, dtype_of, shape_of
from ap_dialects.weights import DeferredBlob, read_contents
from ap_passes.host.builder import HostBuilder
from ap_passes.host.signature import declare_blob, declare_inputs, output_properties
from ap_passes.kernel.builder import memory_type
from ap_passes.kernel.requests import Packing
from ap_passes.kernel.values import Value
from ap_passes.memory.plan import ALIGNMENT, largest, slot_bytes, slot_of, source_of, value_bytes

MAX_GROWABLE = 1024
BYTE: DType = np.dtype("uint8")


class Buffers:
    """The arena has the plan's slots, and after them the scratch of one fusion at a time."""

    def __init__(self, k: HostBuilder, main: FuncOp) -> None:
        self._k = k
        self._fixed = declare_inputs(k, main)
        self._packed: dict[tuple[Operation, bytes], SSAValue] = {}
        self._late_outputs = output_properties(main)
        for value in [value for value in self._late_outputs if self.growable(value) is None]:
            types = [memory_type(dtype_of(value))]
            properties = self._late_outputs.pop(value)
            [self._fixed[value]] = k.declare(host.OutputOp, (), types, **properties)
        [self._arena] = k.declare(host.ArenaOp, (), [memory_type(BYTE)])
        self._slot_bytes = slot_bytes(main)
        self._slot_starts = [k.index(0)]
        for size in self._slot_bytes:
            self._slot_starts.append(k.formula(operator.add, self._slot_starts[-1], k.index(size)))
        self._scratch_totals: list[Expr] = []
        results = (result for op in steps_of(main.body.block) for result in op.results)
        in_use = [number for number in map(self.growable, results) if number is not None]
        self._first_spare = max(in_use, default=-1) + 1

    def finish(self) -> None:
        k = self._k
        for value, properties in self._late_outputs.items():
            actual = map(k.index, shape_of(value))
            k.step(host.LateOutputOp, [self.of(value), *actual], (), **properties)
        arena = self._arena.owner
        assert isinstance(arena, host.ArenaOp)
        arena.sizes = host.SizesAttr.of(total(self._slot_bytes) + largest(self._scratch_totals))

    def of(self, value: SSAValue) -> SSAValue:
        value = source_of(value)
        if (number := self.growable(value)) is not None:
            return self._address_of_growable(number, dtype_of(value))
        if value not in self._fixed:
            self._fixed[value] = self._place(value)
        return self._fixed[value]

    def _place(self, value: SSAValue) -> SSAValue:
        k = self._k
        if isinstance(value.owner, ap.ConstantOp):
            blob = DeferredBlob(_reader(value.owner), int(value_bytes(value)))
            return declare_blob(k, blob, dtype_of(value))
        slot = slot_of(value)
        if slot is None or slot.storage is not Storage.ARENA:
            raise Unsupported("it reads a value that is not in memory")
        offset = self._slot_starts[slot.number]
        if not k.target.is_gpu:
            room = k.index(self._slot_bytes[slot.number])
            offset = k.formula(_centred, offset, room, k.index(value_bytes(value)))
        return k.view(self._arena, offset, dtype_of(value))

    def packed(self, constant: ap.ConstantOp, packing: Packing) -> SSAValue:
        """Layers that share a weight and its recipe share the result."""
        key = constant, pickle.dumps(packing.pack)
        if key not in self._packed:
            read = _reader(constant)
            size = packing.count * packing.dtype.itemsize
            blob = DeferredBlob(lambda: packing.pack(read()), size)
            self._packed[key] = declare_blob(self._k, blob, packing.dtype)
        return self._packed[key]

    def scratch(self, sizes: Sequence[Expr], user: str) -> list[SSAValue]:
        """Bytes for one fusion. Those of a data-dependent size are in growable buffers."""
        k = self._k
        buffers: list[SSAValue] = []
        in_arena: list[Expr] = []
        spare = self._first_spare
        for size in sizes:
            if k.is_given(size):
                offset = k.formula(operator.add, self._slot_starts[-1], k.index(total(in_arena)))
                buffers.append(k.view(self._arena, offset, BYTE))
                in_arena.append(round_up(size, ALIGNMENT))
            else:
                self.reserve(spare, size, user)
                buffers.append(self._address_of_growable(spare, BYTE))
                spare += 1
        self._scratch_totals.append(total(in_arena))
        return buffers

    # Growable buffers

    def growable(self, value: SSAValue) -> int | None:
        slot = slot_of(value)
        return slot.number if slot is not None and slot.storage is Storage.GROWABLE else None

    def planned_growable(self, value: SSAValue) -> int:
        if (number := self.growable(value)) is None:
            raise InvalidProgram("the module has no memory plan: run ap-plan-memory")
        return number

    def _address_of_growable(self, number: int, dtype: DType) -> SSAValue:
        return self._k.step(host.GrowableOp, (), [memory_type(dtype)], number=int_attr(number))[0]

    def reserve(self, number: int, size: Expr, user: str, kept: Int = 0) -> None:
        """The first `kept` bytes stay as they are."""
        if number >= MAX_GROWABLE:
            raise Unsupported(f"{user}: over {MAX_GROWABLE} tensors of unknown size exist at once")
        k = self._k
        operands = k.index(size), k.index(kept)
        [succeeded] = k.step(host.ReserveOp, operands, [i1], number=int_attr(number))
        k.require(Value(k, succeeded, BOOL), _no_memory(user))

    def limit(self, values: Iterable[SSAValue], user: str) -> None:
        """A size of 0 counts as 1, since kernels compute the strides of an empty tensor too."""
        k = self._k
        for shape in dict.fromkeys(map(shape_of, values)):
            if not k.is_given(*shape):
                count = k.integer(product(maximum(size, 1) for size in shape))
                k.require(count.compare("le", MAX_SIZE), _no_memory(user))


def _reader(constant: ap.ConstantOp) -> Callable[[], Array]:
    """It outlives the op, and does not keep the rest of the module alive."""
    shape = tuple(map(int, constant.shape))
    return partial(read_contents, constant.value, shape, constant.dtype)


def _centred(start: Expr, room: Expr, size: Expr) -> Expr:
    """In the middle of its slot, each half of a tensor stays in one core's cache."""
    return start + (room - size) // (2 * ALIGNMENT) * ALIGNMENT


def _no_memory(user: str) -> str:
    return f"there is not enough memory for {user}"
