"""The passes that apply DRR rules, and the target that draws them."""

import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import IO

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.utils.target import Target

from ap_dialects.errors import unknown_name
from ap_dialects.program import main_of
from ap_passes.drr import Rule
from ap_passes.drr.sweeps import Sweep, by_priority, outside_rules, run_sweeps
from ap_passes.fuse.outputs import copy_outputs
from ap_passes.fuse.rules import SWEEPS
from ap_passes.support.rewriting import rewrite


def named_rules(names: Sequence[str], files: Iterable[str]) -> list[type[Rule]]:
    known = {rule.__name__: rule for sweep in SWEEPS for rule in sweep.rules}
    known |= outside_rules(files)
    for name in names:
        if name not in known:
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
        disabled = named_rules(self.disable, self.rules)
        explain = partial(print, file=sys.stderr) if self.explain else None
        run_sweeps(module, [*by_priority(outside), *built_in], disabled, explain)


@dataclass(frozen=True)
class FusePass(RulePass):
    """Group primitives into `ap.fusion` regions: attention first, then reductions, then matmuls,
    convolutions and windows with their epilogues, and last the remaining chains of trivial ops."""

    name = "ap-fuse"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        copy_outputs(main_of(op))
        rewrite(op, [], once=True, reverse=True)  # a dead user would count as a result
        self.run_sweeps(op, SWEEPS, fuses=True)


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
