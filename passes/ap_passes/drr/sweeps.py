"""Which rules there are, and in what order they go over a program."""

from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp

from ap_dialects.ap.control import steps_of
from ap_dialects.errors import InvalidProgram
from ap_dialects.program import main_of
from ap_passes.drr.pattern import MalformedRule
from ap_passes.drr.regions import Order
from ap_passes.drr.rule import RULES, Rule
from ap_passes.extensions import run_file
from ap_passes.support.rewriting import rewrite


class Sweep(NamedTuple):
    """Rules of one priority that go over the program together. They all fuse, or none does."""

    rules: tuple[type[Rule], ...]
    reverse: bool = False


def outside_rules(files: Iterable[str]) -> dict[str, type[Rule]]:
    """The rules that these Python files define, and then the registered ones."""
    defined: dict[str, type[Rule]] = {}
    for file in files:
        try:
            module = run_file(file)
        except (OSError, SyntaxError, MalformedRule) as error:
            raise InvalidProgram(f"cannot load rules from {file}: {error}") from error
        for rule in vars(module).values():
            is_rule = isinstance(rule, type) and issubclass(rule, Rule) and hasattr(rule, "graph")
            if is_rule and rule.__module__ == module.__name__:
                defined[rule.__name__] = rule
    return defined | {name: rule for name, rule in RULES.items() if name not in defined}


def by_priority(rules: Collection[type[Rule]]) -> list[Sweep]:
    return [
        Sweep(tuple(rule for rule in rules if rule.priority == priority))
        for priority in {rule.priority for rule in rules}
    ]


def run_sweeps(
    module: ModuleOp,
    sweeps: Iterable[Sweep],
    disabled: Collection[type[Rule]],
    explain: Callable[[str], None] | None,
) -> None:
    """The highest priority goes first. Sweeps of equal priority keep their order."""
    order = Order()
    for sweep in sorted(sweeps, key=lambda sweep: -sweep.rules[0].priority):
        rules = [rule for rule in sweep.rules if rule not in disabled]
        patterns = [rule(order, explain) for rule in rules]
        if not sweep.rules[0].fuses():
            rewrite(module, patterns, reverse=sweep.reverse, into_fusions=True)
        elif _has_unfused_root(module, rules):
            rewrite(module, patterns, reverse=sweep.reverse, once=True)


def _has_unfused_root(module: ModuleOp, rules: Iterable[type[Rule]]) -> bool:
    roots = tuple(kind for rule in rules for kind in rule.graph.root.classes)
    return any(isinstance(op, roots) for op in steps_of(main_of(module).body.block))
