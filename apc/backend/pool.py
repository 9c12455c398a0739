"""The thread pool, generated into each model with llvmlite's builder, since it needs atomics.

A launch splits its items evenly, so that a thread meets the same part of each tensor from one
kernel to the next. A thread that finishes its share takes from the others'. The caller only waits
for workers that have joined, so one that is asleep or has no core holds nothing up.

Kernels run in the default floating-point mode, whatever the caller's is. Workers inherit the mode
of the moment they start, so a result would otherwise depend on which thread computed it.
"""

from collections.abc import Callable, Generator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from ap_passes.lower.to_llvm import LAUNCH
from apc.runtime import pool_layout as layout

ir: Any = import_module("llvmlite.ir")  # it has no type information

I32, I64, POINTER, VOID = ir.IntType(32), ir.IntType(64), ir.PointerType(), ir.VoidType()

# The state word is the launch's number, then a bit that says it is open, then the workers in it.
_OPEN = 1 << 15
_NEXT_LAUNCH = 1 << 16
_CHUNKS_PER_THREAD = 16
_SPINS_BEFORE_YIELD = 1024
_SPINS_BEFORE_SLEEP = 3072
_CLOCK_MONOTONIC = 1
_DEFAULT_MXCSR, _MXCSR_CONTROLS = 0x1F80, 0xFFC0


class Function:
    def __init__(self, module: Any, name: str, result: Any, *parameters: Any) -> None:
        self.module, self.is_x86 = module, module.triple.startswith("x86")
        self.function = module.globals.get(name) or ir.Function(
            module, ir.FunctionType(result, parameters), name
        )
        self.args = self.function.args
        self.b = ir.IRBuilder(self.function.append_basic_block())

    def field(self, base: Any, word: Any) -> Any:
        return self.b.gep(base, [I64(word) if isinstance(word, int) else word], source_etype=I64)

    def get(self, base: Any, word: int, type: Any = I64) -> Any:
        return self.b.load(self.field(base, word), typ=type)

    def set(self, base: Any, word: int, value: Any) -> None:
        self.b.store(value, self.field(base, word))

    def observe(self, base: Any, word: int) -> Any:
        return self.b.load_atomic(self.field(base, word), "seq_cst", 8, typ=I64)

    def update(self, operation: str, base: Any, word: int, value: Any) -> Any:
        return self.b.atomic_rmw(operation, self.field(base, word), value, "seq_cst")

    def less(self, a: Any, b: Any) -> Any:
        return self.b.icmp_signed("<", a, b)

    def is_set(self, value: Any) -> Any:
        return self.b.icmp_unsigned("!=", value, I64(0))

    def share(self, pool: Any, thread: Any) -> Any:
        return self.field(
            pool, self.b.add(self.b.mul(thread, I64(layout.SHARE_WORDS)), I64(layout.SHARES))
        )

    def cell(self, pool: Any, number: Any) -> Any:
        return self.field(pool, self.b.add(self.b.mul(number, I64(2)), I64(layout.CELLS)))

    def libc(self, name: str, *args: Any, result: Any = I32) -> Any:
        type = ir.FunctionType(result, [arg.type for arg in args])
        return self.b.call(
            self.module.globals.get(name) or ir.Function(self.module, type, name), args
        )

    def now(self, pool: Any) -> Any:
        """In nanoseconds."""
        self.libc("clock_gettime", I32(_CLOCK_MONOTONIC), clock := self.field(pool, layout.CLOCK))
        return self.b.add(self.b.mul(self.get(clock, 0), I64(10**9)), self.get(clock, 1))

    @contextmanager
    def repeat(self, holds: Callable[[Any], Any], start: int = 0) -> Generator[Any]:
        """A loop for as long as `holds(count)`. Yields the count."""
        b, before = self.b, self.b.block
        head, body, done = (self.function.append_basic_block() for _ in range(3))
        b.branch(head)
        b.position_at_end(head)
        count = b.phi(I64)
        count.add_incoming(I64(start), before)
        b.cbranch(holds(count), body, done)
        b.position_at_end(body)
        yield count
        count.add_incoming(b.add(count, I64(1)), b.block)
        b.branch(head)
        b.position_at_end(done)

    @contextmanager
    def locked(self, pool: Any) -> Generator[None]:
        self.libc("pthread_mutex_lock", self.field(pool, layout.MUTEX))
        yield
        self.libc("pthread_mutex_unlock", self.field(pool, layout.MUTEX))

    def wake(self, pool: Any) -> None:
        with self.locked(pool):
            self.libc("pthread_cond_broadcast", self.field(pool, layout.CONDITION))

    def relax(self, spins: Any) -> None:
        """One turn of a wait: a pause at first, then the core goes to whoever wants it."""
        with self.b.if_else(self.less(spins, I64(_SPINS_BEFORE_YIELD))) as (short, long):
            with short:
                if self.is_x86:
                    self.intrinsic("llvm.x86.sse2.pause")
                else:
                    self.intrinsic("llvm.aarch64.hint", I32(1))
            with long:
                self.libc("sched_yield")

    def intrinsic(self, name: str, *args: Any, result: Any = VOID) -> Any:
        type = ir.FunctionType(result, [arg.type for arg in args])
        return self.b.call(self.module.declare_intrinsic(name, fnty=type), args)

    @contextmanager
    def default_float_mode(self) -> Generator[None]:
        """Writing the mode is slow, so it is done only if the mode is unusual. Use it in the
        function's first block."""
        b = self.b
        if self.is_x86:
            self.intrinsic("llvm.x86.sse.stmxcsr", slot := b.alloca(I32))
            found, default = b.load(slot), I32(_DEFAULT_MXCSR)
            unusual = b.icmp_unsigned("!=", b.and_(found, I32(_MXCSR_CONTROLS)), default)

            def write(mode: Any) -> None:
                b.store(mode, slot)
                self.intrinsic("llvm.x86.sse.ldmxcsr", slot)
        else:
            found, default = self.intrinsic("llvm.aarch64.get.fpcr", result=I64), I64(0)
            unusual = self.is_set(found)

            def write(mode: Any) -> None:
                self.intrinsic("llvm.aarch64.set.fpcr", mode)

        with b.if_then(unusual):
            write(default)
        yield
        with b.if_then(unusual):
            write(found)

    def run(self, task: Any, frame: Any, begin: Any, end: Any, thread: Any) -> None:
        type = ir.FunctionType(VOID, [POINTER, I64, I64, I64])
        task.type = type.as_pointer()  # the builder only calls through a typed pointer
        self.b.call(task, [frame, begin, end, thread])


