"""Places ops in a function under construction.

A pure op is made once, and in the outermost block where its operands exist, so schedules need
not think about common subexpressions or loop invariants.
"""

from collections.abc import Generator, Hashable, Mapping, Sequence
from contextlib import contextmanager

from xdsl.ir import Attribute, Block, Operation, SSAValue


class Emitter:
    converts_float16 = True
    """Whether the processor has instructions that convert to float16 and back."""
    narrows_to_bfloat16 = False
    has_extrema = False
    """Whether it has a maximum and a minimum of float32 that give NaN for NaN."""

    def __init__(self) -> None:
        self.entry = Block()
        self._blocks = [self.entry]
        self._known: list[dict[Hashable, SSAValue]] = [{}]
        self._depths: dict[SSAValue, int] = {}
        self._numbers: dict[SSAValue, int] = {}
        self.fingerprint: list[Hashable] = []
        """Equal for two functions exactly if they are the same code."""

    def depth(self, value: SSAValue) -> int:
        return self._depths[value]

    def parameter(self, type: Attribute) -> SSAValue:
        value = self.entry.insert_arg(type, len(self.entry.args))
        self._define([value], 0, ("parameter", id(type)))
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
            value = self._known[depth][key] = self.place(op, depth, (id(type), id(properties)))[0]
        return value

    def place(
        self, op: Operation, depth: int | None = None, detail: Hashable = None
    ) -> Sequence[SSAValue]:
        """Append an op, by default to the innermost block. `detail` stands for its types and
        properties in the fingerprint."""
        depth = len(self._blocks) - 1 if depth is None else depth
        self._blocks[depth].add_op(op)
        self._define(op.results, depth, (type(op), detail, *map(self._numbers.get, op.operands)))
        return op.results

    @contextmanager
    def nested(self, types: Sequence[Attribute] = ()) -> Generator[Block]:
        """A block for a region. Its op is placed afterwards, below all that was hoisted from it."""
        block = Block(arg_types=types)
        self._define(block.args, len(self._blocks), "block")
        self._blocks.append(block)
        self._known.append({})
        yield block
        self._blocks.pop()
        self._known.pop()

    def _define(self, values: Sequence[SSAValue], depth: int, description: Hashable) -> None:
        self.fingerprint.append((depth, description))
        for value in values:
            self._depths[value], self._numbers[value] = depth, len(self._numbers)
