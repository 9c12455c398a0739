"""Prints functions of the `llvm` dialect as LLVM IR.

xDSL's exporter builds llvmlite's objects first, which takes longer than optimising them does. It
also lacks the instructions that the lowering writes as calls of `ap.<instruction>.<types>`.
"""

import struct
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from itertools import count
from typing import Any, cast

from xdsl.dialects import llvm
from xdsl.dialects.builtin import (
    AnyFloat,
    DenseIntOrFPElementsAttr,
    FloatAttr,
    IntegerAttr,
    IntegerType,
    VectorType,
)
from xdsl.ir import Attribute, Block, Operation, SSAValue
from xdsl.utils.hints import isa

from ap_dialects.errors import Unsupported
from ap_passes.lower.instructions import missing_instruction

_FLOATS = {"f16": "half", "bf16": "bfloat", "f32": "float", "f64": "double"}
_NVVM_FUNCTIONS = {"ex2": "llvm.nvvm.ex2.approx.ftz.f32", "rcp": "llvm.nvvm.rcp.approx.ftz.f"}
_SHARED = "@shared = external addrspace(3) global [0 x i8], align 128"
_NO_SIGNED_WRAP = 1


def print_module(
    functions: Iterable[llvm.FuncOp],
    head: Callable[[llvm.FuncOp], tuple[str, str]],
    names: Mapping[str, str] = {},
) -> str:
    """Whatever they use and do not define is declared. `head` gives what comes before a function's
    type and after its parameters, and `names` renames some functions."""
    declarations: dict[str, str] = {}
    lines: list[str] = []
    defined: set[str] = set()
    for function in functions:
        printer = _FunctionPrinter(declarations, names)
        lines += printer.function(function, *head(function))
        defined.add(printer.symbol(function.sym_name.data))
    lines += [text for name, text in declarations.items() if name not in defined]
    return "\n".join(lines)


@cache
def _type(type: Attribute) -> str:
    match type:
        case IntegerType():
            return f"i{type.bitwidth}"
        case VectorType():
            return f"<{type.get_shape()[0]} x {_type(type.element_type)}>"
        case llvm.LLVMPointerType():
            space = getattr(type.addr_space, "data", 0)
            return f"ptr addrspace({space})" if space else "ptr"
        case llvm.LLVMStructType():
            return f"{{{', '.join(map(_type, type.types))}}}"
        case llvm.LLVMVoidType():
            return "void"
        case _ if isinstance(type, AnyFloat) and str(type) in _FLOATS:
            return _FLOATS[str(type)]
        case _:
            raise Unsupported(f"the type {type} cannot be written as LLVM IR")


def _number(number: float, type: str) -> str:
    if type == "i1":
        return "true" if number else "false"
    if type in _FLOATS.values():  # any float is written as the bits of the equal double
        return f"0x{struct.pack('>d', number).hex()}"
    return str(number)


def _literal(op: llvm.ConstantOp) -> str:
    value = cast(Any, op.value)
    if isinstance(value, IntegerAttr | FloatAttr):
        return _number(cast(Any, value).value.data, _type(op.result.type))
    if not isinstance(value, DenseIntOrFPElementsAttr):
        raise Unsupported(f"the constant {value} cannot be written as LLVM IR")
    dense = cast(DenseIntOrFPElementsAttr[Any], value)
    element = _type(dense.get_element_type())
    return f"<{', '.join(f'{element} {_number(n, element)}' for n in dense.get_values())}>"


