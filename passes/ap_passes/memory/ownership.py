"""Which values hand their memory on. A loop's initial values, what a block yields and the head
of an append are moved rather than copied, so nothing else may need them afterwards."""

from collections.abc import Collection, Sequence

from xdsl.ir import Block, BlockArgument, Operation, Region, SSAValue
from xdsl.pattern_rewriter import PatternRewriter

from ap_dialects import ap
from ap_dialects.expr.indexing import identity, offset_of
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
            for inner in op.blocks if isinstance(op, ap.ControlOp) else ():
                assert isinstance(op, ap.ControlOp)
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
    scatter = next(iter(fusion.anchors), None) if isinstance(fusion, ap.FusionOp) else None
    if not isinstance(scatter, ap.ScatterOp) or not isinstance(
        load := scatter.base.owner, ap.LoadOp
    ):
        return None
    shape, source = load.shape, load.source
    is_whole = shape == shape_of(source) and load.expression == offset_of(
        identity(shape), shape, shape
    )
    if (
        is_whole
        and isinstance(source, BlockArgument)
        and source.has_one_use()
        and load.result.has_one_use()
    ):
        return fusion.operands[source.index]
    return None


def _copy(value: SSAValue, user: Operation) -> SSAValue:
    block, shape = Block(arg_types=[value.type]), shape_of(value)
    block.add_op(view := ap.ViewOp(block.args[0], identity(shape), shape))
    block.add_op(ap.YieldOp([view.result]))
    plain = ap.FusionOp([value], Region(block))
    plain.location = location_of(user.parent_op() or user if isinstance(user, ap.YieldOp) else user)
    copy = PatternRewriter(user).insert(derived(plain))
    plain.drop_all_references()
    return copy.results[0]
