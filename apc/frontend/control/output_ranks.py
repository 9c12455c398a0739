"""A squeeze of an axis that may or may not be 1 gives a rank that depends on the input. Where only
an output is affected, the program keeps the axis, and the runtime drops it if it is 1."""

from xdsl.ir import SSAValue

from ap_dialects import pd_op
from ap_dialects.tensors import shape_of
from apc.frontend.context import MappingContext
from apc.frontend.legacy.rows import legacy
from apc.frontend.pir.mappers import pir
from apc.frontend.slots import given, slot_name
from apc.frontend.source import SourceOp, every_op

_RANK_PRESERVING = frozenset("assign cast exp relu scale sigmoid tanh".split())


@legacy("squeeze", "squeeze2")
@pir("squeeze", "squeeze_")
def squeeze(context: MappingContext, op: SourceOp) -> SSAValue:
    x = context.input(op, slot_name(context, "X", 0))
    axes = given("axes", "1", "axis", default=[])(context, op)
    is_one = _which_are_one(context, x, axes)
    if is_one is None or None not in is_one.values():
        return context.emit(pd_op.SqueezeOp, x, axes)
    outputs = _affected_variables(context, op)
    if not outputs:
        return context.emit(pd_op.SqueezeOp, x, axes)
    dropped = [axis for axis, verdict in is_one.items() if verdict]
    kept = [axis for axis in range(context.rank(x)) if axis not in dropped]
    uncertain = [place for place, axis in enumerate(kept) if is_one.get(axis, False) is None]
    context.squeezed.update(dict.fromkeys(outputs, uncertain))
    return context.emit(pd_op.SqueezeOp, x, context.integers(dropped)) if dropped else x


def _which_are_one(
    context: MappingContext, x: SSAValue, axes: SSAValue
) -> dict[int, bool | None] | None:
    """For each axis to squeeze, whether its size is 1, or None if that is unknown. None for all,
    unless the axes are constant and in range."""
    inference = context.scope.inference
    shape = shape_of(x)
    rank = len(shape)
    named = inference.elements(axes)
    if named is None or not all(isinstance(axis, int) and -rank <= axis < rank for axis in named):
        return None
    return {axis % rank: inference.shapes.equal(shape[axis], 1) for axis in named or range(rank)}


def _affected_variables(context: MappingContext, op: SourceOp) -> set[str]:
    """The variables that take their rank from an op's result. There are none if the op is within
    control flow, or if another op depends on that rank."""
    ops = context.program.ops
    numbers = [other.number for other in ops]
    if op.number not in numbers:
        return set()
    affected = set(op.outputs[slot_name(context, "Out", 0)])
    for later in ops[numbers.index(op.number) + 1 :]:
        operand = later.inputs.get(slot_name(context, "X", 0), [])
        if later.type in _RANK_PRESERVING and affected.intersection(operand):
            affected.update(later.writes)
        elif any(affected.intersection(inner.reads + inner.writes) for inner in every_op([later])):
            return set()
    return affected
