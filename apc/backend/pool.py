"""The thread pool that is linked into each model.

A launch has a team: as many threads as it has grains of work for. It splits its items evenly, so
that a thread meets the same part of each tensor from one kernel to the next. A thread that finishes
its share takes from the others'. Each worker watches a word of its own for an invitation, and the
caller waits only for those that accept, so one that is asleep or has no core holds nothing up.

Kernels run in the default floating-point mode, whatever the caller's is. Workers inherit the mode
of the moment they start, so a result would otherwise depend on which thread computed it.
"""

from collections.abc import Callable, Generator
from contextlib import contextmanager
from typing import Any

from apc.backend.builder import I1, I32, I64, POINTER, VOID, Function, Module
from apc.backend.growable_buffers import free_buffers
from apc.backend.windows import calling_convention
from apc.runtime import pool_layout as layout
from apc.runtime.processor import X86_64

_IDLE, _INVITED, _WORKING = range(3)
"""A worker's states."""

_WORD_BYTES = 8
_CHUNKS_PER_THREAD = 16
_SPINS_BEFORE_YIELD = 1024
_SPINS_BEFORE_SLEEP = 3072
_POLL_NANOSECONDS = 50_000_000
_STACK_BYTES = 8 << 20
"""As glibc gives a thread. macOS would give 512 KiB, and musl 128."""
_THREAD_ATTRIBUTE_WORDS = 16
"""Twice the largest `pthread_attr_t`."""
_DEFAULT_MXCSR = 0x1F80
_MXCSR_CONTROLS = 0xFFC0
_AARCH64_FULL_BARRIER = 15


def define_pool(module: Module) -> None:
    _define_bytes(module)
    work = _define_work(module)
    _define_launch(module, work)
    _define_start(module, _define_worker(module, work))
    _define_stop(module)
    _define_goes_on(module, _define_call_back(module))


def _define_bytes(module: Module) -> None:
    f = Function(module, layout.BYTES, I64, I64)
    [threads] = f.args
    words = f.b.add(I64(layout.SHARES), f.b.mul(threads, I64(layout.SHARE_WORDS)))
    f.b.ret(f.b.mul(words, I64(_WORD_BYTES)))


def _define_work(module: Module) -> Any:
    """Runs chunks of a thread's own share, and then of each other share."""
    f = Function(module, "apc_work", VOID, POINTER, I64)
    b = f.b
    pool, thread = f.args
    team = f.get(pool, layout.TEAM)
    chunk = f.get(pool, layout.CHUNK)
    with f.repeat(lambda step: f.less(step, team)) as step:
        share = _share(f, pool, b.urem(b.add(thread, step), team))
        end = f.get(share, layout.END)
        # Looking first keeps every thread from writing to every share.
        with f.repeat(lambda _: f.less(f.load_atomic(share, layout.NEXT), end)):
            begin = f.update_atomic("add", share, layout.NEXT, chunk)
            with b.if_then(f.less(begin, end)):
                stop = f.minimum(b.add(begin, chunk), end)
                task = f.get(pool, layout.TASK, POINTER)
                frame = f.get(pool, layout.FRAME, POINTER)
                f.call_pointer(task, frame, begin, stop, thread, result=VOID)
    b.ret_void()
    f.function.linkage = "internal"
    return f.function


def _define_launch(module: Module, work: Any) -> None:
    f = Function(module, "apc_launch", VOID, POINTER, POINTER, POINTER, I64, I64, I64)
    b = f.b
    pool, task, frame, items, grain, launch = f.args
    team = f.minimum(f.get(pool, layout.THREADS), b.sdiv(items, grain))
    with _default_float_mode(f), b.if_else(f.less(I64(1), team)) as (shared, alone):
        with shared:
            f.set(pool, layout.TASK, task)
            f.set(pool, layout.FRAME, frame)
            _share_out(f, pool, team, items, grain)
            _invite(f, pool, team)
            b.call(work, [pool, I64(0)])
            _dismiss(f, pool, team)
        with alone, b.if_then(f.less(I64(0), items)):
            f.call_pointer(task, frame, I64(0), items, I64(0), result=VOID)
    with b.if_then(f.is_set(f.get(pool, layout.TRACE))):
        trace = f.get(pool, layout.TRACE, POINTER)
        now = f.call(layout.NOW, result=I64)
        entry = f.field(trace, launch)
        f.set(entry, 1, b.add(f.get(entry, 1), b.sub(now, f.get(trace, 0))))
        f.set(trace, 0, now)
    b.ret_void()


