"""Conversions between float32 and the 16 bits of a float16 or a bfloat16. They round to the nearest
even, and none needs a function from a compiler's run-time library."""

from dataclasses import replace
from functools import cache

from xdsl.dialects.builtin import StringAttr, VectorType, bf16, f16
from xdsl.ir import Attribute

from ap_dialects import kernel
from ap_dialects.tensors import FLOAT16, FLOAT32, INT32, DType
from ap_passes.kernel.values import Value

# The bits of a float32.
_MAGNITUDE = 0x7FFFFFFF
_INFINITY = 0x7F800000
_ONE_HALF = 0x3F000000
_EXPONENT_UNIT = 1 << 23

# The bits of a float16.
_SIGN16 = 0x8000
_MAGNITUDE16 = 0x7FFF
_INFINITY16 = 0x7C00
_NAN16 = 0x7E00
_SMALLEST_NORMAL16 = 0x400

_BFLOAT_NAN = 0x7FC0
_EXTRA_DIGITS = 23 - 10
"""The bits of fraction that a float32 has and a float16 lacks."""
_REBIAS = (127 - 15) * _EXPONENT_UNIT
"""The difference between the biases of their exponents."""

_KINDS: dict[str, dict[str, Attribute]] = {
    kind: {"kind": StringAttr(kind)} for kind in ("bitcast", "fptrunc")
}


@cache
def _native_type(dtype: DType, width: int) -> Attribute:
    element = f16 if dtype == FLOAT16 else bf16
    return element if width == 1 else VectorType(element, [width])


def _as_native(value: Value, kind: str, dtype: DType) -> Value:
    """Converts to LLVM's own half type, which only a conversion may use."""
    type = _native_type(dtype, value.width)
    ssa = value.emitter.pure(kernel.ConvertOp, [value.ssa], type, _KINDS[kind])
    return replace(value, ssa=ssa, number=None)


def widen(half: Value) -> Value:
    if half.dtype != FLOAT16:
        return (half.convert("zext", INT32) << 16).convert("bitcast", FLOAT32)
    if half.emitter.target.converts_float16:
        return _as_native(half, "bitcast", FLOAT16).convert("fpext", FLOAT32)
    bits = half.convert("zext", INT32)
    size = bits & _MAGNITUDE16
    subnormal = (size.cast(FLOAT32) * 2.0**-24).convert("bitcast", INT32)
    is_finite = size.compare("lt", _INFINITY16)
    shifted = size << _EXTRA_DIGITS
    large = is_finite.where(shifted + _REBIAS, shifted | _INFINITY)
    magnitude = size.compare("lt", _SMALLEST_NORMAL16).where(subnormal, large)
    sign = (bits & _SIGN16) << 16
    return (magnitude | sign).convert("bitcast", FLOAT32)


def narrow(x: Value, dtype: DType) -> Value:
    target = x.emitter.target
    has_instruction = target.converts_float16 if dtype == FLOAT16 else target.narrows_to_bfloat16
    if has_instruction:
        return _as_native(x, "fptrunc", dtype).convert("bitcast", dtype)
    bits = x.convert("bitcast", INT32)
    if dtype != FLOAT16:
        is_number = x.compare("eq", x)
        return is_number.where(_shortened(bits, 16), _BFLOAT_NAN).convert("trunc", dtype)
    size = bits & _MAGNITUDE
    # Beside 0.5, a float32's last place is 2**-24, as a subnormal float16's is.
    subnormal = (size.convert("bitcast", FLOAT32) + 0.5).convert("bitcast", INT32) - _ONE_HALF
    normal = _shortened(size - _REBIAS, _EXTRA_DIGITS).minimum(_INFINITY16)
    finite = size.compare("lt", _REBIAS + _EXPONENT_UNIT).where(subnormal, normal)
    magnitude = size.compare("le", _INFINITY).where(finite, _NAN16)
    sign = (bits >> 16) & _SIGN16
    return (magnitude | sign).convert("trunc", dtype)


def _shortened(bits: Value, dropped: int) -> Value:
    """Without the last bits, rounded to the nearest even."""
    almost_half = (1 << (dropped - 1)) - 1
    raised = bits + almost_half
    is_odd = (bits >> dropped) & 1
    return (raised + is_odd) >> dropped