class _FunctionPrinter:
    def __init__(self, declarations: dict[str, str], renamed: Mapping[str, str]) -> None:
        self._declarations = declarations
        self._renamed = renamed
        numbers = count()
        self._fresh = lambda: f"%v{next(numbers)}"
        self._names: dict[SSAValue | Block, str] = defaultdict(self._fresh)
        self._types: dict[SSAValue, str] = {}
        self._incoming: dict[SSAValue, list[str]] = defaultdict(list)
        self._lines: list[str] = []

    def function(self, function: llvm.FuncOp, before: str, after: str) -> list[str]:
        blocks = list(function.body.blocks)
        entry = blocks[0]
        for block in blocks:
            for op in block.ops:
                self._name_constant(op)
        bodies = {block: self._block(block) for block in blocks}
        tables = function.arg_attrs.data if function.arg_attrs else [None] * len(entry.args)
        parameters = ", ".join(map(self._parameter, entry.args, tables))
        result = _type(function.function_type.output)
        name = self.symbol(function.sym_name.data)
        lines = [f"define {before} {result} {name}({parameters}) {after} {{"]
        for block in blocks:
            lines.append(f"{self._names[block].removeprefix('%')}:")
            if block is not entry:
                lines += map(self._phi, block.args)
            lines += bodies[block]
        return [*lines, "}"]

    def symbol(self, name: str) -> str:
        plain = self._renamed.get(name, name).encode()
        escaped = (chr(b) if 32 <= b < 127 and b not in b'"\\' else f"\\{b:02x}" for b in plain)
        return f'@"{"".join(escaped)}"'

    def _name_constant(self, op: Operation) -> None:
        """LLVM writes a constant where it is used."""
        kind = type(op)
        if kind is llvm.ConstantOp:
            self._names[op.results[0]] = _literal(cast(llvm.ConstantOp, op))
        elif kind is llvm.UndefOp:
            self._names[op.results[0]] = "undef"
        elif kind is llvm.AddressOfOp:
            name = self.symbol(cast(llvm.AddressOfOp, op).global_name.string_value())
            self._declarations.setdefault(name, f"declare hidden void {name}()")
            self._names[op.results[0]] = name

    def _parameter(self, argument: SSAValue, table: Any) -> str:
        is_distinct = table is not None and "llvm.noalias" in table.data
        return f"{self._type(argument)}{' noalias' if is_distinct else ''} {self._names[argument]}"

    def _phi(self, argument: SSAValue) -> str:
        sources = ", ".join(self._incoming[argument])
        return f"{self._names[argument]} = phi {self._type(argument)} {sources}"

    def _block(self, block: Block) -> list[str]:
        self._lines = []
        for op in block.ops:
            write = _WRITERS.get(type(op))
            if write is None:
                raise Unsupported(f"{op.name} cannot be written as LLVM IR")
            text = write(self, op)
            if text is not None:
                self._lines.append(f"{self._names[op.results[0]]} = {text}" if op.results else text)
        return self._lines

    def _type(self, value: SSAValue) -> str:
        if value not in self._types:
            self._types[value] = _type(value.type)
        return self._types[value]

    def _typed(self, value: SSAValue) -> str:
        return f"{self._type(value)} {self._names[value]}"

    def _list(self, values: Iterable[SSAValue]) -> str:
        return ", ".join(map(self._typed, values))

    def _temporary(self, text: str) -> str:
        name = self._fresh()
        self._lines.append(f"{name} = {text}")
        return name

    def _pair(self, op: Operation) -> str:
        left, right = op.operands
        return f"{self._typed(left)}, {self._names[right]}"

    # Each of these gives an op's instruction.

    def constant(self, op: Operation) -> None:
        return None

    def binary(self, op: Operation) -> str:
        flags = op.properties.get("overflowFlags")
        wraps = not isinstance(flags, IntegerAttr) or not flags.value.data & _NO_SIGNED_WRAP
        return f"{_opcode(op.name)}{'' if wraps else ' nsw'} {self._pair(op)}"

    def plain(self, op: Operation) -> str:
        return f"{_opcode(op.name)} {self._list(op.operands)}"

    def conversion(self, op: Operation) -> str:
        return f"{self.plain(op)} to {self._type(op.results[0])}"

    def compare(self, op: llvm.ICmpOp) -> str:
        predicate = llvm.ICmpPredicateFlag.from_int(op.predicate.value.data)
        return f"icmp {predicate.value} {self._pair(op)}"

    def shuffle(self, op: llvm.ShuffleVectorOp) -> str:
        picks = op.mask.get_values()
        mask = ", ".join(f"i32 {pick}" for pick in picks)
        return f"{self.plain(op)}, <{len(picks)} x i32> <{mask}>"

    def member(self, op: llvm.ExtractValueOp) -> str:
        return ", ".join([self.plain(op), *map(str, op.position.get_values())])

    def alloca(self, op: llvm.AllocaOp) -> str:
        return f"alloca {_type(op.elem_type)}, {self._typed(op.size)}{_align(op)}"

    def element(self, op: llvm.GEPOp) -> str:
        given = iter(op.ssa_indices)
        indices = (
            self._typed(next(given)) if index == llvm.GEP_USE_SSA_VAL else f"i32 {index}"
            for index in op.rawConstantIndices.get_values()
        )
        return f"getelementptr {_type(op.elem_type)}, {self._typed(op.ptr)}, {', '.join(indices)}"

    def load(self, op: llvm.LoadOp) -> str:
        return f"load {self._type(op.results[0])}, {self._typed(op.ptr)}{_align(op)}"

    def store(self, op: llvm.StoreOp) -> str:
        return f"{self.plain(op)}{_align(op)}"

    def finish(self, op: llvm.ReturnOp) -> str:
        return f"ret {self._list(op.operands) or 'void'}"

    def jump(self, op: llvm.BrOp) -> str:
        return f"br {self._edge(op, op.successor, op.arguments)}"

    def branch(self, op: llvm.CondBrOp) -> str:
        taken = self._edge(op, op.then_block, op.then_arguments)
        not_taken = self._edge(op, op.else_block, op.else_arguments)
        return f"br {self._typed(op.cond)}, {taken}, {not_taken}"

    def _edge(self, op: Operation, target: Block, values: Sequence[SSAValue]) -> str:
        source = self._names[cast(Block, op.parent)]
        for argument, value in zip(target.args, values, strict=True):
            self._incoming[argument].append(f"[{self._names[value]}, {source}]")
        return f"label {self._names[target]}"

    def intrinsic(self, op: llvm.CallIntrinsicOp) -> str:
        return self._call_op(op.intrin.data, op)

    def call(self, op: llvm.CallOp) -> str:
        if op.callee is None:
            raise Unsupported("an indirect llvm.call cannot be written as LLVM IR")
        name = op.callee.string_value()
        instruction = missing_instruction(name)
        return self._call_op(name, op) if instruction is None else self._missing(instruction, op)

    def _call_op(self, name: str, op: Operation) -> str:
        result = self._type(op.results[0]) if op.results else "void"
        arguments = [(self._type(value), self._names[value]) for value in op.operands]
        return self._call(name, result, arguments)

    def _call(self, name: str, result: str, arguments: Sequence[tuple[str, str]]) -> str:
        callee = self.symbol(name)
        if callee not in self._declarations:
            types = ", ".join(type for type, _ in arguments)
            self._declarations[callee] = f"declare {result} {callee}({types})"
        return f"call {result} {callee}({', '.join(map(' '.join, arguments))})"

    def _missing(self, instruction: str, op: Operation) -> str:
        result = self._type(op.results[0])
        operands = self._list(op.operands)
        kind, _, predicate = instruction.partition("_")
        match instruction:
            case _ if kind == "fcmp":
                return f"fcmp {predicate} {self._pair(op)}"
            case "select" | "extractelement":
                return f"{instruction} {operands}"
            case "addrspacecast":
                return f"addrspacecast {operands} to {result}"
            case "fptosi":  # frozen, so that a float out of range gives some integer and not poison
                return f"freeze {result} {self._temporary(f'fptosi {operands} to {result}')}"
            case "to_bfloat16":
                narrow = result.replace("i16", "bfloat")
                rounded = self._temporary(f"fptrunc {operands} to {narrow}")
                return f"bitcast {narrow} {rounded} to {result}"
            case "shared":  # a GPU block's dynamic shared memory
                self._declarations["@shared"] = _SHARED
                return "addrspacecast ptr addrspace(3) @shared to ptr"
            case _:
                return self._lane_by_lane(_NVVM_FUNCTIONS.get(instruction, instruction), op)

    def _lane_by_lane(self, function: str, op: Operation) -> str:
        """A function of the C library, or a scalar intrinsic."""
        [value] = op.operands
        vector = value.type
        if not isa(vector, VectorType[Attribute]):
            return self._call_op(function, op)
        scalar = _type(vector.element_type)
        whole = self._type(value)
        text = f"freeze {self._typed(value)}"
        for lane in range(vector.get_shape()[0]):
            so_far = self._temporary(text)
            argument = self._temporary(f"extractelement {self._typed(value)}, i32 {lane}")
            result = self._temporary(self._call(function, scalar, [(scalar, argument)]))
            text = f"insertelement {whole} {so_far}, {scalar} {result}, i32 {lane}"
        return text


