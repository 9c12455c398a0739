"""Branches and loops. Paddle's blocks assign variables, which become the results of `ap.if` and
the carried values of `ap.while`."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from xdsl.ir import SSAValue

from ap_dialects import ap
from ap_dialects.errors import Unsupported, blamed_on
from ap_dialects.expr import Expr
from ap_dialects.tensors import dtype_of, shape_of, tensor_type
from apc.frontend.context import MappingContext
from apc.frontend.control.joins import Side, is_known, unify
from apc.frontend.control.loops import LoopBuilder
from apc.frontend.control.scopes import bind_parts, end_block, live_out, read_condition
from apc.frontend.legacy.rows import legacy
from apc.frontend.mappers import MapFunctionT, map_ops
from apc.frontend.pir.mappers import pir
from apc.frontend.slots import slot_name
from apc.frontend.source import SourceOp, assignment
from apc.frontend.variables import Variable, parts_of

_PEELED = "is_peeled"
"""An attribute of what is left of a loop after its first step."""


def both(*types: str) -> Callable[[MapFunctionT], MapFunctionT]:
    """Register a mapper for both formats."""
    return lambda mapper: legacy(*types)(pir(*types, output="Out")(mapper))


@both("copy")
@legacy("assign")
def copy(context: MappingContext, op: SourceOp) -> Sequence[Variable]:
    return list(map(context.assigned, op.inputs.pop("X")))


@pir("assign", "assign_", "assign_out_", "assign_array", "assign_array_")
def assign(context: MappingContext, op: SourceOp) -> Variable:
    op.ignore("1")
    return context.assigned(*op.inputs.pop("0"))


@both("assert")
def assert_(context: MappingContext, op: SourceOp) -> Sequence[Variable]:
    [condition] = op.inputs.pop(slot_name(context, "Cond", 0))
    context.check(read_condition(context, condition), op.label)
    op.ignore("Data", "1", "summarize")
    return []


@legacy("select_input")
def select_input(context: MappingContext, op: SourceOp) -> Variable:
    choices = op.inputs.pop("X")
    if len(choices) != 2:
        raise Unsupported(f"{op.label} chooses among {len(choices)} inputs, and not two")
    op.blocks = [[assignment(op.number, [name], op.outputs["Out"])] for name in reversed(choices)]
    op.inputs["Cond"] = op.inputs.pop("Mask")
    branch(context, op)
    return context.assigned(*op.outputs["Out"])


@both("if")
def branch(context: MappingContext, op: SourceOp) -> Sequence[Variable]:
    condition = read_condition(context, *op.inputs.pop("Cond"))
    if constant := context.scope.inference.elements(condition):
        then, otherwise = op.blocks
        map_ops(context, then if constant[0] else otherwise)
        return []
    shapes = context.scope.inference.shapes
    known = set(shapes.minimum)
    scopes = [context.scope.inner() for _ in op.blocks]
    for scope, block in zip(scopes, op.blocks, strict=True):
        with context.inside(scope):
            map_ops(context, block)

    forms: dict[str, Variable] = {}
    pairs: list[tuple[SSAValue, SSAValue]] = []
    for name in live_out(context, op, scopes):
        context.variable(name)  # a weight keeps its value in the branch that does not assign it
        first, second = (Side(scope, scope.find(name)) for scope in scopes)
        with blamed_on(f"{op.label} assigns '{name}'"):
            forms[name], other = unify(context, (first, second), known)
        pairs += zip(parts_of(forms[name]), parts_of(other), strict=True)

    def joined(a: Expr, b: Expr) -> Expr:
        is_same = is_known(a, known) and is_known(b, known) and shapes.equal(a, b)
        return a if is_same else shapes.fresh_data_dependent()

    types = [tensor_type(map(joined, shape_of(a), shape_of(b)), dtype_of(a)) for a, b in pairs]
    for side, scope in enumerate(scopes):
        end_block(scope, [pair[side] for pair in pairs])
    blocks = [scope.block for scope in scopes]
    bind_parts(context, forms, context.add(ap.IfOp.make([condition], blocks, types)).results)
    return []


@both("while")
def loop(context: MappingContext, op: SourceOp) -> Sequence[Variable]:
    [condition] = op.inputs.pop("Cond")
    is_peeled = op.take(_PEELED, False)
    never_runs = context.scope.inference.elements(read_condition(context, condition)) == [False]
    if never_runs or LoopBuilder(context, op).build(condition):
        return []
    if is_peeled:
        raise Unsupported(f"{op.label}: a variable keeps changing its type or rank")
    # while c: body  ->  if c: (body; while c: body)
    rest = replace(op, inputs={"Cond": [condition]}, attributes={_PEELED: True})
    first_step = replace(op, inputs={"Cond": [condition]}, blocks=[[*op.blocks[0], rest], []])
    return branch(context, first_step)
