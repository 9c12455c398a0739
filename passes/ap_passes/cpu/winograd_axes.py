"""How Winograd's method cuts a convolution into tiles, and its filter into pieces."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from ap_dialects import ap
from ap_dialects.expr import Expr, Int, ceil_div, expr, minimum, product
from ap_dialects.tensors import Array, shape_of
from ap_passes.cpu.kernel import Site
from ap_passes.cpu.winograd_transforms import DIRECT, TRANSFORMS, Transform
from ap_passes.support.estimates import typical

_CYCLES_PER_WEIGHT = 0.6
"""To bring one from memory."""
_CYCLES_PER_TRANSFORM = 4
"""For a vector at one point. Copying it for a direct sum takes 1."""
_INPUTS_AT_ONCE = 8


@dataclass(frozen=True)
class Axis:
    """How the filter's taps and the outputs are tiled along one axis."""

    slide: ap.Slide
    transform: Transform
    length: Expr

    @property
    def tap_step(self) -> int:
        """Taps that are a stride apart see the input at stride 1."""
        return 1 if self.transform is DIRECT else self.slide.stride

    @property
    def output_step(self) -> int:
        """With a dilation d, a tile takes every d-th output, and d tiles interleave."""
        return 1 if self.transform is DIRECT else self.slide.dilation

    @property
    def pieces(self) -> int:
        """How many filters of the transform's length the taps are dealt into."""
        return math.ceil(self.slide.size / (self.tap_step * self.transform.taps)) * self.tap_step

    @property
    def tiles(self) -> Expr:
        return ceil_div(self.length, self.transform.outputs * self.output_step) * self.output_step

    @property
    def covered_taps(self) -> int:
        """The filter's taps, and the zeros that fill up its last piece."""
        return self.pieces * self.transform.taps

    def tap(self, piece: Int, element: Int) -> Expr:
        """The filter's tap that an element of a piece is."""
        step = self.tap_step
        return expr(piece) % step + (piece // step * self.transform.taps + element) * step

    def first_output(self, tile: Expr) -> Expr:
        step = self.output_step
        return tile // step * step * self.transform.outputs + tile % step

    def outputs_from(self, first: Expr) -> Int:
        """How many outputs of the tile that starts at `first` are inside the result."""
        most = self.transform.outputs
        return minimum(ceil_div(self.length - first, self.output_step), most) if most > 1 else 1

    def filter_matrix(self) -> Array:
        """[point, piece, tap]. A piece that reaches past the filter has zeros there."""
        pieces = range(self.pieces)
        elements = range(self.transform.taps)
        taps = [[int(self.tap(piece, element)) for piece in pieces] for element in elements]
        one_hot = np.equal.outer(taps, range(self.slide.size))
        return np.tensordot(self.transform.filter_matrix, one_hot, 1)


def count_points(axes: Sequence[Axis]) -> int:
    return math.prod(axis.transform.size for axis in axes)


def count_pieces(axes: Sequence[Axis]) -> int:
    return math.prod(axis.pieces for axis in axes)


def filter_matrix(axes: Sequence[Axis]) -> Array:
    """[point, piece, tap], for all the axes together."""
    return reduce(np.kron, (axis.filter_matrix() for axis in axes))


def transformed_filter(matrix: Array, weights: Array) -> Array:
    """[window..., inputs, outputs] as [point, pieces * inputs, outputs]."""
    points, pieces, taps = matrix.shape
    inputs, outputs = weights.shape[-2:]
    result = np.empty((points * pieces, inputs, outputs), weights.dtype)
    # A few inputs at a time, so that the float64 sums stay in the cache.
    for start in range(0, inputs, _INPUTS_AT_ONCE):
        some = slice(start, start + _INPUTS_AT_ONCE)
        by_tap = weights[..., some, :].astype(np.float64, order="C").reshape(taps, -1, outputs)
        result[:, some] = np.tensordot(matrix.reshape(-1, taps), by_tap, 1)
    return result.reshape(points, -1, outputs)


def best_axes(site: Site, op: ap.ConvOp) -> tuple[Axis, ...]:
    """By the cycles for one image. Larger tiles multiply less, but have more weights to read. Only
    the last two axes are transformed."""
    inputs, outputs = map(int, shape_of(op.filter)[-2:])
    native = site.target.lanes(op.dtype)
    input_vectors = math.ceil(inputs / native)
    output_vectors = math.ceil(outputs / native)
    multiplying = inputs * output_vectors / 2  # at two multiply-adds a cycle

    def cycles(axes: Sequence[Axis]) -> float:
        points = count_points(axes)
        pieces = count_pieces(axes)
        tiles = typical(product(axis.tiles for axis in axes))
        moving = pieces * input_vectors
        if points > 1:
            moving = (moving + output_vectors) * _CYCLES_PER_TRANSFORM
        busy = tiles * points * (pieces * multiplying + moving)
        waiting = points * pieces * inputs * outputs * _CYCLES_PER_WEIGHT
        return max(busy, waiting) + min(busy, waiting) / 4  # they mostly overlap

    def choices(number: int) -> list[Axis]:
        slide = op.slides[number]
        transforms = [DIRECT]
        if number >= len(op.slides) - 2 and 1 in (slide.stride, slide.dilation):
            transforms += [t for t in TRANSFORMS if slide.size > (t.taps - 1) * slide.stride]
        return [Axis(slide, transform, op.shape[1 + number]) for transform in transforms]

    return min(itertools.product(*map(choices, range(len(op.slides)))), key=cycles)