@cache
def _opcode(name: str) -> str:
    return name.removeprefix("llvm.")


def _align(op: Operation) -> str:
    alignment = op.properties.get("alignment")
    return f", align {alignment.value.data}" if isinstance(alignment, IntegerAttr) else ""


_BINARY = (
    *(llvm.AddOp, llvm.SubOp, llvm.MulOp, llvm.UDivOp, llvm.SDivOp, llvm.URemOp, llvm.SRemOp),
    *(llvm.AndOp, llvm.OrOp, llvm.XOrOp, llvm.ShlOp, llvm.AShrOp, llvm.LShrOp),
    *(llvm.FAddOp, llvm.FSubOp, llvm.FMulOp, llvm.FDivOp, llvm.FRemOp),
)
_CONVERSIONS = (
    *(llvm.SExtOp, llvm.ZExtOp, llvm.TruncOp, llvm.BitcastOp),
    *(llvm.FPExtOp, llvm.FPTruncOp, llvm.SIToFPOp),
)
_WRITERS: dict[type[Operation], Callable[[_FunctionPrinter, Any], str | None]] = {
    **dict.fromkeys(_BINARY, _FunctionPrinter.binary),
    **dict.fromkeys(_CONVERSIONS, _FunctionPrinter.conversion),
    **dict.fromkeys((llvm.ConstantOp, llvm.UndefOp, llvm.AddressOfOp), _FunctionPrinter.constant),
    **dict.fromkeys((llvm.SelectOp, llvm.InsertElementOp), _FunctionPrinter.plain),
    llvm.ICmpOp: _FunctionPrinter.compare,
    llvm.ShuffleVectorOp: _FunctionPrinter.shuffle,
    llvm.ExtractValueOp: _FunctionPrinter.member,
    llvm.AllocaOp: _FunctionPrinter.alloca,
    llvm.GEPOp: _FunctionPrinter.element,
    llvm.LoadOp: _FunctionPrinter.load,
    llvm.StoreOp: _FunctionPrinter.store,
    llvm.ReturnOp: _FunctionPrinter.finish,
    llvm.BrOp: _FunctionPrinter.jump,
    llvm.CondBrOp: _FunctionPrinter.branch,
    llvm.CallOp: _FunctionPrinter.call,
    llvm.CallIntrinsicOp: _FunctionPrinter.intrinsic,
}
