"""A compiled model, ready to run."""

import os
from collections.abc import Mapping
from typing import Any

from apc.artifact import Artifact
from apc.runtime.cpu import CpuRunner
from apc.runtime.errors import Error, UnsupportedError
from apc.runtime.interface import Launch
from apc.runtime.pool_layout import MAX_THREADS
from apc.runtime.processor import CUDA, Processor, usable_cores


class Model:
    """Made by `apc.compile` or `apc.load`. One model serves every shape, and any number of calling
    threads."""

    def __init__(self, artifact: Artifact, threads: int | None = None, device: int = 0) -> None:
        check_runnable(artifact.processor, threads, device)
        self.artifact, self.interface = artifact, artifact.signature
        self.inputs, self.outputs = self.interface.inputs, self.interface.outputs
        self.target, self.threads = artifact.processor.name, threads or usable_cores()
        self._settings = threads, device
        if artifact.processor == CUDA:
            from apc.runtime.cuda.runner import CudaRunner

            self._runner = CudaRunner(artifact, device)
        else:
            self._runner = CpuRunner(artifact, self.threads)

    def run(self, feed: Mapping[str, Any]) -> list[Any]:
        """The outputs in the model's order. They are the caller's to keep, and are NumPy arrays
        unless an input is on a GPU."""
        return self._runner.run(feed)

    def enqueue(self, feed: Mapping[str, Any], stream: Any) -> list[Any]:
        """Put a run in a CUDA stream of the caller's, and give its outputs as arrays on the GPU.
        It waits only if an input is on the host, or the model checks its data for failures."""
        if isinstance(self._runner, CpuRunner):
            raise UnsupportedError(f"enqueue is for the target cuda, and this is {self.target}")
        return self._runner.enqueue(feed, stream)

    def profile(self, feed: Mapping[str, Any]) -> list[tuple[Launch, float]]:
        """Run once, and give each launch with its time in seconds. On a CPU, the first one's time
        includes the checks on entry."""
        return list(zip(self.interface.launches, self._runner.profile(feed), strict=True))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write an `.apc` file for `apc.load`, whole or not at all."""
        self.artifact.save(path)

    def __reduce__(self) -> tuple[type["Model"], tuple[object, ...]]:
        """Threads that were left to the default are counted again on the other side."""
        return Model, (self.artifact, *self._settings)


def check_runnable(processor: Processor, threads: int | None, device: int) -> None:
    if processor == CUDA:
        from apc.runtime.cuda.driver import open_device

        open_device(device)
    elif obstacle := processor.obstacle():
        raise UnsupportedError(f"this machine cannot run code for {processor.name}: {obstacle}")
    elif device:
        raise UnsupportedError(f"device is {device}, but only the target cuda has devices")
    if threads is not None and not 1 <= threads <= MAX_THREADS:
        raise UnsupportedError(f"threads is {threads}, but must be from 1 to {MAX_THREADS}")


def load(path: str | os.PathLike[str], threads: int | None = None, *, device: int = 0) -> Model:
    """Load an `.apc` file. It is executable code, so load only one that you trust.

    `threads` defaults to the number of cores that this process may use, and `device` is the number
    of a GPU. The weights are mapped from the file: replace it by renaming another over it, as
    `save` does, and never write into it.
    """
    artifact = Artifact.read(path)
    try:
        return Model(artifact, threads, device)
    except Error as error:
        raise type(error)(f"{path}: {error}") from None
