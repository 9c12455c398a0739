"""Binds a source pattern to a program."""

from collections.abc import Sequence
from typing import Any

from xdsl.ir import Operation, SSAValue

from ap_passes.drr.pattern import MalformedRule, Op, Value
from ap_passes.drr.regions import Order, Upstream, grow_downstream, grow_upstream


class Mismatch(Exception):
    """Where a rule stopped matching, by debug id, and why."""

    def __init__(self, debug_id: str, reason: str) -> None:
        super().__init__(f"{debug_id}: {reason}")


def matching_order(nodes: Sequence[Op]) -> list[Op]:
    """The nodes that are found going down from the first native op. The rest grow upstream."""
    found = [node for node in nodes if node.kind == "native"][:1]
    if not found:
        raise MalformedRule("a source pattern needs a native op")
    for node in nodes:
        if node not in found and any(value.producer in found for value in node.inputs):
            found.append(node)
    for node in nodes:
        feeds_native = any(node.output in f.inputs for f in found if f.kind == "native")
        if node not in found and not (node.kind == "packed" and feeds_native):
            raise MalformedRule(
                f"{node.debug_id} neither follows the first native op nor is a packed operand"
            )
    return found


class Match:
    """`match.name` is what the node of that name matched: an op, a list of ops for a packed op,
    a value, or a list of values for a packed value."""

    def __init__(self, nodes: Sequence[Op], root: Operation, order: Order) -> None:
        self._nodes, self._order = nodes, order
        self.ops: dict[Op, list[Operation]] = {node: [] for node in nodes}
        self.values: dict[Value, list[SSAValue]] = {}
        first, *rest = matching_order(nodes)
        self._bind_native(first, root)
        for node in rest:
            (self._find_native if node.kind == "native" else self._grow)(node)

        self.core = sorted((op for ops in self.ops.values() for op in ops), key=order)
        """The ops that a rewrite takes over. Those upstream stay for as long as they are used."""
        inside = set(self.core)
        self.escaping = [
            result
            for op in self.core
            for result in op.results
            if any(use.operation not in inside for use in result.uses)
        ]
        outside = (
            use.operation for v in self.escaping for use in v.uses if use.operation not in inside
        )
        if any(order(user) < order(self.core[-1]) for user in outside):
            raise Mismatch(
                first.debug_id, "a value is used outside the match before the match ends"
            )
        self._grow_upstream(inside)

    def __getattr__(self, name: str) -> Any:
        for node, ops in self.ops.items():
            if node.name == name:
                return ops[0] if node.kind == "native" else ops
        for value, bound in self.values.items():
            if value.name == name:
                return bound if value.packed or len(bound) != 1 else bound[0]
        raise AttributeError(f"the pattern has no node {name}")

    def _bind_native(self, node: Op, op: Operation) -> None:
        if not isinstance(op, node.op_class):
            raise Mismatch(node.debug_id, f"the op is {op.name}")
        plain = [value for value in node.inputs if not value.packed]
        if len(op.operands) < len(plain) or (len(op.operands) > len(plain) == len(node.inputs)):
            raise Mismatch(node.debug_id, f"the op has {len(op.operands)} operands")
        for number, value in enumerate(node.inputs):
            operands = list(op.operands[number:] if value.packed else [op.operands[number]])
            if self.values.setdefault(value, operands) != operands:
                raise Mismatch(f"{value.name}->{node.debug_id}", "the operand is another value")
        self.ops[node], self.values[node.output] = [op], list(op.results)

    def _start(self, node: Op) -> SSAValue:
        value = next(v for v in node.inputs if v.producer is not None and v in self.values)
        if len(self.values[value]) != 1:
            raise Mismatch(
                value.name, f"{len(self.values[value])} values leave the region, not one"
            )
        return self.values[value][0]

    def _find_native(self, node: Op) -> None:
        if (user := self._start(node).get_user_of_unique_use()) is None:
            raise Mismatch(node.debug_id, "its operand has other uses")
        self._bind_native(node, user)

    def _grow(self, node: Op) -> None:
        start = self._start(node)
        members = self.ops[node] = grow_downstream(node.downstream(start), self._order)
        made = [start, *(op.results[0] for op in members)]
        self.values[node.output] = [
            v for v in made if any(u.operation not in members for u in v.uses)
        ]

    def _grow_upstream(self, inside: set[Operation]) -> None:
        reads: list[tuple[SSAValue, object, Upstream]] = []
        for node in self._nodes:
            if node.kind == "packed":
                operands = [operand for op in self.ops[node] for operand in op.operands]
                reads += [(v, node, node.upstream) for v in operands or self.values[node.output]]
            else:  # a native op's own operands stay outside
                plain = [v for i in node.inputs if i.producer is None for v in self.values[i]]
                reads += [(value, node, _nothing) for value in plain]
        joined = grow_upstream(reads, inside, self._order)
        for node in (node for node in self._nodes if node.kind == "packed"):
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
