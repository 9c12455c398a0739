"""Ops whose lists of operands and results need more than a renaming."""

from xdsl.ir import SSAValue

from ap_dialects import pd_op
from ap_dialects.errors import Unsupported
from apc.frontend.context import MappingContext
from apc.frontend.legacy import legacy, row
from apc.frontend.pir.mappers import pir
from apc.frontend.source import SourceOp

row("where_index", pd_op.NonzeroOp, "Condition")
row("masked_select", pd_op.MaskedSelectOp, "X", "Mask", output="Y")
row("viterbi_decode", pd_op.ViterbiDecodeOp, "Input", "Transition", "Length", output="Scores Path")
row("nms", pd_op.NmsOp, "Boxes", output="KeepBoxesIdxs", threshold="iou_threshold")
row("multiclass_nms", pd_op.MulticlassNmsOp, "BBoxes", "Scores")
row(
    "multiclass_nms2 multiclass_nms3",
    pd_op.MulticlassNms3Op,
    "BBoxes",
    "Scores",
    "RoisNum",
    output="Out Index NmsRoisNum",
)
row("matrix_nms", pd_op.MatrixNmsOp, "BBoxes", "Scores", output="Out Index RoisNum")


@legacy("rnn")
@pir("rnn", "rnn_")
def rnn(context: MappingContext, op: SourceOp) -> SSAValue:
    is_pir = context.program.format == "pir"
    x, state, weights, lengths, final = (
        ("0", "1", "2", "3", "2")
        if is_pir
        else ("Input", "PreState", "WeightList", "SequenceLength", "State")
    )
    if op.take("dropout_prob", 0.0) and is_pir and not op.take("is_test", False):
        raise Unsupported(f"{op.label} is in training mode; call eval() before saving the model")
    op.ignore("4", "input_size", "hidden_size", "seed")
    arguments = [
        context.input(op, x),
        context.inputs(op, state),
        context.inputs(op, weights),
        context.optional(op, lengths),
    ]
    attributes = {
        name: op.take(name, default) for name, default in pd_op.RnnOp.SIGNATURE.defaults.items()
    }
    output, *states = context.emit_all(pd_op.RnnOp, arguments, attributes)
    for name, value in zip(op.outputs.get(final, []), states, strict=False):
        context.bind(name, value, inplace=True)
    return output


@legacy("distribute_fpn_proposals", output="MultiFpnRois")
@pir("distribute_fpn_proposals")
def distribute_fpn_proposals(context: MappingContext, op: SourceOp) -> list[SSAValue]:
    kind, is_pir = pd_op.DistributeFpnProposalsOp, context.program.format == "pir"
    rois, given, counts, restore = (
        ("0", "1", "1", "2")
        if is_pir
        else ("FpnRois", "RoisNum", "MultiLevelRoIsNum", "RestoreIndex")
    )
    arguments = [context.input(op, rois), context.optional(op, given)]
    attributes = {name: op.take(name, value) for name, value in kind.SIGNATURE.defaults.items()}
    *lists, places = context.emit_all(kind, arguments, attributes)
    for slot, values in (counts, lists[len(lists) // 2 :]), (restore, [places]):
        for name, value in zip(op.outputs.get(slot, []), values, strict=False):
            context.bind(name, value, inplace=True)
    return lists[: len(lists) // 2]
