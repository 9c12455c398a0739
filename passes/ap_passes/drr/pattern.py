"""The graph that a rule's `source` and `result` methods describe."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from types import UnionType
from typing import Literal, TypeAlias

from xdsl.ir import Operation, SSAValue

from ap_passes.drr.regions import Downstream, Upstream, is_trivial

OpClass: TypeAlias = type[Operation] | UnionType


class MalformedRule(Exception):
    """A rule's patterns make no sense. Raised when the rule is defined."""


@dataclass(eq=False)
class Value:
    """One SSA value, or as `*value` all the remaining operands of a packed op."""

    name: str = ""
    packed: bool = False
    producer: Op | None = None

    def __iter__(self) -> Iterator[Value]:
        self.packed = True
        yield self


@dataclass(eq=False)
class Op:
    name: str
    kind: Literal["", "native", "packed", "fusion", "built"] = ""
    inputs: tuple[Value, ...] = ()
    output: Value = field(default_factory=Value)
    op_class: OpClass = Operation
    optional: bool = False
    downstream: Callable[[SSAValue], Downstream] = Downstream
    upstream: Upstream = is_trivial
    parts: tuple[Op, ...] = ()
    builder: Callable[..., Operation] = Operation

    @property
    def debug_id(self) -> str:
        kind = getattr(self.op_class, "name", "op") if self.kind == "native" else self.kind
        return f"{'opt-' * self.optional}{kind}[{self.name}]"

    def native(self, op_class: OpClass, *inputs: Value) -> Value:
        """One op of a class, with its operands in order."""
        self.op_class = op_class
        return self._define("native", inputs)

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
        self.downstream, self.upstream = downstream, upstream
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

    def fusion(self, *parts: Op) -> Value:
        """In a result pattern: an `ap.fusion` of the ops that these nodes matched."""
        self.parts = parts
        return self._define("fusion", ())

    def build(self, builder: Callable[..., Operation], *inputs: Value) -> Value:
        """In a result pattern: the op that `builder` makes from these values."""
        self.builder = builder
        return self._define("built", inputs)

    def _define(
        self, kind: Literal["native", "packed", "fusion", "built"], inputs: tuple[Value, ...]
    ) -> Value:
        if self.kind:
            raise MalformedRule(f"the op {self.name} is defined twice")
        self.kind, self.inputs, self.output.producer = kind, inputs, self
        return self.output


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
        value.name = name
        vars(self)[name] = value
