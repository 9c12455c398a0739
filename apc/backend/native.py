"""Optimises a module of the `llvm` dialect and emits it, with llvmlite."""

from typing import Any, cast

from xdsl.backend.llvm.convert import convert_module
from xdsl.dialects.builtin import ModuleOp

from ap_dialects.program import MAIN
from ap_passes.lower.to_llvm import ENTRY
from apc.backend.instructions import define_instructions
from apc.backend.linker import link
from apc.backend.machine import add_function_attributes, optimise, target_machine, triple
from apc.backend.objects import ObjectCode
from apc.backend.support import support_objects
from apc.backend.targets import Target
from apc.runtime.image import Image
from apc.runtime.native import EXPORTS


def _machine(processor: Target) -> Any:
    return target_machine(processor.architecture, processor.cpu)


def _optimised(module: ModuleOp, processor: Target, machine: Any) -> Any:
    layout = str(machine.target_data)
    exported = cast(
        Any,
        convert_module(
            module, fallback_target_triple=triple(processor.architecture), data_layout=layout
        ),
    )
    for function in exported.functions:
        if function.blocks:
            function.linkage = "" if function.name == ENTRY else "internal"  # lost in export
            function.attributes.add("noinline")
            add_function_attributes(function, processor.architecture)
    # The entry point is long and runs once, so it is not worth the optimiser's time.
    exported.get_global(MAIN).attributes.add("optnone")
    define_instructions(exported)
    return optimise(exported, machine, level=1)


def emit_image(module: ModuleOp, processor: Target) -> Image:
    machine = _machine(processor)
    code = ObjectCode.read(machine.emit_object(_optimised(module, processor, machine)))
    return link([code, *support_objects(processor.architecture)], EXPORTS)


def emit_llvm_ir(module: ModuleOp, processor: Target) -> str:
    return str(_optimised(module, processor, _machine(processor)))


def emit_assembly(module: ModuleOp, processor: Target) -> str:
    machine = _machine(processor)
    return machine.emit_assembly(_optimised(module, processor, machine))
