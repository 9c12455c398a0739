"""Compiles functions of the `llvm` dialect for a CPU."""

from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any, NamedTuple

from xdsl.dialects import llvm
from xdsl.dialects.builtin import ModuleOp

from ap_dialects.target import Target
from ap_passes.lower.plan import PLAN
from ap_passes.lower.run import RUN
from apc.backend import machine
from apc.backend.llvm_text import print_module
from apc.backend.objects import ObjectCode

_ROOT = "root"


class Unit(NamedTuple):
    """An external function and the internal ones that it calls, as LLVM IR. The text has none of
    their names, so equal code is equal text."""

    text: str
    target: Target
    is_optimised: bool

    def compile(self) -> ObjectCode:
        emitter = _machine(self.target, self.is_optimised)
        return ObjectCode.read(emitter.emit_object(self.parsed()))

    def parsed(self) -> Any:
        if not self.is_optimised:
            return machine.llvm.parse_assembly(self.text)
        return machine.optimise(self.text, _machine(self.target, True), level=1)


@cache
def _machine(target: Target, is_optimised: bool) -> Any:
    return machine.target_machine(target.architecture, target.cpu, level=2 if is_optimised else 0)


def defined_functions(module: ModuleOp) -> dict[str, llvm.FuncOp]:
    functions = (op for op in module.ops if isinstance(op, llvm.FuncOp) and op.body.blocks)
    return {function.sym_name.data: function for function in functions}


def is_external(function: llvm.FuncOp) -> bool:
    return function.linkage.linkage.data == "external"


def units_of(functions: dict[str, llvm.FuncOp], target: Target) -> dict[str, Unit]:
    """One for each external function."""
    return {
        name: unit_of(name, functions, target) for name, f in functions.items() if is_external(f)
    }


def unit_of(root: str, functions: dict[str, llvm.FuncOp], target: Target) -> Unit:
    members = [root]
    for name in members:
        for callee in _callees(functions[name]):
            if callee in functions and not is_external(functions[callee]) and callee not in members:
                members.append(callee)
    names = {name: f"part{number}" for number, name in enumerate(members)} | {root: _ROOT}
    # The host's code is long and runs once, so it is not worth the optimiser's time.
    is_optimised = root not in (PLAN, RUN)
    text = _text([functions[name] for name in members], target, names)
    return Unit(text, target, is_optimised)


def _callees(function: llvm.FuncOp) -> Iterable[str]:
    for block in function.body.blocks:
        for op in block.ops:
            if type(op) is llvm.CallOp and op.callee is not None:
                yield op.callee.string_value()
            elif type(op) is llvm.AddressOfOp:
                yield op.global_name.string_value()


def _text(functions: Sequence[llvm.FuncOp], target: Target, names: dict[str, str]) -> str:
    attributes = " ".join(["noinline", *machine.function_attributes(target.architecture)])

    def head(function: llvm.FuncOp) -> tuple[str, str]:
        return "hidden" if is_external(function) else "internal", attributes

    layout = _machine(target, True).target_data
    header = machine.module_header(machine.triple(target.architecture), layout)
    return header + print_module(functions, head, names)


def _whole(module: ModuleOp, target: Target) -> Any:
    """For reading: one module, with its names."""
    return Unit(_text(list(defined_functions(module).values()), target, {}), target, True).parsed()


def emit_llvm_ir(module: ModuleOp, target: Target) -> str:
    return str(_whole(module, target))


def emit_assembly(module: ModuleOp, target: Target) -> str:
    return _machine(target, True).emit_assembly(_whole(module, target))
