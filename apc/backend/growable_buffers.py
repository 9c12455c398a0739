"""Memory that grows in mid-run, for tensors whose sizes depend on the data. Buffers are numbered,
and the pool's memory holds each one's address and capacity."""

from typing import Any

from apc.backend.builder import I1, I64, POINTER, VOID, Function, Module
from apc.runtime import pool_layout as layout
from apc.runtime.memory import ALIGNMENT

_ADDRESS, _CAPACITY = range(layout.BUFFER_WORDS)


def define_buffers(module: Module) -> None:
    _define_address(module)
    _define_reserve(module)
    _define_swap(module)


def free_buffers(f: Function, pool: Any) -> None:
    with f.repeat(lambda number: f.less(number, I64(layout.MAX_BUFFERS))) as number:
        f.call("free", f.get(_buffer(f, pool, number), _ADDRESS, POINTER), result=VOID)


def _buffer(f: Function, pool: Any, number: Any) -> Any:
    return f.field(f.field(pool, layout.BUFFERS), f.b.mul(number, I64(layout.BUFFER_WORDS)))


def _define_address(module: Module) -> None:
    f = Function(module, "apc_cell", POINTER, POINTER, I64)
    f.b.ret(f.get(_buffer(f, *f.args), _ADDRESS, POINTER))


def _define_reserve(module: Module) -> None:
    """Makes a buffer hold `size` bytes, the first `kept` of them as they are, if there is memory.
    It grows by half again, so that appending takes linear time."""
    f = Function(module, "apc_reserve", I1, POINTER, I64, I64, I64)
    b = f.b
    pool, number, size, kept = f.args
    buffer = _buffer(f, pool, number)
    with b.if_then(f.less(f.get(buffer, _CAPACITY), size)):
        grown = b.add(size, b.udiv(size, I64(2)))
        capacity = b.and_(b.add(grown, I64(ALIGNMENT)), I64(-ALIGNMENT))
        memory = f.call("aligned_alloc", I64(ALIGNMENT), capacity, result=POINTER)
        with b.if_then(f.equal(memory, POINTER(None))):
            b.ret(I1(0))
        old = f.get(buffer, _ADDRESS, POINTER)
        with b.if_then(f.is_set(kept)):
            f.call("memcpy", memory, old, kept, result=POINTER)
        f.call("free", old, result=VOID)
        f.set(buffer, _ADDRESS, memory)
        f.set(buffer, _CAPACITY, capacity)
    b.ret(I1(1))


def _define_swap(module: Module) -> None:
    f = Function(module, "apc_swap", VOID, POINTER, I64, I64)
    pool, *numbers = f.args
    first, second = (_buffer(f, pool, number) for number in numbers)
    for word in range(layout.BUFFER_WORDS):
        saved = f.get(first, word)
        f.set(first, word, f.get(second, word))
        f.set(second, word, saved)
    f.b.ret_void()
