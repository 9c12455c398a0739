"""From a version-1 interface and object file to today's interface and images."""

from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.utils.exceptions import VerifyException

from ap_dialects import host
from ap_dialects.errors import InvalidProgram, Unsupported
from ap_dialects.target import CPUS, CUDA, Target
from ap_passes.lower.functions import Declarations
from ap_passes.lower.interface import interface_of
from ap_passes.lower.launch_list import list_launches
from ap_passes.lower.program import ProgramLowering, replace_contents
from apc.backend.linker import link
from apc.backend.native import defined_functions, units_of
from apc.backend.objects import ObjectCode
from apc.backend.support import clock_object
from apc.backend.windows import C_LIBRARY
from apc.driver.codegen import Farm, plan_images
from apc.driver.migration.adapter import RunAdapter, pool_bytes_function
from apc.driver.migration.program import host_module
from apc.runtime.container import Damaged
from apc.runtime.image import Image
from apc.runtime.native import EXPORTS

_TARGETS = {target.architecture: target for target in (CPUS["x86-64"], CPUS["aarch64"], CUDA)}
"""The new code has only scalar integers, so the least of each architecture will do."""
_GLIBC_ONLY = frozenset({"exp10", "exp10f", "sincos", "sincosf"})
"""LLVM made calls to these, since version 1 was compiled for Linux."""


def convert(architecture: str, fields: Any, code: bytes) -> tuple[str, list[Image]]:
    target = _TARGETS[architecture]
    try:
        module = host_module(fields, target)
        module.verify()
        _lower(module, target, fields)
    except (InvalidProgram, Unsupported, VerifyException) as error:
        raise Damaged(str(error)) from None
    if not target.is_gpu:
        return interface_of(module), [_linked(module, target, ObjectCode.read(code))]
    with Farm() as farm:
        return interface_of(module), plan_images(module, farm)


def _lower(module: ModuleOp, target: Target, fields: Any) -> None:
    declared: Declarations = {}
    program = ProgramLowering(module, declared)
    if target.is_gpu:
        list_launches(program)
        adapters = []
    else:
        for launch in program.signature.all_of(host.LaunchOp):
            program.interface.add_launch(launch, launch.kernel)
        run = RunAdapter(program, declared).lower(fields["symbols"])
        adapters = [run, pool_bytes_function(declared)]
    replace_contents(module, declared, [*program.finish(), *adapters])


def _linked(module: ModuleOp, target: Target, old: ObjectCode) -> Image:
    """The old object has a thread pool of its own, and lacks only the clock."""
    units = units_of(defined_functions(module), target)
    new = [unit.compile().named(name) for name, unit in units.items()]
    objects = [old, *new, clock_object(target.architecture)]
    return link(objects, EXPORTS, C_LIBRARY | _GLIBC_ONLY)
