"""Runs a model on a GPU: its inputs, its memory, and the order of its work."""

import math
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any, TypeAlias

import numpy as np

from apc.runtime.cuda import dlpack
from apc.runtime.cuda.arrays import DeviceArray
from apc.runtime.cuda.driver import (
    LEGACY_STREAM,
    PER_THREAD_STREAM,
    Device,
    Handle,
    OutOfMemory,
    open_device,
)
from apc.runtime.cuda.launches import Launches
from apc.runtime.cuda.memory import ALIGNMENT, Allocation, Pool
from apc.runtime.cuda.program import Program
from apc.runtime.errors import DeviceError, InputError
from apc.runtime.feeds import as_input, check_names, too_large, wrong_dtype
from apc.runtime.image import LoadedImage
from apc.runtime.interface import Interface, TensorSpec
from apc.runtime.memory import Array, Recycler
from apc.runtime.plan import Plan, Shape
from apc.runtime.variant import Variant

MAX_PLANS = 64
"""The sets of input shapes whose launches and graphs a workspace keeps."""
MAX_PENDING = 16
"""The runs that a workspace lets the host get ahead of the GPU, since each holds its inputs."""

_WORD_BYTES = 8

_Input: TypeAlias = Array | dlpack.View
_Launcher: TypeAlias = Callable[[Launches, list[int], Any], object]
_Pending: TypeAlias = deque[tuple[Handle, object]]


class _Workspace:
    """A stream, an arena that only grows, and graphs, for one calling thread at a time."""

    def __init__(
        self, program: Program, pool: Pool, interface: Interface, image: LoadedImage
    ) -> None:
        self._device = pool.device
        self._pool = pool
        self.stream = self._device.stream()
        self.launches = lru_cache(MAX_PLANS)(partial(Launches, program, Plan(interface, image)))
        self.recyclers = [Recycler(spec.dtype) for spec in interface.outputs]
        self._arena: Allocation | None = None
        self._pending: _Pending = deque()
        """Each run that was not waited for: an event at its end, and what it needs until then."""
        self._device.when_dropped(self, _drain, self._device, self._pending)

    def arena(self, size: int) -> Allocation:
        if self._arena is None or self._arena.size < size:
            self._arena = None  # freed first, so that the pool can use it again
            arena = Allocation(self._pool, size, self.stream)
            self._device.driver.cuStreamSynchronize(self.stream.value)  # now any stream may use it
            self._arena = arena
        return self._arena

    def follow(self, stream: Handle) -> None:
        """Put a stream behind the runs that still use the arena, and let go of finished ones."""
        pending = self._pending
        if len(pending) >= MAX_PENDING:
            self._device.driver.cuEventSynchronize(pending[0][0].value)
        while pending and self._device.has_passed(pending[0][0]):
            pending.popleft()
        if pending:
            self._device.wait(stream.value, pending[-1][0])

    def hold(self, stream: Handle, needed: object) -> Handle:
        end = self._device.mark(stream.value)
        self._pending.append((end, needed))
        return end

    def finish(self, stream: Handle) -> None:
        """For a stream that follows it."""
        self._device.driver.cuStreamSynchronize(stream.value)
        self._pending.clear()


def _drain(device: Device, pending: _Pending) -> None:
    if pending:
        device.driver.cuEventSynchronize(pending[-1][0].value)


