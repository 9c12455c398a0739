"""LLVM, set up so that one piece of machine code runs on Linux, macOS and Windows.

Code is always ELF with the System V calling convention, whatever system compiles it. It keeps to
the strictest rule of each system, and `windows.py` bridges the rest.
"""

import os
from functools import cache
from importlib import import_module
from typing import Any

from apc.runtime.processor import AARCH64, X86_64

llvm: Any = import_module("llvmlite.binding")  # it has no type information

if hasattr(os, "register_at_fork"):
    # A child that was forked while another thread was inside LLVM would wait for its lock forever.
    _lock = llvm.ffi.lib._lock
    os.register_at_fork(
        before=_lock.__enter__, after_in_parent=_lock.__exit__, after_in_child=_lock.__exit__
    )

_BASELINE_CPUS = {X86_64: "x86-64", AARCH64: "generic"}


def triple(architecture: str) -> str:
    """It names no system, so LLVM makes no calls that only glibc has, such as sincos and exp10."""
    return f"{architecture}-unknown-unknown-elf"


def function_attributes(architecture: str) -> tuple[str, ...]:
    """What every function that is defined must have, as LLVM writes it."""
    attributes = (
        "nounwind",
        "noredzone",  # Windows may overwrite what lies below the stack pointer
        '"probe-stack"="inline-asm"',  # Windows grows a stack only a page at a time
    )
    if architecture == AARCH64:
        return (*attributes, '"frame-pointer"="non-leaf"')  # macOS needs a valid x29
    return attributes


def add_function_attributes(function: Any, architecture: str) -> None:
    """For a function of llvmlite's builder, whose own `add` knows no quoted attribute."""
    set[str].update(function.attributes, function_attributes(architecture))


@cache
def initialise() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()


def target_machine(architecture: str, cpu: str | None = None, level: int = 2) -> Any:
    """For LLVM's `cpu`, or else for any processor of the architecture."""
    initialise()
    return llvm.Target.from_triple(triple(architecture)).create_target_machine(
        cpu=cpu or _BASELINE_CPUS[architecture],
        features="+reserve-x18" if architecture == AARCH64 else "",  # macOS and Windows own it
        opt=level,
        reloc="pic",
        codemodel="small",
    )


def optimise(module: object, machine: Any, level: int) -> Any:
    """Parses LLVM's text, or a module of llvmlite's builder. Loops stay as they were written."""
    parsed = llvm.parse_assembly(str(module))
    options = llvm.create_pipeline_tuning_options(speed_level=level)
    options.loop_unrolling = False
    options.loop_vectorization = False
    options.loop_interleaving = False
    builder = llvm.create_pass_builder(machine, options)
    builder.getModulePassManager().run(parsed, builder)
    return parsed


def module_header(triple: str, data_layout: object) -> str:
    return f'target triple = "{triple}"\ntarget datalayout = "{data_layout}"\n'
