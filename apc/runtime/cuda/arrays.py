"""An output that stays on the GPU."""

from typing import Any

import numpy as np

from apc.runtime.cuda import dlpack
from apc.runtime.cuda.driver import LEGACY_STREAM, Handle
from apc.runtime.cuda.memory import Allocation
from apc.runtime.memory import Array

_NO_ORDERING = -1
"""The stream that a consumer names when it will see to the ordering itself."""


class DeviceArray:
    """Pass it to `torch.from_dlpack`, `cupy.from_dlpack` or another model, none of which copies
    it; `numpy.asarray` copies it to the host."""

    def __init__(
        self, memory: Allocation, shape: tuple[int, ...], dtype: np.dtype[Any], ready: Handle | None
    ) -> None:
        self.shape = shape
        self.dtype = dtype
        self._memory = memory
        self._ready = ready

    def __repr__(self) -> str:
        return f"DeviceArray({self.dtype} {list(self.shape)} on {self._memory.device.name})"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("an array on the GPU has to be copied to the host")
        with self._memory.device:
            array = self._memory.read(np.empty(self.shape, self.dtype))
        return array if dtype is None else array.astype(dtype, copy=False)

    def view_on(self, stream: int) -> dlpack.View:
        """The stream waits until it is ready. Hold the view until the stream's work is done."""
        if self._ready is not None and stream != _NO_ORDERING:
            with self._memory.device:
                self._memory.device.wait(stream, self._ready)
        return dlpack.View(self, self._memory.address, self.shape, self.dtype.name)

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.CUDA, self._memory.device.number

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        if copy or dl_device not in (None, self.__dlpack_device__()):
            raise BufferError("it is only lent in place; numpy.asarray copies it to the host")
        stream = stream or LEGACY_STREAM
        if stream != int(self._memory.stream.value):
            self._memory.lent_to.add(stream)
        return dlpack.lend(self.view_on(stream), self._memory.device.number)