class CudaRunner:
    def __init__(self, variant: Variant, device: int) -> None:
        self._interface = variant.signature
        self._device = open_device(device)
        self._image = LoadedImage(variant.host_image())
        self._dtypes = {spec.name: spec.dtype.name for spec in self._interface.inputs}
        self._idle: list[_Workspace] = []
        weights = variant.weights.compact()
        with self._device:
            self._program = Program(self._device, variant, weights.extents)
            self._pool = Pool(self._device)
            self._weights = self._upload_weights(weights.block)

    def _upload_weights(self, block: Array) -> Allocation:
        stream = self._device.stream()
        try:
            weights = Allocation(self._pool, block.size, stream).upload(block)
        except OutOfMemory:
            raise DeviceError(
                f"{self._device.name} is out of memory: the weights need {block.size} bytes"
            ) from None
        self._device.driver.cuStreamSynchronize(stream.value)
        return weights

    def run(self, feed: Mapping[str, Any]) -> list[Any]:
        return self._run(feed, None, Launches.launch)

    def enqueue(self, feed: Mapping[str, Any], stream: Any) -> list[DeviceArray]:
        handle = stream.__cuda_stream__()[1] if hasattr(stream, "__cuda_stream__") else stream
        if type(handle) is not int or handle < 0 or handle == PER_THREAD_STREAM:
            raise InputError(
                f"the stream is {stream!r}, but must be a CUDA stream or its handle, "
                "and not the per-thread default stream"
            )
        return self._run(feed, Handle(handle or LEGACY_STREAM, stream), Launches.launch)

    def profile(self, feed: Mapping[str, Any]) -> list[float]:
        seconds: list[float] = []

        def time(launches: Launches, blocks: list[int], stream: Any) -> None:
            seconds.extend(launches.time(blocks, stream))

        self._run(feed, None, time)
        return seconds

    def _run(self, feed: Any, theirs: Handle | None, launch: _Launcher) -> list[Any]:
        interface = self._interface
        check_names(interface.inputs, feed)
        with self._device:
            try:
                space = self._idle.pop()
            except IndexError:
                space = _Workspace(self._program, self._pool, interface, self._image)
            stream = theirs or space.stream
            inputs: list[_Input] = []
            try:
                space.follow(stream)
                for spec in interface.inputs:
                    inputs.append(self._input(spec, feed[spec.name], int(stream.value)))
                try:
                    return self._submit(space, stream, inputs, launch)
                except (MemoryError, OutOfMemory, OverflowError) as error:
                    memory = "memory" if isinstance(error, MemoryError) else "GPU memory"
                    raise too_large(interface.inputs, [x.shape for x in inputs], memory) from None
            except BaseException:
                with suppress(DeviceError):  # work in the stream may still read the inputs
                    self._device.driver.cuStreamSynchronize(stream.value)
                raise
            finally:
                self._idle.append(space)

    def _input(self, spec: TensorSpec, value: Any, stream: int) -> _Input:
        kind, number = getattr(value, "__dlpack_device__", lambda: (dlpack.CPU, 0))()
        if kind not in (dlpack.CUDA, dlpack.CUDA_MANAGED):
            return as_input(spec, value)
        if kind == dlpack.CUDA and number != self._device.number:
            raise InputError(
                f"input '{spec.name}' is on CUDA device {number}, "
                f"but the model is on {self._device.name}"
            )
        try:
            ours = isinstance(value, DeviceArray)
            view = value.view_on(stream) if ours else dlpack.borrow(value, stream)
        except (BufferError, RuntimeError, TypeError, ValueError) as error:
            raise InputError(f"input '{spec.name}' cannot be read by DLPack: {error}") from None
        if view.dtype != self._dtypes[spec.name]:
            raise wrong_dtype(spec, view.dtype, "; an array on the GPU is not converted")
        if not view.contiguous:
            raise InputError(f"input '{spec.name}' is on the GPU, so it must be C-contiguous")
        return view

    def _submit(
        self, space: _Workspace, stream: Handle, inputs: list[_Input], launch: _Launcher
    ) -> list[Any]:
        interface = self._interface
        launches = space.launches(tuple([x.shape for x in inputs]))
        arena = space.arena(launches.arena_bytes)
        placed = [self._place(*pair, stream) for pair in zip(interface.inputs, inputs, strict=True)]
        outputs = list(zip(interface.outputs, launches.output_shapes, strict=True))
        results = [self._allocate(spec, shape, stream) for spec, shape in outputs]
        status = self._cleared_status(stream) if interface.failure_messages else None
        blocks = (self._weights, arena, status or arena, *placed, *results)
        launch(launches, [block.address for block in blocks], stream.value)

        from_host = [isinstance(x, np.ndarray) for x in inputs]
        is_own_stream = stream is space.stream
        arrays: list[Array] = []
        if is_own_stream and all(from_host[: len(inputs) - len(interface.state)]):
            for number in range(len(results) - len(interface.state)):  # the state stays on the GPU
                array, _ = space.recyclers[number].empty(launches.output_shapes[number])
                arrays.append(results[number].download(array))
        ready = None
        if status:
            self._check_status(space, stream, status)
        elif is_own_stream or any(from_host):
            space.finish(stream)
        else:
            ready = space.hold(stream, (inputs, arena, self._weights, self._program))
        rest = list(zip(results, outputs, strict=True))[len(arrays) :]
        on_device = [
            DeviceArray(result, shape, spec.dtype, ready) for result, (spec, shape) in rest
        ]
        return [*arrays, *on_device]

    def _cleared_status(self, stream: Handle) -> Allocation:
        status = Allocation(self._pool, self._interface.status_words * _WORD_BYTES, stream)
        self._device.driver.cuMemsetD8Async(status.address, 0, status.size, stream.value)
        return status

    def _check_status(self, space: _Workspace, stream: Handle, status: Allocation) -> None:
        """Waits for the run, and raises its failure if it has one."""
        words = status.download(np.empty(self._interface.status_words, np.int64))
        space.finish(stream)
        if code := int(words[0]):
            raise self._interface.error(code, words)

    def _allocate(self, spec: TensorSpec, shape: Shape, stream: Handle) -> Allocation:
        return Allocation(self._pool, math.prod(shape) * spec.dtype.itemsize, stream)

    def _place(self, spec: TensorSpec, x: _Input, stream: Handle) -> Allocation | dlpack.View:
        """Where the kernels read an input."""
        if not isinstance(x, dlpack.View):
            return self._allocate(spec, x.shape, stream).upload(x)
        if x.address % ALIGNMENT == 0 or 0 in x.shape:
            return x
        copy = self._allocate(spec, x.shape, stream)
        self._device.driver.cuMemcpyDtoDAsync(copy.address, x.address, copy.size, stream.value)
        return copy
