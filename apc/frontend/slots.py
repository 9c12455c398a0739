"""How the mappers of both formats read operands and bind results."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from xdsl.ir import SSAValue

from ap_dialects.pd_op.base import Argument
from apc.frontend.context import MappingContext
from apc.frontend.source import SourceOp

Reader: TypeAlias = Callable[[MappingContext, SourceOp], Argument]


def slot_name(context: MappingContext, legacy_name: str, position: int) -> str:
    """For a mapper of both formats. A legacy slot has a name, and a PIR slot a position."""
    return str(position) if context.program.format == "pir" else legacy_name


def read_slot(context: MappingContext, op: SourceOp, slot: str, operand: str) -> Argument:
    """`operand` is an entry of `Signature.operands`, which marks lists and optional operands."""
    if operand.endswith("*"):
        return context.inputs(op, slot)
    if operand.endswith("?"):
        return context.optional(op, slot)
    return context.input(op, slot)


def given(
    attribute: str, *slots: str, default: Any = None
) -> Callable[[MappingContext, SourceOp], SSAValue]:
    """Reads an operand that may be a tensor or an attribute. The first filled slot wins."""

    def read(context: MappingContext, op: SourceOp) -> SSAValue:
        candidates = [context.optional(op, slot) for slot in (*slots, attribute)]
        tensors = [value for value in candidates if value is not None]
        if tensors:
            op.ignore(attribute)
            return tensors[0]
        value = op.take(attribute, default)
        if isinstance(value, float):
            with np.errstate(over="ignore"):
                fits_float32 = float(np.float32(value)) == value
            return context.number(value, "float32" if fits_float32 else "float64")
        return context.integers([value] if isinstance(value, int) else value)

    return read


def bind_slot(
    context: MappingContext, op: SourceOp, slot: str, results: Sequence[SSAValue]
) -> None:
    """Bind the variables of an output slot, which a program may leave empty."""
    for name, result in zip(op.outputs.get(slot, []), results, strict=False):
        context.bind(name, result, inplace=True)


def bind_further(
    context: MappingContext, op: SourceOp, slots: Sequence[str], results: Sequence[SSAValue]
) -> SSAValue:
    """Bind the results after the first, each to its slot, and return the first."""
    for slot, result in zip(slots, results[1:], strict=True):
        for name in op.outputs.get(slot, []):
            context.bind(name, result, inplace=True)
    return results[0]


def pass_on(slot: str, output: str, context: MappingContext, op: SourceOp) -> list[SSAValue]:
    """For an op that only prints, observes or waits. In some versions it has no output."""
    values = context.inputs(op, slot)
    op.ignore(*op.attributes, *op.inputs)
    return values[: len(op.outputs.get(output, []))]