def define_pool(module: Any) -> None:
    work = _define_work(module)
    _define_launch(module, work)
    _define_start(module, _define_worker(module, work))
    _define_stop(module)


def _define_work(module: Any) -> Any:
    f = Function(module, "apc_work", VOID, POINTER, I64)
    b, (pool, thread) = f.b, f.args
    threads, chunk = f.get(pool, layout.THREADS), f.get(pool, layout.CHUNK)
    with f.repeat(lambda step: f.less(step, threads)) as step:
        share, claimed = f.share(pool, b.urem(b.add(thread, step), threads)), list[Any]()
        end = f.get(share, layout.END)

        def claim(_: Any) -> Any:
            claimed.append(f.update("add", share, layout.NEXT, chunk))
            return f.less(claimed[0], end)

        with f.repeat(claim):
            stop = b.add(claimed[0], chunk)
            task, frame = f.get(pool, layout.TASK, POINTER), f.get(pool, layout.FRAME, POINTER)
            f.run(task, frame, claimed[0], b.select(f.less(stop, end), stop, end), thread)
    b.ret_void()
    f.function.linkage = "internal"
    return f.function


def _define_launch(module: Any, work: Any) -> None:
    f = Function(module, LAUNCH, VOID, POINTER, POINTER, POINTER, I64, I64, I64)
    b, (pool, task, frame, items, grain, launch) = f.b, f.args
    threads, worth = f.get(pool, layout.THREADS), b.sdiv(items, grain)
    is_shared = b.and_(f.less(I64(1), threads), f.less(I64(1), worth))
    with f.default_float_mode(), b.if_else(is_shared) as (shared, alone):
        with shared:
            chunk = b.sdiv(items, b.mul(threads, I64(_CHUNKS_PER_THREAD)))
            f.set(pool, layout.CHUNK, b.select(f.less(chunk, grain), grain, chunk))
            f.set(pool, layout.TASK, task)
            f.set(pool, layout.FRAME, frame)
            with f.repeat(lambda thread: f.less(thread, threads)) as thread:
                for word, number in ((layout.NEXT, thread), (layout.END, b.add(thread, I64(1)))):
                    f.set(f.share(pool, thread), word, b.sdiv(b.mul(items, number), threads))
            f.update("add", pool, layout.STATE, I64(_NEXT_LAUNCH + _OPEN))
            with b.if_then(f.is_set(f.observe(pool, layout.SLEEPERS))):
                f.wake(pool)
            b.call(work, [pool, I64(0)])
            f.update("sub", pool, layout.STATE, I64(_OPEN))
            with f.repeat(
                lambda _: f.is_set(b.and_(f.observe(pool, layout.STATE), I64(_OPEN - 1)))
            ) as spins:
                f.relax(spins)
        with alone, b.if_then(f.less(I64(0), items)):
            f.run(task, frame, I64(0), items, I64(0))
    with b.if_then(f.is_set(f.get(pool, layout.TRACE))):
        trace = f.get(pool, layout.TRACE, POINTER)
        now, own = f.now(pool), f.field(trace, launch)
        f.set(own, 1, b.add(f.get(own, 1), b.sub(now, f.get(trace, 0))))
        f.set(trace, 0, now)
    b.ret_void()


