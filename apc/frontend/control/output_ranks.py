"""A squeeze of an axis that may or may not be 1 gives a rank that depends on the input. Where only
an output is affected, the program keeps the axis, and the runtime drops it if it is 1."""

from xdsl.ir import SSAValue

from ap_dialects import pd_op
from ap_dialects.tensors import shape_of
from apc.frontend.context import MappingContext
from apc.frontend.legacy import legacy
from apc.frontend.pir.mappers import pir
from apc.frontend.slots import given
from apc.frontend.source import SourceOp, every_op

_FOR_ANY_RANK = frozenset("assign cast exp relu scale sigmoid tanh".split())


@legacy("squeeze", "squeeze2")
@pir("squeeze", "squeeze_")
def squeeze(context: MappingContext, op: SourceOp) -> SSAValue:
    source, result = ("0", "0") if context.program.format == "pir" else ("X", "Out")
    x, axes = context.input(op, source), given("axes", "1", "axis", default=[])(context, op)
    shape, inference = shape_of(x), context.scope.inference
    named = inference.elements(axes)
    if named is None or not all(
        isinstance(a, int) and -len(shape) <= a < len(shape) for a in named
    ):
        return context.emit(pd_op.SqueezeOp, x, axes)
    is_one = {
        a % len(shape): inference.shapes.equal(shape[a], 1) for a in named or range(len(shape))
    }
    if None not in is_one.values() or not (outputs := _only_outputs(context, op, result)):
        return context.emit(pd_op.SqueezeOp, x, axes)
    kept = [axis for axis in range(len(shape)) if not is_one.get(axis)]
    uncertain = [place for place, axis in enumerate(kept) if is_one.get(axis, False) is None]
    context.squeezed.update(dict.fromkeys(outputs, uncertain))
    dropped = [axis for axis, verdict in is_one.items() if verdict]
    return context.emit(pd_op.SqueezeOp, x, context.integers(dropped)) if dropped else x


def _only_outputs(context: MappingContext, op: SourceOp, slot: str) -> set[str]:
    """The variables that take their rank from an op's result, unless an op depends on that rank."""
    ops, affected = context.program.ops, set(op.outputs[slot])
    position = next((n for n, other in enumerate(ops) if other.number == op.number), len(ops))
    for later in every_op(ops[position + 1 :]):
        reads, writes = (
            {n for names in s.values() for n in names} for s in (later.inputs, later.outputs)
        )
        first = later.inputs.get("X") or later.inputs.get("0") or []
        if affected.intersection(first) and later.type in _FOR_ANY_RANK and "." not in later.number:
            affected |= writes
        elif affected & (reads | writes):
            return set()
    return affected if position < len(ops) else set()
