"""A rule's two patterns, checked, and the order in which the source is searched for."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ap_dialects.pd_op.base import PaddleOp
from ap_passes.drr.pattern import MalformedRule, Op, Ops, Value, Values

Describe = Callable[[Ops, Values], None]


class Step(NamedTuple):
    """An op node is found as the producer of a value that is bound, or else among its users."""

    node: Op
    through: Value


@dataclass(frozen=True)
class Graph:
    source: list[Op]
    result: list[Op]
    replaced: dict[Value, Value]
    """Empty for a rule that fuses its match."""
    names: dict[str, Op | Value]
    root: Op
    steps: list[Step]

    @staticmethod
    def describe(source: Describe, result: Describe | None) -> "Graph":
        o, t = Ops(), Values()
        source(o, t)
        matched = _nodes(o, (), ("native", "packed"))
        before = dict(vars(t))
        if shared := before.keys() & vars(o).keys():
            raise MalformedRule(f"{min(shared)} names both an op and a value")
        names: dict[str, Op | Value] = {**vars(o), **before}
        if result is not None:
            result(o, t)
        after = vars(t)
        replaced = {old: after[name] for name, old in before.items() if after[name] is not old}
        graph = Graph(matched, _nodes(o, matched, ("built",)), replaced, names, *_plan(matched))
        for node in matched:
            _check_attributes(node)
        if result is not None:
            graph._check_result()
        return graph

    @property
    def read_by_result(self) -> list[Value]:
        """The values of the source pattern that the result pattern uses."""
        used = (*(value for node in self.result for value in node.inputs), *self.replaced.values())
        return [value for value in used if value.producer not in self.result]

    def graphviz(self, title: str) -> str:
        """Ops are boxes, dashed if optional, and what is packed has a double border."""
        nodes = [*self.source, *self.result]
        values = [value for node in nodes for value in (*node.inputs, *node.outputs)]
        ids = {item: f"n{i}" for i, item in enumerate(dict.fromkeys([*nodes, *values]))}

        def lines() -> Iterator[str]:
            for item, name in ids.items():
                yield f"{name} [{', '.join(self._style(item))}]"
            for node in nodes:
                is_ordered = node.kind != "packed" and not node.commutes
                for number, value in enumerate(node.inputs):
                    edge = f"{ids[value]} -> {ids[node]}"
                    yield f"{edge} [label={number}]" if is_ordered else edge
                yield from (f"{ids[node]} -> {ids[value]}" for value in node.outputs)
            for old, new in self.replaced.items():
                yield f'{ids[new]} -> {ids[old]} [label="replaces", style=dotted]'

        return "\n  ".join([f'digraph "{title}" {{', *lines()]) + "\n}\n"

    def _style(self, item: Op | Value) -> Iterator[str]:
        is_op = isinstance(item, Op)
        yield f'label="{item.debug_id}"'
        if is_op:
            yield "shape=box"
        is_packed = item.kind == "packed" if is_op else item.packed
        if is_packed:
            yield "peripheries=2"
        if is_op and item.optional:
            yield "style=dashed"
        if (item if is_op else item.producer) in self.result:
            yield "color=blue"

    def _check_result(self) -> None:
        if not self.replaced:
            raise MalformedRule("the result pattern assigns to no value of the source pattern")
        bound = {value for node in self.source for value in (*node.inputs, *node.outputs)}
        for value in self.read_by_result:
            if value not in bound:
                raise MalformedRule(f"the result reads {value.debug_id}, which nothing matches")
            if value in self.replaced:
                raise MalformedRule(f"the result reads {value.debug_id}, which it replaces")


def _nodes(o: Ops, earlier: Sequence[Op], kinds: tuple[str, ...]) -> list[Op]:
    nodes: list[Op] = [node for node in vars(o).values() if node not in earlier]
    for node in nodes:
        if node.kind not in kinds:
            raise MalformedRule(f"the op {node.name} must be {' or '.join(kinds)} here")
    return sorted(nodes, key=lambda node: node.number)


def _check_attributes(node: Op) -> None:
    if not node.attributes:
        return
    for kind in node.classes:
        settings = kind.SIGNATURE.defaults if issubclass(kind, PaddleOp) else ()
        for name in node.attributes:
            if name not in settings and not hasattr(kind, name):
                raise MalformedRule(f"{node.debug_id} has no attribute {name}")


def _plan(nodes: Sequence[Op]) -> tuple[Op, list[Step]]:
    """Outwards from the first native op. Packed operands are in no step: they grow last."""
    root = next((node for node in nodes if node.kind == "native"), None)
    if root is None:
        raise MalformedRule("a source pattern needs a native op")
    steps: list[Step] = []
    reached = [root]
    bound = {*root.inputs, *root.outputs}

    def unreached() -> list[Op]:
        return [node for node in nodes if node not in reached]

    def ways() -> Iterator[Step]:
        for node in unreached():
            outputs = node.outputs if node.kind == "native" else []
            inputs = sorted(node.inputs, key=lambda value: value.producer not in reached)
            for value in outputs + inputs:
                if value in bound and (not value.packed or value.producer in reached):
                    yield Step(node, value)

    while step := next(ways(), None):
        steps.append(step)
        reached.append(step.node)
        bound.update(step.node.outputs, step.node.inputs if step.node.kind == "native" else ())
    for node in unreached():
        is_operand = node.kind == "packed" and all(value.packed for value in node.inputs)
        if not (is_operand and node.output in bound):
            raise MalformedRule(f"{node.debug_id} is not connected to {root.debug_id}")
    return root, steps
