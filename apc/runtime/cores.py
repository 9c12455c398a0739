"""How many threads this process can keep busy."""

import ctypes
import os
import struct
import sys
from collections.abc import Iterable

from apc.runtime.cgroups import cpu_quota

_LINUX_CPUS = "/sys/devices/system/cpu"
_RELATION_PROCESSOR_CORE = 0
_WINDOWS_RECORD = struct.Struct("<4xI")
"""The start of a SYSTEM_LOGICAL_PROCESSOR_INFORMATION_EX, which gives its size."""


def usable_cpus() -> int:
    """The hardware threads that this process may run on, within its container's share of time."""
    if sys.platform != "linux":
        return os.cpu_count() or 1
    cpus = len(os.sched_getaffinity(0))
    return max(min(cpus, int(cpu_quota() or cpus)), 1)


def usable_cores() -> int:
    """The same in physical cores. One kernel fills a core's vector units, and a worker that spins
    beside it only slows it down."""
    cpus = usable_cpus()
    return min(cpus, _physical_cores() or cpus)


def _physical_cores() -> int:
    """0 if the system does not say."""
    if sys.platform == "linux":
        return _cores_among(os.sched_getaffinity(0))
    if sys.platform == "win32":
        describe = ctypes.WinDLL("kernel32").GetLogicalProcessorInformationEx
        size = ctypes.c_uint32()
        describe(_RELATION_PROCESSOR_CORE, None, ctypes.byref(size))
        records = ctypes.create_string_buffer(size.value)
        is_described = describe(_RELATION_PROCESSOR_CORE, records, ctypes.byref(size))
        return _count_records(records.raw) if is_described else 0
    if sys.platform == "darwin":
        cores = ctypes.c_int32()
        size = ctypes.c_size_t(ctypes.sizeof(cores))
        read = ctypes.CDLL(None).sysctlbyname
        read(b"hw.physicalcpu", ctypes.byref(cores), ctypes.byref(size), None, ctypes.c_size_t(0))
        return cores.value
    return 0


def _cores_among(cpus: Iterable[int]) -> int:
    siblings: set[bytes] = set()
    try:
        for cpu in cpus:
            path = f"{_LINUX_CPUS}/cpu{cpu}/topology/thread_siblings_list"
            with open(path, "rb", buffering=0) as file:  # noqa: PTH123
                siblings.add(file.read())
    except OSError:
        return 0
    return len(siblings)


def _count_records(records: bytes) -> int:
    count = 0
    while records:
        [size] = _WINDOWS_RECORD.unpack_from(records)
        records = records[size:]
        count += 1
    return count
