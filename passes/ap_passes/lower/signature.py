"""Reads back what a host program states about its model."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeVar, cast

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation

from ap_dialects import host
from ap_dialects.errors import InvalidProgram
from ap_dialects.expr import Expr, expr, maximum, product, symbol
from ap_dialects.host.signature import ResultOp, TensorOp
from ap_dialects.shape import Relation
from ap_dialects.support.text import text_of

MAX_ELEMENTS = 2**40
"""For an input, counting a size of 0 as 1."""

_NEEDS = {
    "equals": "needs two sizes to be equal, and they would be {} and {}",
    "at_least": "would get a size of {}, and needs at least {}",
    "broadcasts_with": "would have to broadcast the sizes {} and {}",
}
_OpT = TypeVar("_OpT", bound=Operation)
_TensorT = TypeVar("_TensorT", bound=TensorOp)


class Axis(NamedTuple):
    input: int
    axis: int


class Check(NamedTuple):
    """Of the inputs' shapes. Its sizes may use `axis_symbol`."""

    left: Expr
    relation: Relation
    right: Expr
    text: Sequence[str]
    """What follows "but" in the message. `left` and then `right` go between the parts."""
    inputs: Sequence[int]
    """Those whose shapes the message starts with."""
    axes: Sequence[Axis] = ()
    """For a condition, those that the user could change to meet it."""


@dataclass(frozen=True)
class Signature:
    main: FuncOp

    @cached_property
    def _ops(self) -> list[Operation]:
        return list(self.main.walk())

    def all_of(self, kind: type[_OpT]) -> list[_OpT]:
        return [op for op in self._ops if isinstance(op, kind)]

    @cached_property
    def inputs(self) -> list[host.InputOp]:
        return _in_order(self.all_of(host.InputOp), "inputs")

    @cached_property
    def outputs(self) -> list[ResultOp]:
        return _in_order(self.all_of(ResultOp), "outputs")

    @cached_property
    def symbols(self) -> dict[str, host.SymbolOp]:
        return {op.symbol.data: op for op in self.all_of(host.SymbolOp)}

    @cached_property
    def definitions(self) -> dict[str, Expr]:
        defined = self.symbols.items()
        return {name: op.definition.data[0] for name, op in defined if op.definition is not None}

    @cached_property
    def labels(self) -> dict[str, str]:
        return {name: text_of(op.label) for name, op in self.symbols.items() if op.label}

    @cached_property
    def arena_bytes(self) -> Expr:
        arenas = self.all_of(host.ArenaOp)
        if len(arenas) > 1:
            raise InvalidProgram(f"a host program has one arena, and this has {len(arenas)}")
        return arenas[0].sizes.data[0] if arenas else expr(0)

    @cached_property
    def axes(self) -> dict[Axis, Expr]:
        return {
            Axis(number, axis): size
            for number, op in enumerate(self.inputs)
            for axis, size in enumerate(op.shape)
        }

    @cached_property
    def sources(self) -> dict[str, Axis]:
        """Where each symbol without a definition first appears."""
        sources: dict[str, Axis] = {}
        for axis, size in self.axes.items():
            if size.is_symbol and str(size) not in self.definitions:
                sources.setdefault(str(size), axis)
        return sources

    def describe(self, size: Expr) -> str:
        return size.python(self.labels)

    # The checks on entry

    @cached_property
    def checks(self) -> list[Check]:
        """In the order in which they are reported."""
        sources = set(self.sources.values())
        return [
            *(self._element_check(op) for op in self.inputs if op.shape),
            *(self._axis_check(axis) for axis in self.axes if axis not in sources),
            *map(self._condition_check, self.all_of(host.RequireOp)),
        ]

    def _element_check(self, op: host.InputOp) -> Check:
        sizes = (axis_symbol(Axis(op.position, axis)) for axis in range(len(op.shape)))
        count = product(maximum(size, 1) for size in sizes)
        text = ["the limit is 2**40 elements"]
        return Check(expr(MAX_ELEMENTS), "at_least", count, text, [op.position])

    def _axis_check(self, axis: Axis) -> Check:
        size = self.axes[axis]
        if (source := self.sources.get(str(size))) is not None:
            reason = f", like axis {source.axis} of {self._label(source.input)}"
        else:
            op = self.inputs[axis.input]
            reason = f": {op.tensor_name}: {op.dtype} [{', '.join(map(self.describe, op.shape))}]"
        text = [f"the model needs axis {axis.axis} to be ", reason]
        return Check(size, "equals", axis_symbol(axis), text, [axis.input])

    def _condition_check(self, op: host.RequireOp) -> Check:
        left, right = op.sizes.data
        first, *rest = _NEEDS[op.relation.data].split("{}")
        text = [f"{text_of(op.origin)} {first}", *rest]
        axes = self._axes_behind(left.symbols | right.symbols)
        inputs = list(dict.fromkeys(axis.input for axis in axes))
        free = [axis for axis in axes if self.inputs[axis.input].initial is None]
        return Check(left, cast(Relation, op.relation.data), right, text, inputs, free)

    def _axes_behind(self, names: Iterable[str]) -> list[Axis]:
        return sorted({axis for name in names for axis in self._dependencies.get(name, ())})

    @cached_property
    def _dependencies(self) -> dict[str, set[Axis]]:
        axes = {name: {axis} for name, axis in self.sources.items()}
        for name, size in self.definitions.items():
            axes[name] = {axis for used in size.symbols for axis in axes.get(used, ())}
        return axes

    def _label(self, number: int) -> str:
        op = self.inputs[number]
        return f"{'input' if op.initial is None else 'state'} '{op.tensor_name}'"


def axis_symbol(axis: Axis) -> Expr:
    """The size that the caller gives for an axis."""
    return symbol(f"axis_{axis.input}_{axis.axis}")


def _in_order(ops: list[_TensorT], what: str) -> list[_TensorT]:
    ops = sorted(ops, key=lambda op: op.position)
    if [op.position for op in ops] != list(range(len(ops))):
        raise InvalidProgram(f"the {what} must be numbered from 0 to {len(ops) - 1}")
    return ops
