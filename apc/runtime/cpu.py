"""Runs a model's native code."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from apc.runtime import pool_layout
from apc.runtime.errors import InputError
from apc.runtime.feeds import as_input, too_large, wrong_names
from apc.runtime.memory import Array, address
from apc.runtime.native import Library, Workspace
from apc.runtime.plan import Shape
from apc.runtime.variant import Variant


class CpuRunner:
    def __init__(self, variant: Variant, threads: int) -> None:
        self.interface = variant.signature
        self.inputs = self.interface.inputs
        self.threads = threads
        self._weights = variant.weights
        self._weight_table = variant.weights.addresses()
        self._library = Library(variant.host_image())
        self._late = [number for number, spec in enumerate(self.interface.outputs) if spec.is_late]
        self._idle: list[Workspace] = []

    def profile(self, feed: Mapping[str, Any]) -> list[float]:
        times = np.zeros(1 + len(self.interface.launches), np.int64)
        times[0] = self._library.now()
        self.run(feed, address(times))
        return (times[1:] / 1e9).tolist()

    def run(self, feed: Mapping[str, Any], trace: int = 0) -> list[Array]:
        """A tiny model takes microseconds, so this is written for few calls and objects."""
        arrays: list[Array] = []
        shapes: list[Shape] = []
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
        space = self._workspace()
        plan = space.plan
        if shapes != plan.input_shapes:
            self._update_plan(space, shapes)
        outputs: list[Array] = []
        try:
            for recycler, shape in zip(space.recyclers, plan.output_shapes):  # noqa: B905
                output, block = recycler.empty(shape)
                outputs.append(output)
                blocks.append(block)
            if plan.arena_bytes >= space.capacity:
                space.reserve(plan.arena_bytes + 1)
            space.set_tensors(*blocks)
            space.pool_words[pool_layout.TRACE] = trace
            status: int = self._library.run(space.frame)
            if not status:
                for number in self._late:
                    outputs[number] = space.collect(number)
        except (MemoryError, OverflowError, ValueError):
            raise too_large(self.inputs, shapes) from None
        if status:
            raise self._failure(space, status)
        self._idle.append(space)  # after any other exception its state is unknown, so it is dropped
        return outputs

    def _update_plan(self, space: Workspace, shapes: list[Shape]) -> None:
        try:
            space.plan.update(shapes)
        except InputError:
            self._idle.append(space)
            raise

    def _failure(self, space: Workspace, status: int) -> BaseException:
        error = space.recover() or self.interface.error(status, space.status)
        self._idle.append(space)
        return error

    def _workspace(self) -> Workspace:
        """A forked child drops those of its parent, since it has none of their threads."""
        try:
            space = self._idle.pop()
            while space.process != os.getpid():
                space = self._idle.pop()
        except IndexError:
            weights = address(self._weight_table)
            return Workspace(self._library, self.interface, weights, self.threads)
        return space
