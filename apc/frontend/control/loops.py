"""Builds an `ap.while`, by mapping a loop's body until a fixed point.

It is an optimistic analysis of induction variables. Each size and each integer that the loop
carries is first assumed to be constant, then to be `start + step * slope`, and then to be unknown.
"""

from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple, TypeAlias, cast

from xdsl.ir import Attribute, SSAValue

from ap_dialects import ap, pd_op
from ap_dialects.errors import Unsupported, blamed_on
from ap_dialects.expr import Expr, expr
from ap_dialects.ranges import Ranges
from ap_dialects.tensors import dtype_of, shape_of, tensor_type
from apc.frontend.context import MappingContext, Scope
from apc.frontend.control.joins import (
    Side,
    has_one_element,
    have_same_type_and_rank,
    is_known,
    unify,
)
from apc.frontend.control.scopes import bind_parts, end_block, live_out, read_condition
from apc.frontend.mappers import map_ops
from apc.frontend.source import SourceOp
from apc.frontend.variables import Variable, parts_of

_MAX_ROUNDS = 12


class _Quantity(NamedTuple):
    """An integer that may change from step to step."""

    variable: str
    part: int
    axis: int | None
    """The axis whose size it is, or None for the part's one element."""


_Values: TypeAlias = dict[_Quantity, Expr | None]
"""None stands for unknown."""


class _Round(Enum):
    """How one mapping of the body ends."""

    SETTLED = auto()
    REVISED = auto()
    NEEDS_PEELING = auto()


def _quantities(scope: Scope, name: str, variable: Variable) -> _Values:
    values: _Values = {}
    for number, part in enumerate(parts_of(variable)):
        for axis, size in enumerate(shape_of(part)):
            values[_Quantity(name, number, axis)] = size
        is_integer = dtype_of(part).name in ("int32", "int64") and has_one_element(part)
        elements = scope.inference.elements(part) if is_integer else None
        values[_Quantity(name, number, None)] = expr(elements[0]) if elements else None
    return values


class LoopBuilder:
    def __init__(self, context: MappingContext, op: SourceOp) -> None:
        self._context = context
        self._op = op
        self._outer = context.scope
        self._shapes = self._outer.inference.shapes
        self._invariant = set(self._shapes.minimum)
        """The symbols that have values before the loop."""
        self._initial: dict[str, Variable] = {}
        """The carried variables, as the loop starts."""
        self._slopes: _Values = {}
        """Of the quantities that have turned out not to be constant."""

    def build(self, condition_name: str) -> bool:
        """False if the first step must be peeled off, since it changes a type or a rank."""
        context = self._context
        condition = read_condition(context, condition_name)
        for _ in range(_MAX_ROUNDS):
            step = self._shapes.fresh_data_dependent()
            types = self._types_at(step)
            body = self._outer.inner()
            with context.inside(body):
                self._bind([body.block.insert_arg(t, n) for n, t in enumerate(types)], step)
                map_ops(context, self._op.blocks[0])
                yielded = [read_condition(context, condition_name)]
            outcome = self._carry(body, step, yielded)
            if outcome is _Round.SETTLED:
                self._finish(body, condition, yielded, step)
                return True
            body.block.drop_all_references()
            if outcome is _Round.NEEDS_PEELING:
                return False
        raise Unsupported(f"{self._op.label}: the types of its variables do not settle")

    def _assumed(self, name: str, step: Expr) -> _Values:
        """A variable's quantities as a step starts."""
        values: _Values = {}
        for quantity, start in _quantities(self._outer, name, self._initial[name]).items():
            slope = self._slopes.get(quantity, expr(0))
            values[quantity] = None if start is None or slope is None else start + step * slope
        return values

    def _types_at(self, step: Expr) -> list[Attribute]:
        types: list[Attribute] = []
        for name, variable in self._initial.items():
            assumed = self._assumed(name, step)
            for number, part in enumerate(parts_of(variable)):
                axes = range(len(shape_of(part)))
                sizes = [assumed[_Quantity(name, number, axis)] for axis in axes]
                shape = [size or self._shapes.fresh_data_dependent() for size in sizes]
                types.append(tensor_type(shape, dtype_of(part)))
        return types

    def _bind(self, values: Sequence[SSAValue], step: Expr) -> None:
        """An induction variable is computed from the step, so that indices know its value."""
        context = self._context
        bind_parts(context, self._initial, values)
        for name in self._initial:
            value = context.scope.variables[name]
            if not isinstance(value, SSAValue):
                continue
            element = self._assumed(name, step)[_Quantity(name, 0, None)]
            if element is not None:
                wide = context.add(ap.IotaOp(element, shape_of(value))).result
                narrow = context.emit(pd_op.CastOp, wide, dtype=context.dtype(value))
                context.bind(name, narrow, inplace=True)

    def _carry(self, body: Scope, step: Expr, yielded: list[SSAValue]) -> _Round:
        """Adds each carried variable's last value to `yielded`, and checks what was assumed."""
        context = self._context
        outcome = _Round.SETTLED
        for name in dict.fromkeys([*self._initial, *live_out(context, self._op, [body])]):
            previous = self._initial.get(name)
            entry = Side(self._outer, previous or context.variable(name))
            back_edge = Side(body, body.variables[name])
            a, b = entry.tensor, back_edge.tensor
            if a and b and name in body.reads and not have_same_type_and_rank(a, b):
                return _Round.NEEDS_PEELING
            with blamed_on(f"{self._op.label} assigns '{name}'"):
                first, last = unify(context, (entry, back_edge), self._invariant)
            self._initial[name] = first
            has_new_form = previous is not None and first is not previous
            if has_new_form or self._revise(body, name, last, step) or previous is None:
                outcome = _Round.REVISED
            yielded += parts_of(last)
        return outcome

    def _revise(self, body: Scope, name: str, last: Variable, step: Expr) -> bool:
        """Weakens each assumption about a variable that the body breaks. Whether there was one."""
        actual = _quantities(body, name, last)
        current = self._assumed(name, step)
        is_revised = False
        for quantity, expected in self._assumed(name, step + 1).items():
            value = actual[quantity]
            if expected is None or (value and body.inference.shapes.equal(value, expected)):
                continue
            is_revised = True
            if value is None or quantity in self._slopes:
                self._slopes[quantity] = None
            else:
                slope = value - cast(Expr, current[quantity])
                self._slopes[quantity] = slope if self._is_valid_slope(quantity, slope) else None
        return is_revised

    def _is_valid_slope(self, quantity: _Quantity, slope: Expr) -> bool:
        """It must be the same in each step. A size must not shrink, or it could become negative."""
        is_size = quantity.axis is not None
        return is_known(slope, self._invariant) and (not is_size or Ranges().proves(0, slope))

    def _finish(
        self, body: Scope, condition: SSAValue, yielded: list[SSAValue], step: Expr
    ) -> None:
        if self._outer.inference.elements(condition):
            # The body runs at least once, so its invariant conditions can be checked before it.
            for (left, relation, right), why in body.inference.shapes.conditions.items():
                if is_known(left, self._invariant) and is_known(right, self._invariant):
                    self._shapes.require(left, relation, right, why)
        end_block(body, yielded)
        initial = [part for variable in self._initial.values() for part in parts_of(variable)]
        trips = self._shapes.fresh_data_dependent()
        types = self._types_at(trips)
        loop = ap.WhileOp.make([condition, *initial], [body.block], types, step, trips)
        self._bind(self._context.add(loop).results, trips)
