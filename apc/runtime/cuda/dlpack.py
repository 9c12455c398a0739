"""DLPack capsules for device memory."""

import ctypes
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

CPU, CUDA, CUDA_MANAGED = 1, 2, 13
"""Kinds of device."""

_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex", 6: "bool"}
_CODES = {kind: code for code, kind in _KINDS.items()}
_PLAIN, _VERSIONED = b"dltensor", b"dltensor_versioned"
_VERSIONED_HEADER = 32
"""A version, a context, a deleter and flags come before the tensor. A plain one is first."""


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_pointer_of = ctypes.PYFUNCTYPE(ctypes.c_size_t, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


@dataclass(slots=True)
class View:
    """Device memory that stays valid for as long as its owner is held."""

    owner: object
    address: int
    shape: tuple[int, ...]
    dtype: str
    contiguous: bool = True


def _row_major(shape: tuple[int, ...]) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def borrow(array: Any, stream: int) -> View:
    """The array's library makes the stream wait until it is ready. The capsule is held and never
    marked as used, so dropping it gives the memory back."""
    try:
        capsule = array.__dlpack__(stream=stream, max_version=(1, 0))
    except TypeError:  # from before DLPack 1.0
        capsule = array.__dlpack__(stream=stream)
    if _name_of(capsule) == _VERSIONED:
        start = _pointer_of(capsule, _VERSIONED)
        if (major := ctypes.c_uint32.from_address(start).value) != 1:
            raise BufferError(f"it has DLPack version {major}")
        tensor = _Tensor.from_address(start + _VERSIONED_HEADER)
    else:
        tensor = _Tensor.from_address(_pointer_of(capsule, _PLAIN))
    rank, kind = tensor.ndim, _KINDS.get(tensor.code, "other")
    shape = tuple(tensor.shape[:rank])
    dtype = kind if kind == "bool" else f"{kind}{tensor.bits}"
    dtype += f"x{tensor.lanes}" if tensor.lanes != 1 else ""
    view = View(capsule, tensor.data + tensor.byte_offset, shape, dtype)
    if tensor.strides and 0 not in shape:
        axes = zip(shape, tensor.strides[:rank], _row_major(shape), strict=True)
        view.contiguous = all(size == 1 or given == dense for size, given, dense in axes)
    return view


class _Carrier(np.ndarray[Any, Any]):
    held: tuple[object, ...]


def lend(view: View, device: int) -> object:
    """NumPy makes a capsule for a stand-in that holds the owner, and its tensor is then rewritten.
    So the deleter is NumPy's: one in Python is unsafe during an exception, or at exit."""
    rank, carrier = len(view.shape), _Carrier(1)
    shape, strides = ((ctypes.c_int64 * rank)(*s) for s in (view.shape, _row_major(view.shape)))
    carrier.held = view.owner, shape, strides
    capsule = carrier.__dlpack__()
    tensor, kind = _Tensor.from_address(_pointer_of(capsule, _PLAIN)), view.dtype.rstrip("123468")
    tensor.data, tensor.byte_offset = 0 if 0 in view.shape else view.address, 0
    tensor.device_type, tensor.device_id = CUDA, device
    tensor.code, tensor.bits = _CODES[kind], int(view.dtype.removeprefix(kind) or 8)
    tensor.ndim, tensor.shape, tensor.strides = rank, shape, strides
    return capsule
