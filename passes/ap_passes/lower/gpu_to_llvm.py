"""Lowers GPU kernels to the `llvm` dialect with NVVM intrinsics.

Pointers are generic, and LLVM infers their address spaces. The host program becomes `apc_plan`
and the interface's list of launches.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

from xdsl.context import Context
from xdsl.dialects import arith, gpu, llvm, math, memref, vector
from xdsl.dialects.builtin import (
    IntAttr,
    ModuleOp,
    UnitAttr,
    UnrealizedConversionCastOp,
    VectorType,
    bf16,
    i16,
    i32,
    i64,
)
from xdsl.dialects.utils import FastMathFlag
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.utils.type import get_element_type_or_self

from ap_dialects import host, kernel, nvvm
from ap_dialects.errors import InvalidProgram
from ap_dialects.support.locations import place
from ap_passes.lower.functions import Declarations, FunctionLowering, define_function
from ap_passes.lower.instructions import LOWERINGS, POINTER, Lowering, Writer, lower_type
from ap_passes.lower.interface import is_lowered, kernel_name
from ap_passes.lower.launch_list import list_launches
from ap_passes.lower.program import ProgramLowering, replace_contents


def _nvvm(w: Writer, name: str, operands: Sequence[SSAValue], type: Attribute | None) -> SSAValue:
    return w.call(f"llvm.nvvm.{name}", operands, type, is_intrinsic=True)


def _register(name: str) -> Lowering:
    def lower(w: Writer, op: Any, _: list[SSAValue], type: Attribute) -> SSAValue:
        value = _nvvm(w, f"read.ptx.sreg.{name}.{op.dimension.data}", [], i32)
        return w.emit(llvm.ZExtOp, [value], type)

    return lower


def _element_and_size(type: Any) -> tuple[Attribute, int]:
    if isinstance(type, VectorType):
        vector_type = cast(Any, type)
        return vector_type.element_type, vector_type.element_type.size * vector_type.get_shape()[0]
    return type, type.size


def _load(w: Writer, op: Operation, operands: list[SSAValue], type: Attribute) -> SSAValue:
    element, size = _element_and_size(type)
    return w.load(w.element(operands[0], operands[1], element), type, size)


def _store(w: Writer, op: Operation, operands: list[SSAValue], _: Attribute) -> SSAValue:
    value, base, offset = operands
    element, size = _element_and_size(value.type)
    return w.store(value, w.element(base, offset, element), size)


def _in_space(w: Writer, address: SSAValue, space: int) -> SSAValue:
    return w.missing("addrspacecast", [w.untyped(address)], llvm.LLVMPointerType(IntAttr(space)))


def _copy(w: Writer, op: nvvm.CopyAsyncOp, operands: list[SSAValue], _: Attribute) -> SSAValue:
    target, source, count = operands
    addresses = _in_space(w, target, nvvm.SHARED), _in_space(w, source, nvvm.GLOBAL)
    name = f"cp.async.{op.modifier.data}.shared.global.{op.size.value.data}.s"
    return _nvvm(w, name, [*addresses, count], None)


def _load_matrix(
    w: Writer, op: nvvm.LoadMatrixOp, operands: list[SSAValue], type: Attribute
) -> SSAValue:
    count = f"x{op.num.value.data}"
    form = f"{count}.trans" if op.layout.data == "col" else count
    row = _in_space(w, operands[0], nvvm.SHARED)
    return _nvvm(w, f"ldmatrix.sync.aligned.m8n8.{form}.b16.p3", [row], type)


def _mma(w: Writer, op: nvvm.MmaOp, operands: list[SSAValue], type: Attribute) -> SSAValue:
    types = "f32.f32" if op.a_type.data == "f16" else op.a_type.data  # LLVM names f16 by its sums
    shape = "m{}n{}k{}".format(*op.shape.data)
    return _nvvm(w, f"mma.{shape}.{op.a_layout.data}.{op.b_layout.data}.{types}", operands, type)


def _divide(w: Writer, op: arith.DivfOp, operands: list[SSAValue], type: Attribute) -> SSAValue:
    if FastMathFlag.APPROX_FUNC not in op.fastmath.data:
        return w.emit(llvm.FDivOp, operands, type)
    return w.emit(llvm.FMulOp, [operands[0], w.missing("rcp", operands[1:], type)], type)


def _convert(
    w: Writer, op: kernel.ConvertOp, operands: list[SSAValue], type: Attribute
) -> SSAValue:
    """xDSL's exporter has no bfloat16, so such a value is its bits."""
    if get_element_type_or_self(type) != bf16:
        return LOWERINGS[kernel.ConvertOp](w, op, operands, type)
    bits = i16 if type == bf16 else VectorType(i16, cast(Any, type).shape)
    return w.missing("to_bfloat16", operands, bits)


