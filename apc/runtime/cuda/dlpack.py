"""DLPack capsules for device memory."""

import ctypes
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

CPU, CUDA, CUDA_MANAGED = 1, 2, 13
"""Kinds of device."""

_BOOL = 6
_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}
_TYPES = {
    "bool": (_BOOL, 8),
    **{f"{kind}{bits}": (code, bits) for code, kind in _KINDS.items() for bits in (8, 16, 32, 64)},
}
"""The code and the bits for each of NumPy's names."""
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
    rank = tensor.ndim
    shape = tuple(tensor.shape[:rank])
    view = View(capsule, tensor.data + tensor.byte_offset, shape, _dtype_name(tensor))
    if tensor.strides and 0 not in shape:
        axes = zip(shape, tensor.strides[:rank], _row_major(shape), strict=True)
        view.contiguous = all(size == 1 or given == dense for size, given, dense in axes)
    return view


def _dtype_name(tensor: _Tensor) -> str:
    kind = _KINDS.get(tensor.code, "other")
    element = "bool" if tensor.code == _BOOL else f"{kind}{tensor.bits}"
    return element if tensor.lanes == 1 else f"{element}x{tensor.lanes}"


class _Carrier(np.ndarray[Any, Any]):
    held: tuple[object, ...]


def lend(view: View, device: int) -> object:
    """NumPy makes a capsule for a stand-in that holds the owner, and its tensor is then rewritten.
    So the deleter is NumPy's: one in Python is unsafe during an exception, or at exit."""
    rank = len(view.shape)
    shape = (ctypes.c_int64 * rank)(*view.shape)
    strides = (ctypes.c_int64 * rank)(*_row_major(view.shape))
    carrier = _Carrier(1)
    carrier.held = view.owner, shape, strides
    capsule = carrier.__dlpack__()
    tensor = _Tensor.from_address(_pointer_of(capsule, _PLAIN))
    tensor.data = 0 if 0 in view.shape else view.address
    tensor.byte_offset = 0
    tensor.device_type, tensor.device_id = CUDA, device
    tensor.code, tensor.bits = _TYPES[view.dtype]
    tensor.ndim = rank
    tensor.shape = shape
    tensor.strides = strides
    return capsule
