"""What loading code needs from the operating system: executable memory, and its own functions."""

import ctypes
import mmap
import os
import sys
from functools import cache

from apc.runtime.errors import UnsupportedError

_POINTER = ctypes.c_void_p
_SIZE = ctypes.c_size_t


def _forbidden(cause: str) -> UnsupportedError:
    return UnsupportedError(f"the system does not let this process run generated code: {cause}")


if sys.platform == "win32":
    from apc.runtime.lifetimes import when_dropped

    _MEM_COMMIT_AND_RESERVE = 0x3000
    _MEM_RELEASE = 0x8000
    _PAGE_READWRITE = 0x04
    _PAGE_EXECUTE_READ = 0x20

    @cache
    def _dll(name: str) -> ctypes.CDLL:
        return ctypes.WinDLL(name, use_last_error=True)

    def _system_function(name: str) -> object:
        dll, _, function = name.partition(".")
        return _dll(dll)[function]

    class CodePages:
        """Memory that is written once and then executed. It is freed when this is dropped."""

        def __init__(self, size: int) -> None:
            kernel = _dll("kernel32")
            kernel.VirtualAlloc.restype = _POINTER
            self.address: int = kernel.VirtualAlloc(
                None, _SIZE(size), _MEM_COMMIT_AND_RESERVE, _PAGE_READWRITE
            )
            if not self.address:
                raise MemoryError
            when_dropped(self, kernel.VirtualFree, _POINTER(self.address), _SIZE(0), _MEM_RELEASE)

        def fill(self, code: bytes) -> None:
            kernel = _dll("kernel32")
            ctypes.memmove(self.address, code, len(code))
            extent = _POINTER(self.address), _SIZE(len(code))
            before = ctypes.c_uint32()
            if not kernel.VirtualProtect(*extent, _PAGE_EXECUTE_READ, ctypes.byref(before)):
                raise _forbidden(ctypes.FormatError(ctypes.get_last_error()))
            kernel.GetCurrentProcess.restype = _POINTER
            kernel.FlushInstructionCache(_POINTER(kernel.GetCurrentProcess()), *extent)

else:

    @cache
    def _process() -> ctypes.CDLL:
        """Python itself is linked with the C library, its mathematics and its threads."""
        return ctypes.CDLL(None, use_errno=True)

    def _system_function(name: str) -> object:
        return _process()[name]

    class CodePages:
        """Memory that is written once and then executed. It is freed when this is dropped."""

        def __init__(self, size: int) -> None:
            try:
                self._mapping = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
            except OSError:
                raise MemoryError from None
            self.address = ctypes.addressof(ctypes.c_char.from_buffer(self._mapping))

        def fill(self, code: bytes) -> None:
            self._mapping.write(code)
            extent = _POINTER(self.address), _SIZE(len(code))
            if _process().mprotect(*extent, mmap.PROT_READ | mmap.PROT_EXEC):
                raise _forbidden(os.strerror(ctypes.get_errno()))
            # Linux flushes the instruction cache itself when a page first becomes executable.
            if sys.platform == "darwin":
                _process().sys_icache_invalidate(*extent)


def function_address(name: str) -> int:
    """Of a function of the C library. On Windows, the name is like `kernel32.Sleep`."""
    try:
        function = _system_function(name)
    except (AttributeError, OSError):
        raise UnsupportedError(f"the code calls {name}, which this system lacks") from None
    return ctypes.cast(function, _POINTER).value or 0  # pyright: ignore[reportArgumentType]
