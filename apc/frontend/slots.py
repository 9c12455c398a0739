"""How the mappers of both formats read operands and bind results."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from xdsl.ir import SSAValue

from ap_dialects.pd_op.base import Argument
from apc.frontend.context import MappingContext
from apc.frontend.source import SourceOp

Reader: TypeAlias = Callable[[MappingContext, SourceOp], Argument]


def read_slot(context: MappingContext, op: SourceOp, slot: str, operand: str) -> Argument:
    """`operand` is as a signature spells it."""
    read = {"*": context.inputs, "?": context.optional}.get(operand[-1], context.input)
    return read(op, slot)


def given(
    attribute: str, *slots: str, default: Any = None
) -> Callable[[MappingContext, SourceOp], SSAValue]:
    """An operand that is the first filled slot, or else was an attribute."""

    def read(context: MappingContext, op: SourceOp) -> SSAValue:
        tensors = [value for slot in (*slots, attribute) if (value := context.optional(op, slot))]
        if tensors:
            op.ignore(attribute)
            return tensors[0]
        value = op.take(attribute, default)
        if isinstance(value, float):
            with np.errstate(over="ignore"):
                is_single = float(np.float32(value)) == value
            return context.number(value, "float32" if is_single else "float64")
        return context.integers([value] if isinstance(value, int) else value)

    return read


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
