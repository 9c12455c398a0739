"""Targets for `xdsl-opt -t`, which print what the back end makes of the output of `ap-cpu`."""

from dataclasses import dataclass
from typing import IO

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.utils.target import Target

from ap_dialects.errors import InvalidProgram
from ap_passes.pipelines import CpuPipeline
from apc.backend.native import emit_assembly, emit_llvm_ir
from apc.runtime.processor import Processor, resolve


@dataclass(frozen=True)
class _NativeTarget(Target):
    processor: str = CpuPipeline.processor
    """The one that the kernels were scheduled for."""

    def processor_for(self, module: ModuleOp) -> Processor:
        if CpuPipeline().remaining(module):
            raise InvalidProgram(f"{self.name} needs the llvm dialect: add -p ap-cpu")
        return resolve(self.processor)


@dataclass(frozen=True)
class LlvmIrTarget(_NativeTarget):
    """Print the optimised LLVM IR, thread pool included."""

    name = "ap-llvm-ir"

    def emit(self, ctx: Context, module: ModuleOp, output: IO[str]) -> None:
        output.write(emit_llvm_ir(module, self.processor_for(module)))


@dataclass(frozen=True)
class AssemblyTarget(_NativeTarget):
    """Print the assembly of the code that `apc` runs."""

    name = "ap-asm"

    def emit(self, ctx: Context, module: ModuleOp, output: IO[str]) -> None:
        output.write(emit_assembly(module, self.processor_for(module)))
