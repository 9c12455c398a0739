"""The C library that code may call, and the adapter that provides it on Windows.

Code knows only POSIX's names and System V's calling convention. For each such function the adapter
has one that takes that convention and calls a DLL in Windows' own. Linux and macOS never run it.
"""

import re
from typing import NamedTuple

from apc.runtime.image import WINDOWS_ENTRY, windows_name
from apc.runtime.processor import X86_64

_MATH = {
    1: "acos asin atan ceil cos cosh erf exp exp2 expm1 floor log log10 log1p log2 nearbyint rint "
    "round sin sinh sqrt tan tanh trunc",
    2: "atan2 fmax fmin fmod pow",
    3: "fma",
}
"""By their number of arguments. Each has a float version too."""


class _Function(NamedTuple):
    """In LLVM's text, where `dll` stands for a call in Windows' convention."""

    result: str
    parameters: str
    body: str


def _forward(result: str, function: str, *types: str) -> _Function:
    typed = ", ".join(f"{type} %x{number}" for number, type in enumerate(types))
    return _Function(result, typed, f"%r = dll {result} @{function}({typed})\nret {result} %r")


def _succeed(function: str) -> _Function:
    return _Function("i32", "ptr %object", f"dll void @{function}(ptr %object)\nret i32 0")


_INFINITE = -1
_STACK_SIZE_PARAM_IS_A_RESERVATION = 0x10000
_EAGAIN = 11
_THREAD_START = "windows.thread"

_ADAPTERS: dict[str, _Function] = {
    **{
        name + suffix: _forward(type, f"ucrtbase.{name}{suffix}", *[type] * count)
        for count, names in _MATH.items()
        for name in names.split()
        for suffix, type in (("", "double"), ("f", "float"))
    },
    "ldexp": _forward("double", "ucrtbase.ldexp", "double", "i32"),
    "ldexpf": _Function(
        "float",
        "float %x, i32 %power",
        """%wide = fpext float %x to double
        %scaled = dll double @ucrtbase.ldexp(double %wide, i32 %power)
        %narrow = fptrunc double %scaled to float
        ret float %narrow""",
    ),
    "memcpy": _forward("ptr", "ucrtbase.memcpy", "ptr", "ptr", "i64"),
    "memmove": _forward("ptr", "ucrtbase.memmove", "ptr", "ptr", "i64"),
    "memset": _forward("ptr", "ucrtbase.memset", "ptr", "i32", "i64"),
    "aligned_alloc": _Function(
        "ptr",
        "i64 %alignment, i64 %size",
        """%memory = dll ptr @ucrtbase._aligned_malloc(i64 %size, i64 %alignment)
        ret ptr %memory""",
    ),
    "free": _Function(
        "void", "ptr %memory", "dll void @ucrtbase._aligned_free(ptr %memory)\nret void"
    ),
    "clock_gettime": _Function(
        "i32",
        "i32 %clock, ptr %time",
        """%second = getelementptr i64, ptr %time, i64 1
        dll i32 @kernel32.QueryPerformanceFrequency(ptr %second)
        dll i32 @kernel32.QueryPerformanceCounter(ptr %time)
        %frequency = load i64, ptr %second
        %ticks = load i64, ptr %time
        %seconds = udiv i64 %ticks, %frequency
        %rest = urem i64 %ticks, %frequency
        %scaled = mul i64 %rest, 1000000000
        %nanoseconds = udiv i64 %scaled, %frequency
        store i64 %seconds, ptr %time
        store i64 %nanoseconds, ptr %second
        ret i32 0""",
    ),
    "sched_yield": _Function("i32", "", "dll i32 @kernel32.SwitchToThread()\nret i32 0"),
    "pthread_mutex_init": _succeed("kernel32.InitializeSRWLock"),
    "pthread_mutex_lock": _succeed("kernel32.AcquireSRWLockExclusive"),
    "pthread_mutex_unlock": _succeed("kernel32.ReleaseSRWLockExclusive"),
    "pthread_cond_init": _succeed("kernel32.InitializeConditionVariable"),
    "pthread_cond_broadcast": _succeed("kernel32.WakeAllConditionVariable"),
    "pthread_cond_wait": _Function(
        "i32",
        "ptr %condition, ptr %mutex",
        f"""dll i32 @kernel32.SleepConditionVariableSRW(
            ptr %condition, ptr %mutex, i32 {_INFINITE}, i32 0)
        ret i32 0""",
    ),
    "pthread_self": _Function(
        "i64",
        "",
        """%id = dll i32 @kernel32.GetCurrentThreadId()
        %wide = zext i32 %id to i64
        ret i64 %wide""",
    ),
    # A thread's attributes are only the size of its stack.
    "pthread_attr_init": _Function(
        "i32", "ptr %attributes", "store i64 0, ptr %attributes\nret i32 0"
    ),
    "pthread_attr_setstacksize": _Function(
        "i32",
        "ptr %attributes, i64 %size",
        "store i64 %size, ptr %attributes\nret i32 0",
    ),
    "pthread_attr_destroy": _Function("i32", "ptr %attributes", "ret i32 0"),
    "pthread_create": _Function(
        "i32",
        "ptr %thread, ptr %attributes, ptr %function, ptr %argument",
        f"""%job = dll ptr @ucrtbase.malloc(i64 16)
        %has_job = icmp ne ptr %job, null
        br i1 %has_job, label %start, label %fail
        start:
        %second = getelementptr ptr, ptr %job, i64 1
        store ptr %function, ptr %job
        store ptr %argument, ptr %second
        %stack = load i64, ptr %attributes
        %handle = dll ptr @kernel32.CreateThread(ptr null, i64 %stack, ptr @{_THREAD_START},
            ptr %job, i32 {_STACK_SIZE_PARAM_IS_A_RESERVATION}, ptr null)
        store ptr %handle, ptr %thread
        %has_started = icmp ne ptr %handle, null
        br i1 %has_started, label %done, label %fail
        done:
        ret i32 0
        fail:
        dll void @ucrtbase.free(ptr %job)
        ret i32 {_EAGAIN}""",
    ),
    "pthread_join": _Function(
        "i32",
        "ptr %handle, ptr %result",
        f"""dll i32 @kernel32.WaitForSingleObject(ptr %handle, i32 {_INFINITE})
        dll i32 @kernel32.CloseHandle(ptr %handle)
        ret i32 0""",
    ),
}

