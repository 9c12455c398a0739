"""Lowers a module that is scheduled for a CPU."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import func, llvm
from xdsl.dialects.builtin import ModuleOp, i64
from xdsl.ir import Block, Region, SSAValue
from xdsl.passes import ModulePass

from ap_dialects import host
from ap_dialects.errors import InvalidProgram, Unsupported
from ap_dialects.program import MAIN
from ap_dialects.support.locations import place
from ap_passes.lower.functions import Declarations, define_function, lower_function
from ap_passes.lower.instructions import POINTER, Writer, lower_type
from ap_passes.lower.interface import is_lowered, kernel_name
from ap_passes.lower.program import ProgramLowering, replace_contents
from ap_passes.lower.run import RunLowering, task_name

_RANGE = (i64, i64, i64)
"""A kernel's first parameters: its first item, the end of its items, and its thread."""
_TASK_TYPE = llvm.LLVMFunctionType([POINTER, *_RANGE])


@dataclass(frozen=True)
class LowerToLlvmPass(ModulePass):
    """Lower kernels to the `llvm` dialect, and the host program to `apc_plan` and `apc_run`. The
    module's attributes get the interface and the weights. Any other op is an error."""

    name = "ap-lower-to-llvm"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        target = host.target_of(op)
        if target is not None and target.is_gpu:
            raise InvalidProgram(f"{self.name} cannot take kernels that are for a GPU")
        if is_lowered(op):
            return
        declared: Declarations = {}
        lowered: list[llvm.FuncOp] = []
        kernels: dict[str, func.FuncOp] = {}
        for function in op.ops:
            if not isinstance(function, func.FuncOp):
                raise Unsupported(f"{function.name} cannot be lowered to the llvm dialect")
            if target is None or function.sym_name.data != MAIN:
                kernels[function.sym_name.data] = function
                lowered += lower_kernel(function, declared)
        if target is not None:
            program = ProgramLowering(op, declared)
            for launch in program.signature.all_of(host.LaunchOp):
                _check_arguments(launch, kernels)
            run = RunLowering(
                program.signature, program.plan, program.interface, declared, program.used
            ).lower()
            lowered += [*program.finish(), run]
        replace_contents(op, declared, lowered)


def lower_kernel(kernel: func.FuncOp, declared: Declarations) -> list[llvm.FuncOp]:
    """One that is only declared is linked in later."""
    name = task_name(kernel.sym_name.data)
    if kernel.is_declaration:
        declared[name] = _TASK_TYPE
        return []
    function = lower_function(kernel, declared)
    parameters = function.function_type.inputs.data
    if parameters[: len(_RANGE)] != _RANGE:
        return [function]
    w = Writer(Block(arg_types=_TASK_TYPE.inputs), declared)
    array, *given = w.block.args
    arguments: list[SSAValue] = list(given)
    for word, type in enumerate(parameters[len(_RANGE) :]):
        arguments.append(w.load(w.word(array, word), type))
    w.call(kernel.sym_name.data, arguments, None)
    w.emit(llvm.ReturnOp, [], None)
    return [function, define_function(name, Region(w.block), None, "external")]


def _check_arguments(launch: host.LaunchOp, kernels: dict[str, func.FuncOp]) -> None:
    name = kernel_name(launch.kernel)
    if name not in kernels:
        raise InvalidProgram(f"{place(launch)}: there is no kernel @{name}")
    given = [*_RANGE, *map(lower_type, launch.arguments.types)]
    if given != list(map(lower_type, kernels[name].function_type.inputs)):
        raise InvalidProgram(f"{place(launch)}: its arguments are not those of @{name}")
