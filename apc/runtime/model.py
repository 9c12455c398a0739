"""A compiled model, ready to run."""

import os
import struct
import time
from collections.abc import Mapping
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike

from apc.runtime import pool_layout
from apc.runtime.artifact import Artifact
from apc.runtime.errors import InputError
from apc.runtime.interface import Interface, Launch, TensorSpec
from apc.runtime.memory import ALIGNMENT, Array, address, aligned
from apc.runtime.native import Library, Workspace
from apc.runtime.sizes import compile_sizer, explain


class Model:
    """Made by `apc.compile`. One model serves every shape, and any number of calling threads."""

    def __init__(self, artifact: Artifact, threads: int) -> None:
        self.interface = Interface.parse(artifact.interface)
        self.inputs, self.outputs, self.threads = (
            self.interface.inputs,
            self.interface.outputs,
            threads,
        )
        self._constants = artifact.constants
        if address(self._constants) % ALIGNMENT:
            self._constants = aligned(artifact.constants.size)
            self._constants[:] = artifact.constants
        self._constants_at = address(self._constants)
        self._library = Library(artifact.code)
        self._sizer = compile_sizer(self.interface, threads)
        words = 4 + len(self.inputs) + len(self.outputs) + len(self.interface.symbols)
        self._pack = struct.Struct(f"{words}Q").pack
        self._idle: list[Workspace] = []

    def run(self, feed: Mapping[str, ArrayLike]) -> list[Array]:
        """The outputs in the model's order. They are the caller's to keep."""
        return self._run(feed, 0)

    def profile(self, feed: Mapping[str, ArrayLike]) -> list[tuple[Launch, float]]:
        """Run once, and give each launch with its time in seconds. The first one's time includes
        the checks on entry."""
        stamps = np.zeros((len(self.interface.launches), 2), np.int64)
        start = time.clock_gettime_ns(time.CLOCK_MONOTONIC)
        self._run(feed, address(stamps))
        seconds = np.diff(stamps @ np.array([10**9, 1]), prepend=start) / 1e9
        return list(zip(self.interface.launches, seconds.tolist(), strict=True))

    def _run(self, feed: Mapping[str, Any], trace: int) -> list[Array]:
        """A tiny model takes microseconds, so this is written for few calls and objects."""
        arrays: list[Array] = []
        shapes: list[tuple[int, ...]] = []
        blocks: list[int] = []
        try:
            for spec in self.inputs:
                x = feed[spec.name]
                if type(x) is not np.ndarray or x.dtype is not spec.dtype or not x.flags.carray:
                    x = _as_input(spec, x)
                arrays.append(x)  # a converted one must outlive the run
                shapes.append(x.shape)
                blocks.append(address(x))
        except (KeyError, IndexError, TypeError):
            raise self._wrong_names(feed) from None
        if len(feed) != len(arrays):
            raise self._wrong_names(feed)
        if (sizes := self._sizer(*shapes)) is None:
            raise explain(self.interface, shapes)
        symbols, output_shapes, arena_bytes = sizes
        outputs: list[Array] = []
        space = self._workspace()
        try:
            for recycler, shape in zip(space.recyclers, output_shapes):  # noqa: B905
                output, block = recycler.empty(shape)
                outputs.append(output)
                blocks.append(block)
            if arena_bytes >= space.capacity:
                space.reserve(arena_bytes + 1)
            frame = self._pack(
                space.pool, self._constants_at, space.arena, *blocks, self.threads, *symbols
            )
            space.words[pool_layout.TRACE] = trace
            failure: int = self._library.main(frame)
        except (MemoryError, OverflowError, ValueError):
            given = ", ".join(
                f"'{s.name}' {shape}" for s, shape in zip(self.inputs, shapes, strict=True)
            )
            raise InputError(f"there is not enough memory for the inputs {given}") from None
        finally:
            self._idle.append(space)
        if failure:
            raise InputError(self.interface.failures[failure - 1])
        return outputs

    def _workspace(self) -> Workspace:
        try:
            while (space := self._idle.pop()).process != os.getpid():
                pass
        except IndexError:
            return Workspace(self._library, self.threads, self.outputs)
        return space

    def _wrong_names(self, feed: object) -> InputError:
        wanted = ", ".join(f"'{spec.name}'" for spec in self.inputs) or "none"
        if not isinstance(feed, Mapping):
            return InputError(
                f"expected a dict from input names to arrays; the inputs are {wanted}"
            )
        given = ", ".join(map(repr, cast(Mapping[object, object], feed))) or "none"
        return InputError(f"the model's inputs are {wanted}, but was given {given}")


def _as_input(spec: TensorSpec, value: Any) -> Array:
    try:
        array: Array = np.asarray(value)
        both_integers = array.dtype.kind in "iu" and spec.dtype.kind in "iu"
        if not both_integers and not np.can_cast(array.dtype, spec.dtype, "same_kind"):
            raise InputError(
                f"input '{spec.name}' has dtype {array.dtype}, but the model needs {spec.dtype}"
            )
        converted = np.require(array, spec.dtype, ["C", "A"])
    except (MemoryError, ValueError, TypeError) as error:
        raise InputError(
            f"input '{spec.name}' cannot be made a {spec.dtype} array: {error}"
        ) from None
    if both_integers and array.dtype != spec.dtype and not np.array_equal(array, converted):
        raise InputError(
            f"input '{spec.name}' holds {array.dtype} values that do not fit {spec.dtype}"
        )
    return converted
