"""Gives each intermediate result a slot in one arena. Results that are never alive together
share a slot, whose size is the largest of theirs.

A result whose size is only found in mid-run, or that control flow hands on, gets a cell instead:
memory of its own that grows when it has to, and that is handed on by swapping two addresses.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import count
from typing import cast

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass

from ap_dialects import ap
from ap_dialects.ap.base import ints_attr
from ap_dialects.errors import InvalidProgram
from ap_dialects.expr import Expr, expr, maximum, product, round_up
from ap_dialects.program import main_of, return_of
from ap_dialects.shape import DimsAttr, data_dependent_symbols
from ap_dialects.tensors import dtype_of, shape_of
from ap_passes.memory.ownership import Ownership, last_uses
from ap_passes.support.estimates import typical

ALIGNMENT = 64
OUTPUT = -1
"""The slot of a result that the caller owns."""
_SLOTS = "ap.slot_bytes"


def slot_bytes(main: FuncOp) -> tuple[Expr, ...]:
    if _SLOTS not in main.attributes:
        raise InvalidProgram("the module has no memory plan: run ap-plan-memory")
    return cast(DimsAttr, main.attributes[_SLOTS]).data


def cell_of(slot: int) -> int | None:
    """The slots -2, -3, ... are the cells 0, 1, ..."""
    return -2 - slot if slot < OUTPUT else None


def value_bytes(value: SSAValue) -> Expr:
    return product(shape_of(value)) * dtype_of(value).itemsize


def largest(sizes: Iterable[Expr]) -> Expr:
    """Sizes are not negative, so of two multiples of one expression the greater wins."""
    multiples: dict[Expr, int] = {}
    for size in (size for size in sizes if size != 0):
        factor = math.gcd(*size.terms.values())
        unit = size // factor
        multiples[unit] = max(factor, multiples.get(unit, 0))
    return maximum(*(unit * factor for unit, factor in multiples.items())) if multiples else expr(0)


class _Planner:
    def __init__(self, main: FuncOp, found: set[str]) -> None:
        self.found, self.outputs = found, set(return_of(main).operands)
        self.ownership = Ownership(main.body.block)
        self.tenants: list[list[Expr]] = []
        self.room: list[int] = []
        self.free: list[int] = []
        self.cells_in_use: set[int] = set()
        self.slots: dict[SSAValue, int] = {}

    def block(self, block: Block) -> None:
        last = last_uses(block)
        self.release(argument for argument in block.args if argument not in last)
        for op in block.ops:
            taken = self.place_results(op)
            if isinstance(op, ap.FusionOp | ap.AppendOp | ap.ControlOp):
                op.properties["slots"] = ints_attr(self.slots.get(r, OUTPUT) for r in op.results)
            touched = dict.fromkeys((*op.operands, *op.results))
            self.release(value for value in touched if last[value] is op and value not in taken)

    def place_results(self, op: Operation) -> list[SSAValue]:
        """Returns the operands whose memory the op has taken over."""
        if isinstance(op, ap.ControlOp):
            return self.control(op)
        if (base := self.ownership.overwritten.get(op)) is not None:
            self.slots[op.results[0]] = self.slots[base]
            return [base]
        for result in op.results if isinstance(op, ap.FusionOp) else ():
            is_found = any(size.symbols & self.found for size in shape_of(result))
            if is_found or result in self.ownership.moved:
                self.slots[result] = self.take_cell()
            elif result not in self.outputs:
                self.slots[result] = self.take_slot(value_bytes(result))
        return []

    def control(self, op: ap.ControlOp) -> list[SSAValue]:
        """A loop's results stay in its initial values' cells, and those of an `ap.if` where its
        first branch leaves them."""
        moved = self.ownership.moved
        given = [
            number
            for number in range(len(op.inputs))
            if number < op.carried or any(block.args[number] in moved for block in op.blocks)
        ]
        before, taken = self.cells_in_use, [op.inputs[number] for number in given]
        for block in op.blocks:
            self.cells_in_use = set(before)
            self.slots.update((block.args[n], self.slots[op.inputs[n]]) for n in given)
            self.block(block)
        sources = taken if isinstance(op, ap.LoopOp) else op.yielded(op.blocks[0])
        self.slots.update(zip(op.results, (self.slots[v] for v in sources), strict=True))
        self.cells_in_use = before - {self.slots[value] for value in taken}
        self.cells_in_use.update(self.slots[result] for result in op.results)
        return taken

    def take_slot(self, size: Expr) -> int:
        """The most recently freed slot that is large enough is the warmest in the cache."""
        fitting = [slot for slot in self.free if self.room[slot] >= typical(size)]
        if not self.free:
            self.free.append(len(self.room))
            self.tenants.append([])
            self.room.append(0)
        slot = fitting[-1] if fitting else max(self.free, key=self.room.__getitem__)
        self.free.remove(slot)
        self.tenants[slot].append(size)
        self.room[slot] = max(self.room[slot], typical(size))
        return slot

    def take_cell(self) -> int:
        slot = next(slot for slot in count(OUTPUT - 1, -1) if slot not in self.cells_in_use)
        self.cells_in_use.add(slot)
        return slot

    def release(self, values: Iterable[SSAValue]) -> None:
        for slot in (self.slots[value] for value in values if value in self.slots):
            if slot >= 0:
                self.free.append(slot)
            else:
                self.cells_in_use.discard(slot)


@dataclass(frozen=True)
class PlanMemoryPass(ModulePass):
    """Assign the results of fusions to reusable arena slots of symbolic size, or to cells that
    grow at run time."""

    name = "ap-plan-memory"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        planner = _Planner(main := main_of(op), data_dependent_symbols(op))
        planner.block(main.body.block)
        sizes = (round_up(largest(sizes), ALIGNMENT) for sizes in planner.tenants)
        main.attributes[_SLOTS] = DimsAttr.of(sizes)
