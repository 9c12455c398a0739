"""Finds the tiles that Winograd's method would get wrong.

The transforms mix all the inputs of a tile, so each output is off by a rounding of the tile's
largest input. That is ordinary rounding only if the output's own window holds one about as large.

A magnitude is the bits of a non-negative float32, since as integers those put NaN above infinity.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np

from ap_dialects import ap
from ap_dialects.expr import Expr, Int, expr, maximum, product
from ap_dialects.indexing import Shape, flatten, unflatten
from ap_dialects.tensors import FLOAT32, INT32, Array, shape_of
from ap_passes.cpu.kernel import Kernel, Site
from ap_passes.cpu.rows import VECTORS, reduce_vectors
from ap_passes.cpu.winograd_axes import Axis
from ap_passes.exactness import largest_by_output, live_outputs
from ap_passes.kernel.axes import Loops, index_of
from ap_passes.kernel.builder import Memory
from ap_passes.kernel.lanes import Lanes, Run, runs
from ap_passes.kernel.values import Value

_MAX_CONTRAST = 16
"""Between a tile and its faintest window. In trained networks it stays under 8."""
_MAX_MAGNITUDE = 2.0**100
"""Below this, neither the transforms nor the sums overflow."""
_MAX_GAIN = 2.0**40
_ALL_BUT_SIGN = 2**31 - 1


def can_guard(weights: Array) -> bool:
    """Whether a window's magnitude speaks for every output: each reads every tap, and most of the
    channels. A masked or block-diagonal filter does not."""
    live = live_outputs(weights)
    reads = live.reshape(-1, *live.shape[-2:]) != 0  # tap, channel, output
    reads_channel = reads.any(axis=0)
    live_channels = reads_channel.any(axis=1).sum()
    reads_most = reads_channel.sum(axis=0) >= 0.75 * live_channels
    return bool(reads.any(axis=1).all() and reads_most.all())


def _gains(weights: Array) -> Array:
    """How strongly each input channel counts in the outputs, from 1 to `_MAX_GAIN`."""
    live = live_outputs(weights)
    strongest = np.abs(live).reshape(-1, *live.shape[-2:]).max(axis=0)
    shares = (strongest / largest_by_output(strongest)).max(axis=1)
    return np.maximum(shares * _MAX_GAIN, 1).astype(FLOAT32)


@dataclass(frozen=True)
class Guard:
    axes: Sequence[Axis]
    magnitudes: Memory
    """Of each input pixel that a tile covers, with zeros for the padding."""
    shape: Shape

    @staticmethod
    def measure(site: Site, op: ap.ConvOp, axes: Sequence[Axis], weights: Array) -> "Guard":
        """Launches the kernel that finds the magnitudes."""
        extents = [_extent(axis) for axis in axes]
        magnitudes = site.host.scratch(op.shape[0] * product(extents), INT32)
        shape = (op.shape[0], *map(site.host.define, extents))
        gains = site.host.constant(_gains(weights))
        _, *sizes, channels = shape_of(op.source)
        lines = Loops.separate(shape, range(len(axes)))
        cost = shape[-1] * (4 * channels // site.target.lanes(FLOAT32) + 10)
        with site.launch("magnitudes", lines.count, cost) as k:
            for line in k.items():
                batch, *outer = index_of(len(axes), lines.locate(k, line))
                for column in k.loop(shape[-1]):
                    padded = zip([*outer, column], axes, strict=True)
                    pixel = [position - axis.slide.before for position, axis in padded]
                    [magnitude] = k.branch(
                        k.inside(pixel, sizes),
                        lambda: [_magnitude(k, op, gains, [batch, *pixel])],
                        lambda: [k.constant(0, INT32)],
                    )
                    k.store(magnitudes + line * shape[-1] + column, magnitude)
        return Guard(axes, magnitudes, shape)

    def is_even(self, k: Kernel, corner: Sequence[Expr]) -> Value:
        """Whether the transforms suit a tile, given as its image and its first output."""
        *outer, top, left = corner
        down, across = self.axes[-2:]
        lanes = Lanes(k, across.transform.outputs)
        sizes = [axis.slide.size for axis in self.axes]
        covered = [axis.covered_taps for axis in self.axes]

        def step(row: Expr, extremes: list[Value]) -> list[Value]:
            largest, faintest = extremes
            outputs = [
                *outer,
                top + row * down.output_step,
                left + lanes.index * across.output_step,
            ]
            windows = self._largest(lanes, outputs, sizes)
            mixed_in = windows if covered == sizes else self._largest(lanes, outputs, covered)
            exists = k.integer(row).compare("lt", k.integer(down.outputs_from(top)))
            return [largest.maximum(mixed_in), exists.where(faintest.minimum(windows), faintest)]

        initial = [k.constant(n, INT32).spread(lanes.width) for n in (0, _ALL_BUT_SIGN)]
        largest, faintest = k.fold(down.transform.outputs, initial, step)
        if lanes.width > 1:
            exists = k.first_lanes(expr(across.outputs_from(left)), lanes.width)
            faintest = exists.where(faintest, _ALL_BUT_SIGN)
        limit = faintest.reduce("min").convert("bitcast", FLOAT32) * _MAX_CONTRAST
        tile = largest.reduce("max").convert("bitcast", FLOAT32)
        return tile.compare("le", limit.minimum(_MAX_MAGNITUDE))

    def _largest(self, lanes: Lanes, outputs: Sequence[Expr], window: Sequence[int]) -> Value:
        """In the window of each lane's output."""
        k = lanes.k
        batch, *pixel = outputs

        def at(*taps: Int) -> Value:
            slides = (axis.slide for axis in self.axes)
            padded = [
                slide.position(output, tap) + slide.before
                for slide, output, tap in zip(slides, pixel, taps, strict=True)
            ]
            return lanes.read(self.magnitudes, flatten([batch, *padded], self.shape))

        def step(line: Expr, largest: list[Value]) -> list[Value]:
            along = (at(*unflatten(line, window[:-1]), tap) for tap in range(window[-1]))
            return [reduce(Value.maximum, along, largest[0])]

        return k.fold(math.prod(window[:-1]), [k.constant(0, INT32).spread(lanes.width)], step)[0]


def _extent(axis: Axis) -> Expr:
    """Of the padded input that the tiles along an axis cover."""
    last_output = axis.tiles * axis.transform.outputs - 1
    last_input = axis.slide.position(last_output, axis.covered_taps - 1) + axis.slide.before
    return maximum(last_input + 1, 0)


def _magnitude(k: Kernel, op: ap.ConvOp, gains: Memory, pixel: Sequence[Expr]) -> Value:
    """The largest of a pixel's channels, each times its gain."""
    body = k.site.body
    native = k.site.target.lanes(FLOAT32)

    def step(run: Run, number: Expr, largest: list[Value]) -> list[Value]:
        channel, lanes = run.at(number)
        scaled = body.at(lanes, [*pixel, channel]).read(op.source) * lanes.read(gains, channel)
        return [largest[0].maximum(scaled.convert("bitcast", INT32) & _ALL_BUT_SIGN)]

    cuts = body.cuts([op.source], len(pixel))
    parts = [
        k.fold(run.steps, [k.constant(0, INT32).spread(run.width)], partial(step, run))[0]
        for run in runs(k, 0, shape_of(op.source)[-1], VECTORS * native, native, cuts, overlap=True)
    ]
    return reduce_vectors("max", parts, native)
