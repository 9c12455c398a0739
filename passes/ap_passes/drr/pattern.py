"""The graph that a rule's `source` and `result` methods describe."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from types import UnionType
from typing import Any, Literal, TypeAlias, get_args

from xdsl.ir import Operation, SSAValue

from ap_passes.drr.regions import Downstream, Upstream, is_trivial

OpClass: TypeAlias = type[Operation] | UnionType
Kind: TypeAlias = Literal["native", "packed", "built"]

_DEFINITIONS = itertools.count()


class MalformedRule(Exception):
    """A rule's patterns make no sense. Raised when the rule is defined."""


@dataclass(eq=False)
class Value:
    """One SSA value, or as `*value` all the remaining operands of an op, however many."""

    name: str = ""
    packed: bool = False
    producer: Op | None = None

    @property
    def debug_id(self) -> str:
        return self.name or f"{self.producer and self.producer.name}.result"

    def __iter__(self) -> Iterator[Value]:
        self.packed = True
        yield self

    def unpack(self, count: int) -> list[Value]:
        """The results of an op that has several, each as a value of its own."""
        op = self.producer
        if op is None or op.kind == "packed" or self is not op.output or op.results:
            raise MalformedRule(f"{self.debug_id} is not the output of one op, to unpack once")
        op.results = [Value(producer=op) for _ in range(count)]
        return op.results


@dataclass(eq=False)
class Op:
    name: str
    kind: Kind | None = None
    number: int = 0
    """Ops are in the order of their definitions."""
    inputs: tuple[Value, ...] = ()
    output: Value = field(default_factory=Value)
    results: list[Value] = field(default_factory=list[Value])
    attributes: Mapping[str, Any] = field(default_factory=dict[str, Any])
    op_class: OpClass = Operation
    commutes: bool = False
    optional: bool = False
    downstream: Callable[[SSAValue], Downstream] = Downstream
    upstream: Upstream = is_trivial
    builder: Callable[..., Operation] = Operation

    @property
    def classes(self) -> tuple[type[Operation], ...]:
        return get_args(self.op_class) or (self.op_class,)  # pyright: ignore[reportReturnType]

    @property
    def outputs(self) -> list[Value]:
        return self.results or [self.output]

    @property
    def debug_id(self) -> str:
        kinds = {"native": self.classes, "built": [self.builder]}.get(self.kind or "", ())
        names = [vars(kind).get("name") or kind.__name__ for kind in kinds]
        prefix = "opt-" if self.optional else ""
        return f"{prefix}{'|'.join(names) or 'packed'}[{self.name}]"

    def native(self, op_class: OpClass, /, *inputs: Value, **attributes: Any) -> Value:
        """One op of a class, with its operands in order. An attribute must equal the value that is
        given for it, or satisfy the function."""
        if any(value.packed for value in inputs[:-1]):
            raise MalformedRule(f"only the last input of {self.name} may be packed")
        self.op_class = op_class
        self.attributes = attributes
        return self._define("native", inputs)

    def commutative(self, op_class: OpClass, a: Value, b: Value, /, **attributes: Any) -> Value:
        """As `native`, with the two operands in either order."""
        self.commutes = True
        return self.native(op_class, a, b, **attributes)

    def packed(
        self,
        *inputs: Value,
        downstream: Callable[[SSAValue], Downstream] = Downstream,
        upstream: Upstream = is_trivial,
    ) -> Value:
        """A region of trivial ops. It grows from its one plain input, if it has one, through
        what `downstream` admits, and back through the producers that `upstream` admits."""
        if sum(not value.packed for value in inputs) > 1:
            raise MalformedRule(f"the packed op {self.name} has more than one plain input")
        self.downstream = downstream
        self.upstream = upstream
        return self._define("packed", inputs)

    def optional_packed(
        self,
        *inputs: Value,
        downstream: Callable[[SSAValue], Downstream] = Downstream,
        upstream: Upstream = is_trivial,
    ) -> Value:
        """As `packed`, but the region may be empty, and then its output is its input."""
        self.optional = True
        return self.packed(*inputs, downstream=downstream, upstream=upstream)

    def build(
        self, builder: Callable[..., Operation], /, *inputs: Value, **attributes: Any
    ) -> Value:
        """In a result pattern: `builder(*inputs, **attributes)`, where `builder` is usually an op
        class. An attribute that is a function is computed from the match."""
        self.builder = builder
        self.attributes = attributes
        return self._define("built", inputs)

    def _define(self, kind: Kind, inputs: tuple[Any, ...]) -> Value:
        if self.kind:
            raise MalformedRule(f"the op {self.name} is defined twice")
        if not all(isinstance(value, Value) for value in inputs):
            raise MalformedRule(f"an input of {self.name} is not a value of the pattern")
        self.kind = kind
        self.inputs = inputs
        self.output.producer = self
        self.number = next(_DEFINITIONS)
        return self.output


def edge_id(source: Op | Value, destination: Op | Value) -> str:
    """An operand edge leads from a value to an op, and a result edge from an op to a value."""
    return f"{source.debug_id}->{destination.debug_id}"


class Ops:
    """`o.name` is the op node of that name."""

    def __getattr__(self, name: str) -> Op:
        return vars(self).setdefault(name, Op(name))


class Values:
    """`t.name` is the value node of that name, and assigning to it names an op's output."""

    def __getattr__(self, name: str) -> Value:
        return vars(self).setdefault(name, Value(name))

    def __setattr__(self, name: str, value: Value) -> None:
        if name in vars(self) and vars(self)[name].producer is None:
            raise MalformedRule(f"the value {name} is used before the op that makes it")
        value.name = value.name or name
        vars(self)[name] = value
