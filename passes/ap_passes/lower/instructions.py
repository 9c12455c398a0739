"""Each op of a scheduled kernel as `llvm` ops. A memref is a bare pointer, and an index an i64.

xDSL's `llvm` dialect lacks a few instructions, or allows them only on scalars. Each of those is a
call to a declared function `ap.<instruction>.<types>`, which the back end replaces.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple, TypeAlias, cast

from xdsl.dialects import arith, llvm, math, memref, vector
from xdsl.dialects.builtin import (
    DenseArrayBase,
    DenseIntOrFPElementsAttr,
    FloatAttr,
    IndexType,
    IntegerAttr,
    MemRefType,
    VectorType,
    i1,
    i8,
    i32,
    i64,
)
from xdsl.ir import Attribute, Block, Operation, SSAValue
from xdsl.utils.type import get_element_type_or_self

from ap_dialects import index, kernel
from ap_dialects.weights import can_be_dense

POINTER = llvm.LLVMPointerType()


def lower_type(type: Attribute) -> Attribute:
    if isinstance(type, IndexType):
        return i64
    return POINTER if isinstance(type, MemRefType) else type


def missing_instruction(function: str) -> str | None:
    """The instruction that a function stands for, if any."""
    dialect, _, rest = function.partition(".")
    return rest.partition(".")[0] if dialect == "ap" else None


@cache
def _mangled(type: Attribute) -> str:
    if isinstance(type, VectorType):
        vector_type = cast(VectorType[Attribute], type)
        return f"v{vector_type.get_shape()[0]}{vector_type.element_type}"
    if isinstance(type, llvm.LLVMPointerType):
        return f"p{getattr(type.addr_space, 'data', None) or 0}"
    return str(type)


@cache
def _integer(value: int, bits: int = 64) -> Attribute:
    return IntegerAttr(value, bits)


@cache
def _indices(*values: int) -> Attribute:
    return DenseArrayBase.from_list(i32, values)


@cache
def _call_properties(name: str, count: int, is_intrinsic: bool) -> Mapping[str, Attribute]:
    """xDSL's constructors take several times as long as `create` does with these."""
    arguments = Block(arg_types=[i64] * count).args
    if is_intrinsic:
        return llvm.CallIntrinsicOp(name, arguments, []).properties
    return llvm.CallOp(name, *arguments).properties


_WRAPS = {"overflowFlags": _integer(0, 32)}
_NO_SIGNED_WRAP = {"overflowFlags": _integer(1, 32)}


class Edge(NamedTuple):
    target: Block
    passed: Sequence[SSAValue] = ()


