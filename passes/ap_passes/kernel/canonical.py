"""A fusion as a value, with all that is particular to its model taken out.

Symbols are renumbered, and weights are only types and the outcomes of some tests. Fusions that
are equal in this form have the same kernels, in whatever model or process they come up.
"""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias, cast

from xdsl.dialects.builtin import TensorType
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue

from ap_dialects import ap
from ap_dialects.ap.slots import Slot
from ap_dialects.expr import CACHE_SIZE, Role, symbol
from ap_dialects.shape import DimsAttr, dimension_number
from ap_dialects.tensors import Array

WeightTest: TypeAlias = Callable[[Any, Array], bool]
"""A property of an anchor's last operand, if that is constant, which a schedule goes by."""

_Renaming: TypeAlias = tuple[tuple[str, str], ...]


class Operand(NamedTuple):
    type: Attribute
    is_constant: bool = False
    passes: tuple[str, ...] = ()
    """The names of the weight tests that hold for it."""
    contents: Attribute | None = None
    """Only for a schedule from outside, which may read a constant's elements."""


class _Op(NamedTuple):
    """Values are numbered in the order of their definitions."""

    kind: type[Operation]
    operands: tuple[int, ...]
    result_types: tuple[Attribute, ...]
    properties: tuple[tuple[str, Attribute], ...]
    attributes: tuple[tuple[str, Attribute], ...]
    blocks: tuple["_Block", ...]


class _Block(NamedTuple):
    argument_types: tuple[Attribute, ...]
    ops: tuple[_Op, ...]


@dataclass(frozen=True)
class CanonicalFusion:
    operands: tuple[Operand, ...]
    body: _Block
    in_place: tuple[tuple[int, int], ...]
    """Pairs of a result and the operand whose memory it takes."""
    has_outside_schedule: bool
    """If so, its kernels may depend on more than this value shows."""

    @property
    def anchor(self) -> type[Operation] | None:
        return next((op.kind for op in self.body.ops if issubclass(op.kind, ap.Anchor)), None)

    @property
    def digest(self) -> str:
        """The same in every process, unlike its hash."""
        return hashlib.sha256(repr(self).encode()).hexdigest()

    def to_op(self) -> ap.FusionOp:
        """A new op that belongs to no module."""
        outside = Block(arg_types=[operand.type for operand in self.operands])
        return ap.FusionOp(outside.args, Region(_build(self.body, [])))


class Instance(NamedTuple):
    """A fusion of a model, as a use of its canonical form."""

    canonical: CanonicalFusion
    symbols: Mapping[str, str]
    """The model's symbol for each canonical one."""


def canonicalise(
    fusion: ap.FusionOp,
    slot_of: Callable[[SSAValue], Slot | None],
    tests: Sequence[WeightTest],
    has_outside_schedule: bool,
) -> Instance:
    renaming = _renaming(fusion)
    passed = _test_weights(fusion, tests)

    def describe(value: SSAValue) -> Operand:
        type = _renamed(value.type, renaming)
        if not isinstance(value.owner, ap.ConstantOp):
            return Operand(type)
        contents = value.owner.value if has_outside_schedule else None
        return Operand(type, True, passed.get(value, ()), contents)

    in_place = tuple(
        (result.index, number)
        for result in fusion.results
        for number, operand in enumerate(fusion.operands)
        if slot_of(operand) == slot_of(result)
    )
    body = _describe(fusion.body.block, {}, renaming)
    operands = tuple(map(describe, fusion.operands))
    canonical = CanonicalFusion(operands, body, in_place, has_outside_schedule)
    return Instance(canonical, {new: old for old, new in renaming})


def _test_weights(
    fusion: ap.FusionOp, tests: Sequence[WeightTest]
) -> dict[SSAValue, tuple[str, ...]]:
    if not tests:
        return {}
    anchor = fusion.anchors[0]
    number = fusion.loaded_whole(anchor.operands[-1])
    if number is None or not isinstance(constant := fusion.operands[number].owner, ap.ConstantOp):
        return {}
    weights = constant.read()
    return {constant.result: tuple(test.__name__ for test in tests if test(anchor, weights))}


def _renaming(fusion: ap.FusionOp) -> _Renaming:
    """Symbols keep their order, and so terms keep theirs."""
    sizes = {size for dims in _dims_in(fusion) for size in dims.data}
    used = {name for size in sizes for name in size.symbols}
    names = [name for name in used if Role.of(name) is not Role.COORDINATE]
    names.sort(key=dimension_number)
    return tuple((name, Role.of(name).name_of(number)) for number, name in enumerate(names))


def _dims_in(fusion: ap.FusionOp) -> Iterator[DimsAttr]:
    for attribute in fusion.operand_types:
        yield from _dims_of(attribute)
    for op in fusion.body.walk():
        for attribute in (*op.result_types, *op.properties.values(), *op.attributes.values()):
            yield from _dims_of(attribute)


def _dims_of(attribute: Attribute) -> tuple[DimsAttr, ...]:
    if isinstance(attribute, TensorType):
        attribute = cast(TensorType[Attribute], attribute).encoding
    return (attribute,) if isinstance(attribute, DimsAttr) else ()


def _renamed(attribute: Attribute, renaming: _Renaming) -> Attribute:
    if isinstance(attribute, DimsAttr):
        return _renamed_dims(attribute, renaming)
    for dims in _dims_of(attribute):
        tensor = cast(TensorType[Attribute], attribute)
        return TensorType(tensor.element_type, tensor.shape, _renamed_dims(dims, renaming))
    return attribute


@lru_cache(maxsize=CACHE_SIZE)
def _renamed_dims(dims: DimsAttr, renaming: _Renaming) -> DimsAttr:
    symbols = {old: symbol(new) for old, new in renaming}
    return DimsAttr.of(size.substitute(symbols) for size in dims.data)


def _describe(block: Block, numbers: dict[SSAValue, int], renaming: _Renaming) -> _Block:
    def define(values: Sequence[SSAValue]) -> tuple[Attribute, ...]:
        for value in values:
            numbers[value] = len(numbers)
        return tuple(_renamed(value.type, renaming) for value in values)

    def entries(table: Mapping[str, Attribute]) -> tuple[tuple[str, Attribute], ...]:
        return tuple((name, _renamed(table[name], renaming)) for name in sorted(table))

    def describe(op: Operation) -> _Op:
        blocks = tuple(_describe(region.block, numbers, renaming) for region in op.regions)
        operands = tuple(numbers[operand] for operand in op.operands)
        result_types = define(op.results)
        return _Op(
            type(op), operands, result_types, entries(op.properties), entries(op.attributes), blocks
        )

    argument_types = define(block.args)
    return _Block(argument_types, tuple(map(describe, block.ops)))


def _build(described: _Block, values: list[SSAValue]) -> Block:
    block = Block(arg_types=described.argument_types)
    values += block.args
    for op in described.ops:
        regions = [Region(_build(inner, values)) for inner in op.blocks]
        built = op.kind.create(
            operands=[values[number] for number in op.operands],
            result_types=op.result_types,
            properties=dict(op.properties),
            attributes=dict(op.attributes),
            regions=regions,
        )
        block.add_op(built)
        values += built.results
    return block
