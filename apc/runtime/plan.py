"""The sizes of a run, which a model's own code works out from the shapes of its inputs."""

import ctypes
import struct
from collections.abc import Sequence
from itertools import accumulate, chain, pairwise
from typing import TypeAlias

import numpy as np

from apc.runtime.errors import InputError
from apc.runtime.feeds import too_large
from apc.runtime.image import LoadedImage
from apc.runtime.interface import Check, Interface
from apc.runtime.memory import address

Shape: TypeAlias = tuple[int, ...]

PLAN = "apc_plan"

_THREADS = 0
_ARENA_BYTES = 1
_SHAPES = 2
_SEARCH = 256
"""How far from a wrong size to look for one that would do."""


class Plan:
    """It stays good for as long as the shapes stay the same."""

    def __init__(self, interface: Interface, image: LoadedImage, threads: int = 1) -> None:
        self._interface = interface
        self._image = image  # its function is valid for as long as it lives
        self._planner = image.function(PLAN, ctypes.c_int64, ctypes.c_void_p)
        self._ranks = [len(spec.shape) for spec in interface.inputs]
        ranks = (len(spec.shape) for spec in (*interface.inputs, *interface.outputs))
        self._starts = list(accumulate(ranks, initial=_SHAPES))
        """Of each input's shape, of each output's, and of what follows them."""
        self.words = np.zeros(interface.plan_words, np.int64)
        self.words[_THREADS] = threads
        self.address = address(self.words)
        self._bytes = self.words.data
        output_starts = self._starts[len(self._ranks) :]
        self._input_words = struct.Struct(f"{output_starts[0] - _SHAPES}q")
        self._leading_words = struct.Struct(f"{output_starts[-1]}q")
        self._output_words = [slice(*ends) for ends in pairwise(output_starts)]
        self._irregular = [n for n, y in enumerate(interface.outputs) if y.is_late or y.squeezed]
        """The outputs whose shapes are not just their words."""
        self.input_shapes: list[Shape] | None = None
        self.output_shapes: list[Shape] = []
        """A late output's is empty."""
        self.arena_bytes = 0

    def update(self, shapes: list[Shape]) -> None:
        """Shapes may change with every run of a tiny model, so this makes few calls."""
        self.input_shapes = None
        if list(map(len, shapes)) != self._ranks:
            raise self._wrong_rank(shapes)
        if status := self._compute(shapes):
            raise self._explain(status, shapes)
        sizes = self._leading_words.unpack_from(self._bytes)
        self.arena_bytes = sizes[_ARENA_BYTES]
        self.output_shapes = [sizes[words] for words in self._output_words]
        for number in self._irregular:
            spec = self._interface.outputs[number]
            self.output_shapes[number] = () if spec.is_late else self.output_shape(number)
        self.input_shapes = shapes

    def accepts(self, shapes: Sequence[Shape]) -> bool:
        """Quicker than `update` where it does not, since there is nothing to explain."""
        self.input_shapes = None
        try:
            return list(map(len, shapes)) == self._ranks and not self._compute(shapes)
        except struct.error:  # a size has over 64 bits
            return False

    def _compute(self, shapes: Sequence[Shape]) -> int:
        self._input_words.pack_into(self._bytes, _SHAPES * self.words.itemsize, *chain(*shapes))
        return self._planner(self.address)

    def output_shape(self, number: int) -> Shape:
        """A late output's is there after the run."""
        shape = self.words[self._output_words[number]].tolist()
        return self._interface.outputs[number].squeeze(shape)

    # Messages

    def _wrong_rank(self, shapes: Sequence[Shape]) -> InputError:
        given = zip(self._interface.inputs, shapes, strict=True)
        spec, shape = next(pair for pair in given if len(pair[0].shape) != len(pair[1]))
        need = f"the model needs rank {len(spec.shape)}: {spec}"
        return InputError(f"{spec.label} has shape {shape}, but {need}")

    def _explain(self, status: int, shapes: Sequence[Shape]) -> InputError:
        inputs = self._interface.inputs
        if status < 0:
            return too_large(inputs, shapes)
        check = self._interface.checks[status - 1]
        subjects = " and ".join(f"{inputs[n].label} has shape {shapes[n]}" for n in check.inputs)
        reason = check.message.format(self.words)
        message = f"{subjects}, but {reason}" if subjects else reason
        return InputError(f"{message}.{self._way_out(check, shapes)}" if check.axes else message)

    def _way_out(self, check: Check, shapes: Sequence[Shape]) -> str:
        for number, axis in check.axes:
            sizes = self._nearest(number, axis, shapes[number][axis])
            if sizes:
                name = self._interface.inputs[number].name
                return f" For axis {axis} of '{name}', {' or '.join(map(str, sizes))} would do."
        return ""

    def _nearest(self, number: int, axis: int, given: int) -> list[int]:
        """The closest sizes below and above that meet every condition on an axis."""
        word = self._starts[number] + axis
        relevant = [check.holds for check in self._interface.checks if (number, axis) in check.axes]

        def fits(size: int) -> bool:
            self.words[word] = size
            self._planner(self.address)
            return bool(self.words[relevant].all())

        below = range(given - 1, max(given - _SEARCH, 1), -1)
        above = range(given + 1, given + _SEARCH)
        nearest = [next(filter(fits, sizes), None) for sizes in (below, above)]
        self.words[word] = given
        return [size for size in nearest if size is not None]
