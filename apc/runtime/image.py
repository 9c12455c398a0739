"""Linked machine code, and how it is loaded: see docs/reference/apc-format.md."""

import ctypes
import struct
import sys
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

from apc.runtime.errors import ModelError
from apc.runtime.system import CodePages, function_address

ALIGNMENT = 4096
"""AArch64 code finds its constants by their offsets in pages of this size."""
STUB_BYTES = 16
_STUB_TARGET = struct.Struct("<Q")
"""The end of a stub is the address that it jumps to."""

WINDOWS_ENTRY = "windows.enter"
"""Takes a function of the image and up to six integers in Windows' convention, and calls it."""


def windows_name(function: str) -> str:
    """Of the export that stands in for a function of the C library on Windows."""
    return f"windows.{function}"


class Image(NamedTuple):
    """It runs at any aligned address, and has no writable data."""

    architecture: str
    code: bytes
    """A stub for each import, and then the functions and their constants."""
    exports: Mapping[str, int]
    """Offsets in the code."""
    imports: tuple[str, ...]
    """Functions of the C library, and functions of Windows as `dll.name`."""


class LoadedImage:
    """An image in this process. Its functions are valid for as long as this lives."""

    def __init__(self, image: Image) -> None:
        self._exports = image.exports
        self._pages = CodePages(len(image.code))
        code = bytearray(image.code)
        for number, name in enumerate(image.imports, 1):
            place = number * STUB_BYTES - _STUB_TARGET.size
            _STUB_TARGET.pack_into(code, place, self._import_address(name))
        self._pages.fill(bytes(code))

    def function(self, name: str, result: Any, *parameters: Any) -> Callable[..., Any]:
        """An export that takes integers and pointers of these ctypes. A call releases the GIL."""
        if sys.platform == "win32":
            signature = ctypes.CFUNCTYPE(result, ctypes.c_void_p, *parameters)
            return partial(signature(self._address(WINDOWS_ENTRY)), self._address(name))
        return ctypes.CFUNCTYPE(result, *parameters)(self._address(name))

    def _address(self, export: str) -> int:
        if export not in self._exports:
            raise ModelError(f"the model's code has no function {export}")
        return self._pages.address + self._exports[export]

    def _import_address(self, name: str) -> int:
        is_in_dll = "." in name
        if sys.platform == "win32":
            return function_address(name) if is_in_dll else self._address(windows_name(name))
        return 0 if is_in_dll else function_address(name)
