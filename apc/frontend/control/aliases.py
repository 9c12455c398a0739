"""Variables that share a weight's memory, so that a write to one is a write to the other.

In Paddle, `share_data` makes such an alias, and so do PIR's branches and loops of what they yield
or carry. Views are copies. Whether a variable is an alias may depend on the data, so each gets a
flag, and a write is followed by branches that hand it on. Most flags are known at compile time.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain

from apc.frontend.source import SourceOp, SourceProgram, assignment, every_op

_TRUE, _FALSE = "@true", "@false"


def with_shared_writes(program: SourceProgram) -> SourceProgram:
    aliases: dict[str, list[str]] = {}
    shared: set[str] = set()
    written: set[str] = set()
    for op in every_op(program.ops):
        for source, alias in _links(program, op):
            aliases.setdefault(source, []).append(alias)
            if op.type != "copy":
                shared.add(alias)
        written.update(_written(program, op))
    ops = program.ops
    for weight in (name for name in aliases if name in program.weights):
        group = _Group(program, weight, _reachable(aliases, weight))
        if not written.isdisjoint(group.aliases) or (
            weight in written and not shared.isdisjoint(group.aliases)
        ):
            ops = [group.clear_flags(), *group.rewritten(ops)]
    if ops is program.ops:
        return program
    return replace(program, ops=[*_flag_values(program), *ops])


def _links(program: SourceProgram, op: SourceOp) -> list[tuple[str, str]]:
    """Each variable whose memory the op shares, and the variable that it shares it with."""
    if op.type == "share_data" or (op.type == "copy" and program.format == "pir"):
        sources, targets = (chain(*slots.values()) for slots in (op.inputs, op.outputs))
        return [(a, b) for a, b in zip(sources, targets, strict=False) if a != b]
    return []


def _written(program: SourceProgram, op: SourceOp) -> list[str]:
    """The variables into whose memory an op writes, if they have any."""
    if op.type.startswith("share_data"):
        return []
    if program.format == "pir":
        return op.outputs.get("0", []) if op.type.endswith("_") else []
    return [] if op.type == "copy" else [name for names in op.outputs.values() for name in names]


def _reachable(aliases: dict[str, list[str]], weight: str) -> list[str]:
    found = [weight]
    for name in found:
        found += [alias for alias in dict.fromkeys(aliases.get(name, [])) if alias not in found]
    return found[1:]


def _flag_values(program: SourceProgram) -> Iterator[SourceOp]:
    for name, value in (_TRUE, 1.0), (_FALSE, 0.0):
        attributes = {"shape": [1], "value": value}
        if program.format == "pir":
            yield SourceOp("full", name, {}, {"0": [name]}, attributes | {"dtype": "bool"})
        else:
            yield SourceOp("fill_constant", name, {}, {"Out": [name]}, attributes | {"dtype": 0})


@dataclass(frozen=True)
class _Group:
    program: SourceProgram
    weight: str
    aliases: Sequence[str]

    def flag(self, name: str) -> str:
        """The variable that says whether another shares the weight's memory now."""
        if name == self.weight:
            return _TRUE
        return f"{name}@is@{self.weight}" if name in self.aliases else _FALSE

    def clear_flags(self) -> SourceOp:
        return assignment(_FALSE, [_FALSE] * len(self.aliases), list(map(self.flag, self.aliases)))

    def rewritten(self, ops: Sequence[SourceOp]) -> Iterator[SourceOp]:
        for op in ops:
            yield replace(op, blocks=[list(self.rewritten(block)) for block in op.blocks])
            if op.number.endswith("@"):  # it hands on a write to another weight
                continue
            if links := [link for link in _links(self.program, op) if link[1] in self.aliases]:
                sources, targets = (list(map(self.flag, side)) for side in zip(*links, strict=True))
                yield assignment(f"{op.number}@", sources, targets)
            for name in _written(self.program, op):
                if name == self.weight or name in self.aliases:
                    yield self.hand_on(name, f"{op.number}@")

    def hand_on(self, written: str, number: str) -> SourceOp:
        def if_alias(name: str, then: list[SourceOp]) -> SourceOp:
            return SourceOp("if", number, {"Cond": [self.flag(name)]}, {}, {}, [then, []])

        others = [name for name in (self.weight, *self.aliases) if name != written]
        return if_alias(
            written, [if_alias(n, [assignment(number, [written], [n])]) for n in others]
        )