class Writer:
    """Appends `llvm` ops to a block. Constants go to the function's entry block, once each."""

    def __init__(self, entry: Block, declared: dict[str, llvm.LLVMFunctionType]) -> None:
        self.entry = entry
        self.block = entry
        self._declared = declared
        self._constants: dict[tuple[Attribute | None, Attribute], SSAValue] = {}
        self._integers: dict[tuple[int, int], SSAValue] = {}

    def add(self, op: Operation) -> SSAValue:
        self.block.add_op(op)
        return op.results[0] if op.results else cast(SSAValue, None)

    def emit(
        self,
        kind: type[Operation],
        operands: Sequence[SSAValue],
        type: Attribute | None,
        properties: Mapping[str, Attribute] = {},
    ) -> SSAValue:
        types = [] if type is None else [type]
        return self.add(kind.create(operands=operands, result_types=types, properties=properties))

    def at_entry(self, op: Operation) -> SSAValue:
        if self.entry.first_op is None:
            self.entry.add_op(op)
        else:
            self.entry.insert_op_before(op, self.entry.first_op)
        return op.results[0]

    def constant(self, value: Attribute | None, type: Attribute) -> SSAValue:
        """None is an undefined value."""
        known = self._constants.get((value, type))
        if known is None:
            if value is None:
                op = llvm.UndefOp(type)
            else:
                op = llvm.ConstantOp.create(result_types=[type], properties={"value": value})
            known = self._constants[value, type] = self.at_entry(op)
        return known

    def integer(self, value: int, bits: int = 64) -> SSAValue:
        if (value, bits) not in self._integers:
            type = i64 if bits == 64 else i32
            self._integers[value, bits] = self.constant(_integer(value, bits), type)
        return self._integers[value, bits]

    def alloca(self, count: int, element: Attribute) -> SSAValue:
        size = self.integer(count)
        array = llvm.AllocaOp(size, element, 64)
        self.entry.insert_op_after(array, cast(Operation, size.owner))
        return array.res

    def increment(self, counter: SSAValue, step: SSAValue) -> SSAValue:
        """LLVM can count a loop's trips only if it knows that this does not wrap."""
        return self.emit(llvm.AddOp, [counter, step], counter.type, _NO_SIGNED_WRAP)

    def jump(self, target: Block, passed: Sequence[SSAValue] = ()) -> None:
        self.block.add_op(llvm.BrOp.create(operands=passed, successors=[target]))

    def branch(self, condition: SSAValue, taken: Edge, not_taken: Edge) -> None:
        counts = _indices(1, len(taken.passed), len(not_taken.passed))
        op = llvm.CondBrOp.create(
            operands=[condition, *taken.passed, *not_taken.passed],
            properties={"operandSegmentSizes": counts},
            successors=[taken.target, not_taken.target],
        )
        self.block.add_op(op)

    def call(
        self,
        name: str,
        arguments: Sequence[SSAValue],
        type: Attribute | None,
        *,
        is_intrinsic: bool = False,
    ) -> SSAValue:
        kind = llvm.CallIntrinsicOp if is_intrinsic else llvm.CallOp
        properties = _call_properties(name, len(arguments), is_intrinsic)
        return self.emit(kind, arguments, type, properties)

    def external(
        self, name: str, arguments: Sequence[SSAValue], type: Attribute | None
    ) -> SSAValue:
        if name not in self._declared:
            self._declared[name] = llvm.LLVMFunctionType([a.type for a in arguments], type)
        return self.call(name, arguments, type)

    def missing(self, instruction: str, arguments: Sequence[SSAValue], type: Attribute) -> SSAValue:
        return self.external(
            f"ap.{instruction}.{_mangled(type)}.{_mangled(arguments[0].type)}", arguments, type
        )

    def intrinsic(
        self,
        name: str,
        arguments: Sequence[SSAValue],
        type: Attribute | None,
        *overloads: Attribute,
    ) -> SSAValue:
        full = ".".join(["llvm", name, *map(_mangled, overloads or [arguments[0].type])])
        return self.call(full, arguments, type, is_intrinsic=True)

    def element(self, base: SSAValue, offset: SSAValue, element: Attribute) -> SSAValue:
        properties = {
            "rawConstantIndices": _indices(llvm.GEP_USE_SSA_VAL),
            "elem_type": element,
            "noWrapFlags": _integer(0, 32),
        }
        return self.emit(llvm.GEPOp, [base, offset], POINTER, properties)

    def word(self, array: SSAValue, number: int) -> SSAValue:
        return self.element(array, self.integer(number), i64)

    def untyped(self, address: SSAValue) -> SSAValue:
        """xDSL's exporter gives a computed address a pointee type, which stores and calls check."""
        if not isinstance(address.owner, llvm.GEPOp | llvm.AllocaOp):
            return address
        return self.emit(llvm.BitcastOp, [address], POINTER)

    def load(self, address: SSAValue, type: Attribute, alignment: int = 1) -> SSAValue:
        return self.emit(llvm.LoadOp, [address], type, {"alignment": _integer(alignment)})

    def store(self, value: SSAValue, address: SSAValue, alignment: int = 1) -> SSAValue:
        operands = value, self.untyped(address)
        return self.emit(llvm.StoreOp, operands, None, {"alignment": _integer(alignment)})

    def compare(self, predicate: str, a: SSAValue, b: SSAValue) -> SSAValue:
        lanes = getattr(a.type, "shape", None)
        type = i1 if lanes is None else VectorType(i1, lanes)
        code = _integer(llvm.ICmpPredicateFlag(predicate).to_int())
        return self.emit(llvm.ICmpOp, [a, b], type, {"predicate": code})


Lowering: TypeAlias = Callable[[Writer, Any, list[SSAValue], Attribute], SSAValue]
"""Takes the op, its lowered operands and its lowered result type."""


def _same(kind: type[Operation], properties: Mapping[str, Attribute] = {}) -> Lowering:
    return lambda w, op, operands, type: w.emit(kind, operands, type, properties)


def _intrinsic(name: str) -> Lowering:
    return lambda w, op, operands, type: w.intrinsic(name, operands, type)


def _constant(
    w: Writer, op: arith.ConstantOp | index.ConstantOp, _: list[SSAValue], type: Attribute
) -> SSAValue:
    if isinstance(op, index.ConstantOp):
        return w.integer(op.value.value.data)
    return w.constant(op.properties["value"], type)


