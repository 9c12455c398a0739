"""Writes docs/reference from the definitions. With --check, fails if a page is stale."""

import argparse
import ast
import dataclasses
import inspect
import sys
from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise
from pathlib import Path

from ap_dialects.pd_op import OPS
from ap_passes.decompose.registry import DECOMPOSITIONS, LIMITS
from ap_passes.fuse.rules import SWEEPS
from ap_passes.pipelines import CpuPipeline
from apc.driver.universe import UNIVERSE
from apc.frontend.importer import MAPPERS
from apc.frontend.legacy.rows import ROWS

FOLDER = Path(__file__).parent.parent / "docs" / "reference"
PACKAGES = ("ap_dialects", "ap_passes", "apc")
NOTICE = "<!-- Written by `make docs`. Edit the definitions, not this page. -->"


def summary(thing: object) -> str:
    """Its own docstring on one line; an inherited one says nothing about it."""
    return " ".join((vars(thing).get("__doc__") or "").split())


def code(names: Iterable[object]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def table(*columns: str, rows: Iterable[Iterable[str]]) -> str:
    lines = [columns, ["---"] * len(columns), *rows]
    return "\n".join(
        "| " + " | ".join(c.replace("|", "\\|") for c in line) + " |" for line in lines
    )


def op_row(op: type) -> tuple[str, str, str, str]:
    definition = op.get_irdl_definition()
    operands = ", ".join(operand for operand, _ in definition.operands)
    return code([op.name]), operands, ", ".join(definition.properties), summary(op)


def dialects() -> Iterator[str]:
    yield "# Dialects"
    for name, load in UNIVERSE.all_dialects.items():
        dialect = load()
        declared = set(OPS.values())
        ops = [op for op in dialect.operations if op not in declared]
        yield f"## {name}"
        if name == "pd_op":
            yield "Paddle's own ops are listed in [Paddle ops](ops.md)."
        yield table("Op", "Operands", "Properties", "Meaning", rows=map(op_row, ops))
        if attributes := list(dialect.attributes):
            rows = ((code([attribute.name]), summary(attribute)) for attribute in attributes)
            yield table("Attribute or type", "Meaning", rows=rows)


def options(kind: type) -> Iterator[tuple[str, str, str]]:
    """Each field with its default and the docstring below it."""
    docs: dict[str, str] = {}
    ours = [base for base in kind.__mro__ if base.__module__.partition(".")[0] in PACKAGES]
    for base in reversed(ours):
        [definition] = ast.parse(inspect.getsource(base)).body
        for field, text in pairwise(definition.body):
            if isinstance(field, ast.AnnAssign) and isinstance(text, ast.Expr):
                docs[field.target.id] = " ".join(text.value.value.split())
    for field in dataclasses.fields(kind):
        default = "" if field.default in ((), dataclasses.MISSING) else str(field.default).lower()
        yield code([field.name]), default and code([default]), docs.get(field.name, "")


def passes() -> Iterator[str]:
    yield "# Passes and targets"
    yield f"`ap-cpu` runs {code(step.name for step in CpuPipeline().passes())}."
    for flag, kinds in ("-p", UNIVERSE.all_passes), ("-t", UNIVERSE.all_targets):
        for name, load in kinds.items():
            yield f"## {flag} {name}"
            kind = load()
            yield summary(kind)
            if rows := list(options(kind)):
                yield table("Option", "Default", "Meaning", rows=rows)
    yield "## Fusion rules"
    rules = [
        (
            str(number),
            code([rule.__name__]),
            code(node.debug_id for node in rule.graph.source),
            summary(rule),
        )
        for number, sweep in enumerate(SWEEPS, 1)
        for rule in sweep.rules
    ]
    yield table("Sweep", "Rule", "Source pattern", "Note", rows=rules)


def settings(values: Mapping[str, object]) -> str:
    return code(f"{key}={value!r}" for key, value in values.items())


def limits(op: type) -> str:
    """The rule's own, and the attributes that a legacy name has with only one value."""
    notes = [
        f"The legacy `{name}` needs {settings(values)}."
        for name, (kind, values) in ROWS.items()
        if kind is op and values
    ]
    return " ".join([LIMITS.get(op, ""), *notes]).strip()


def ops() -> Iterator[str]:
    yield "# Paddle ops"
    yield "An operand with `?` may be absent, and one with `*` is a list. For every op:"
    yield "\n".join(
        [
            "- An axis, a step or a window's size that is given as a tensor must be constant.",
            "- An index out of range and an integer division by zero are errors at run time.",
            "- An attribute that is not listed and would change the result is refused by name.",
            "- Ops that draw random numbers, take complex numbers or need LoD are not supported.",
        ]
    )
    rows = [
        (code([name]), code(op.SIGNATURE.operands), settings(op.SIGNATURE.defaults), limits(op))
        for name, op in sorted(OPS.items())
    ]
    yield table("`pd_op`", "Operands", "Attributes", "Limits", rows=rows)
    for target in sorted({target for _, target in DECOMPOSITIONS if target}):
        own = sorted(name for name, op in OPS.items() if (op, target) in DECOMPOSITIONS)
        yield f"The target `{target}` has rules of its own for {code(own)}."
    for format, files in ("legacy", "`.pdmodel`"), ("pir", "`.json`"):
        names = {name for kind, name in MAPPERS if kind == format}
        in_place = {f"{name}_" for name in OPS} if format == "pir" else set()
        yield f"## The {len(names - in_place)} op types that are read from {files} files"
        if in_place:
            yield "Each op in the table is also read in place, with `_` behind its name."
        yield code(sorted(names - in_place))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true")
    check = parser.parse_args().check
    for page in (dialects, passes, ops):
        path = FOLDER / f"{page.__name__}.md"
        text = "\n\n".join([NOTICE, *page()]) + "\n"
        if not check:
            FOLDER.mkdir(exist_ok=True)
            path.write_text(text, "utf-8")
        elif not path.exists() or path.read_text("utf-8") != text:
            sys.exit(f"{path} is stale: run `make docs`")


if __name__ == "__main__":
    main()