_WORDS = ", ".join(f"i64 %x{number}" for number in range(6))
_CALLED_BY_WINDOWS = {
    WINDOWS_ENTRY: _Function(
        "i64", f"ptr %function, {_WORDS}", f"%r = call i64 %function({_WORDS})\nret i64 %r"
    ),
    _THREAD_START: _Function(
        "i32",
        "ptr %job",
        """%second = getelementptr ptr, ptr %job, i64 1
        %function = load ptr, ptr %job
        %argument = load ptr, ptr %second
        dll void @ucrtbase.free(ptr %job)
        call ptr %function(ptr %argument)
        ret i32 0""",
    ),
}

C_LIBRARY = frozenset(_ADAPTERS)
"""The functions that every system provides: those that we call, and those that LLVM may."""

DLL_FUNCTIONS = frozenset(
    name
    for function in (*_ADAPTERS.values(), *_CALLED_BY_WINDOWS.values())
    for name in re.findall(r"dll \w+ @([\w.]+)", function.body)
)


def calling_convention(architecture: str) -> str:
    """Windows' own. On AArch64 it differs from the others only for variadic functions."""
    return "win64cc" if architecture == X86_64 else "ccc"


def adapter_modules(architecture: str, attributes: str) -> tuple[str, str]:
    """LLVM's text for the functions that code calls, and for those that Windows calls."""
    convention = calling_convention(architecture)

    def module(functions: dict[str, _Function], own_convention: str) -> str:
        lines = [f"declare {convention} void @{name}()" for name in sorted(DLL_FUNCTIONS)]
        if _THREAD_START not in functions:
            lines.append(f"declare dso_local {convention} i32 @{_THREAD_START}(ptr)")
        for name, (result, parameters, body) in functions.items():
            lines.append(f"define {own_convention} {result} @{name}({parameters}) {attributes} {{")
            lines.append(body.replace("dll ", f"call {convention} "))
            lines.append("}")
        return "\n".join(lines)

    adapters = {windows_name(name): function for name, function in _ADAPTERS.items()}
    return module(adapters, "ccc"), module(_CALLED_BY_WINDOWS, convention)
