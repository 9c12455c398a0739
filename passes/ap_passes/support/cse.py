"""Common subexpression elimination. xDSL's own would enter fusions and merge them."""

from collections.abc import Hashable

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation
from xdsl.rewriter import Rewriter
from xdsl.traits import is_side_effect_free

from ap_dialects import ap
from ap_dialects.program import main_of


def cse(module: ModuleOp) -> None:
    """Replace each pure op that repeats an earlier one of its block, and erase unused ones."""
    _simplify(main_of(module).body.block)


def _simplify(block: Block) -> None:
    earlier: dict[Hashable, Operation] = {}
    for op in block.ops:
        if isinstance(op, ap.ControlOp):
            for inner in op.blocks:
                _simplify(inner)
        elif not _is_candidate(op):
            continue
        elif all(result.first_use is None for result in op.results):
            Rewriter.erase_op(op)
        elif (first := earlier.setdefault(_key(op), op)) is not op:
            Rewriter.replace_op(op, [], first.results)


def _is_candidate(op: Operation) -> bool:
    if isinstance(op, ap.Primitive):
        return True
    return bool(op.results) and not op.regions and is_side_effect_free(op)


def _key(op: Operation) -> Hashable:
    properties = frozenset(op.properties.items())
    attributes = frozenset(op.attributes.items())
    return type(op), tuple(op.operands), properties, attributes, op.result_types
