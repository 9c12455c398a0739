"""Conversions between float32 and the 16 bits of a float16 or a bfloat16. They round to the nearest
even, and none needs a function from a compiler's run-time library."""

from dataclasses import replace
from functools import cache

from xdsl.dialects.builtin import StringAttr, VectorType, bf16, f16
from xdsl.ir import Attribute

from ap_dialects import kernel
from ap_dialects.tensors import FLOAT16, FLOAT32, INT32, DType
from ap_passes.kernel.values import Value

_REBIAS = (127 - 15) << 23
_INFINITY, _INFINITY16 = 0x7F800000, 0x7C00
_KINDS: dict[str, dict[str, Attribute]] = {
    kind: {"kind": StringAttr(kind)} for kind in ("bitcast", "fptrunc")
}


@cache
def _native_type(dtype: DType, width: int) -> Attribute:
    element = f16 if dtype == FLOAT16 else bf16
    return element if width == 1 else VectorType(element, [width])


def _as_native(value: Value, kind: str, dtype: DType) -> Value:
    """Of LLVM's own half type, which only a conversion may use."""
    type = _native_type(dtype, value.width)
    ssa = value.emitter.pure(kernel.ConvertOp, [value.ssa], type, _KINDS[kind])
    return replace(value, ssa=ssa, number=None)


def widen(half: Value) -> Value:
    if half.dtype != FLOAT16:
        return (half.convert("zext", INT32) << 16).convert("bitcast", FLOAT32)
    if half.emitter.target.converts_float16:
        return _as_native(half, "bitcast", FLOAT16).convert("fpext", FLOAT32)
    bits = half.convert("zext", INT32)
    size = bits & 0x7FFF
    subnormal = (size.cast(FLOAT32) * 2.0**-24).convert("bitcast", INT32)
    large = size.compare("lt", _INFINITY16).where((size << 13) + _REBIAS, size << 13 | _INFINITY)
    magnitude = size.compare("lt", 0x400).where(subnormal, large)
    return (magnitude | (bits & 0x8000) << 16).convert("bitcast", FLOAT32)


def narrow(x: Value, dtype: DType) -> Value:
    target = x.emitter.target
    has_instruction = target.converts_float16 if dtype == FLOAT16 else target.narrows_to_bfloat16
    if has_instruction:
        return _as_native(x, "fptrunc", dtype).convert("bitcast", dtype)
    bits = x.convert("bitcast", INT32)
    if dtype != FLOAT16:
        return x.compare("eq", x).where(_shortened(bits, 16), 0x7FC0).convert("trunc", dtype)
    size = bits & 0x7FFFFFFF
    # Beside 0.5, a float32's last place is 2**-24, as a subnormal float16's is.
    subnormal = (size.convert("bitcast", FLOAT32) + 0.5).convert("bitcast", INT32) - 0x3F000000
    normal = _shortened(size - _REBIAS, 13).minimum(_INFINITY16)
    finite = size.compare("lt", _REBIAS + (1 << 23)).where(subnormal, normal)
    magnitude = size.compare("le", _INFINITY).where(finite, 0x7E00)
    return (magnitude | bits >> 16 & 0x8000).convert("trunc", dtype)


def _shortened(bits: Value, dropped: int) -> Value:
    """Without the last bits, rounded to the nearest even."""
    return bits + ((1 << dropped - 1) - 1) + (bits >> dropped & 1) >> dropped
