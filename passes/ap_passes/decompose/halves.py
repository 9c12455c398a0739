"""float16 and bfloat16 are storage types, which no decomposition has to know about.

A rule is given float32 in their place, and its results are narrowed. The next op takes a result
as it was before that, so only what the model itself asks for is ever rounded, and nothing
overflows between the steps of a formula.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from ap_dialects import ap
from ap_dialects.tensors import (
    FLOAT32,
    HALVES,
    DType,
    dtype_of,
    is_half,
    kind_of,
    named_dtype,
    tensor_type,
)
from ap_passes.tracing.tensor import Tensor, Tracer

Rule: TypeAlias = Callable[..., Tensor | Sequence[Tensor] | None]
Operands: TypeAlias = Sequence[Tensor | list[Tensor] | None]

_TYPE_ATTRIBUTES = ("dtype", "out_dtype")
TARGETS_WITH_HALF_MATMULS = ("gpu",)


@dataclass
class _HalfMatmuls(Tracer):
    """Gives matmuls and convolutions half operands, for tensor cores."""

    half: DType = FLOAT32

    def emit(self, op: ap.Primitive) -> Tensor:
        if not isinstance(op, ap.MatmulOp | ap.ConvOp) or op.dtype != FLOAT32:
            return super().emit(op)
        operands = [Tensor(self, operand).cast(self.half).value for operand in op.operands]
        narrow = op.create(
            operands=operands,
            result_types=[tensor_type(op.shape, self.half)],
            properties=op.properties,
        )
        op.drop_all_references()
        return super().emit(narrow).cast(FLOAT32)


def apply_rule(
    rule: Rule, tracer: Tracer, operands: Operands, settings: Mapping[str, Any], half_matmuls: bool
) -> Tensor | Sequence[Tensor] | None:
    """A float result has the type that an attribute names, or else the first float operand's."""
    dtypes = [x.dtype for group in operands for x in listed(group)]
    named = {key: settings[key] for key in _TYPE_ATTRIBUTES if settings.get(key)}
    asked = {key: name for key, name in named.items() if name in HALVES}
    if not asked and not any(map(is_half, dtypes)):
        return rule(*(operands or [tracer]), **settings)

    if named:
        stored = named_dtype(*asked.values()) if asked else FLOAT32
    else:
        stored = next(dtype for dtype in dtypes if kind_of(dtype) == "f")
    if is_half(stored) and half_matmuls:
        tracer = _HalfMatmuls(**vars(tracer), half=stored)
    wide = [
        [_widened(x, tracer) for x in group]
        if isinstance(group, list)
        else group and _widened(group, tracer)
        for group in operands
    ]
    results = rule(*(wide or [tracer]), **{**settings, **dict.fromkeys(asked, FLOAT32.name)})
    if results is None or not is_half(stored):
        return results

    def narrowed(x: Tensor) -> Tensor:
        return (x.cast(stored).cast(FLOAT32) if asked else x).cast(stored)

    return [narrowed(x) if x.dtype == FLOAT32 else x for x in listed(results)]


def listed(group: Tensor | Sequence[Tensor] | None) -> Sequence[Tensor]:
    return [group] if isinstance(group, Tensor) else group or []


def _widened(x: Tensor, tracer: Tracer) -> Tensor:
    value = x.value
    if not is_half(x.dtype):
        return Tensor(tracer, value)
    op = value.owner
    if isinstance(op, ap.CastOp) and dtype_of(op.operands[0]) == FLOAT32:
        value = op.operands[0]
    return Tensor(tracer, value).cast(FLOAT32)