def _floor_divide(w: Writer, op: Operation, operands: list[SSAValue], type: Attribute) -> SSAValue:
    """a / b, less one where there is a remainder and its sign is not b's."""
    a, b = operands
    zero = w.emit(llvm.XOrOp, [b, b], type)
    remainder = w.emit(llvm.SRemOp, operands, type)
    inexact = w.compare("ne", remainder, zero)
    opposed = w.compare("slt", w.emit(llvm.XOrOp, [remainder, b], type), zero)
    less = w.emit(llvm.SExtOp, [w.emit(llvm.AndOp, [inexact, opposed], inexact.type)], type)
    return w.emit(llvm.AddOp, [w.emit(llvm.SDivOp, [a, b], type), less], type, _WRAPS)


def _erf(w: Writer, op: Operation, operands: list[SSAValue], type: Attribute) -> SSAValue:
    return w.missing("erf", operands, type)


def _compare(
    w: Writer, op: kernel.CompareOp, operands: list[SSAValue], type: Attribute
) -> SSAValue:
    if op.on_floats:
        return w.missing(f"fcmp_{op.predicate.data}", operands, type)
    return w.compare(op.predicate.data, *operands)


def _blend(w: Writer, op: Operation, operands: list[SSAValue], type: Attribute) -> SSAValue:
    if operands[0].type == i1:
        return w.emit(llvm.SelectOp, operands, type)
    return w.missing("select", operands, type)


_CONVERSIONS: dict[str, type[Operation]] = {
    "sext": llvm.SExtOp,
    "zext": llvm.ZExtOp,
    "trunc": llvm.TruncOp,
    "fpext": llvm.FPExtOp,
    "fptrunc": llvm.FPTruncOp,
    "sitofp": llvm.SIToFPOp,
    "bitcast": llvm.BitcastOp,
}


def _convert(
    w: Writer, op: kernel.ConvertOp, operands: list[SSAValue], type: Attribute
) -> SSAValue:
    if op.kind.data in _CONVERSIONS:
        return w.emit(_CONVERSIONS[op.kind.data], operands, type)
    return w.missing(op.kind.data, operands, type)


def _insert(w: Writer, op: vector.InsertOp, operands: list[SSAValue], type: Attribute) -> SSAValue:
    lane = w.integer(op.static_position.get_values()[0])
    return w.emit(llvm.InsertElementOp, [operands[1], operands[0], lane], type)


def _extract(
    w: Writer, op: vector.ExtractOp, operands: list[SSAValue], type: Attribute
) -> SSAValue:
    lane = w.integer(op.static_position.get_values()[0])
    return w.missing("extractelement", [*operands, lane], type)


def _broadcast(
    w: Writer, op: vector.BroadcastOp, operands: list[SSAValue], type: Attribute
) -> SSAValue:
    width = op.vector.type.get_shape()[0]
    scalar = operands[0].owner
    value = scalar.value if isinstance(scalar, llvm.ConstantOp) else None
    if isinstance(value, FloatAttr | IntegerAttr) and can_be_dense(value.value.data):
        numbers = [cast(Any, value).value.data] * width
        return w.constant(DenseIntOrFPElementsAttr.from_list(cast(Any, type), numbers), type)
    first = w.emit(llvm.InsertElementOp, [w.constant(None, type), *operands, w.integer(0)], type)
    return w.emit(llvm.ShuffleVectorOp, [first, first], type, {"mask": _indices(*[0] * width)})


def _shuffle(
    w: Writer, op: vector.ShuffleOp, operands: list[SSAValue], type: Attribute
) -> SSAValue:
    # xDSL's exporter cannot write an undefined lane, so such a lane repeats a defined one.
    picks = op.mask.get_values()
    mask = _indices(*(pick if pick >= 0 else max(picks) for pick in picks))
    return w.emit(llvm.ShuffleVectorOp, operands, type, {"mask": mask})


def _address(w: Writer, base: SSAValue, offset: SSAValue, accessed: Attribute) -> SSAValue:
    return w.element(base, offset, get_element_type_or_self(accessed))


def _load(w: Writer, op: Operation, operands: list[SSAValue], type: Attribute) -> SSAValue:
    return w.load(_address(w, operands[0], operands[1], type), type)


def _store(w: Writer, op: Operation, operands: list[SSAValue], _: Attribute) -> SSAValue:
    value, base, offset = operands
    return w.store(value, _address(w, base, offset, value.type))