def _define_worker(module: Any, work: Any) -> Any:
    f = Function(module, "apc_worker", POINTER, POINTER)
    b, [share] = f.b, f.args
    pool, thread, seen = (
        f.get(share, layout.POOL, POINTER),
        f.get(share, layout.NUMBER),
        b.alloca(I64),
    )
    b.store(I64(0), seen)

    def launch_number(state: Any) -> Any:
        return b.and_(state, I64(-_NEXT_LAUNCH))

    def is_idle(_: Any) -> Any:
        return b.icmp_unsigned("==", launch_number(f.observe(pool, layout.STATE)), b.load(seen))

    with (
        f.default_float_mode(),
        f.repeat(lambda _: b.not_(f.is_set(f.observe(pool, layout.STOPPING)))),
    ):
        with f.repeat(
            lambda spins: b.and_(is_idle(spins), f.less(spins, I64(_SPINS_BEFORE_SLEEP)))
        ) as spins:
            f.relax(spins)
        with b.if_then(is_idle(None)), f.locked(pool):
            f.update("add", pool, layout.SLEEPERS, I64(1))
            with f.repeat(
                lambda _: b.and_(is_idle(None), b.not_(f.is_set(f.observe(pool, layout.STOPPING))))
            ):
                f.libc(
                    "pthread_cond_wait",
                    f.field(pool, layout.CONDITION),
                    f.field(pool, layout.MUTEX),
                )
            f.update("sub", pool, layout.SLEEPERS, I64(1))
        state = f.update("add", pool, layout.STATE, I64(1))
        with b.if_then(f.is_set(b.and_(state, I64(_OPEN)))):
            b.call(work, [pool, thread])
        f.update("sub", pool, layout.STATE, I64(1))
        b.store(launch_number(state), seen)
    b.ret(POINTER(None))
    f.function.linkage = "internal"
    return f.function


def _define_start(module: Any, worker: Any) -> None:
    """Takes zeroed memory and a number of threads, and starts as many as the system allows."""
    f = Function(module, layout.START, VOID, POINTER, I64)
    b, (pool, wanted) = f.b, f.args
    f.libc("pthread_mutex_init", f.field(pool, layout.MUTEX), POINTER(None))
    f.libc("pthread_cond_init", f.field(pool, layout.CONDITION), POINTER(None))
    f.set(pool, layout.THREADS, I64(1))
    with f.repeat(
        lambda n: b.and_(f.less(n, wanted), b.icmp_signed("==", n, f.get(pool, layout.THREADS))), 1
    ) as thread:
        share = f.share(pool, thread)
        f.set(share, layout.POOL, pool)
        f.set(share, layout.NUMBER, thread)
        status = f.libc(
            "pthread_create", f.field(share, layout.HANDLE), POINTER(None), worker, share
        )
        with b.if_then(b.icmp_signed("==", status, I32(0))):
            f.set(pool, layout.THREADS, b.add(thread, I64(1)))
    b.ret_void()


def _define_stop(module: Any) -> None:
    f = Function(module, layout.STOP, VOID, POINTER)
    [pool] = f.args
    f.update("xchg", pool, layout.STOPPING, I64(1))
    f.wake(pool)
    with f.repeat(lambda thread: f.less(thread, f.get(pool, layout.THREADS)), 1) as thread:
        f.libc("pthread_join", f.get(f.share(pool, thread), layout.HANDLE), POINTER(None))
    with f.repeat(lambda cell: f.less(cell, I64(layout.CELL_COUNT))) as cell:
        f.libc("free", f.get(f.cell(pool, cell), 0, POINTER), result=VOID)
    f.b.ret_void()
