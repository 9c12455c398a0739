"""Declarative rewrite rules: a source pattern, a constraint and a result pattern."""

from ap_passes.drr.match import Match
from ap_passes.drr.pattern import Ops, Values
from ap_passes.drr.regions import Downstream, is_trivial
from ap_passes.drr.rule import Rule, Verdict, require

__all__ = ["Downstream", "Match", "Ops", "Rule", "Values", "Verdict", "is_trivial", "require"]