def _share_out(f: Function, pool: Any, team: Any, items: Any, grain: Any) -> None:
    b = f.b
    chunk = b.sdiv(items, b.mul(team, I64(_CHUNKS_PER_THREAD)))
    f.set(pool, layout.CHUNK, b.select(f.less(chunk, grain), grain, chunk))
    f.set(pool, layout.TEAM, team)
    with f.repeat(lambda thread: f.less(thread, team)) as thread:
        share = _share(f, pool, thread)
        f.set(share, layout.NEXT, b.sdiv(b.mul(items, thread), team))
        f.set(share, layout.END, b.sdiv(b.mul(items, b.add(thread, I64(1))), team))


def _invite(f: Function, pool: Any, team: Any) -> None:
    with _each_worker(f, pool, team) as share:
        f.publish(share, layout.STATE, I64(_INVITED))
    # A worker counts itself as a sleeper before it looks, so one of the two sees the other.
    f.b.fence("seq_cst")
    with f.b.if_then(f.is_set(f.load_atomic(pool, layout.SLEEPERS))):
        _wake(f, pool, team)


def _dismiss(f: Function, pool: Any, team: Any) -> None:
    """Takes back the invitations that are still open, and waits for the other workers."""
    with _each_worker(f, pool, team) as share:
        with f.b.if_then(_is_in(f, share, _INVITED)):
            f.replace_atomic(share, layout.STATE, I64(_INVITED), I64(_IDLE))
        _spin_while(f, lambda _: _is_in(f, share, _WORKING))


def _define_worker(module: Module, work: Any) -> Any:
    f = Function(module, "apc_worker", POINTER, POINTER)
    b = f.b
    [share] = f.args
    pool = f.get(share, layout.POOL, POINTER)
    thread = f.get(share, layout.NUMBER)

    def is_idle() -> Any:
        return _is_in(f, share, _IDLE)

    def is_running() -> Any:
        return b.not_(f.is_set(f.load_atomic(pool, layout.STOPPING)))

    with _default_float_mode(f), f.repeat(lambda _: is_running()):
        _spin_while(f, lambda spins: b.and_(is_idle(), f.less(spins, I64(_SPINS_BEFORE_SLEEP))))
        with b.if_then(is_idle()), _locked(f, pool):
            f.update_atomic("add", pool, layout.SLEEPERS, I64(1))
            # No loop: a worker that wakes too late for one launch should spin for the next.
            with b.if_then(b.and_(is_idle(), is_running())):
                condition = f.field(share, layout.CONDITION)
                f.call("pthread_cond_wait", condition, f.field(pool, layout.MUTEX))
            f.update_atomic("sub", pool, layout.SLEEPERS, I64(1))
        with b.if_then(f.replace_atomic(share, layout.STATE, I64(_INVITED), I64(_WORKING))):
            b.call(work, [pool, thread])
            f.publish(share, layout.STATE, I64(_IDLE))
    b.ret(POINTER(None))
    f.function.linkage = "internal"
    return f.function


def _define_start(module: Module, worker: Any) -> None:
    """Takes zeroed memory and a number of threads, and starts as many as the system allows."""
    f = Function(module, layout.START, VOID, POINTER, I64)
    b = f.b
    pool, wanted = f.args
    f.call("pthread_mutex_init", f.field(pool, layout.MUTEX), POINTER(None))
    attributes = f.local(_THREAD_ATTRIBUTE_WORDS)
    f.call("pthread_attr_init", attributes)
    f.call("pthread_attr_setstacksize", attributes, I64(_STACK_BYTES))
    f.set(pool, layout.THREADS, I64(1))

    def is_next(thread: Any) -> Any:
        return b.and_(f.less(thread, wanted), f.equal(thread, f.get(pool, layout.THREADS)))

    with f.repeat(is_next, start=1) as thread:
        share = _share(f, pool, thread)
        f.set(share, layout.POOL, pool)
        f.set(share, layout.NUMBER, thread)
        f.call("pthread_cond_init", f.field(share, layout.CONDITION), POINTER(None))
        error = f.call("pthread_create", f.field(share, layout.HANDLE), attributes, worker, share)
        with b.if_then(b.not_(f.is_set(error))):
            f.set(pool, layout.THREADS, b.add(thread, I64(1)))
    f.call("pthread_attr_destroy", attributes)
    b.ret_void()


