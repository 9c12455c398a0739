"""Optimises a module of the `llvm` dialect and emits it, with llvmlite."""

from typing import Any, cast

from xdsl.backend.llvm.convert import convert_module
from xdsl.dialects.builtin import ModuleOp

from ap_dialects.program import MAIN
from ap_passes.lower.to_llvm import ENTRY
from apc.backend.cells import define_cells
from apc.backend.instructions import define_instructions
from apc.backend.pool import define_pool
from apc.runtime.processor import Processor, llvm


def _machine(processor: Processor) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    target = llvm.Target.from_triple(processor.triple)
    return target.create_target_machine(cpu=processor.cpu, opt=2, reloc="pic", codemodel="small")


def _optimised(module: ModuleOp, processor: Processor, machine: Any) -> Any:
    layout = str(machine.target_data)
    exported = cast(
        Any, convert_module(module, fallback_target_triple=processor.triple, data_layout=layout)
    )
    for function in exported.functions:
        if function.blocks:
            function.linkage = "" if function.name == ENTRY else "internal"  # lost in export
            function.attributes.add("noinline")
            function.attributes.add("nounwind")
    # The entry point is long and runs once, so it is not worth the optimiser's time.
    exported.get_global(MAIN).attributes.add("optnone")
    define_instructions(exported)
    define_pool(exported)
    define_cells(exported)
    return optimise(exported, machine, level=1)


def optimise(exported: Any, machine: Any, level: int) -> Any:
    """Loops stay as the schedules wrote them."""
    parsed = llvm.parse_assembly(str(exported))
    options = llvm.create_pipeline_tuning_options(speed_level=level)
    options.loop_unrolling = options.loop_vectorization = options.loop_interleaving = False
    builder = llvm.create_pass_builder(machine, options)
    builder.getModulePassManager().run(parsed, builder)
    return parsed


def emit_object(module: ModuleOp, processor: Processor) -> bytes:
    machine = _machine(processor)
    return machine.emit_object(_optimised(module, processor, machine))


def emit_llvm_ir(module: ModuleOp, processor: Processor) -> str:
    return str(_optimised(module, processor, _machine(processor)))


def emit_assembly(module: ModuleOp, processor: Processor) -> str:
    machine = _machine(processor)
    return machine.emit_assembly(_optimised(module, processor, machine))
