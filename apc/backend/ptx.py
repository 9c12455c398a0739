"""Optimises GPU kernels in the `llvm` dialect and prints them as PTX, with llvmlite."""

from functools import cache
from typing import Any, cast

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.llvm import FuncOp

from ap_dialects import nvvm
from ap_dialects.target import CUDA
from apc.backend.llvm_text import print_module
from apc.backend.machine import initialise, llvm, module_header, optimise

_TRIPLE = f"{CUDA.architecture}-nvidia-cuda"
_HEADER_END = ".address_size 64\n"


@cache
def _machine() -> Any:
    initialise()
    llvm.set_option("apc", "-nvptx-short-ptr")  # addresses in shared memory take 32 bits
    features = ",".join(f"+{feature}" for feature in CUDA.features)
    return llvm.Target.from_triple(_TRIPLE).create_target_machine(CUDA.cpu, features, opt=2)


def _head(kernel: FuncOp) -> tuple[str, str]:
    threads = cast(Any, kernel.attributes[nvvm.BLOCK_SIZE]).get_values()[0]
    resident = cast(Any, kernel.attributes[nvvm.RESIDENT_BLOCKS]).value.data
    limits = f'"{nvvm.BLOCK_SIZE}"="{threads}" "{nvvm.RESIDENT_BLOCKS}"="{resident}"'
    return "ptx_kernel", f"convergent {limits}"


def emit_ptx(module: ModuleOp) -> str:
    """One PTX module, in which each kernel is an entry of the same name."""
    machine = _machine()
    kernels = [op for op in module.ops if isinstance(op, FuncOp) and nvvm.KERNEL in op.attributes]
    text = module_header(_TRIPLE, machine.target_data) + print_module(kernels, _head)
    ptx = machine.emit_assembly(optimise(text, machine, level=2))
    # The schedules unroll as far as registers allow. Where ptxas goes further, it spills.
    return ptx.replace(_HEADER_END, f'{_HEADER_END}.pragma "nounroll";\n', 1)
