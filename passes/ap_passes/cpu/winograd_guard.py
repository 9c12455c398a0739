"""Finds the tiles that Winograd's method has got wrong.

The transforms mix all the inputs of a tile, so each output is off by a rounding of the tile's
largest. That is ordinary rounding only if the output's own pixel has a channel about as large.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np

from ap_dialects.expr import Expr, ceil_div
from ap_dialects.tensors import FLOAT32, INT32, Array
from ap_passes.cpu.kernel import Kernel
from ap_passes.cpu.tiles import Tiling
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
    live = weights[..., is_live(largest_by_output(weights))]
    reads = live.reshape(-1, *live.shape[-2:]) != 0  # tap, input, output
    reads_input = reads.any(axis=0)
    live_inputs = reads_input.any(axis=1).sum()
    reads_most = reads_input.sum(axis=0) >= 0.75 * live_inputs
    return bool(reads.any(axis=1).all() and reads_most.all())


def with_probes(weights: Array, native: int) -> Array:
    """Fills up the last vector of outputs with filters that only the guard reads. Without them, a
    layer with one output would seem faint wherever that is near 0."""
    spare = -weights.shape[-1] % native
    strongest = weights[..., [largest_by_output(weights).argmax()]]
    signs = np.random.default_rng(0).choice([-1, 1], (*weights.shape[:-1], spare))
    probes = strongest * signs.astype(weights.dtype)
    return np.concatenate([weights, probes], axis=-1) if spare else weights


def _gains(weights: Array, native: int) -> Array:
    largest = largest_by_output(with_probes(weights, native))
    return np.divide(1, largest, np.zeros_like(largest), where=is_live(largest)).astype(FLOAT32)


@dataclass(frozen=True)
class Guard:
    axes: Sequence[Axis]
    tiling: Tiling
    gains: Memory
    """For each output channel, the factor that puts it on one scale with the others."""

    @staticmethod
    def of(axes: Sequence[Axis], tiling: Tiling, weights: Weights) -> "Guard":
        return Guard(axes, tiling, weights.packed(partial(_gains, native=tiling.native)))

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
        native, width = self.tiling.native, self.tiling.width
        starts = range(0, int(ceil_div(count, native)) * native, native)
        gains = [k.load(self.gains + panel * width + start, native) for start in starts]
        *_, top, left = corner
        down, across = self.axes[-2:]
        side = across.transform.outputs

        def magnitude(pixel: Memory) -> Value:
            """In each lane, as bits, which keep their order and put NaN above infinity."""
            vectors = [k.load(pixel + start, native) for start in starts]
            scaled = map(Value.__mul__, vectors, gains)
            sizes = (value.convert("bitcast", INT32) & _ALL_BUT_SIGN for value in scaled)
            return reduce(Value.maximum, sizes)

        magnitudes = k.stack(down.transform.outputs * side * native, INT32)

        def measure_row(row: Expr, largest: list[Value]) -> list[Value]:
            for pixel in (row * side + column for column in range(side)):
                k.store(magnitudes + pixel * native, own := magnitude(pixels + pixel * width))
                largest = [largest[0].maximum(own)]
            return largest

        def measure_product(point: Expr, largest: list[Value]) -> list[Value]:
            return [largest[0].maximum(magnitude(products + point * width) - _PRODUCT_GROWTH)]

        largest = k.fold(down.transform.outputs, [k.constant(0, INT32).spread(native)], measure_row)
        if any(axis.covered_taps > axis.slide.size for axis in self.axes):
            # What meets only the zeros that fill up the filter shows in no output.
            largest = k.fold(count_points(self.axes), largest, measure_product)
        tile = largest[0].reduce("max")

        def note_row(row: Expr, passed: list[Value]) -> list[Value]:
            def note_pixel(column: Expr, passed: list[Value]) -> list[Value]:
                own = k.load(magnitudes + (row * side + column) * native, native)
                return [(passed[0] << 1) | own.compare("gt", tile - _MAX_CONTRAST).cast(INT32)]

            return k.fold(across.outputs_from(left), passed, note_pixel)

        # A bit for each pixel, which is set in the lanes where that pixel is large enough.
        [passed] = k.fold(down.outputs_from(top), [k.constant(-1, INT32).spread(native)], note_row)
        has_faint_pixel = passed.combine_lanes(Value.__or__).compare("ne", -1)
        return has_faint_pixel | tile.compare("ge", _INFINITY)
