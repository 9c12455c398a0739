"""Declarative rewrite rules: a source pattern, a constraint and a result pattern."""

from ap_passes.drr.match import Match, Mismatch
from ap_passes.drr.pattern import MalformedRule, Ops, Values
from ap_passes.drr.regions import Downstream, is_trivial
from ap_passes.drr.rule import Rule, Verdict, register, require

__all__ = [
    "Downstream",
    "MalformedRule",
    "Match",
    "Mismatch",
    "Ops",
    "Rule",
    "Values",
    "Verdict",
    "is_trivial",
    "register",
    "require",
]
