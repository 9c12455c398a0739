"""The code that every model is linked with."""

from collections.abc import Callable
from functools import cache

from apc.backend.builder import I32, I64, Function, Module
from apc.backend.growable_buffers import define_buffers
from apc.backend.machine import (
    add_function_attributes,
    function_attributes,
    llvm,
    optimise,
    target_machine,
    triple,
)
from apc.backend.objects import ObjectCode
from apc.backend.pool import define_pool
from apc.backend.windows import adapter_modules
from apc.runtime import pool_layout as layout

_LINUX_CLOCK_MONOTONIC = 1
_MACOS_CLOCK_MONOTONIC = 6


@cache
def support_objects(architecture: str) -> tuple[ObjectCode, ...]:
    """The thread pool with the growable buffers, the clock, and the adapter for Windows. They
    depend on nothing but the architecture, and a link takes only those that it needs."""
    attributes = " ".join(function_attributes(architecture))
    machine = target_machine(architecture)
    adapters, entries = (
        ObjectCode.read(machine.emit_object(llvm.parse_assembly(text)))
        for text in adapter_modules(architecture, attributes)
    )
    pool = _compile(architecture, define_pool, define_buffers)
    return (pool, clock_object(architecture), *adapters.split(), *entries.split())


def clock_object(architecture: str) -> ObjectCode:
    return _compile(architecture, _define_now)


def _define_now(module: Module) -> None:
    """Nanoseconds on the monotonic clock. macOS has no clock of Linux's number, and says so."""
    f = Function(module, layout.NOW, I64)
    time = f.local(2)
    with f.b.if_then(f.is_set(f.call("clock_gettime", I32(_LINUX_CLOCK_MONOTONIC), time))):
        f.call("clock_gettime", I32(_MACOS_CLOCK_MONOTONIC), time)
    f.b.ret(f.b.add(f.b.mul(f.get(time, 0), I64(10**9)), f.get(time, 1)))


def _compile(architecture: str, *definers: Callable[[Module], None]) -> ObjectCode:
    machine = target_machine(architecture)
    module = Module(architecture)
    module.triple = triple(architecture)
    module.data_layout = str(machine.target_data)
    for define in definers:
        define(module)
    for function in module.functions:
        if function.blocks:
            add_function_attributes(function, architecture)
    return ObjectCode.read(machine.emit_object(optimise(module, machine, level=1)))
