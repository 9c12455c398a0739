"""Carries variables into and out of the block of a branch or a loop."""

from collections.abc import Mapping, Sequence
from itertools import islice

from xdsl.ir import SSAValue

from ap_dialects import ap, pd_op
from ap_dialects.tensors import BOOL, dtype_of
from apc.frontend.context import MappingContext, Scope
from apc.frontend.control.joins import has_one_element
from apc.frontend.source import SourceOp, every_op
from apc.frontend.variables import Variable, parts_of, with_parts


def read_condition(context: MappingContext, name: str) -> SSAValue:
    """A variable as one bool."""
    value = context.lookup(name)
    if not has_one_element(value):
        value = context.emit(pd_op.ReshapeOp, value, context.integers([1]))
    return value if dtype_of(value) == BOOL else context.emit(pd_op.CastOp, value, dtype="bool")


def live_out(context: MappingContext, op: SourceOp, scopes: Sequence[Scope]) -> list[str]:
    """The variables that an op's blocks change, and that are read elsewhere or in a later run."""
    ops_inside = {inner.number for block in op.blocks for inner in every_op(block)}
    read_on_entry = {name for scope in scopes for name in scope.reads}

    def is_live(name: str) -> bool:
        return name in read_on_entry or not ops_inside.issuperset(context.readers.get(name, ()))

    changed = [
        name
        for scope in scopes
        for name, value in scope.variables.items()
        if is_live(name) and value is not context.scope.peek(name)
    ]
    return list(dict.fromkeys(changed))


def end_block(scope: Scope, yielded: Sequence[SSAValue]) -> None:
    scope.block.add_op(ap.YieldOp(yielded))
    scope.inference.shapes.save_within(scope.block)


def bind_parts(
    context: MappingContext, forms: Mapping[str, Variable], values: Sequence[SSAValue]
) -> None:
    """Bind each name to a variable of the given form, whose parts are the next of `values`."""
    remaining = iter(values)
    for name, form in forms.items():
        parts = list(islice(remaining, len(parts_of(form))))
        context.bind(name, with_parts(form, parts), inplace=True)
