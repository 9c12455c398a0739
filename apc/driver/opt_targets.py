"""Targets for `xdsl-opt -t`, which print what the back end makes of `ap-cpu` and `ap-gpu`."""

from dataclasses import dataclass
from typing import IO

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.utils.target import Target

from ap_dialects import host, target
from ap_dialects.errors import InvalidProgram
from ap_passes.lower.gpu_to_llvm import GpuToLlvmPass
from ap_passes.lower.interface import is_lowered
from ap_passes.pipelines import GpuPipeline
from apc.backend.native import emit_assembly, emit_llvm_ir
from apc.backend.ptx import emit_ptx
from apc.backend.targets import resolve


@dataclass(frozen=True)
class _NativeTarget(Target):
    processor: str | None = None
    """The one to emit for, if not the one that the kernels were scheduled for."""

    def target_for(self, module: ModuleOp) -> target.Target:
        scheduled_for = host.target_of(module)
        if scheduled_for is None or scheduled_for.is_gpu or not is_lowered(module):
            raise InvalidProgram(f"{self.name} needs the llvm dialect: add -p ap-cpu")
        return resolve(self.processor) if self.processor else scheduled_for


@dataclass(frozen=True)
class LlvmIrTarget(_NativeTarget):
    """Print the optimised LLVM IR of the kernels and their launches."""

    name = "ap-llvm-ir"

    def emit(self, ctx: Context, module: ModuleOp, output: IO[str]) -> None:
        output.write(emit_llvm_ir(module, self.target_for(module)))


@dataclass(frozen=True)
class AssemblyTarget(_NativeTarget):
    """Print the assembly of the code that `apc` runs."""

    name = "ap-asm"

    def emit(self, ctx: Context, module: ModuleOp, output: IO[str]) -> None:
        output.write(emit_assembly(module, self.target_for(module)))


@dataclass(frozen=True)
class PtxTarget(Target):
    """Print the GPU kernels as one PTX module, for sm_80 and later."""

    name = "ptx"

    def emit(self, ctx: Context, module: ModuleOp, output: IO[str]) -> None:
        if GpuPipeline().remaining(module):
            raise InvalidProgram("ptx needs GPU kernels: add -p ap-gpu")
        GpuToLlvmPass().apply(ctx, module)
        output.write(emit_ptx(module))
