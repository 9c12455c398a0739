"""A compiled model, ready to run."""

import os
from collections.abc import Mapping
from functools import partial
from numbers import Integral
from typing import Any

from apc.artifact import Artifact
from apc.runtime.cores import usable_cores
from apc.runtime.cpu import CpuRunner
from apc.runtime.errors import Error, UnsupportedError
from apc.runtime.feeds import check_names
from apc.runtime.interface import Launch
from apc.runtime.pool_layout import MAX_THREADS
from apc.runtime.processor import Processor, cannot_run
from apc.runtime.state import Run, State
from apc.runtime.variant import Variant


class Model:
    """Made by `apc.compile` or `apc.load`. One model serves every shape, and any number of calling
    threads."""

    def __init__(
        self,
        artifact: Artifact,
        threads: int | None = None,
        device: int = 0,
        target: str | None = None,
    ) -> None:
        self.artifact = artifact
        self.variant = artifact.choose(target)
        check_runnable(self.variant.processor, threads, device)
        self.interface = self.variant.signature
        self.inputs = self.interface.public_inputs
        self.outputs = self.interface.public_outputs
        self.target = self.variant.processor.name
        self.threads = int(threads or usable_cores())
        self._settings = (threads, device, target)
        if self.variant.processor.is_gpu:
            from apc.runtime.cuda.runner import CudaRunner

            self._runner = CudaRunner(self.variant, int(device))
        else:
            self._runner = CpuRunner(self.variant, self.threads)
        self._state = _new_state(self.variant)

    def run(self, feed: Mapping[str, Any]) -> list[Any]:
        """The outputs in the model's order. They are the caller's to keep, and are NumPy arrays
        unless an input is on a GPU. If the model has state, calls take turns to advance it."""
        if self._state is None:
            return self._runner.run(feed)
        return self._run(self._state, feed)

    def enqueue(self, feed: Mapping[str, Any], stream: Any) -> list[Any]:
        """Put a run in a CUDA stream of the caller's, and give its outputs as arrays on the GPU.
        It waits only if an input is on the host, or the model checks its data for failures."""
        return self._enqueue(self._state, feed, stream)

    def session(self) -> "Session":
        """A state of its own, which starts as it is in the model's files."""
        return Session(self)

    def profile(self, feed: Mapping[str, Any]) -> list[tuple[Launch, float]]:
        """Run once from the initial state, and give each launch with its time in seconds. On a
        CPU, the first one's time includes the checks on entry."""
        check_names(self.inputs, feed)
        seconds = self._runner.profile({**feed, **self.variant.initial_state()})
        return list(zip(self.interface.launches, seconds, strict=True))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write an `.apc` file for `apc.load`, whole or not at all. It holds the initial state,
        and every target that the model was built for."""
        self.artifact.save(path)

    def __reduce__(self) -> tuple[type["Model"], tuple[object, ...], dict[str, object]]:
        """Threads or a target that were left to the default are chosen again on the other side."""
        return Model, (self.artifact, *self._settings), {"_state": self._state}

    def _run(self, state: State | None, feed: Mapping[str, Any]) -> list[Any]:
        return self._advance(state, self._runner.run, feed)

    def _enqueue(self, state: State | None, feed: Mapping[str, Any], stream: Any) -> list[Any]:
        if isinstance(self._runner, CpuRunner):
            raise UnsupportedError(f"enqueue is for the target cuda, and this is {self.target}")
        return self._advance(state, partial(self._runner.enqueue, stream=stream), feed)

    def _advance(self, state: State | None, run: Run, feed: Mapping[str, Any]) -> list[Any]:
        if state is None:
            return run(feed)
        check_names(self.inputs, feed)
        return state.advance(run, feed)


class Session:
    """Made by `Model.session`. Sessions share their model's code, weights and workspaces, and run
    in parallel with it and with each other."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self._state = _new_state(model.variant)

    def run(self, feed: Mapping[str, Any]) -> list[Any]:
        """As `Model.run`, on this session's state."""
        return self.model._run(self._state, feed)  # pyright: ignore[reportPrivateUsage]

    def enqueue(self, feed: Mapping[str, Any], stream: Any) -> list[Any]:
        """As `Model.enqueue`, on this session's state."""
        return self.model._enqueue(self._state, feed, stream)  # pyright: ignore[reportPrivateUsage]

    def reset(self) -> None:
        """Go back to the initial state."""
        if self._state is not None:
            self._state.reset()


def _new_state(variant: Variant) -> State | None:
    return State(variant.initial_state()) if variant.signature.state else None


def check_runnable(processor: Processor, threads: int | None, device: int) -> None:
    _check_integer("device", device)
    if threads is not None:
        _check_integer("threads", threads)
        if not 1 <= threads <= MAX_THREADS:
            raise UnsupportedError(f"threads is {threads}, but must be from 1 to {MAX_THREADS}")
    if processor.is_gpu:
        from apc.runtime.cuda.driver import open_device

        open_device(int(device))
    elif processor.obstacle():
        raise cannot_run([processor])
    elif device:
        raise UnsupportedError(f"device is {device}, but only the target cuda has devices")


def _check_integer(name: str, value: object) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral):
        kind = type(value).__name__
        raise UnsupportedError(f"{name} is {value!r}, but must be an integer and not a {kind}")


def load(
    path: str | os.PathLike[str],
    threads: int | None = None,
    *,
    device: int = 0,
    mapped: bool = False,
    target: str | None = None,
) -> Model:
    """Load an `.apc` file. It is executable code, so load only one that you trust.

    `threads` defaults to the physical cores that this process may use, and `device` is the number
    of a GPU. With `mapped`, processes share the file's pages instead of each reading it: then
    replace it only by renaming another over it, as `save` does, and never write into it.

    Of a file's targets, the best that this machine's CPU runs is used, unless `target` names one.
    `cuda` must be named, unless it is the only one.
    """
    artifact = Artifact.read(path, mapped=mapped)
    try:
        return Model(artifact, threads, device, target)
    except Error as error:
        raise type(error)(f"{path}: {error}") from None
