"""Gives each intermediate result a slot in one arena. Results that are never alive together
share a slot, whose size is the largest of theirs."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import cast

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from ap_dialects import ap
from ap_dialects.ap.base import ints_attr
from ap_dialects.errors import InvalidProgram
from ap_dialects.expr import Expr, expr, maximum, product, round_up
from ap_dialects.program import main_of, return_of
from ap_dialects.shape import DimsAttr
from ap_dialects.tensors import dtype_of, shape_of
from ap_passes.estimates import typical

ALIGNMENT = 64
OUTPUT = -1
"""The slot of a result that the caller owns."""
_SLOTS = "ap.slot_bytes"


def slot_bytes(main: FuncOp) -> tuple[Expr, ...]:
    if _SLOTS not in main.attributes:
        raise InvalidProgram("the module has no memory plan: run ap-plan-memory")
    return cast(DimsAttr, main.attributes[_SLOTS]).data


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


@dataclass(frozen=True)
class PlanMemoryPass(ModulePass):
    """Assign the results of fusions to reusable arena slots of symbolic size."""

    name = "ap-plan-memory"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        main = main_of(op)
        outputs = set(return_of(main).operands)
        fusions = [inner for inner in main.body.ops if isinstance(inner, ap.FusionOp)]
        last_use = {
            value: fusion for fusion in fusions for value in (*fusion.results, *fusion.inputs)
        }
        tenants: list[list[Expr]] = []
        room: list[int] = []
        free: list[int] = []
        slots: dict[SSAValue, int] = {}
        for fusion in fusions:
            for result in (result for result in fusion.results if result not in outputs):
                # The most recently freed slot that is large enough is the warmest in the cache.
                size = value_bytes(result)
                fitting = [slot for slot in free if room[slot] >= typical(size)]
                if not free:
                    free.append(len(room))
                    tenants.append([])
                    room.append(0)
                slot = slots[result] = fitting[-1] if fitting else max(free, key=room.__getitem__)
                free.remove(slot)
                tenants[slot].append(size)
                room[slot] = max(room[slot], typical(size))
            fusion.properties["slots"] = ints_attr(slots.get(r, OUTPUT) for r in fusion.results)
            touched = dict.fromkeys((*fusion.inputs, *fusion.results))
            free += [
                slots[value] for value in touched if value in slots and last_use[value] is fusion
            ]
        sizes = (round_up(largest(sizes), ALIGNMENT) for sizes in tenants)
        main.attributes[_SLOTS] = DimsAttr.of(sizes)
