"""A rule as an xDSL rewrite pattern."""

from collections.abc import Callable
from typing import ClassVar, TypeAlias, TypeVar

from xdsl.ir import Operation
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern

from ap_dialects.errors import blamed_on
from ap_dialects.support.locations import origin
from ap_passes.drr.graph import Graph
from ap_passes.drr.match import Match, Mismatch, find
from ap_passes.drr.pattern import MalformedRule, Ops, Values
from ap_passes.drr.regions import Order
from ap_passes.drr.results import check_replaceable, replace_match
from ap_passes.extensions import Registry
from ap_passes.support.rewriting import is_fused

Verdict: TypeAlias = str | None
"""Why a rule declines, or None if it accepts."""


def require(condition: bool, otherwise: str) -> Verdict:
    return None if condition else otherwise


class Rule(RewritePattern):
    """Subclasses define `source`, and may define `constraint` and `result`."""

    priority: ClassVar[int] = 0
    """Rules of a higher priority go over the whole program first."""
    graph: ClassVar[Graph]

    def source(self, o: Ops, t: Values) -> None:
        raise NotImplementedError

    def constraint(self, match: Match) -> Verdict:
        return None

    def result(self, o: Ops, t: Values) -> None:
        """Assigning to a value of the source pattern replaces that value. A rule without a result
        pattern makes its match one `ap.fusion`."""

    def __init_subclass__(cls) -> None:
        if cls.source is not Rule.source:
            rule = cls.__new__(cls)
            try:
                cls.graph = Graph.describe(rule.source, None if cls.fuses() else rule.result)
            except MalformedRule as error:
                raise MalformedRule(f"{cls.__name__}: {error}") from None

    def __init__(
        self, order: Order | None = None, explain: Callable[[str], None] | None = None
    ) -> None:
        """Rules that run together share an `order`. `explain` is told of each attempt."""
        self._order = order or Order()
        self._explain = explain
        self._fuses = self.fuses()

    @classmethod
    def fuses(cls) -> bool:
        return cls.result is Rule.result

    @classmethod
    def graphviz(cls) -> str:
        return cls.graph.graphviz(cls.__name__)

    def match(self, op: Operation) -> Match:
        """Raises `Mismatch`, which says where and why."""
        return find(self.graph, op, self._order, self._check)

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter, /) -> None:
        if not isinstance(op, self.graph.root.op_class):
            return
        if self._fuses and is_fused(op):
            return
        try:
            match = self.match(op)
        except Mismatch as miss:
            self._report(op, f"stopped at {miss}")
            return
        self._report(op, "matched")
        with blamed_on(f"the rule {type(self).__name__}"):
            replace_match(self.graph, match, self._order, rewriter)

    def _check(self, match: Match) -> None:
        if (reason := self.constraint(match)) is not None:
            raise Mismatch("constraint", reason)
        check_replaceable(self.graph, match)

    def _report(self, op: Operation, outcome: str) -> None:
        if self._explain is not None:
            self._explain(f"{type(self).__name__} on {origin(op)}: {outcome}")


RULES = Registry[str, type[Rule]]()
RuleT = TypeVar("RuleT", bound=type[Rule])


def register(rule: RuleT) -> RuleT:
    """Have `ap-fuse`, or for a rule with a result pattern `ap-rewrite`, always apply a rule."""
    if not hasattr(rule, "graph"):
        raise MalformedRule(f"{rule.__name__}: it has no method `source`")
    RULES.add(rule.__name__, rule)
    return rule
