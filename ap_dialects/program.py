"""A model as a module: one function `main`, whose attributes name its inputs and outputs."""

from collections.abc import Iterable, Sequence
from typing import cast

from xdsl.dialects.builtin import (
    I64,
    ArrayAttr,
    DenseArrayBase,
    FunctionType,
    FusedLoc,
    LocationAttr,
    ModuleOp,
    NameLoc,
    NoneAttr,
    StringAttr,
    i64,
)
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Attribute, Block, Operation, Region
from xdsl.utils.hints import isa

from ap_dialects.errors import InvalidProgram
from ap_dialects.text import text_attr, text_of

MAIN = "main"


def make_main(body: Block, inputs: Sequence[str], outputs: Sequence[str]) -> FuncOp:
    main = FuncOp(MAIN, ((), ()), Region(body))
    main.attributes["ap.inputs"] = ArrayAttr(map(text_attr, inputs))
    main.attributes["ap.outputs"] = ArrayAttr(map(text_attr, outputs))
    update_type(main)
    return main


def main_of(module: ModuleOp) -> FuncOp:
    for op in module.ops:
        if isinstance(op, FuncOp) and op.sym_name.data == MAIN:
            return op
    raise InvalidProgram(f"the module has no function @{MAIN}")


def return_of(main: FuncOp) -> ReturnOp:
    return cast(ReturnOp, main.body.block.last_op)


def update_type(main: FuncOp) -> None:
    types = main.body.block.arg_types, return_of(main).operand_types
    main.function_type = FunctionType.from_lists(*types)


def input_names(main: FuncOp) -> list[str]:
    return _names(main, "input", len(main.args))


def output_names(main: FuncOp) -> list[str]:
    return _names(main, "output", len(return_of(main).operands))


def _names(main: FuncOp, role: str, count: int) -> list[str]:
    if (names := main.attributes.get(f"ap.{role}s")) is None:
        return [f"{role}{number}" for number in range(count)]
    if not isa(names, ArrayAttr[StringAttr]) or len(names) != count:
        raise InvalidProgram(f"ap.{role}s must list {count} names")
    return list(map(text_of, names))


def set_squeezed_axes(main: FuncOp, axes: Sequence[Sequence[int]]) -> None:
    if any(axes):
        main.attributes["ap.squeezed"] = ArrayAttr(DenseArrayBase.from_list(i64, a) for a in axes)


def squeezed_axes(main: FuncOp) -> list[tuple[int, ...]]:
    """For each output, the axes that the caller drops if they are 1."""
    count = len(return_of(main).operands)
    if (axes := main.attributes.get("ap.squeezed")) is None:
        return [()] * count
    if not isa(axes, ArrayAttr[DenseArrayBase[I64]]) or len(axes) != count:
        raise InvalidProgram(f"ap.squeezed must list the axes of {count} outputs")
    return [listed.get_values() for listed in axes]


def named_location(name: str) -> LocationAttr:
    return NameLoc(text_attr(name), NoneAttr())


def fused_location(ops: Iterable[Operation]) -> LocationAttr:
    names = dict.fromkeys(name for op in ops for name in origins(op.location))
    return FusedLoc(ArrayAttr(map(named_location, names)), NoneAttr())


def origins(location: Attribute) -> list[str]:
    """The names of the Paddle ops behind a location."""
    if isinstance(location, FusedLoc):
        parts = cast(ArrayAttr[Attribute], location.locations)
        return [name for part in parts for name in origins(part)]
    return [text_of(location.desc)] if isinstance(location, NameLoc) else []


def origin(op: Operation) -> str:
    """What to call an op in a message."""
    hint = op.results[0].name_hint if op.results else None
    return ", ".join(origins(op.location)) or op.name + (f" (%{hint})" if hint else "")


def location_of(op: Operation) -> LocationAttr:
    """For what is made from an op: its location, or in hand-written IR its name."""
    return op.location if origins(op.location) else named_location(origin(op))
