"""Puts a result pattern, or a fusion, in the place of a match."""

from collections.abc import Mapping, Sequence
from typing import Any

from xdsl.dialects.builtin import LocationAttr
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.pattern_rewriter import PatternRewriter
from xdsl.rewriter import InsertPoint

from ap_dialects import ap
from ap_dialects.errors import InvalidProgram
from ap_dialects.pd_op.base import Argument, PaddleOp
from ap_dialects.shape_manager import ShapeManager
from ap_dialects.support.locations import fused_location
from ap_passes.drr.graph import Graph
from ap_passes.drr.match import Match, Mismatch
from ap_passes.drr.pattern import Op
from ap_passes.drr.regions import Order
from ap_passes.shapes.inference import Inference


def check_replaceable(graph: Graph, match: Match) -> None:
    if not match.escaping:
        raise Mismatch(graph.root.debug_id, "nothing uses the match")
    if not graph.replaced:
        return
    replaced = {value for node in graph.replaced for value in match.values[node]}
    for value in match.escaping:
        if value not in replaced:
            raise Mismatch(match.debug_id(value), "it is used outside the match, and not replaced")
    for op in match.matched:
        if not replaced.isdisjoint(op.operands):
            replaced.update(op.results)
    for node in graph.read_by_result:
        if not replaced.isdisjoint(match.values[node]):
            raise Mismatch(node.debug_id, "the result reads it, but it depends on what is replaced")


def replace_match(graph: Graph, match: Match, order: Order, rewriter: PatternRewriter) -> None:
    matched = match.matched
    values = dict(match.values)
    # A literal may be shared, so its location says nothing about the match.
    location = fused_location([op for op in matched if op.operands] or matched)

    def insert(op: Operation) -> list[SSAValue]:
        op.location = location
        rewriter.insert(op, InsertPoint.before(match.core[-1]))
        order.put(op)
        return list(op.results)

    pairs: list[tuple[SSAValue, SSAValue]] = []
    if not graph.replaced:
        pairs += zip(match.escaping, insert(_fuse(matched, match.escaping)), strict=True)
    stands_for = {new: old for old, new in graph.replaced.items()}
    for node in graph.result:
        operands = [value for i in node.inputs for value in values[i]]
        types = [v.type for o in node.outputs if o in stands_for for v in values[stands_for[o]]]
        types = types if all(output in stands_for for output in node.outputs) else None
        values[node.output] = insert(_build(node, match, operands, types, location))
        values.update(zip(node.results, ([value] for value in values[node.output]), strict=False))
    for old, new in graph.replaced.items():
        before, after = ([str(value.type) for value in values[node]] for node in (old, new))
        if before != after:
            raise InvalidProgram(f"{old.debug_id} is {', '.join(before)}, not {', '.join(after)}")
        pairs += zip(values[old], values[new], strict=True)
    for old, new in pairs:
        rewriter.replace_all_uses_with(old, new)
    for done in reversed(matched):
        if all(result.first_use is None for result in done.results):
            rewriter.erase(done)


def _fuse(ops: Sequence[Operation], results: Sequence[SSAValue]) -> ap.FusionOp:
    inside = set(ops)
    inputs = list(dict.fromkeys(v for op in ops for v in op.operands if v.owner not in inside))
    block = Block(arg_types=[value.type for value in inputs])
    copies: dict[SSAValue, SSAValue] = dict(zip(inputs, block.args, strict=True))
    block.add_ops(op.clone_without_regions(copies) for op in ops)
    block.add_op(ap.YieldOp([copies[value] for value in results]))
    return ap.FusionOp(inputs, Region(block))


def _build(
    node: Op,
    match: Match,
    operands: list[SSAValue],
    types: Sequence[Attribute] | None,
    location: LocationAttr,
) -> Operation:
    """`types` are those of the values that the op replaces, if it does."""
    attributes: Mapping[str, Any] = {
        name: given(match) if callable(given) else given for name, given in node.attributes.items()
    }
    kind = node.builder
    if not (isinstance(kind, type) and issubclass(kind, PaddleOp)):
        return kind(*operands, **attributes)
    kind.check_names(attributes)
    arguments = _arguments(kind, operands)
    if types is None:
        settings = {**kind.SIGNATURE.defaults, **attributes}
        inferred = Inference(ShapeManager()).infer(kind, arguments, settings, location)
        if inferred is None:
            raise InvalidProgram(f"{node.debug_id} has no decomposition to give it a type")
        types = [value.type for value in inferred]
    return kind.make(arguments, attributes, types)


def _arguments(kind: type[PaddleOp], operands: list[SSAValue]) -> list[Argument]:
    """A list takes what the operands behind it leave over, and optional ones are absent last."""
    arguments: list[Argument] = []
    for number, name in enumerate(kind.SIGNATURE.operands):
        behind = len(kind.SIGNATURE.operands) - number - 1
        count = max(len(operands) - behind, 0) if name.endswith("*") else 1
        taken, operands = operands[:count], operands[count:]
        arguments.append(taken if name.endswith("*") else next(iter(taken), None))
    return arguments
