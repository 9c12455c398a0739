"""A rule as an xDSL rewrite pattern."""

from collections.abc import Sequence
from typing import ClassVar, TypeAlias

from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern
from xdsl.rewriter import InsertPoint

from ap_dialects import ap
from ap_dialects.program import fused_location
from ap_passes.drr.match import Match, Mismatch, matching_order
from ap_passes.drr.pattern import MalformedRule, Op, Ops, Value, Values
from ap_passes.drr.regions import Order

Verdict: TypeAlias = str | None
"""Why a rule declines, or None if it accepts."""


def require(condition: bool, otherwise: str) -> Verdict:
    return None if condition else otherwise


class Rule(RewritePattern):
    """Subclasses define `source`, and may define `constraint` and `result`."""

    _source: ClassVar[list[Op]]
    _result: ClassVar[list[Op]]
    _replaced: ClassVar[dict[Value, Value]]
    _root: ClassVar[Op]

    def source(self, o: Ops, t: Values) -> None:
        raise NotImplementedError

    def constraint(self, match: Match) -> Verdict:
        return None

    def result(self, o: Ops, t: Values) -> None:
        """What takes the match's place; by default, one fusion of all of it. Assigning to a value
        of the source pattern replaces that value."""
        o.fused.fusion(*self._source)

    def __init_subclass__(cls) -> None:
        rule, ops, values = cls.__new__(cls), Ops(), Values()
        rule.source(ops, values)
        cls._source, before = list(vars(ops).values()), dict(vars(values))
        rule.result(ops, values)
        cls._result = [node for node in vars(ops).values() if node not in cls._source]
        cls._replaced = {v: vars(values)[n] for n, v in before.items() if vars(values)[n] is not v}
        for nodes, kinds in (cls._source, ("native", "packed")), (cls._result, ("fusion", "built")):
            if misplaced := [node.name for node in nodes if node.kind not in kinds]:
                raise MalformedRule(f"{cls.__name__}: {misplaced[0]} must be {' or '.join(kinds)}")
        cls._root = matching_order(cls._source)[0]

    def __init__(self) -> None:
        self._order = Order()

    def match(self, op: Operation) -> Match:
        """Raises `Mismatch`, which says where and why."""
        match = Match(self._source, op, self._order)
        if (reason := self.constraint(match)) is not None:
            raise Mismatch("constraint", reason)
        fuses = any(node.kind == "fusion" for node in self._result)
        replaced = [value for node in self._replaced for value in match.values[node]]
        if not fuses and any(value not in replaced for value in match.escaping):
            raise Mismatch("result", "a value that is used outside the match would be dropped")
        return match

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter, /) -> None:
        if not isinstance(op, self._root.op_class) or isinstance(op.parent_op(), ap.FusionOp):
            return
        try:
            match = self.match(op)
        except Mismatch:
            return
        matched = sorted((op for ops in match.ops.values() for op in ops), key=self._order)
        last, values, new = match.core[-1], dict(match.values), dict[SSAValue, SSAValue]()
        for node in self._result:
            if node.kind == "fusion":
                parts = {op for part in node.parts for op in match.ops[part]}
                made = _fuse([op for op in matched if op in parts], match.escaping)
                new.update(zip(match.escaping, made.results, strict=True))
            else:
                made = node.builder(*(value for i in node.inputs for value in values[i]))
            made.location = fused_location(matched)
            self._order.put(made, at=last)
            values[node.output] = list(rewriter.insert(made, InsertPoint.before(last)).results)
        for old, replacement in self._replaced.items():
            if replacement.producer is None or replacement.producer.kind != "fusion":
                new.update(zip(values[old], values[replacement], strict=True))
        for old, replacement in new.items():
            rewriter.replace_all_uses_with(old, replacement)
        for done in reversed(matched):
            if all(result.first_use is None for result in done.results):
                rewriter.erase(done)


def _fuse(ops: Sequence[Operation], results: Sequence[SSAValue]) -> ap.FusionOp:
    inside = set(ops)
    inputs = list(dict.fromkeys(v for op in ops for v in op.operands if v.owner not in inside))
    block = Block(arg_types=[value.type for value in inputs])
    copies: dict[SSAValue, SSAValue] = dict(zip(inputs, block.args, strict=True))
    block.add_ops(op.clone_without_regions(copies) for op in ops)
    block.add_op(ap.YieldOp([copies[value] for value in results]))
    return ap.FusionOp(inputs, Region(block))
