"""Runs a model's native code."""

import os
import struct
from collections.abc import Mapping
from typing import Any

import numpy as np

from apc.runtime import pool_layout
from apc.runtime.feeds import as_input, too_large, wrong_names
from apc.runtime.memory import Array, address
from apc.runtime.native import Library, Workspace
from apc.runtime.sizes import compile_sizer, explain
from apc.runtime.variant import Variant


class CpuRunner:
    def __init__(self, variant: Variant, threads: int) -> None:
        self.interface, self.threads = variant.signature, threads
        self.inputs, self.outputs = self.interface.inputs, self.interface.outputs
        [self._constants] = variant.weights.arrays()
        self._constants_at = address(self._constants)
        self._library = Library(variant.host_image())
        self._sizer = compile_sizer(self.interface, threads)
        words = 4 + len(self.inputs) + len(self.outputs) + len(self.interface.symbols)
        self._pack = struct.Struct(f"{words}Q").pack
        self._late = [number for number, spec in enumerate(self.outputs) if spec.is_late]
        self._idle: list[Workspace] = []

    def profile(self, feed: Mapping[str, Any]) -> list[float]:
        times = np.zeros(1 + len(self.interface.launches), np.int64)
        times[0] = self._library.now()
        self.run(feed, address(times))
        return (times[1:] / 1e9).tolist()

    def run(self, feed: Mapping[str, Any], trace: int = 0) -> list[Array]:
        """A tiny model takes microseconds, so this is written for few calls and objects."""
        arrays: list[Array] = []
        shapes: list[tuple[int, ...]] = []
        blocks: list[int] = []
        try:
            for spec in self.inputs:
                x = feed[spec.name]
                if type(x) is not np.ndarray or x.dtype is not spec.dtype or not x.flags.carray:
                    x = as_input(spec, x)
                arrays.append(x)  # a converted one must outlive the run
                shapes.append(x.shape)
                blocks.append(address(x))
        except (KeyError, IndexError, TypeError):
            raise wrong_names(self.inputs, feed) from None
        if len(feed) != len(arrays):
            raise wrong_names(self.inputs, feed)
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
            for number in self._late:
                outputs[number] = np.zeros(1 + len(self.outputs[number].shape), np.int64)
                blocks[len(arrays) + number] = address(outputs[number])
            if arena_bytes >= space.capacity:
                space.reserve(arena_bytes + 1)
            frame = self._pack(
                space.pool, self._constants_at, space.arena, *blocks, self.threads, *symbols
            )
            space.words[pool_layout.TRACE] = trace
            status: int = self._library.main(frame)
            for number in () if status else self._late:
                cell, *shape = outputs[number].tolist()
                outputs[number] = space.collect(number, cell, self.outputs[number].squeeze(shape))
        except (MemoryError, OverflowError, ValueError):
            raise too_large(self.inputs, shapes) from None
        if status:
            raise self._failure(space, status)
        self._idle.append(space)  # after any other exception its state is unknown, so it is dropped
        return outputs

    def _failure(self, space: Workspace, status: int) -> BaseException:
        error = space.recover() or self.interface.failures[status - 1].error(space.read)
        self._idle.append(space)
        return error

    def _workspace(self) -> Workspace:
        try:
            while (space := self._idle.pop()).process != os.getpid():
                pass
        except IndexError:
            return Workspace(self._library, self.threads, self.outputs)
        return space
