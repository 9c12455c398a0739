"""A model as a module: one function `main`, whose attributes name its inputs and outputs."""

from collections.abc import Sequence
from typing import cast

from xdsl.dialects.builtin import (
    I64,
    ArrayAttr,
    DenseArrayBase,
    DictionaryAttr,
    FunctionType,
    ModuleOp,
    StringAttr,
    i64,
)
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Block, Region, SSAValue
from xdsl.utils.hints import isa

from ap_dialects.errors import InvalidProgram, blamed_on
from ap_dialects.support.text import text_attr, text_of
from ap_dialects.tensors import Array, dtype_of, shape_of
from ap_dialects.weights import Contents, read_contents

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


def _names(main: FuncOp, side: str, count: int) -> list[str]:
    if (names := main.attributes.get(f"ap.{side}s")) is None:
        return [f"{side}{number}" for number in range(count)]
    if not isa(names, ArrayAttr[StringAttr]) or len(names) != count:
        raise InvalidProgram(f"ap.{side}s must list {count} names")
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


def set_state(main: FuncOp, initial: Sequence[tuple[Sequence[int], Contents]]) -> None:
    """Each shape and value is that of a tensor that lasts from one run to the next. Those tensors
    are the last arguments, and the last results are their values for the next run."""
    if initial:
        main.attributes["ap.state"] = ArrayAttr(
            DictionaryAttr({"shape": DenseArrayBase.from_list(i64, shape), "value": value})
            for shape, value in initial
        )


def _state_entries(main: FuncOp) -> Sequence[DictionaryAttr]:
    entries = main.attributes.get("ap.state", ArrayAttr(()))
    most = min(len(main.args), len(return_of(main).operands))
    if not isa(entries, ArrayAttr[DictionaryAttr]) or len(entries) > most:
        raise InvalidProgram(f"ap.state must list at most {most} initial values")
    return entries.data


def state_results(main: FuncOp) -> list[SSAValue]:
    results = list(return_of(main).operands)
    return results[len(results) - len(_state_entries(main)) :]


def initial_state(main: FuncOp) -> dict[str, Array]:
    """By the names of the arguments."""
    entries = _state_entries(main)
    first = len(main.args) - len(entries)
    names = input_names(main)[first:]
    initial: dict[str, Array] = {}
    for name, entry, argument, result in zip(
        names, entries, main.args[first:], state_results(main), strict=True
    ):
        shape = entry.data.get("shape")
        has_value = isinstance(entry.data.get("value"), Contents)
        with blamed_on(f"the state '{name}'"):
            if not isa(shape, DenseArrayBase[I64]) or not has_value:
                raise InvalidProgram("ap.state must give it a shape and a value")
            if len({(dtype_of(v), len(shape_of(v))) for v in (argument, result)}) > 1:
                raise InvalidProgram(f"it goes in as {argument.type}, and out as {result.type}")
            initial[name] = read_contents(
                entry.data["value"], shape.get_values(), dtype_of(argument)
            )
    return initial
