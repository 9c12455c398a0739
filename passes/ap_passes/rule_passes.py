"""Applying DRR rules from `xdsl-opt`: which rules, in what order, and with what explanation."""

import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import IO

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.utils.target import Target

from ap_dialects.ap.control import steps_of
from ap_dialects.errors import InvalidProgram, unknown_name
from ap_dialects.program import main_of
from ap_passes.drr import MalformedRule, Rule
from ap_passes.drr.regions import Order
from ap_passes.drr.rule import RULES
from ap_passes.extensions import run_file
from ap_passes.fuse.leftovers import KeptOp, LoneAnchor
from ap_passes.fuse.rules import SWEEPS, Sweep
from ap_passes.support.rewriting import rewrite

BUILT_IN_SWEEPS = (*SWEEPS[:-1], Sweep((KeptOp, LoneAnchor)), SWEEPS[-1])
"""The last one takes the trivial ops that are left."""


def outside_rules(files: Iterable[str]) -> dict[str, type[Rule]]:
    """The rules that these Python files define, and then the registered ones."""
    found: dict[str, type[Rule]] = {}
    for file in files:
        try:
            module = run_file(file)
        except (OSError, SyntaxError, MalformedRule) as error:
            raise InvalidProgram(f"cannot load rules from {file}: {error}") from error
        for rule in vars(module).values():
            is_rule = isinstance(rule, type) and issubclass(rule, Rule) and hasattr(rule, "graph")
            if is_rule and rule.__module__ == module.__name__:
                found[rule.__name__] = rule
    return found | {name: rule for name, rule in RULES.items() if name not in found}


def named_rules(names: Iterable[str], files: Iterable[str]) -> list[type[Rule]]:
    known = {rule.__name__: rule for sweep in BUILT_IN_SWEEPS for rule in sweep.rules}
    known |= outside_rules(files)
    for name in (name for name in names if name not in known):
        raise unknown_name("rule", name, known)
    return [known[name] for name in names]


@dataclass(frozen=True)
class RulePass(ModulePass):
    rules: tuple[str, ...] = ()
    """Python files whose rules are applied too."""
    disable: tuple[str, ...] = ()
    """The names of rules to switch off."""
    explain: bool = False
    """Print where each rule stops matching, and why, to standard error."""

    def run_sweeps(self, module: ModuleOp, built_in: Sequence[Sweep], *, fuses: bool) -> None:
        """Outside rules make one sweep for each priority. At 0, it precedes the built-in ones."""
        outside = [rule for rule in outside_rules(self.rules).values() if rule.fuses() == fuses]
        sweeps = [
            Sweep(tuple(rule for rule in outside if rule.priority == priority))
            for priority in {rule.priority for rule in outside}
        ]
        order, disabled = Order(), named_rules(self.disable, self.rules)
        explain = partial(print, file=sys.stderr) if self.explain else None
        for sweep in sorted([*sweeps, *built_in], key=lambda sweep: -sweep.rules[0].priority):
            rules = [rule for rule in sweep.rules if rule not in disabled]
            roots = tuple(kind for rule in rules for kind in rule.graph.root.classes)
            if not fuses or any(
                isinstance(op, roots) for op in steps_of(main_of(module).body.block)
            ):
                patterns = [rule(order, explain) for rule in rules]
                rewrite(module, patterns, once=fuses, reverse=sweep.reverse)


@dataclass(frozen=True)
class RewritePass(RulePass):
    """Apply the DRR rules that have a result pattern, from plugins and files, until none matches.
    They reach any op: Paddle's, primitives, and those in fusions and index programs."""

    name = "ap-rewrite"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        self.run_sweeps(op, (), fuses=False)


@dataclass(frozen=True)
class GraphvizTarget(Target):
    """Draw DRR rules for Graphviz's `dot`. The module is not used."""

    name = "ap-graphviz"
    draw: tuple[str, ...]
    """The names of the rules."""
    rules: tuple[str, ...] = ()
    """Python files that define some of them."""

    def emit(self, ctx: Context, module: ModuleOp, output: IO[str]) -> None:
        output.writelines(rule.graphviz() for rule in named_rules(self.draw, self.rules))