def _wait(w: Writer, op: nvvm.WaitGroupOp, _: list[SSAValue], type: Attribute) -> SSAValue:
    return _nvvm(w, "cp.async.wait.group", [w.integer(op.n.value.data, 32)], None)


def _barrier(w: Writer, op: Operation, _: list[SSAValue], type: Attribute) -> SSAValue:
    return _nvvm(w, "barrier.cta.sync.aligned.all", [w.integer(0, 32)], None)


_LOWERINGS: dict[type[Operation], Lowering] = {
    gpu.ThreadIdOp: _register("tid"),
    gpu.BlockIdOp: _register("ctaid"),
    gpu.BarrierOp: _barrier,
    memref.GetGlobalOp: lambda w, op, operands, type: w.external("ap.shared.p0", [], POINTER),
    memref.LoadOp: _load,
    memref.StoreOp: _store,
    vector.LoadOp: _load,
    vector.StoreOp: _store,
    UnrealizedConversionCastOp: lambda w, op, operands, type: operands[0],
    llvm.GEPOp: lambda w, op, operands, type: w.element(operands[0], operands[1], op.elem_type),
    llvm.ExtractValueOp: lambda w, op, operands, type: w.emit(
        llvm.ExtractValueOp, operands, type, op.properties
    ),
    math.Exp2Op: lambda w, op, operands, type: w.missing("ex2", operands, type),
    arith.DivfOp: _divide,
    kernel.ConvertOp: _convert,
    nvvm.ShuffleOp: lambda w, op, operands, type: _nvvm(w, "shfl.sync.bfly.i32", operands, type),
    nvvm.CopyAsyncOp: _copy,
    nvvm.CommitGroupOp: lambda w, op, operands, type: _nvvm(w, "cp.async.commit.group", [], None),
    nvvm.WaitGroupOp: _wait,
    nvvm.LoadMatrixOp: _load_matrix,
    nvvm.MmaOp: _mma,
    nvvm.ToTf32Op: lambda w, op, operands, type: _nvvm(w, f"f2tf32.{op.rnd.data}", operands, type),
}


class _KernelLowering(FunctionLowering):
    def op(self, op: Operation, operands: list[SSAValue]) -> Sequence[SSAValue]:
        if (lowering := _LOWERINGS.get(type(op))) is None:
            return super().op(op, operands)
        result = lower_type(op.results[0].type) if op.results else i64
        return [lowering(self.writer, op, operands, result)]


@dataclass(frozen=True)
class GpuToLlvmPass(ModulePass):
    """Lower the kernels that `ap-gpu` leaves to the `llvm` dialect, with NVVM intrinsics. The host
    program becomes `apc_plan`, and the launches in the module's interface."""

    name = "ap-gpu-to-llvm"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        target = host.target_of(op)
        if target is None or not target.is_gpu:
            raise InvalidProgram("the module has no GPU kernels: run ap-gpu")
        if is_lowered(op):
            return
        kernels = {
            kernel.sym_name.data: kernel
            for container in op.ops
            if isinstance(container, gpu.ModuleOp)
            for kernel in container.body.ops
            if isinstance(kernel, gpu.FuncOp)
        }
        declared: Declarations = {}
        lowered = [_lower_kernel(kernel, declared) for kernel in kernels.values()]
        program = ProgramLowering(op, declared)
        for launch in program.signature.all_of(gpu.LaunchFuncOp):
            _check_arguments(launch, kernels)
        list_launches(program)
        replace_contents(op, declared, [*lowered, *program.finish()])


def _check_arguments(launch: gpu.LaunchFuncOp, kernels: dict[str, gpu.FuncOp]) -> None:
    name = kernel_name(launch.kernel)
    if name not in kernels:
        raise InvalidProgram(f"{place(launch)}: there is no kernel @{name}")
    if launch.kernelOperands.types != kernels[name].function_type.inputs.data:
        raise InvalidProgram(f"{place(launch)}: its arguments are not those of @{name}")


def _lower_kernel(kernel: gpu.FuncOp, declared: Declarations) -> llvm.FuncOp:
    body = _KernelLowering.lower_body(kernel.body.block, declared)
    function = define_function(kernel.sym_name.data, body, None, "external")
    function.attributes[nvvm.KERNEL] = UnitAttr()
    for name in (nvvm.BLOCK_SIZE, nvvm.RESIDENT_BLOCKS):
        function.attributes[name] = kernel.attributes[name]
    return function
