"""What the entry point calls for control flow and for memory that grows in mid-run. A cell is an
address and a capacity, in the pool's memory."""

from typing import Any

from ap_passes.cpu.host import CELL, GOES_ON, MAX_CELLS, RESERVE, SWAP
from ap_passes.memory.plan import ALIGNMENT
from apc.backend.pool import I64, POINTER, VOID, Function, ir
from apc.runtime import pool_layout as layout

assert MAX_CELLS <= layout.CELL_COUNT
_I1 = ir.IntType(1)
_POLL_NANOSECONDS = 50_000_000


def define_cells(module: Any) -> None:
    definers = {CELL: _cell, RESERVE: _reserve, SWAP: _swap, GOES_ON: _goes_on}
    for name in (name for name in definers if name in module.globals):
        definers[name](module)
        module.globals[name].linkage = "internal"


def _cell(module: Any) -> None:
    f = Function(module, CELL, POINTER, POINTER, I64)
    f.b.ret(f.get(f.cell(*f.args), 0, POINTER))


def _reserve(module: Any) -> None:
    """Makes a cell hold `size` bytes, the first `kept` of them as they are, if there is memory. It
    grows by half again, so that appending takes linear time."""
    f = Function(module, RESERVE, _I1, POINTER, I64, I64, I64)
    b, (pool, number, size, kept) = f.b, f.args
    cell = f.cell(pool, number)
    with b.if_then(f.less(f.get(cell, 1), size)):
        roomy = b.add(size, b.udiv(size, I64(2)))
        capacity = b.and_(b.add(roomy, I64(ALIGNMENT)), I64(-ALIGNMENT))
        memory = f.libc("aligned_alloc", I64(ALIGNMENT), capacity, result=POINTER)
        with b.if_then(b.icmp_unsigned("==", memory, POINTER(None))):
            b.ret(_I1(0))
        with b.if_then(f.is_set(kept)):
            f.libc("memcpy", memory, f.get(cell, 0, POINTER), kept, result=POINTER)
        f.libc("free", f.get(cell, 0, POINTER), result=VOID)
        f.set(cell, 0, memory)
        f.set(cell, 1, capacity)
    b.ret(_I1(1))


def _swap(module: Any) -> None:
    f = Function(module, SWAP, VOID, POINTER, I64, I64)
    first, second = (f.cell(f.args[0], number) for number in f.args[1:])
    for word in range(2):
        saved = f.get(first, word)
        f.set(first, word, f.get(second, word))
        f.set(second, word, saved)
    f.b.ret_void()


def _goes_on(module: Any) -> None:
    f = Function(module, GOES_ON, _I1, POINTER)
    b, [pool] = f.b, f.args
    is_poller = b.icmp_unsigned(
        "==", f.libc("pthread_self", result=I64), f.get(pool, layout.POLLER)
    )
    with (
        b.if_then(b.and_(f.is_set(f.get(pool, layout.POLL)), is_poller)),
        b.if_then(f.less(f.get(pool, layout.NEXT_POLL), now := f.now(pool))),
    ):
        f.set(pool, layout.NEXT_POLL, b.add(now, I64(_POLL_NANOSECONDS)))
        poll = f.get(pool, layout.POLL, POINTER)
        poll.type = ir.FunctionType(I64, []).as_pointer()
        f.update("or", pool, layout.CANCELLED, b.call(poll, []))
    b.ret(b.not_(f.is_set(f.observe(pool, layout.CANCELLED))))
