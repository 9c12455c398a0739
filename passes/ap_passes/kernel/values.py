"""Scalars and vectors in a kernel, with Python's operators. A scalar that meets a vector is
broadcast, so work that all lanes share is done once.

A float16 or bfloat16 value is 16 bits, which can be moved or cast. Arithmetic is done in float32.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, TypeAlias, cast

import numpy as np
from xdsl.dialects import arith, math, vector
from xdsl.dialects.builtin import (
    DenseArrayBase,
    DenseIntOrFPElementsAttr,
    FloatAttr,
    IntegerAttr,
    StringAttr,
    VectorType,
    i8,
    i16,
    i64,
)
from xdsl.ir import Attribute, Operation, SSAValue

from ap_dialects import ap, kernel
from ap_dialects.tensors import BOOL, FLOAT32, DType, element_type, is_half
from ap_passes.kernel.emitter import Emitter

Operand: TypeAlias = "Value | float"


class ValueEmitter(Emitter, ABC):
    """Has the conversions of half types, which are themselves written on values."""

    @abstractmethod
    def widen(self, half: Value) -> Value: ...

    @abstractmethod
    def narrow(self, single: Value, dtype: DType) -> Value: ...


@cache
def value_type(dtype: DType, width: int = 1) -> Attribute:
    # arith has no unsigned types, and a half is only its bits.
    element = i8 if dtype.kind == "u" else element_type(dtype)
    if is_half(dtype):
        element = i16
    return element if width == 1 else VectorType(element, [width])


@cache
def _named(name: str, text: str) -> dict[str, Attribute]:
    return {name: StringAttr(text)}


@cache
def _listed(name: str, values: tuple[int, ...]) -> dict[str, Attribute]:
    return {name: DenseArrayBase.from_list(i64, values)}


@cache
def _literal(data: bytes, dtype: DType) -> dict[str, Attribute]:
    is_float = dtype.kind == "f" and not is_half(dtype)
    numbers = np.frombuffer(data, dtype if is_float else f"i{dtype.itemsize}").tolist()
    type = cast(Any, value_type(dtype, len(numbers)))
    if len(numbers) > 1:
        return {"value": DenseIntOrFPElementsAttr.from_list(type, numbers)}
    return {"value": (FloatAttr if is_float else IntegerAttr)(numbers[0], type)}


def constant(emitter: ValueEmitter, numbers: float | Sequence[float], dtype: DType) -> Value:
    array = np.asarray(numbers).astype(dtype)
    literal = _literal(array.tobytes(), dtype)
    ssa = emitter.pure(arith.ConstantOp, (), value_type(dtype, array.size), literal)
    number = array.item() if array.size == 1 else None
    return Value(emitter, ssa, dtype, array.size, number)


def _arithmetic(
    on_floats: type[Operation], on_integers: type[Operation], swap: bool = False
) -> Callable[[Value, Operand], Value]:
    def method(self: Value, other: Operand) -> Value:
        kind = on_floats if self.dtype.kind == "f" else on_integers
        return self.like(other).apply(kind, self) if swap else self.apply(kind, other)

    return method


@dataclass(frozen=True, eq=False)
class Value:
    emitter: ValueEmitter
    ssa: SSAValue
    dtype: DType
    width: int = 1
    number: float | None = None
    """The value of a scalar constant."""
    _half: Value | None = field(default=None, init=False)
    """What a float32 was widened from."""

    __add__ = __radd__ = _arithmetic(arith.AddfOp, arith.AddiOp)
    __mul__ = __rmul__ = _arithmetic(arith.MulfOp, arith.MuliOp)
    __sub__ = _arithmetic(arith.SubfOp, arith.SubiOp)
    __rsub__ = _arithmetic(arith.SubfOp, arith.SubiOp, swap=True)
    __truediv__ = _arithmetic(arith.DivfOp, arith.FloorDivSIOp)
    __and__ = _arithmetic(arith.AndIOp, arith.AndIOp)
    __or__ = _arithmetic(arith.OrIOp, arith.OrIOp)
    __xor__ = _arithmetic(arith.XOrIOp, arith.XOrIOp)
    __lshift__ = _arithmetic(arith.ShLIOp, arith.ShLIOp)
    __rshift__ = _arithmetic(arith.ShRSIOp, arith.ShRSIOp)

    def like(self, other: Operand) -> Value:
        return other if isinstance(other, Value) else constant(self.emitter, other, self.dtype)

    def apply(
        self,
        kind: type[Operation],
        *others: Operand,
        dtype: DType | None = None,
        properties: dict[str, Attribute] | None = None,
    ) -> Value:
        """A lane-wise op on this value and others."""
        operands = [self, *map(self.like, others)]
        width = max(operand.width for operand in operands)
        return self._make(kind, [o.spread(width) for o in operands], dtype, width, properties)

    def _make(
        self,
        kind: type[Operation],
        operands: Sequence[Value],
        dtype: DType | None,
        width: int,
        properties: dict[str, Attribute] | None = None,
    ) -> Value:
        dtype = self.dtype if dtype is None else dtype
        ssa = self.emitter.pure(
            kind, [o.ssa for o in operands], value_type(dtype, width), properties
        )
        return Value(self.emitter, ssa, dtype, width)

    def spread(self, width: int) -> Value:
        """A splat of a scalar. A vector of that width stays as it is."""
        return self if width == self.width else self._make(vector.BroadcastOp, [self], None, width)

    def fma(self, factor: Operand, addend: Operand) -> Value:
        """self * factor + addend, rounded once where the processor can."""
        if self.dtype.kind != "f":
            return self * factor + addend
        return self.apply(math.FmaOp, factor, addend)

    def compare(self, relation: str, other: Operand) -> Value:
        """By eq, ne, lt, le, gt or ge. Only ne holds for NaN."""
        if self.dtype.kind == "f":
            predicate = "une" if relation == "ne" else f"o{relation}"
        elif relation in ("eq", "ne"):
            predicate = relation
        else:
            predicate = f"s{relation}" if self.dtype.kind == "i" else f"u{relation}"
        return self.apply(
            kernel.CompareOp, other, dtype=BOOL, properties=_named("predicate", predicate)
        )

    def where(self, chosen: Value, otherwise: Operand) -> Value:
        return self.apply(kernel.BlendOp, chosen, chosen.like(otherwise), dtype=chosen.dtype)

    def maximum(self, other: Operand) -> Value:
        return self._extremum("lt", self.like(other))

    def minimum(self, other: Operand) -> Value:
        return self._extremum("gt", self.like(other))

    def _extremum(self, loses: str, other: Value) -> Value:
        """NaN if either is. Against a constant, that takes one instruction."""
        if self.emitter.target.has_extrema and self.dtype == FLOAT32:
            return self.apply(arith.MaximumfOp if loses == "lt" else arith.MinimumfOp, other)
        if self.number is not None and other.number is None:
            return other._extremum(loses, self)
        result = self.compare(loses, other).where(other, self)
        if self.dtype.kind != "f" or (other.number is not None and not np.isnan(other.number)):
            return result
        bits = np.dtype(f"int{8 * self.dtype.itemsize}")  # all ones is a NaN
        is_nan = other.compare("ne", other).convert("sext", bits)
        return (result.convert("bitcast", bits) | is_nan).convert("bitcast", self.dtype)

    def convert(self, kind: str, dtype: DType) -> Value:
        return self.apply(kernel.ConvertOp, dtype=dtype, properties=_named("kind", kind))

    def cast(self, dtype: DType) -> Value:
        """As C converts."""
        source = self.dtype
        if dtype == source:
            return self
        if is_half(source):
            return self.widened().cast(dtype)
        if is_half(dtype):
            if self._half is not None and self._half.dtype == dtype:
                return self._half
            return self.emitter.narrow(self.cast(FLOAT32), dtype)
        if dtype == BOOL:
            return self.compare("ne", 0)
        if source.kind == "f" and dtype.kind == "f":
            return self.convert("fpext" if dtype.itemsize > source.itemsize else "fptrunc", dtype)
        if "f" in (source.kind, dtype.kind):
            integer = source if dtype.kind == "f" else dtype
            wide = integer if integer.itemsize >= 4 else np.dtype("int32")
            if dtype.kind == "f":
                return self.cast(wide).convert("sitofp", dtype)
            return self.convert("fptosi", wide).cast(dtype)
        if source != BOOL and dtype.itemsize == source.itemsize:
            return Value(self.emitter, self.ssa, dtype, self.width)
        if source != BOOL and dtype.itemsize < source.itemsize:
            return self.convert("trunc", dtype)
        return self.convert("sext" if source.kind == "i" else "zext", dtype)

    def widened(self) -> Value:
        """float32 in the place of a half type. Casting it back costs nothing."""
        if not is_half(self.dtype):
            return self
        if self.number is None:
            wide = self.emitter.widen(self)
        else:
            wide = constant(self.emitter, self.number, FLOAT32)
        object.__setattr__(wide, "_half", self)
        return wide

    def lanes(self, picks: Sequence[int], other: Value | None = None) -> Value:
        """The picked lanes. Those of `other`, which is as wide, are numbered after this value's,
        and -1 is any."""
        picks = tuple(picks)
        if self.width == 1 or picks == tuple(range(self.width)):
            return self
        if len(picks) == 1:
            return self._make(vector.ExtractOp, [self], None, 1, _listed("static_position", picks))
        operands = [self, other or self]
        return self._make(vector.ShuffleOp, operands, None, len(picks), _listed("mask", picks))

    def with_lane(self, lane: int, scalar: Value) -> Value:
        position = _listed("static_position", (lane,))
        return self._make(vector.InsertOp, [scalar, self], None, self.width, position)

    def merged(self, other: Value, lanes: Sequence[int], width: int) -> Value:
        """This value, with the given lanes taken from `other`."""
        if other.width == 1 and len(lanes) == 1:
            return self.spread(width).with_lane(lanes[0], other)
        picks = [width + lane if lane in lanes else lane for lane in range(width)]
        return self.spread(width).lanes(picks, other.spread(width))

    def combine(self, combiner: ap.Combiner, other: Value) -> Value:
        methods = {
            "add": Value.__add__,
            "mul": Value.__mul__,
            "max": Value.maximum,
            "min": Value.minimum,
        }
        return methods[combiner](self, other)

    def reduce(self, combiner: ap.Combiner) -> Value:
        return self.combine_lanes(lambda low, high: low.combine(combiner, high))

    def combine_lanes(self, combine: Callable[[Value, Value], Value]) -> Value:
        """All the lanes, a power of two, as a tree."""
        if self.width == 1:
            return self
        half = self.width // 2
        low, high = self.lanes(range(half)), self.lanes(range(half, self.width))
        return combine(low, high).combine_lanes(combine)
