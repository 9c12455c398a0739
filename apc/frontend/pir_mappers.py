"""PIR ops are `pd_op` ops already, so one mapper serves nearly all."""

from functools import partial

from xdsl.ir import SSAValue

from ap_dialects import pd_op
from ap_dialects.errors import Unsupported
from ap_dialects.pd_op.base import Argument, PaddleOp
from apc.frontend.context import MappingContext
from apc.frontend.mappers import maps
from apc.frontend.source import SourceOp

# Attributes that `pd_op` leaves out, since inference does not depend on them.
_DROPPED = {
    pd_op.BatchNormOp: ("momentum",),
    pd_op.DropoutOp: ("seed", "fix_seed"),
    pd_op.EmbeddingOp: ("sparse",),
    pd_op.SliceOp: ("infer_flags",),
    pd_op.NearestInterpOp: ("out_d", "interp_method"),
    pd_op.BilinearInterpOp: ("out_d", "interp_method"),
}


def map_positionally(kind: type[PaddleOp], context: MappingContext, op: SourceOp) -> list[SSAValue]:
    if kind in (pd_op.BatchNormOp, pd_op.DropoutOp):
        _refuse_training(op)
    op.ignore(*_DROPPED.get(kind, ()))
    arguments: list[Argument] = []
    for slot, operand in enumerate(kind.SIGNATURE.operands):
        read = {"*": context.inputs, "?": context.optional}.get(operand[-1], context.input)
        arguments.append(read(op, str(slot)))
    attributes = {name: op.take(name) for name in kind.SIGNATURE.defaults if name in op.attributes}
    return context.emit_all(kind, arguments, attributes)


def _refuse_training(op: SourceOp) -> None:
    learns = op.take("trainable_statistics", False) or not op.take("is_test", True)
    if not op.take("use_global_stats", False) and learns:
        raise Unsupported(f"{op.label} is in training mode; call eval() before saving the model")


for name, kind in pd_op.OPS.items():
    # Results are SSA values even for the in-place ops, whose names end in `_`.
    maps(name, f"{name}_", format="pir", output="0")(partial(map_positionally, kind))


@maps("assign_value_", format="pir", output="0")
def assign_value(context: MappingContext, op: SourceOp) -> list[SSAValue]:
    op.ignore("0")  # the tensor that it overwrites
    return map_positionally(pd_op.AssignValueOp, context, op)
