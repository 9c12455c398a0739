"""Finds the tiles that Winograd's method has got wrong.

The transforms mix all the inputs of a tile, so each output is off by a rounding of the tile's
largest. That is ordinary rounding only if the output's own pixel has a channel about as large.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np

from ap_dialects.expr import Expr, ceil_div, round_up
from ap_dialects.tensors import FLOAT32, INT32, Array
from ap_passes.cpu.kernel import Kernel
from ap_passes.cpu.microkernel import Microkernel
from ap_passes.cpu.winograd_axes import Axis, count_points
from ap_passes.kernel.body import Weights
from ap_passes.kernel.buffers import Memory
from ap_passes.kernel.values import Value
from ap_passes.support.exactness import is_live, largest_by_output

_OCTAVE = 1 << 23
"""In the bits of a float32."""
_MAX_CONTRAST = 4 * _OCTAVE
"""Between a tile and its faintest pixel. Trained networks stay within it."""
_PRODUCT_GROWTH = _OCTAVE
"""Allowed for the products in a tile, which are larger than its outputs."""
_ALL_BUT_SIGN = 2**31 - 1
_INFINITY = 255 * _OCTAVE


def can_guard(weights: Array) -> bool:
    """Whether any output channel speaks for the others: each reads every tap, and most of the
    inputs. A masked or block-diagonal filter does not."""
    live = is_live(largest_by_output(weights))
    reads = (weights != 0).reshape(-1, *weights.shape[-2:])  # tap, input, output
    reads_tap = reads.any(axis=1)[:, live]
    reads_input = reads.any(axis=0)[:, live]
    live_inputs = reads_input.any(axis=1).sum()
    reads_most = reads_input.sum(axis=0) >= 0.75 * live_inputs
    return bool(reads_tap.all() and reads_most.all())


def with_probes(weights: Array, native: int) -> Array:
    """Fills up the last vector of outputs with filters that only the guard reads. Without them, a
    layer with one output would seem faint wherever that is near 0."""
    spare = -weights.shape[-1] % native
    if not spare:
        return weights
    strongest = weights[..., [largest_by_output(weights).argmax()]]
    signs = np.random.default_rng(0).choice([-1, 1], (*weights.shape[:-1], spare))
    probes = strongest * signs.astype(weights.dtype)
    return np.concatenate([weights, probes], axis=-1)


def _gains(weights: Array, native: int) -> Array:
    largest = largest_by_output(with_probes(weights, native))
    return np.divide(1, largest, np.zeros_like(largest), where=is_live(largest)).astype(FLOAT32)


@dataclass(frozen=True)
class Guard:
    axes: Sequence[Axis]
    micro: Microkernel
    gains: Memory
    """For each output channel, the factor that puts it on one scale with the others."""

    @staticmethod
    def of(axes: Sequence[Axis], micro: Microkernel, weights: Weights) -> "Guard":
        count = round_up(micro.columns, micro.native)
        return Guard(axes, micro, weights.packed(partial(_gains, native=micro.native), count))

    def rejects(
        self,
        k: Kernel,
        corner: Sequence[Expr],
        panel: Expr,
        count: Expr,
        products: Memory,
        pixels: Memory,
    ) -> Value:
        """For one panel of a tile, given before and after the output transform."""
        native = self.micro.native
        width = self.micro.width
        starts = range(0, int(ceil_div(count, native)) * native, native)
        gains = [k.load(self.gains + panel * width + start, native) for start in starts]
        height, side = (axis.transform.outputs for axis in self.axes[-2:])
        magnitudes = k.stack(height * side * native, INT32)

        def magnitude(pixel: Memory) -> Value:
            """In each lane, as bits, which keep their order and put NaN above infinity."""
            vectors = [k.load(pixel + start, native) for start in starts]
            scaled = map(Value.__mul__, vectors, gains)
            sizes = (value.convert("bitcast", INT32) & _ALL_BUT_SIGN for value in scaled)
            return reduce(Value.maximum, sizes)

        def measure_row(row: Expr, carried: list[Value]) -> list[Value]:
            [largest] = carried
            for column in range(side):
                pixel = row * side + column
                own = magnitude(pixels + pixel * width)
                k.store(magnitudes + pixel * native, own)
                largest = largest.maximum(own)
            return [largest]

        def measure_product(point: Expr, carried: list[Value]) -> list[Value]:
            [largest] = carried
            return [largest.maximum(magnitude(products + point * width) - _PRODUCT_GROWTH)]

        carried = k.fold(height, [k.constant(0, INT32).spread(native)], measure_row)
        if any(axis.covered_taps > axis.slide.size for axis in self.axes):
            # What meets only the zeros that fill up the filter shows in no output.
            carried = k.fold(count_points(self.axes), carried, measure_product)
        largest = carried[0].reduce("max")
        has_faint_pixel = self._has_faint_pixel(k, corner, magnitudes, largest)
        return has_faint_pixel | largest.compare("ge", _INFINITY)

    def _has_faint_pixel(
        self, k: Kernel, corner: Sequence[Expr], magnitudes: Memory, largest: Value
    ) -> Value:
        """Each pixel shifts a bit into a mask, and sets it in the lanes where it is large enough.
        A bit that no lane has set is a faint pixel."""
        native = self.micro.native
        top, left = corner[-2:]
        down, across = self.axes[-2:]

        def note_row(row: Expr, masks: list[Value]) -> list[Value]:
            def note_pixel(column: Expr, masks: list[Value]) -> list[Value]:
                pixel = row * across.transform.outputs + column
                own = k.load(magnitudes + pixel * native, native)
                shifted = masks[0] << 1
                return [shifted | own.compare("gt", largest - _MAX_CONTRAST).cast(INT32)]

            return k.fold(across.outputs_from(left), masks, note_pixel)

        [mask] = k.fold(down.outputs_from(top), [k.constant(-1, INT32).spread(native)], note_row)
        return mask.combine_lanes(Value.__or__).compare("ne", -1)
