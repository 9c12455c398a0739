"""Arrays of some other library on the mock GPU. NumPy makes and reads the capsules, and only their
device and address are changed, so that the runtime's idea of DLPack is checked against NumPy's."""

import ctypes
import weakref

import numpy as np

_pointer_of = ctypes.PYFUNCTYPE(ctypes.c_size_t, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Head(ctypes.Structure):
    _fields_ = (("data", ctypes.c_size_t), ("kind", ctypes.c_int), ("number", ctypes.c_int))


def _head(capsule, versioned=False):
    name, offset = (b"dltensor_versioned", 32) if versioned else (b"dltensor", 0)
    return _Head.from_address(_pointer_of(capsule, name) + offset)


class Foreign:
    """It is written in its stream, and freed there once it and its capsules are dropped."""

    def __init__(self, gpu, array, stream, offset=0, device=0):
        self.gpu, self.stream, self.device = gpu, stream, device
        self._twin = array.copy(order="K")
        start = gpu.allocate(array.nbytes + offset, stream)
        weakref.finalize(self._twin, gpu.free, start, stream).atexit = False
        self.address = start + offset
        self.overwrite(array)

    def overwrite(self, array):
        self.gpu.write(self.address, array, self.stream)

    def __dlpack_device__(self):
        return 2, self.device

    def __dlpack__(self, *, stream, max_version=None):
        assert type(stream) is int and stream > 0
        self.gpu.order(self.stream, stream)
        capsule = self._twin.__dlpack__(**({"max_version": max_version} if max_version else {}))
        head = _head(capsule, max_version is not None)
        head.data, head.kind, head.number = self.address, 2, self.device
        return capsule


class OldForeign(Foreign):
    def __dlpack__(self, stream):
        return super().__dlpack__(stream=stream)


class Borrowed:
    """A device array as another library holds it after `from_dlpack`."""

    def __init__(self, gpu, array, stream):
        self.gpu, self.stream = gpu, stream
        self._capsule = array.__dlpack__(stream=stream, max_version=(1, 0))
        head = _head(self._capsule)
        assert (head.kind, head.number) == array.__dlpack_device__()
        self.address, self._copy = head.data, np.empty(array.shape, array.dtype)
        head.data, head.kind, head.number = self._copy.ctypes.data, 1, 0
        self._view = np.from_dlpack(self)

    def __dlpack__(self, **_):
        return vars(self).pop("_capsule")

    def read(self):
        if self._copy.size:
            data = self.gpu.read(self.address, self._copy.nbytes, self.stream or 1)
            self._copy.reshape(-1).view(np.uint8)[:] = data
        return self._view.copy()
