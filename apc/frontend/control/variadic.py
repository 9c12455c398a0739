"""Ops with lists of results. One mapper serves both formats, which name the slots differently."""

from functools import partial

from xdsl.ir import SSAValue

from ap_dialects import pd_op
from apc.frontend.context import MappingContext
from apc.frontend.legacy.rows import legacy
from apc.frontend.pir.mappers import in_training_mode, pir
from apc.frontend.slots import bind_slot, slot_name
from apc.frontend.source import SourceOp


@legacy("rnn")
@pir("rnn", "rnn_")
def rnn(context: MappingContext, op: SourceOp) -> SSAValue:
    slot = partial(slot_name, context)
    has_dropout = op.take("dropout_prob", 0.0)
    if has_dropout and context.program.format == "pir" and not op.take("is_test", False):
        raise in_training_mode(op)
    op.ignore("4", "input_size", "hidden_size", "seed")
    arguments = [
        context.input(op, slot("Input", 0)),
        context.inputs(op, slot("PreState", 1)),
        context.inputs(op, slot("WeightList", 2)),
        context.optional(op, slot("SequenceLength", 3)),
    ]
    attributes = op.take_all(pd_op.RnnOp.SIGNATURE.defaults)
    output, *states = context.emit_all(pd_op.RnnOp, arguments, attributes)
    bind_slot(context, op, slot("State", 2), states)
    return output


@legacy("distribute_fpn_proposals", output="MultiFpnRois")
@pir("distribute_fpn_proposals")
def distribute_fpn_proposals(context: MappingContext, op: SourceOp) -> list[SSAValue]:
    """The results are each level's boxes, each level's counts, and the order that restores them."""
    slot = partial(slot_name, context)
    kind = pd_op.DistributeFpnProposalsOp
    arguments = [context.input(op, slot("FpnRois", 0)), context.optional(op, slot("RoisNum", 1))]
    *by_level, order = context.emit_all(kind, arguments, op.take_all(kind.SIGNATURE.defaults))
    levels = len(by_level) // 2
    bind_slot(context, op, slot("MultiLevelRoIsNum", 1), by_level[levels:])
    bind_slot(context, op, slot("RestoreIndex", 2), [order])
    return by_level[:levels]
