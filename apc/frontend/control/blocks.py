"""Branches and loops. Paddle's blocks assign variables, which become the results of `ap.if` and
the carried values of `ap.while`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeAlias, cast

from xdsl.ir import Attribute, SSAValue

from ap_dialects import ap, pd_op
from ap_dialects.errors import Unsupported, blamed_on
from ap_dialects.expr import Expr, expr, product
from ap_dialects.ranges import Ranges
from ap_dialects.tensors import BOOL, dtype_of, shape_of, tensor_type
from apc.frontend.context import MappingContext, Scope
from apc.frontend.control.agreement import Side, agree, are_alike, is_known
from apc.frontend.legacy import legacy
from apc.frontend.mappers import MapFunctionT, map_ops
from apc.frontend.pir.mappers import pir
from apc.frontend.source import SourceOp, assignment, every_op
from apc.frontend.variables import Variable, parts_of, with_parts

_MAX_ROUNDS = 12
_Quantity: TypeAlias = tuple[str, int, int | None]
"""A variable, one of its parts, and an axis of that, or None for its one element."""


def both(*types: str) -> Callable[[MapFunctionT], MapFunctionT]:
    return lambda f: legacy(*types)(pir(*types, output="Out")(f))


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
    slot = "Cond" if "Cond" in op.inputs else "0"
    context.check(_condition(context, *op.inputs.pop(slot)), op.label)
    op.ignore("Data", "1", "summarize")
    return []


@legacy("select_input")
def select_input(context: MappingContext, op: SourceOp) -> Variable:
    if len(choices := op.inputs.pop("X")) != 2:
        raise Unsupported(f"{op.label} chooses among {len(choices)} inputs, and not two")
    op.blocks = [[assignment(op.number, [name], op.outputs["Out"])] for name in reversed(choices)]
    op.inputs["Cond"] = op.inputs.pop("Mask")
    branch(context, op)
    return context.assigned(*op.outputs["Out"])


def _condition(context: MappingContext, name: str) -> SSAValue:
    value = context.lookup(name)
    if product(shape_of(value)) != 1:
        value = context.emit(pd_op.ReshapeOp, value, context.integers([1]))
    return value if dtype_of(value) == BOOL else context.emit(pd_op.CastOp, value, dtype="bool")


def _changed(context: MappingContext, op: SourceOp, scopes: Sequence[Scope]) -> list[str]:
    """The variables that the blocks assign, and that are read elsewhere or in a later run."""
    inside = {inner.number for block in op.blocks for inner in every_op(block)}
    reads = {name for scope in scopes for name in scope.reads}
    assigned = [item for scope in scopes for item in scope.variables.items()]
    needed = [(n, v) for n, v in assigned if n in reads or context.readers.get(n, inside) - inside]
    return list(
        dict.fromkeys(name for name, value in needed if value is not context.scope.peek(name))
    )


def _close(scope: Scope, values: Sequence[SSAValue]) -> None:
    scope.block.add_op(ap.YieldOp(values))
    scope.inference.shapes.save_within(scope.block)


def _bind_results(
    context: MappingContext, forms: dict[str, Variable], results: Sequence[SSAValue]
) -> None:
    remaining = iter(results)
    for name, form in forms.items():
        context.bind(
            name, with_parts(form, [next(remaining) for _ in parts_of(form)]), inplace=True
        )


@both("if")
def branch(context: MappingContext, op: SourceOp) -> Sequence[Variable]:
    condition = _condition(context, *op.inputs.pop("Cond"))
    if decided := context.scope.inference.elements(condition):
        map_ops(context, op.blocks[not decided[0]])
        return []
    shapes = context.scope.inference.shapes
    known, scopes = set(shapes.minimum), [context.scope.inner() for _ in op.blocks]
    for scope, block in zip(scopes, op.blocks, strict=True):
        with context.inside(scope):
            map_ops(context, block)
    forms, pairs = dict[str, Variable](), list[tuple[SSAValue, SSAValue]]()
    for name in _changed(context, op, scopes):
        context.variable(name)  # a weight keeps its value in the branch that does not assign it
        first, second = (Side(scope, scope.find(name)) for scope in scopes)
        with blamed_on(f"{op.label} assigns '{name}'"):
            forms[name], other = agree(context, (first, second), known)
        pairs += zip(parts_of(forms[name]), parts_of(other), strict=True)

    def joined(a: Expr, b: Expr) -> Expr:
        return (
            a
            if is_known(a, known) and is_known(b, known) and shapes.equal(a, b)
            else shapes.fresh_data_dependent()
        )

    types = [tensor_type(map(joined, shape_of(a), shape_of(b)), dtype_of(a)) for a, b in pairs]
    for number, scope in enumerate(scopes):
        _close(scope, [pair[number] for pair in pairs])
    made = context.add(ap.IfOp.make([condition], [scope.block for scope in scopes], types))
    _bind_results(context, forms, made.results)
    return []


class _Loop:
    """Finds what changes from step to step, by mapping the body until its guesses hold. Each size
    and each integer is guessed to stay as it is, then to grow evenly, and then to be anything."""

    def __init__(self, context: MappingContext, op: SourceOp) -> None:
        self.context, self.op, self.outer = context, op, context.scope
        self.shapes = self.outer.inference.shapes
        self.known = set(self.shapes.minimum)
        self.initial: dict[str, Variable] = {}
        self.slopes: dict[_Quantity, Expr | None] = {}

    def quantities(
        self, scope: Scope, name: str, variable: Variable
    ) -> dict[_Quantity, Expr | None]:
        found: dict[_Quantity, Expr | None] = {}
        for number, part in enumerate(parts_of(variable)):
            found |= {(name, number, axis): size for axis, size in enumerate(shape_of(part))}
            is_integer = dtype_of(part).name in ("int32", "int64") and product(shape_of(part)) == 1
            elements = scope.inference.elements(part) if is_integer else None
            found[name, number, None] = expr(elements[0]) if elements else None
        return found

    def guesses(self, name: str, step: Expr) -> dict[_Quantity, Expr | None]:
        first = self.quantities(self.outer, name, self.initial[name])
        return {
            key: start and (slope := self.slopes.get(key, expr(0))) and start + step * slope
            for key, start in first.items()
        }

    def types_at(self, step: Expr) -> list[Attribute]:
        types: list[Attribute] = []
        for name, variable in self.initial.items():
            guesses = self.guesses(name, step)
            for number, part in enumerate(parts_of(variable)):
                sizes = [guesses[name, number, axis] for axis in range(len(shape_of(part)))]
                types.append(
                    tensor_type(
                        [s or self.shapes.fresh_data_dependent() for s in sizes], dtype_of(part)
                    )
                )
        return types

    def bind(self, values: Sequence[SSAValue], step: Expr) -> None:
        """An integer that follows from the step is computed from it, so that indices know it."""
        _bind_results(self.context, self.initial, values)
        for name in self.initial:
            value, count = (
                self.context.scope.variables[name],
                self.guesses(name, step)[name, 0, None],
            )
            if isinstance(value, SSAValue) and count is not None:
                wide = self.context.add(ap.IotaOp(count, shape_of(value))).result
                narrow = self.context.emit(pd_op.CastOp, wide, dtype=dtype_of(value).name)
                self.context.bind(name, narrow, inplace=True)

    def revise(self, scope: Scope, name: str, last: Variable, step: Expr) -> bool:
        """Whether a guess about a variable was wrong."""
        actual, wrong = self.quantities(scope, name, last), False
        now, following = self.guesses(name, step), self.guesses(name, step + 1)
        for key, guess in following.items():
            if guess is not None and not (
                (a := actual[key]) and scope.inference.shapes.equal(a, guess)
            ):
                slope = None if key in self.slopes or a is None else a - cast(Expr, now[key])
                is_even = (
                    slope
                    and is_known(slope, self.known)
                    and (key[2] is None or Ranges().proves(0, slope))
                )
                self.slopes[key], wrong = slope if is_even else None, True
        return wrong

    def run(self, test: str) -> bool:
        """False if the first step has to be taken apart, since it changes a type or a rank."""
        context, op = self.context, self.op
        condition = _condition(context, test)
        for _ in range(_MAX_ROUNDS):
            types = self.types_at(step := self.shapes.fresh_data_dependent())
            with context.inside(scope := self.outer.inner()):
                self.bind([scope.block.insert_arg(t, n) for n, t in enumerate(types)], step)
                map_ops(context, op.blocks[0])
                yielded = [_condition(context, test)]
            is_settled = True
            for name in dict.fromkeys([*self.initial, *_changed(context, op, [scope])]):
                before = self.initial.get(name) or context.variable(name)
                sides = Side(self.outer, before), Side(scope, scope.variables[name])
                a, b = (side.tensor for side in sides)
                if a and b and name in scope.reads and not are_alike(a, b):
                    scope.block.drop_all_references()
                    return False
                with blamed_on(f"{op.label} assigns '{name}'"):
                    first, last = agree(context, sides, self.known)
                is_new, is_same = name not in self.initial, first is self.initial.get(name)
                self.initial[name] = first
                is_wrong = (is_new or is_same) and self.revise(scope, name, last, step)
                is_settled &= is_same and not is_wrong
                yielded += parts_of(last)
            if is_settled:
                self.finish(scope, condition, yielded, step)
                return True
            scope.block.drop_all_references()
        raise Unsupported(f"{op.label}: the types of its variables do not settle")

    def finish(
        self, scope: Scope, condition: SSAValue, yielded: list[SSAValue], step: Expr
    ) -> None:
        if self.outer.inference.elements(condition):  # the body runs at least once
            for (left, relation, right), why in scope.inference.shapes.conditions.items():
                if is_known(left, self.known) and is_known(right, self.known):
                    self.shapes.require(left, relation, right, why)
        _close(scope, yielded)
        initial = [part for variable in self.initial.values() for part in parts_of(variable)]
        types = self.types_at(trips := self.shapes.fresh_data_dependent())
        made = ap.WhileOp.make([condition, *initial], [scope.block], types, step, trips)
        self.bind(self.context.add(made).results, trips)


@both("while")
def loop(context: MappingContext, op: SourceOp) -> Sequence[Variable]:
    [test], is_rest = op.inputs["Cond"], op.take("is_rest", False)
    never_runs = context.scope.inference.elements(_condition(context, test)) == [False]
    if not never_runs and not _Loop(context, op).run(test):
        if is_rest:
            raise Unsupported(f"{op.label}: a variable keeps changing its type or rank")
        rest = replace(op, inputs={"Cond": [test]}, attributes={"is_rest": True})
        branch(context, replace(op, inputs={"Cond": [test]}, blocks=[[*op.blocks[0], rest], []]))
    op.ignore("Cond")
    return []
