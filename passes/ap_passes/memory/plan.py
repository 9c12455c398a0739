"""Gives each intermediate result a slot in one arena. Results that are never alive together
share a slot, whose size is the largest of theirs.

A result whose size is data-dependent, or that control flow hands on, gets a growable buffer
instead.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import count
from typing import cast

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, BlockArgument, Operation, SSAValue
from xdsl.passes import ModulePass

from ap_dialects import ap
from ap_dialects.ap.slots import Slot, SlotsAttr, Storage
from ap_dialects.errors import InvalidProgram
from ap_dialects.expr import Expr, expr, maximum, product, round_up
from ap_dialects.program import main_of, return_of
from ap_dialects.shape import DimsAttr, data_dependent_symbols
from ap_dialects.tensors import dtype_of, shape_of
from ap_passes.memory.ownership import Ownership, last_uses
from ap_passes.support.estimates import typical

ALIGNMENT = 64
_SLOTS = "ap.slot_bytes"
_Planned = ap.FusionOp | ap.AppendOp | ap.ControlOp


def slot_bytes(main: FuncOp) -> tuple[Expr, ...]:
    if _SLOTS not in main.attributes:
        raise InvalidProgram("the module has no memory plan: run ap-plan-memory")
    return cast(DimsAttr, main.attributes[_SLOTS]).data


def source_of(value: SSAValue) -> SSAValue:
    """The value outside any control flow whose memory a block's argument is in."""
    while isinstance(value, BlockArgument):
        op = value.block.parent_op()
        if not isinstance(op, ap.ControlOp):
            break
        value = op.inputs[value.index]
    return value


def slot_of(value: SSAValue) -> Slot | None:
    """None for an input or a constant."""
    value = source_of(value)
    op = value.owner
    if isinstance(op, _Planned) and op.slots is not None:
        return op.slots.data[op.results.index(value)]
    return None


def value_bytes(value: SSAValue) -> Expr:
    return product(shape_of(value)) * dtype_of(value).itemsize


def largest(sizes: Iterable[Expr]) -> Expr:
    """Sizes are not negative, so of two multiples of one expression the greater wins."""
    multiples: dict[Expr, int] = {}
    for size in sizes:
        if size == 0:
            continue
        factor = math.gcd(*size.terms.values())
        unit = size // factor
        multiples[unit] = max(factor, multiples.get(unit, 0))
    return maximum(*(unit * factor for unit, factor in multiples.items())) if multiples else expr(0)


class _Planner:
    def __init__(self, main: FuncOp, data_dependent: set[str]) -> None:
        self.data_dependent = data_dependent
        self.ownership = Ownership(main.body.block)
        self.outputs = {value: n for n, value in enumerate(return_of(main).operands)}
        self.tenants: list[list[Expr]] = []
        """For each slot of the arena, the sizes of what it holds."""
        self.room: list[int] = []
        """The largest of those, at typical sizes."""
        self.free: list[int] = []
        self.growable_in_use: set[Slot] = set()
        self.slots: dict[SSAValue, Slot] = {}

    def block(self, block: Block) -> None:
        last = last_uses(block)
        self.release(argument for argument in block.args if argument not in last)
        for op in block.ops:
            taken = self.place_results(op)
            if isinstance(op, _Planned):
                op.slots = SlotsAttr.of(self.slots[result] for result in op.results)
            touched = dict.fromkeys((*op.operands, *op.results))
            self.release(value for value in touched if last[value] is op and value not in taken)

    def place_results(self, op: Operation) -> list[SSAValue]:
        """Returns the operands whose memory the op has taken over."""
        if isinstance(op, ap.ControlOp):
            return self.control(op)
        if (base := self.ownership.overwritten.get(op)) is not None:
            self.slots[op.results[0]] = self.slots[base]
            return [base]
        if isinstance(op, ap.FusionOp):
            self.slots.update((result, self.choose(result)) for result in op.results)
        return []

    def choose(self, result: SSAValue) -> Slot:
        is_data_dependent = any(size.symbols & self.data_dependent for size in shape_of(result))
        if is_data_dependent or result in self.ownership.moved:
            return self.take_growable()
        if result in self.outputs:
            return Slot(Storage.OUTPUT, self.outputs[result])
        return self.take_from_arena(value_bytes(result))

    def control(self, op: ap.ControlOp) -> list[SSAValue]:
        """A loop's results stay in its initial values' buffers, and those of an `ap.if` where its
        first branch leaves them."""
        moved = self.ownership.moved
        given = [
            number
            for number in range(len(op.inputs))
            if number < op.carried or any(block.args[number] in moved for block in op.blocks)
        ]
        taken = [op.inputs[number] for number in given]
        before = self.growable_in_use
        for block in op.blocks:
            self.growable_in_use = set(before)
            self.slots.update((block.args[n], self.slots[op.inputs[n]]) for n in given)
            self.block(block)
        sources = taken if isinstance(op, ap.LoopOp) else op.yielded(op.blocks[0])
        self.slots.update(zip(op.results, (self.slots[v] for v in sources), strict=True))
        self.growable_in_use = before - {self.slots[value] for value in taken}
        self.growable_in_use.update(self.slots[result] for result in op.results)
        return taken

    def take_from_arena(self, size: Expr) -> Slot:
        """The most recently freed slot that is large enough is the warmest in the cache."""
        needed = typical(size)
        if not self.free:
            self.free.append(len(self.room))
            self.tenants.append([])
            self.room.append(0)
        fitting = [number for number in self.free if self.room[number] >= needed]
        number = fitting[-1] if fitting else max(self.free, key=self.room.__getitem__)
        self.free.remove(number)
        self.tenants[number].append(size)
        self.room[number] = max(self.room[number], needed)
        return Slot(Storage.ARENA, number)

    def take_growable(self) -> Slot:
        slots = (Slot(Storage.GROWABLE, number) for number in count())
        slot = next(slot for slot in slots if slot not in self.growable_in_use)
        self.growable_in_use.add(slot)
        return slot

    def release(self, values: Iterable[SSAValue]) -> None:
        for slot in (self.slots[value] for value in values if value in self.slots):
            if slot.storage is Storage.ARENA:
                self.free.append(slot.number)
            else:
                self.growable_in_use.discard(slot)


@dataclass(frozen=True)
class PlanMemoryPass(ModulePass):
    """Assign the results of fusions to reusable arena slots of symbolic size, or to buffers that
    grow at run time."""

    name = "ap-plan-memory"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        main = main_of(op)
        planner = _Planner(main, data_dependent_symbols(op))
        planner.block(main.body.block)
        sizes = (round_up(largest(sizes), ALIGNMENT) for sizes in planner.tenants)
        main.attributes[_SLOTS] = DimsAttr.of(sizes)
