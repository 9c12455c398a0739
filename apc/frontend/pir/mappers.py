"""PIR ops are `pd_op` ops already, so one mapper serves nearly all."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from xdsl.ir import SSAValue

from ap_dialects import pd_op
from ap_dialects.errors import Unsupported
from ap_dialects.pd_op.base import Argument, PaddleOp
from apc.frontend.context import MappingContext
from apc.frontend.mappers import maps
from apc.frontend.slots import bind_further, given, pass_on, read_slot
from apc.frontend.source import SourceOp

pir = partial(maps, format="pir", output="0", inplace=True)

# Attributes and operands that `pd_op` leaves out, since inference does not depend on them.
_DROPPED = {
    pd_op.ArgsortOp: "stable",
    pd_op.BatchNormOp: "momentum",
    pd_op.CrossEntropyWithSoftmaxOp: "numeric_stable_mode",
    pd_op.DeformableConvOp: "im2col_step",
    pd_op.DequantizeLinearOp: "3 4 qmin round_type",
    pd_op.DropoutOp: "seed fix_seed",
    pd_op.EmbeddingOp: "sparse",
    pd_op.FakeQuantizeDequantizeMovingAverageAbsMaxOp: "2 3 moving_rate",
    pd_op.FakeQuantizeMovingAverageAbsMaxOp: "2 3 moving_rate",
    pd_op.FakeQuantizeRangeAbsMaxOp: "2 window_size",
    pd_op.FlashAttnOp: "dropout return_softmax rng_name",
    pd_op.LpPool2dOp: "exclusive pooling_type",
    pd_op.MemcpyOp: "dst_place_type",
    pd_op.MemoryEfficientAttentionOp: "8 9 max_seqlen_q max_seqlen_k dropout_p",
    pd_op.PNormOp: "epsilon",
    pd_op.QuantizeLinearOp: "3 4 qmin",
    pd_op.RepeatInterleaveOp: "output_size",
    pd_op.RepeatInterleaveWithTensorIndexOp: "output_size",
    pd_op.SliceOp: "infer_flags",
    pd_op.SkipLayernormOp: "begin_norm_axis",
    pd_op.StdOp: "unbiased",
    pd_op.TopkOp: "sorted",
    pd_op.UniqueConsecutiveOp: "return_inverse return_counts",
    pd_op.UniqueOp: "return_index return_inverse return_counts",
    pd_op.UnpoolOp: "ksize strides padding",
    pd_op.Unpool3dOp: "ksize strides paddings",
    pd_op.VarOp: "unbiased",
}
_FIXED: dict[type[PaddleOp], dict[str, Any]] = {
    pd_op.FusedConv2dAddActOp: {"split_channels": []},
    pd_op.UniqueOp: {"is_sorted": True},
}
_INTERPOLATIONS = (
    pd_op.NearestInterpOp,
    pd_op.LinearInterpOp,
    pd_op.BilinearInterpOp,
    pd_op.TrilinearInterpOp,
    pd_op.BicubicInterpOp,
)
_NOT_PADDLES = (pd_op.PackedJoinOp, pd_op.PackedPopOp, pd_op.PackedReadOp, pd_op.PackedWriteOp)
"""Tensor arrays are imported as these, and no file holds them."""
_RANDOM_OR_LEARNING = (
    pd_op.BatchNormOp,
    pd_op.DropoutOp,
    pd_op.FakeQuantizeDequantizeMovingAverageAbsMaxOp,
    pd_op.FakeQuantizeMovingAverageAbsMaxOp,
    pd_op.FakeQuantizeRangeAbsMaxOp,
    pd_op.QuantizeLinearOp,
    pd_op.RreluOp,
)


def map_positionally(
    kind: type[PaddleOp], context: MappingContext, op: SourceOp
) -> SSAValue | Sequence[SSAValue]:
    if kind in _RANDOM_OR_LEARNING or any(map(op.attributes.get, ("dropout", "dropout_p"))):
        _refuse_training(op)
    op.expect(**_FIXED.get(kind, {}))
    if kind in _INTERPOLATIONS:
        op.expect(interp_method=op.type.removesuffix("_interp"))
    op.ignore(*_DROPPED.get(kind, "").split())
    arguments: list[Argument] = []
    for slot, operand in enumerate(kind.SIGNATURE.operands):
        if operand in op.attributes:  # as earlier versions have some operands
            arguments.append(given(operand, str(slot))(context, op))
        else:
            arguments.append(read_slot(context, op, str(slot), operand))
    names = [name for name in kind.SIGNATURE.defaults if name in op.attributes]
    attributes: dict[str, Any] = {name: op.take(name) for name in names}
    results = context.emit_all(kind, arguments, attributes)
    if kind.SIGNATURE.returns_list:
        return results
    return bind_further(context, op, [str(slot) for slot in range(1, len(results))], results)


def _refuse_training(op: SourceOp) -> None:
    learns = op.take("trainable_statistics", False) or not op.take("is_test", True)
    uses_saved_statistics = op.take("use_global_stats", False)
    if learns and not uses_saved_statistics:
        raise in_training_mode(op)


def in_training_mode(op: SourceOp) -> Unsupported:
    return Unsupported(f"{op.label} is in training mode; call eval() before saving the model")


def map_in_place(
    kind: type[PaddleOp], context: MappingContext, op: SourceOp
) -> SSAValue | Sequence[SSAValue]:
    """The reader has given the result the variable of the operand that it overwrites."""
    if not kind.SIGNATURE.operands:
        op.ignore("0")
    return map_positionally(kind, context, op)


for name, kind in pd_op.OPS.items():
    if kind in _NOT_PADDLES:
        continue
    pir(name)(partial(map_positionally, kind))
    pir(f"{name}_")(partial(map_in_place, kind))
pir("sync_batch_norm_")(partial(map_in_place, pd_op.BatchNormOp))
for name, kind in {
    "gemm_epilogue": pd_op.FcOp,
    "memcpy_d2h": pd_op.MemcpyOp,
    "memcpy_h2d": pd_op.MemcpyOp,
    "trans_layout": pd_op.TransposeOp,
}.items():
    pir(name)(partial(map_positionally, kind))
pir("print", "moving_average_abs_max_scale")(partial(pass_on, "0", "0"))
