"""Defines the functions that stand for instructions which xDSL's `llvm` dialect cannot express."""

from importlib import import_module
from typing import Any

ir: Any = import_module("llvmlite.ir")  # it has no type information

_RELATIONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_NVVM_FUNCTIONS = {"ex2": "llvm.nvvm.ex2.approx.ftz.f32", "rcp": "llvm.nvvm.rcp.approx.ftz.f"}


class _BFloat(ir.Type):
    def _to_string(self) -> str:
        return "bfloat"


def define_instructions(module: Any) -> None:
    """Each is named `ap.<instruction>.<types>`."""
    for function in [f for f in module.functions if f.name.startswith("ap.")]:
        builder = ir.IRBuilder(function.append_basic_block())
        builder.ret(
            _instruction(
                builder, function.name.split(".")[1], function.args, function.return_value.type
            )
        )
        function.linkage = "internal"
        function.attributes.add("alwaysinline")


def _instruction(builder: Any, name: str, args: Any, type: Any) -> Any:
    if name.startswith("fcmp_"):
        compare = builder.fcmp_ordered if name[-3] == "o" else builder.fcmp_unordered
        return compare(_RELATIONS[name[-2:]], *args)
    match name:
        case "select":
            return builder.select(*args)
        case "extractelement":
            return builder.extract_element(*args)
        case "fptosi":  # frozen, so that a float out of range gives some integer and not poison
            return _freeze(builder, builder.fptosi(args[0], type))
        case "to_bfloat16":
            narrow = _BFloat() if type == ir.IntType(16) else ir.VectorType(_BFloat(), type.count)
            return builder.bitcast(builder.fptrunc(args[0], narrow), type)
        case "addrspacecast":
            return builder.addrspacecast(args[0], type)
        case "shared":  # a GPU block's dynamic shared memory
            array = ir.GlobalVariable(builder.module, ir.ArrayType(ir.IntType(8), 0), name, 3)
            array.align = 128
            return builder.addrspacecast(array, type)
        case _:
            return _lane_by_lane(builder, _NVVM_FUNCTIONS.get(name, name), args[0])


def _freeze(builder: Any, value: Any) -> Any:
    frozen = ir.Instruction(builder.block, value.type, "freeze", [value])
    builder._insert(frozen)
    return frozen


def _lane_by_lane(builder: Any, name: str, value: Any) -> Any:
    """A function of the C library, or a scalar intrinsic."""
    scalar, module = getattr(value.type, "element", value.type), builder.module
    function = module.globals.get(name) or ir.Function(
        module, ir.FunctionType(scalar, [scalar]), name
    )
    if scalar is value.type:
        return builder.call(function, [value])
    for lane in map(ir.IntType(32), range(value.type.count)):
        value = builder.insert_element(
            value, builder.call(function, [builder.extract_element(value, lane)]), lane
        )
    return value