def _masked_load(w: Writer, op: Operation, operands: list[SSAValue], type: Attribute) -> SSAValue:
    base, offset, *rest = operands
    return w.intrinsic("masked.load", [_address(w, base, offset, type), *rest], type, type, POINTER)


def _masked_store(w: Writer, op: Operation, operands: list[SSAValue], _: Attribute) -> SSAValue:
    base, offset, mask, value = operands
    address = _address(w, base, offset, value.type)
    return w.intrinsic("masked.store", [value, address, mask], None, value.type, POINTER)


def _prefetch(w: Writer, op: kernel.PrefetchOp, operands: list[SSAValue], _: Attribute) -> SSAValue:
    element = cast(MemRefType[Attribute], op.buffer.type).element_type
    address = w.element(operands[0], operands[1], element)
    for_reading, into_second_level, of_data = (w.integer(code, 32) for code in (0, 2, 1))
    return w.intrinsic("prefetch", [address, for_reading, into_second_level, of_data], None)


def _alloca(w: Writer, op: memref.AllocaOp, operands: list[SSAValue], _: Attribute) -> SSAValue:
    return w.alloca(op.memref.type.get_shape()[0], op.memref.type.element_type)


LOWERINGS: dict[type[Operation], Lowering] = {
    index.ConstantOp: _constant,
    index.AddOp: _same(llvm.AddOp, _WRAPS),
    index.MulOp: _same(llvm.MulOp, _WRAPS),
    index.DivUOp: _same(llvm.UDivOp),
    index.RemUOp: _same(llvm.URemOp),
    index.FloorDivSOp: _floor_divide,
    index.MinSOp: _intrinsic("smin"),
    index.MaxSOp: _intrinsic("smax"),
    arith.ConstantOp: _constant,
    arith.IndexCastOp: lambda w, op, operands, type: operands[0],
    arith.AddiOp: _same(llvm.AddOp, _WRAPS),
    arith.SubiOp: _same(llvm.SubOp, _WRAPS),
    arith.MuliOp: _same(llvm.MulOp, _WRAPS),
    arith.FloorDivSIOp: _floor_divide,
    arith.AndIOp: _same(llvm.AndOp),
    arith.OrIOp: _same(llvm.OrOp),
    arith.XOrIOp: _same(llvm.XOrOp),
    arith.ShLIOp: _same(llvm.ShlOp, _WRAPS),
    arith.ShRSIOp: _same(llvm.AShrOp),
    arith.AddfOp: _same(llvm.FAddOp),
    arith.SubfOp: _same(llvm.FSubOp),
    arith.MulfOp: _same(llvm.FMulOp),
    arith.DivfOp: _same(llvm.FDivOp),
    arith.MaximumfOp: _intrinsic("maximum"),
    arith.MinimumfOp: _intrinsic("minimum"),
    math.FmaOp: _intrinsic("fmuladd"),
    math.PowFOp: _intrinsic("pow"),
    math.AbsFOp: _intrinsic("fabs"),
    math.FloorOp: _intrinsic("floor"),
    math.RoundEvenOp: _intrinsic("nearbyint"),
    math.SqrtOp: _intrinsic("sqrt"),
    math.ExpOp: _intrinsic("exp"),
    math.LogOp: _intrinsic("log"),
    math.Log2Op: _intrinsic("log2"),
    math.Log10Op: _intrinsic("log10"),
    math.TanhOp: _intrinsic("tanh"),
    math.SinOp: _intrinsic("sin"),
    math.CosOp: _intrinsic("cos"),
    math.ErfOp: _erf,
    kernel.CompareOp: _compare,
    kernel.RemfOp: _same(llvm.FRemOp),
    kernel.BlendOp: _blend,
    kernel.ConvertOp: _convert,
    vector.BroadcastOp: _broadcast,
    vector.ShuffleOp: _shuffle,
    vector.InsertOp: _insert,
    vector.ExtractOp: _extract,
    vector.LoadOp: _load,
    vector.StoreOp: _store,
    vector.MaskedLoadOp: _masked_load,
    vector.MaskedStoreOp: _masked_store,
    kernel.PrefetchOp: _prefetch,
    memref.LoadOp: _load,
    memref.StoreOp: _store,
    memref.AllocaOp: _alloca,
    memref.ViewOp: lambda w, op, operands, type: w.element(operands[0], operands[1], i8),
}
