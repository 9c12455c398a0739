"""Optimises GPU kernels in the `llvm` dialect and prints them as PTX, with llvmlite."""

from functools import cache
from typing import Any, cast

from xdsl.backend.llvm.convert import convert_module
from xdsl.dialects.builtin import ModuleOp

from ap_passes.gpu.host import BLOCK_SIZE, RESIDENT_BLOCKS
from ap_passes.lower.gpu_to_llvm import KERNEL
from apc.backend.instructions import define_instructions, ir
from apc.backend.machine import initialise, llvm, optimise

TRIPLE = "nvptx64-nvidia-cuda"
_HEADER_END = ".address_size 64\n"


@cache
def _machine() -> Any:
    """PTX 7.0 came with sm_80, so any driver for such a device takes it."""
    initialise()
    llvm.set_option("apc", "-nvptx-short-ptr")  # addresses in shared memory take 32 bits
    return llvm.Target.from_triple(TRIPLE).create_target_machine("sm_80", "+ptx70", opt=2)


def emit_ptx(module: ModuleOp) -> str:
    """One PTX module, in which each kernel is an entry of the same name."""
    machine, word = _machine(), ir.IntType(32)
    layout = str(machine.target_data)
    exported = cast(Any, convert_module(module, fallback_target_triple=TRIPLE, data_layout=layout))
    for op in (cast(Any, op) for op in module.ops if KERNEL in op.attributes):
        function = exported.get_global(op.sym_name.data)
        function.calling_convention = "ptx_kernel"
        function.attributes.add("convergent")
        threads, resident = op.attributes[BLOCK_SIZE], op.attributes[RESIDENT_BLOCKS]
        for name, value in ("reqntidx", threads.get_values()[0]), ("minctasm", resident.value.data):
            exported.add_named_metadata("nvvm.annotations", [function, name, word(value)])
    define_instructions(exported)
    text = machine.emit_assembly(optimise(exported, machine, level=2))
    # The schedules unroll as far as registers allow. Where ptxas goes further, it spills.
    return text.replace(_HEADER_END, f'{_HEADER_END}.pragma "nounroll";\n', 1)
