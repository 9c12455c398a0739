"""Binds a source pattern to a program."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from operator import itemgetter
from typing import Any

from xdsl.ir import Operation, SSAValue

from ap_dialects.pd_op.base import PaddleOp
from ap_passes.drr.graph import Graph, Step
from ap_passes.drr.pattern import Op, Value, edge_id
from ap_passes.drr.regions import Order, Upstream, grow_downstream, grow_upstream


class Mismatch(Exception):
    """Where a rule stopped matching, by debug id, and why."""

    def __init__(self, debug_id: str, reason: str) -> None:
        super().__init__(f"{debug_id}: {reason}")


@dataclass
class _Binding:
    """A match so far. Each choice in the search works on a copy."""

    ops: dict[Op, list[Operation]]
    values: dict[Value, list[SSAValue]]

    def with_native(self, node: Op, op: Operation, swap: bool) -> "_Binding":
        if not isinstance(op, node.op_class):
            raise Mismatch(node.debug_id, f"the op is {op.name}")
        if any(op in ops for ops in self.ops.values()):
            raise Mismatch(node.debug_id, "the op is matched by another node")
        for name, wanted in node.attributes.items():
            settings = op.settings if isinstance(op, PaddleOp) else {}
            actual = settings[name] if name in settings else getattr(op, name)
            if not (wanted(actual) if callable(wanted) else actual == wanted):
                raise Mismatch(node.debug_id, f"{name} is {actual!r}")
        operands = list(op.operands)
        if swap:
            operands.reverse()
        plain = sum(not value.packed for value in node.inputs)
        if len(operands) < plain or len(operands) > plain == len(node.inputs):
            raise Mismatch(node.debug_id, f"the op has {len(operands)} operands")
        if node.results and len(node.results) != len(op.results):
            raise Mismatch(node.debug_id, f"the op has {len(op.results)} results")

        new = _Binding(self.ops | {node: [op]}, dict(self.values))
        for number, value in enumerate(node.inputs):
            if not new.binds(value, operands[number : None if value.packed else number + 1]):
                raise Mismatch(edge_id(value, node), "the operand is another value")
        groups = [[result] for result in op.results] if node.results else [list(op.results)]
        for value, results in zip(node.outputs, groups, strict=True):
            if not new.binds(value, list(results)):
                raise Mismatch(edge_id(node, value), "the result is another value")
        return new

    def with_region(self, node: Op, start: SSAValue, order: Order) -> "_Binding":
        members = grow_downstream(node.downstream(start), order)
        if any(op in ops for ops in self.ops.values() for op in members):
            raise Mismatch(node.debug_id, "the region runs into another node")
        made = [start, *(op.results[0] for op in members)]
        leaving = [v for v in made if any(use.operation not in members for use in v.uses)]
        new = _Binding(self.ops | {node: members}, dict(self.values))
        if not new.binds(node.output, leaving):
            raise Mismatch(edge_id(node, node.output), "the result is another value")
        return new

    def binds(self, node: Value, values: list[SSAValue]) -> bool:
        return self.values.setdefault(node, values) == values

    def candidates(self, step: Step, order: Order) -> Sequence[Operation]:
        """The ops that a native node may be."""
        node, through = step
        value = self.single(through)
        if through.producer is node:
            if not isinstance(value.owner, Operation):
                raise Mismatch(edge_id(node, through), "the value is an argument")
            return [value.owner]
        if through.producer and through.producer.kind == "packed" and not value.has_one_use():
            raise Mismatch(edge_id(through, node), "the value has other uses")
        taken = {op for ops in self.ops.values() for op in ops}
        users = {use.operation for use in value.uses} - taken
        if not users:
            raise Mismatch(edge_id(through, node), "nothing else uses the value")
        return sorted(users, key=order)

    def single(self, node: Value) -> SSAValue:
        values = self.values[node]
        if len(values) != 1:
            raise Mismatch(node.debug_id, f"{len(values)} values leave its producer, not one")
        return values[0]


class Match:
    """`match.name` is what the node of that name matched: an op, a list of ops for a packed op,
    a value, or a list of values for a packed value."""

    def __init__(self, graph: Graph, binding: _Binding, order: Order) -> None:
        self._graph = graph
        self._order = order
        self.ops = {node: binding.ops.get(node, []) for node in graph.source}
        self.values = dict(binding.values)
        self.core = sorted((op for ops in self.ops.values() for op in ops), key=order)
        """The ops that a rewrite takes over. Those upstream stay for as long as they are used."""
        inside = set(self.core)
        self.escaping: list[SSAValue] = []
        for result in chain.from_iterable(op.results for op in self.core):
            outside = [use.operation for use in result.uses if use.operation not in inside]
            if outside:
                self.escaping.append(result)
            # The rewrite goes where the match ends, so a user before that could make a cycle.
            if any(order(user) < order(self.core[-1]) for user in outside):
                raise Mismatch(
                    self.debug_id(result), "the value is used outside before the match ends"
                )
        self._grow_upstream(inside)

    def __getattr__(self, name: str) -> Any:
        node = self._graph.names.get(name)
        if isinstance(node, Op):
            return self.ops[node][0] if node.kind == "native" else self.ops[node]
        if node is None:
            raise AttributeError(f"the pattern has no node {name}")
        values = self.values[node]
        return values if node.packed or len(values) != 1 else values[0]

    @property
    def matched(self) -> list[Operation]:
        """Every op, in program order."""
        return sorted((op for ops in self.ops.values() for op in ops), key=self._order)

    def debug_id(self, value: SSAValue) -> str:
        """Of the node that a result of a matched op belongs to."""
        named = (node for node, values in self.values.items() if value in values)
        around = (node for node, ops in self.ops.items() if value.owner in ops)
        return (next(named, None) or next(around)).debug_id

    def _grow_upstream(self, inside: set[Operation]) -> None:
        regions = [node for node in self._graph.source if node.kind == "packed"]
        if not regions:
            return
        reads: list[tuple[SSAValue, object, Upstream]] = []
        for node in self._graph.source:
            if node.kind == "packed":
                operands = [operand for op in self.ops[node] for operand in op.operands]
                reads += [(v, node, node.upstream) for v in operands or self.values[node.output]]
            # Values that the pattern names stay outside.
            named = [i for i in node.inputs if i.producer is None and i in self.values]
            reads += [(value, node, _nothing) for i in named for value in self.values[i]]
        joined = grow_upstream(reads, inside, self._order)
        for node in regions:
            ops = self.ops[node] = sorted(
                [*self.ops[node], *(op for op, owner in joined.items() if owner is node)],
                key=self._order,
            )
            if not ops and not node.optional:
                raise Mismatch(node.debug_id, "there is no trivial op")
            used = [v for op in ops for v in op.operands] if ops else self.values[node.output]
            extras = [
                v for v in dict.fromkeys(used) if v.owner not in inside and v.owner not in joined
            ]
            self.values.update({value: extras for value in node.inputs if value.packed})


def _nothing(op: Operation) -> bool:
    return False


def find(graph: Graph, root: Operation, order: Order, check: Callable[[Match], None]) -> Match:
    """The first match at `root` that passes `check`, trying each user of a value and each order of
    commutative operands. Otherwise raises the `Mismatch` of the attempt that got furthest."""
    misses: list[tuple[int, Mismatch]] = []

    def natives(
        binding: _Binding, node: Op, ops: Sequence[Operation], depth: int
    ) -> Iterator[_Binding]:
        swaps = (False, True) if node.commutes else (False,)
        for op in ops:
            if op.parent is not root.parent:
                continue
            for swap in swaps:
                try:
                    yield binding.with_native(node, op, swap)
                except Mismatch as miss:
                    misses.append((depth, miss))

    def search(binding: _Binding, depth: int) -> Iterator[Match]:
        try:
            if depth == len(graph.steps):
                match = Match(graph, binding, order)
                check(match)
                yield match
                return
            node, through = step = graph.steps[depth]
            if node.kind == "packed":
                extended = [binding.with_region(node, binding.single(through), order)]
            else:
                extended = natives(binding, node, binding.candidates(step, order), depth)
        except Mismatch as miss:
            misses.append((depth, miss))
            return
        for further in extended:
            yield from search(further, depth + 1)

    for start in natives(_Binding({}, {}), graph.root, [root], -1):
        for match in search(start, 0):
            return match
    elsewhere = (-1, Mismatch(graph.root.debug_id, "the other ops are in another block"))
    _, furthest = max(misses, key=itemgetter(0), default=elsewhere)
    raise furthest