def _define_stop(module: Module) -> None:
    f = Function(module, layout.STOP, VOID, POINTER)
    [pool] = f.args
    f.update_atomic("xchg", pool, layout.STOPPING, I64(1))
    threads = f.get(pool, layout.THREADS)
    _wake(f, pool, threads)
    with _each_worker(f, pool, threads) as share:
        f.call("pthread_join", f.get(share, layout.HANDLE), POINTER(None))
    free_buffers(f, pool)
    f.b.ret_void()


def _define_call_back(module: Module) -> Any:
    """Calls a function of the system's own convention. With no arguments, and no register to keep
    until it returns, a call in Windows' convention suits the others too."""
    f = Function(module, "apc_call_back", I64, POINTER)
    convention = calling_convention(module.architecture)
    f.b.ret(
        f.call_pointer(f.get(f.args[0], layout.POLL, POINTER), result=I64, convention=convention)
    )
    f.function.attributes.add("noinline")
    f.function.linkage = "internal"
    return f.function


def _define_goes_on(module: Module, call_back: Any) -> None:
    """Whether a `while` loop may take another step."""
    f = Function(module, "apc_goes_on", I1, POINTER)
    b = f.b
    [pool] = f.args
    is_poller = f.equal(f.call("pthread_self", result=I64), f.get(pool, layout.POLLER))
    with b.if_then(b.and_(f.is_set(f.get(pool, layout.POLL)), is_poller)):
        now = f.call(layout.NOW, result=I64)
        with b.if_then(f.less(f.get(pool, layout.NEXT_POLL), now)):
            f.set(pool, layout.NEXT_POLL, b.add(now, I64(_POLL_NANOSECONDS)))
            f.update_atomic("or", pool, layout.CANCELLED, b.call(call_back, [pool]))
    b.ret(b.not_(f.is_set(f.load_atomic(pool, layout.CANCELLED))))


def _share(f: Function, pool: Any, thread: Any) -> Any:
    return f.field(f.field(pool, layout.SHARES), f.b.mul(thread, I64(layout.SHARE_WORDS)))


@contextmanager
def _each_worker(f: Function, pool: Any, team: Any) -> Generator[Any]:
    """A loop that yields their shares. The caller is thread 0."""
    with f.repeat(lambda thread: f.less(thread, team), start=1) as thread:
        yield _share(f, pool, thread)


def _is_in(f: Function, share: Any, state: int) -> Any:
    return f.equal(f.load_atomic(share, layout.STATE), I64(state))


@contextmanager
def _locked(f: Function, pool: Any) -> Generator[None]:
    f.call("pthread_mutex_lock", f.field(pool, layout.MUTEX))
    yield
    f.call("pthread_mutex_unlock", f.field(pool, layout.MUTEX))


def _wake(f: Function, pool: Any, team: Any) -> None:
    with _locked(f, pool):
        pass  # whoever was on the way to sleep is now waiting
    with _each_worker(f, pool, team) as share:
        f.call("pthread_cond_broadcast", f.field(share, layout.CONDITION))


def _spin_while(f: Function, holds: Callable[[Any], Any]) -> None:
    """Each turn is a pause at first. Later the core goes to whoever wants it."""
    with f.repeat(holds) as spins:
        is_early = f.less(spins, I64(_SPINS_BEFORE_YIELD))
        with f.b.if_else(is_early) as (early, late):
            with early:
                if f.module.architecture == X86_64:
                    f.call("llvm.x86.sse2.pause", result=VOID)
                else:
                    # `yield` takes no time on a core without hardware threads.
                    f.call("llvm.aarch64.isb", I32(_AARCH64_FULL_BARRIER), result=VOID)
            with late:
                f.call("sched_yield")


@contextmanager
def _default_float_mode(f: Function) -> Generator[None]:
    """Writing the mode is slow, so it is done only if the mode is unusual."""
    b = f.b
    if f.module.architecture == X86_64:
        slot = f.local(1)
        f.call("llvm.x86.sse.stmxcsr", slot, result=VOID)
        saved = f.get(slot, 0, I32)
        default = I32(_DEFAULT_MXCSR)
        controls = b.and_(saved, I32(_MXCSR_CONTROLS))

        def write(mode: Any) -> None:
            f.set(slot, 0, mode)
            f.call("llvm.x86.sse.ldmxcsr", slot, result=VOID)
    else:
        saved = f.call("llvm.aarch64.get.fpcr", result=I64)
        default = I64(0)
        controls = saved

        def write(mode: Any) -> None:
            f.call("llvm.aarch64.set.fpcr", mode, result=VOID)

    is_unusual = b.not_(f.equal(controls, default))
    with b.if_then(is_unusual):
        write(default)
    yield
    with b.if_then(is_unusual):
        write(saved)
