"""Places ops in a function under construction.

A pure op is made once, and in the outermost block where its operands exist, so schedules need
not think about common subexpressions or loop invariants.
"""

from collections.abc import Generator, Hashable, Mapping, Sequence
from contextlib import contextmanager

from xdsl.ir import Attribute, Block, Operation, SSAValue

from ap_dialects.target import Target


class Emitter:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.entry = Block()
        self._blocks = [self.entry]
        self._known: list[dict[Hashable, SSAValue]] = [{}]
        self._depths: dict[SSAValue, int] = {}

    def depth(self, value: SSAValue) -> int:
        return self._depths[value]

    def parameter(self, type: Attribute) -> SSAValue:
        value = self.entry.insert_arg(type, len(self.entry.args))
        self._depths[value] = 0
        return value

    def pure(
        self,
        kind: type[Operation],
        operands: Sequence[SSAValue],
        type: Attribute,
        properties: Mapping[str, Attribute] | None = None,
    ) -> SSAValue:
        """Types and properties are told apart by identity, so they must come from a cache."""
        depth = max(map(self._depths.__getitem__, operands), default=0)
        key = (kind, *operands, id(type), id(properties))
        if (value := self._known[depth].get(key)) is None:
            op = kind.create(operands=operands, result_types=[type], properties=properties or {})
            value = self._known[depth][key] = self.place(op, depth)[0]
        return value

    def place(self, op: Operation, depth: int | None = None) -> Sequence[SSAValue]:
        """Append an op, by default to the innermost block."""
        depth = len(self._blocks) - 1 if depth is None else depth
        self._blocks[depth].add_op(op)
        for result in op.results:
            self._depths[result] = depth
        return op.results

    @contextmanager
    def nested(self, types: Sequence[Attribute] = ()) -> Generator[Block]:
        """A block for a region. Its op is placed afterwards, below all that was hoisted from it."""
        block = Block(arg_types=types)
        self._depths.update(dict.fromkeys(block.args, len(self._blocks)))
        self._blocks.append(block)
        self._known.append({})
        yield block
        self._blocks.pop()
        self._known.pop()
