"""The registry of mappers, each of which turns one type of Paddle op into `pd_op` ops."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias, TypeVar, get_args

from ap_dialects.errors import InvalidProgram, Unsupported, unknown_name
from ap_passes.extensions import Registry
from apc.frontend.context import MappingContext
from apc.frontend.source import MAX_OPS, Format, SourceOp
from apc.frontend.variables import Variable

MapFunction: TypeAlias = Callable[[MappingContext, SourceOp], Variable | Sequence[Variable]]
MapFunctionT = TypeVar("MapFunctionT", bound=MapFunction)

# Attributes that never change a result: bookkeeping, training, and hints for Paddle's own kernels.
# The scales only count beside a reduced `mkldnn_data_type`, which is refused.
_IRRELEVANT = frozenset(
    """op_role op_role_var op_namescope op_callstack op_device struct_name name stop_gradient
    persistable place place_type force_cpu is_test use_cudnn use_mkldnn use_onednn use_quantizer
    use_addto exhaustive_search workspace_size_MB with_quant_attr out_threshold skip_quant
    support_int8 force_fp32_output x_data_format y_data_format Scale_in Scale_out Scale_x Scale_y
    Scale_in_eltwise Scale_weights scale_x scale_y scale_out fuse_alpha fuse_beta
    fuse_brelu_threshold activation_bits weight_bits quantization_type""".split()
)
_RECORDED_RANGE = re.compile(r"[A-Z][A-Za-z]*\d+_threshold")  # quantisation's note on a slot
_KEPT_IN_INFERENCE = frozenset(
    "MeanOut VarianceOut OutScale OutScales OutAccum OutState DropoutState".split()
)
"""Outputs that are running statistics, which only training updates."""


@dataclass(frozen=True)
class Mapper:
    function: MapFunction
    output: str
    inplace: bool

    def apply(self, context: MappingContext, op: SourceOp) -> None:
        context.begin(op.label)
        unbound = {
            (slot, name): context.scope.peek(name)
            for slot, names in op.outputs.items()
            if slot != self.output and slot not in _KEPT_IN_INFERENCE
            for name in names
            if name in context.program.weights
        }
        made = self.function(context, op)
        results = [made] if isinstance(made, Variable) else made
        names = op.outputs.get(self.output, [])
        if len(names) != len(results):
            raise InvalidProgram(f"{op.label} has {len(names)} outputs for {len(results)} results")
        for name, result in zip(names, results, strict=True):
            context.bind(name, result, inplace=self.inplace)
        for (slot, name), before in unbound.items():
            if context.scope.peek(name) is before and name in context.readers:
                raise Unsupported(
                    f"{op.label}: the output {slot}, which is the weight '{name}', is not supported"
                )
        _refuse_leftovers(op)


def _refuse_leftovers(op: SourceOp) -> None:
    op.ignore(*(name for name in list(op.attributes) if name in _IRRELEVANT))
    op.ignore(*filter(_RECORDED_RANGE.fullmatch, list(op.attributes)))
    for name in ("mkldnn_data_type", "onednn_data_type"):
        if op.attributes.get(name) in ("", "float32"):
            op.ignore(name)
    for name, value in op.attributes.items():
        if value or not name.startswith(("fuse_", "fused_")):  # these are off when empty or false
            raise Unsupported(f"{op.label}: the attribute {name} = {value!r} is not supported")
    if op.inputs:
        raise Unsupported(f"{op.label}: the input {', '.join(op.inputs)} is not supported")


MAPPERS = Registry[tuple[Format, str], Mapper]()


def map_ops(context: MappingContext, ops: Sequence[SourceOp]) -> None:
    context.ops_mapped += len(ops)
    if context.ops_mapped > MAX_OPS:
        raise Unsupported(
            f"finding the shapes in its loops takes over {MAX_OPS} ops, which is the limit"
        )
    for op in ops:
        MAPPERS[context.program.format, op.type].apply(context, op.unread())


def maps(
    *types: str, format: Format = "legacy", output: str = "Out", inplace: bool = False
) -> Callable[[MapFunctionT], MapFunctionT]:
    """Register a mapper. What it returns is bound to the variables in the slot `output`, which
    with `inplace` may have had a value before."""
    if format not in get_args(Format):
        raise unknown_name("format", format, get_args(Format))

    def register(function: MapFunctionT) -> MapFunctionT:
        for name in types:
            MAPPERS.add((format, name), Mapper(function, output, inplace))
        return function

    return register
