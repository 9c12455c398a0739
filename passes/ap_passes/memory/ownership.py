"""Which values hand their memory on. A loop's initial values, what a block yields and the head
of an append are moved rather than copied, so nothing else may need them afterwards."""

from collections.abc import Collection, Sequence

from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.pattern_rewriter import PatternRewriter

from ap_dialects import ap
from ap_dialects.expr.indexing import identity
from ap_dialects.support.locations import location_of
from ap_dialects.tensors import shape_of
from ap_passes.indices.derive import derived


def last_uses(block: Block) -> dict[SSAValue, Operation]:
    return {value: op for op in block.ops for value in (*op.results, *op.operands)}


class Ownership:
    """Inserts a copy wherever a value that has to move cannot."""

    def __init__(self, main: Block) -> None:
        self.moved: set[SSAValue] = set()
        self.overwritten: dict[Operation, SSAValue] = {}
        """For an op whose result takes the place of an operand."""
        self._visit(main, ())

    def _visit(self, block: Block, owned: Collection[SSAValue]) -> None:
        last = last_uses(block)

        def may_move(value: SSAValue, op: Operation) -> bool:
            is_made = isinstance(value.owner, ap.FusionOp | ap.AppendOp | ap.ControlOp)
            others = op.operands[_conditions_of(op) :]
            return (is_made or value in owned) and last[value] is op and others.count(value) == 1

        for op in list(block.ops):
            for position in _taken_by(op):
                if not may_move(op.operands[position], op):
                    op.operands[position] = _copy(op.operands[position], op)
                self.moved.add(op.operands[position])
            if isinstance(op, ap.AppendOp):
                self.overwritten[op] = op.head
            elif owned and (base := _scattered_into(op)) is not None and may_move(base, op):
                self.overwritten[op] = base
                self.moved.add(base)
            if not isinstance(op, ap.ControlOp):
                continue
            for inner in op.blocks:
                dying = [a for a, v in op.captures(inner) if may_move(v, op)]
                self._visit(inner, dying if isinstance(op, ap.IfOp) else inner.args[: op.carried])
                self.moved.update(v for a, v in op.captures(inner) if a in self.moved)


def _conditions_of(op: Operation) -> int:
    control = op.parent_op() if isinstance(op, ap.YieldOp) else op
    is_branch_end = isinstance(control, ap.IfOp) and control is not op
    return control.TESTS if isinstance(control, ap.ControlOp) and not is_branch_end else 0


def _taken_by(op: Operation) -> Sequence[int]:
    """The positions of the operands that an op must move."""
    first = _conditions_of(op)
    if isinstance(op, ap.ControlOp):
        return range(first, first + op.carried)
    if isinstance(op, ap.YieldOp):
        return range(first, len(op.operands))
    return [0] if isinstance(op, ap.AppendOp) else []


def _scattered_into(fusion: Operation) -> SSAValue | None:
    """The operand that a scatter takes as it is for its base, and reads in no other way."""
    if not isinstance(fusion, ap.FusionOp):
        return None
    scatter = next(iter(fusion.anchors), None)
    if not isinstance(scatter, ap.ScatterOp):
        return None
    number = fusion.loaded_whole(scatter.base)
    if number is None:
        return None
    is_only_base = fusion.body.block.args[number].has_one_use() and scatter.base.has_one_use()
    return fusion.operands[number] if is_only_base else None


def _copy(value: SSAValue, user: Operation) -> SSAValue:
    shape = shape_of(value)
    block = Block(arg_types=[value.type])
    view = ap.ViewOp(block.args[0], identity(shape), shape)
    block.add_ops([view, ap.YieldOp([view.result])])
    plain = ap.FusionOp([value], Region(block))
    owner = user.parent_op() if isinstance(user, ap.YieldOp) else None
    plain.location = location_of(owner or user)
    copy = PatternRewriter(user).insert(derived(plain))
    plain.drop_all_references()
    return copy.results[0]
