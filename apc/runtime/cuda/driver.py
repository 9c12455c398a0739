"""NVIDIA's bindings with their statuses made exceptions, and a device with what is made on it."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib import import_module
from typing import Any

from apc.runtime.errors import DeviceError
from apc.runtime.lifetimes import when_dropped

LEGACY_STREAM, PER_THREAD_STREAM = 1, 2
"""The default streams' handles, to both the driver and DLPack."""
_OLDEST = (8, 0)
_NAME_BYTES = 256

_NO_DRIVER = "no NVIDIA driver was found"
_OLD_DRIVER = "the NVIDIA driver is too old"
_MEANINGS = {
    "CUDA_ERROR_NO_DEVICE": "there is no CUDA device, or CUDA_VISIBLE_DEVICES hides them all",
    "CUDA_ERROR_STUB_LIBRARY": f"{_NO_DRIVER}, only the toolkit's stub of it",
    "CUDA_ERROR_UNSUPPORTED_PTX_VERSION": f"{_OLD_DRIVER} for this model's code",
    "CUDA_ERROR_OUT_OF_MEMORY": "the GPU is out of memory",
}


class OutOfMemory(DeviceError):
    pass


class Driver:
    """`driver.cuName(...)` gives what the function of that name returns after its status."""

    def __init__(self) -> None:
        try:
            self.api: Any = import_module("cuda.bindings.driver")
        except ImportError:
            raise DeviceError(
                "the target cuda needs NVIDIA's bindings: pip install 'ap-dialects[cuda]'"
            ) from None

    def __getattr__(self, name: str) -> Callable[..., Any]:
        function = getattr(self.api, name)

        def checked(*arguments: object) -> Any:
            try:
                result = function(*arguments)
            except RuntimeError as error:  # the library, or this function in it, is not there
                cause = _NO_DRIVER if name == "cuInit" else f"{_OLD_DRIVER} for cuda-bindings"
                raise DeviceError(f"{cause}: {error}") from None
            if result[0]:
                raise self.failure(name, result[0])
            return result[-1]

        setattr(self, name, checked)
        return checked

    def failure(self, function: str, status: Any) -> DeviceError:
        if (meaning := _MEANINGS.get(status.name)) is None:
            text: bytes | None = self.api.cuGetErrorString(status)[1]
            meaning = f"the CUDA driver reports: {(text or b'an error').decode()}"
        kind = OutOfMemory if status.name == "CUDA_ERROR_OUT_OF_MEMORY" else DeviceError
        return kind(f"{meaning} ({status.name} from {function})")


class Handle:
    """Something of the driver's. If `Device.own` made it, it is destroyed with this object."""

    def __init__(self, value: Any, owner: object = None) -> None:
        self.value = value
        self._owner = owner


class Device:
    """Its primary context, which PyTorch, CuPy and the rest use too, is current inside `with`."""

    def __init__(self, number: int) -> None:
        self.number = number
        self._process = os.getpid()
        self.driver = driver = Driver()
        driver.cuInit(0)
        count = driver.cuDeviceGetCount()
        if not 0 <= number < count:
            raise DeviceError(f"there is no CUDA device {number}: this process sees {count}")
        self._handle = driver.cuDeviceGet(number)
        name = driver.cuDeviceGetName(_NAME_BYTES, self._handle).partition(b"\0")[0].decode()
        self.name = f"CUDA device {number} ({name})"
        major, minor = (self.attribute(f"COMPUTE_CAPABILITY_{part}") for part in ("MAJOR", "MINOR"))
        if (major, minor) < _OLDEST:
            raise DeviceError(
                f"{self.name} is too old: it has compute capability {major}.{minor}, "
                f"and apc needs {_OLDEST[0]}.{_OLDEST[1]} or later"
            )
        if not self.attribute("MEMORY_POOLS_SUPPORTED"):
            raise DeviceError(f"{self.name} has no stream-ordered memory pools, which apc needs")
        self._context = driver.cuDevicePrimaryCtxRetain(self._handle)  # until the process ends

    def attribute(self, name: str) -> int:
        which = getattr(self.driver.api.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return self.driver.cuDeviceGetAttribute(which, self._handle)

    def __enter__(self) -> None:
        if os.getpid() != self._process:
            raise DeviceError(
                "CUDA does not work in a child forked after its parent used it; "
                "start workers with the 'spawn' method"
            )
        self.driver.cuCtxPushCurrent(self._context)

    def __exit__(self, *_: object) -> None:
        self.driver.api.cuCtxPopCurrent()  # unchecked, so that it never hides an earlier error

    def when_dropped(self, owner: object, action: Callable[..., object], *held: object) -> None:
        """Calls `action(*held)`, on whichever thread drops the owner."""
        when_dropped(owner, self._clean_up, action, held)

    def _clean_up(self, action: Callable[..., object], held: tuple[object, ...]) -> None:
        with suppress(DeviceError), self:  # after a fault or a fork, nothing is left to free
            action(*held)

    def own(self, value: Any, destroy: Callable[[Any], object]) -> Handle:
        handle = Handle(value)
        self.when_dropped(handle, destroy, value)
        return handle

    def stream(self) -> Handle:
        driver = self.driver
        flags = driver.api.CUstream_flags.CU_STREAM_NON_BLOCKING
        return self.own(driver.cuStreamCreate(flags.value), driver.cuStreamDestroy)

    def mark(self, stream: Any, timed: bool = False) -> Handle:
        """An event for the work that a stream holds now."""
        driver = self.driver
        flags = driver.api.CUevent_flags
        chosen = flags.CU_EVENT_DEFAULT if timed else flags.CU_EVENT_DISABLE_TIMING
        event = self.own(driver.cuEventCreate(chosen.value), driver.cuEventDestroy)
        driver.cuEventRecord(event.value, stream)
        return event

    def wait(self, stream: Any, event: Handle) -> None:
        """The stream waits, and the host does not."""
        self.driver.cuStreamWaitEvent(stream, event.value, 0)

    def has_passed(self, event: Handle) -> bool:
        [status] = self.driver.api.cuEventQuery(event.value)
        if status and status.name != "CUDA_ERROR_NOT_READY":
            raise self.driver.failure("cuEventQuery", status)
        return not status


open_device = cache(Device)
