"""Variables that share a weight's memory, so that a write to one is a write to the other.

In Paddle, `share_data` makes such an alias, and so do PIR's branches and loops of what they yield
or carry. Views are copies. Whether a variable is an alias may depend on the data, so each gets a
flag, and a write is followed by branches that propagate it. Most flags are known at compile time.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from apc.frontend.pir.reader import is_in_place
from apc.frontend.schema import DTYPE_CODES
from apc.frontend.source import SourceOp, SourceProgram, assignment, every_op, if_op

_TRUE, _FALSE = "@true", "@false"
"""Variables that hold these two constants."""


class _Propagation(SourceOp):
    """An `if` that repeats a write on the aliases of one weight. It is not itself propagated."""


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
        group = _AliasSet(program, weight, _reachable(aliases, weight))
        is_written_through_alias = not written.isdisjoint(group.aliases)
        is_written_while_shared = weight in written and not shared.isdisjoint(group.aliases)
        if is_written_through_alias or is_written_while_shared:
            ops = [group.clear_flags(), *group.rewritten(ops)]
    if ops is program.ops:
        return program
    return replace(program, ops=[*_flag_values(program), *ops])


def _links(program: SourceProgram, op: SourceOp) -> list[tuple[str, str]]:
    """Each variable whose memory the op shares, and the variable that it shares it with."""
    if op.type == "share_data" or (op.type == "copy" and program.format == "pir"):
        pairs = zip(op.reads, op.writes, strict=False)
        return [(source, alias) for source, alias in pairs if source != alias]
    return []


def _written(program: SourceProgram, op: SourceOp) -> list[str]:
    """The variables into whose memory an op writes, if they have any."""
    if op.type in ("share_data", "share_data_", "copy"):
        return []
    if program.format == "pir":
        return op.outputs.get("0", []) if is_in_place(op.type) else []
    return op.writes


def _reachable(aliases: dict[str, list[str]], weight: str) -> list[str]:
    """The weight's aliases, and theirs, in breadth-first order."""
    reached = [weight]
    for name in reached:
        reached += [alias for alias in dict.fromkeys(aliases.get(name, [])) if alias not in reached]
    return reached[1:]


def _flag_values(program: SourceProgram) -> Iterator[SourceOp]:
    for name, value in (_TRUE, 1.0), (_FALSE, 0.0):
        attributes = {"shape": [1], "value": value}
        if program.format == "pir":
            yield SourceOp("full", name, {}, {"0": [name]}, attributes | {"dtype": "bool"})
        else:
            attributes |= {"dtype": DTYPE_CODES["bool"]}
            yield SourceOp("fill_constant", name, {}, {"Out": [name]}, attributes)


@dataclass(frozen=True)
class _AliasSet:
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
            if isinstance(op, _Propagation):
                yield op
                continue
            yield replace(op, blocks=[list(self.rewritten(block)) for block in op.blocks])
            number = f"{op.number}@"
            flags = [
                (self.flag(source), self.flag(alias))
                for source, alias in _links(self.program, op)
                if alias in self.aliases
            ]
            if flags:
                sources, targets = zip(*flags, strict=True)
                yield assignment(number, sources, targets)
            for name in _written(self.program, op):
                if name == self.weight or name in self.aliases:
                    yield self.propagation(name, number)

    def propagation(self, written: str, number: str) -> SourceOp:
        copies = [
            if_op(number, [self.flag(name)], [assignment(number, [written], [name])], [])
            for name in (self.weight, *self.aliases)
            if name != written
        ]
        return _Propagation("if", number, {"Cond": [self.flag(written)]}, {}, {}, [copies, []])
