"""Winograd's F(m, r) for dense r x r convolutions: m * m outputs from (m + r - 1)**2 products.

A tile of the input and the filter are seen as polynomials and evaluated at 0, at pairs of points
p and -p, and at infinity. The values are multiplied, which over the channels is a matrix product
for each point, and the outputs are interpolated from the results.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.polynomial.polynomial import polyfromroots

from ap_dialects import ap
from ap_dialects.expr import Expr, ceil_div, expr, minimum, product
from ap_dialects.indexing import replaced
from ap_dialects.tensors import FLOAT32, Array, shape_of
from ap_passes.cpu.blocks import Block, RowBlocks
from ap_passes.cpu.kernel import Kernel, Site, schedules
from ap_passes.cpu.packing import in_panels, staged_rows, staging
from ap_passes.cpu.tiles import Stream, Tiling
from ap_passes.estimates import typical
from ap_passes.kernel.axes import Loops, index_of
from ap_passes.kernel.builder import Memory
from ap_passes.kernel.lanes import sweep
from ap_passes.kernel.values import Value

_AHEAD = 8
"""In pixels, for prefetching."""
_CYCLES_PER_WEIGHT = 0.6
"""To bring one from memory."""


@dataclass(frozen=True)
class Transform:
    pairs: tuple[float, ...]
    taps: int

    @property
    def outputs(self) -> int:
        return self.size - self.taps + 1

    @property
    def size(self) -> int:
        return 2 * len(self.pairs) + 2

    @cached_property
    def points(self) -> list[float]:
        return [0, *(sign * point for point in self.pairs for sign in (1, -1))]

    def of_filter(self, weights: Array) -> Array:
        """[taps, taps, inputs, outputs] as [size * size, inputs, outputs]."""
        rows = [
            [
                p**power / math.prod(p - q for q in self.points if q != p)
                for power in range(self.taps)
            ]
            for p in self.points
        ]
        matrix = np.array([*rows, np.eye(self.taps)[-1]])
        values = np.kron(matrix, matrix) @ weights.reshape(self.taps**2, -1).astype(np.float64)
        return values.astype(weights.dtype).reshape(-1, *weights.shape[2:])

    def of_input(self, data: Sequence[Value]) -> list[Value]:
        """For each point, the sum weighted by the polynomial that is zero at all the others. Those
        of p and -p share their even and odd parts."""
        vanishing = polyfromroots(self.points[1:]).tolist()
        results = [_dot(vanishing, data)]
        for p in self.pairs:
            others = polyfromroots([q for q in self.points[1:] if abs(q) != p]).tolist()
            odd, even = _dot(others, data[1:]), _dot(others, data[2:])
            results += [odd.fma(p, even), odd.fma(-p, even)]
        return [*results, _dot(vanishing, data[1:])]

    def of_output(self, values: Sequence[Value]) -> list[Value]:
        """Output j sums each value times its point to the power j."""
        pairs = list(zip(values[1:-1:2], values[2:-1:2], strict=True))
        parts = [a + b for a, b in pairs], [a - b for a, b in pairs]
        return [
            _dot(
                [*(p**j for p in self.pairs), j == 0, j == self.outputs - 1],
                [*parts[j % 2], values[0], values[-1]],
            )
            for j in range(self.outputs)
        ]


# With these points the error is twice a direct sum's; with the usual 1 and 2 it is six times.
_TRANSFORMS = (Transform((1,), 3), Transform((0.5, 1.5), 3), Transform((0.5, 1.5), 5))


def _dot(factors: Sequence[float], values: Sequence[Value]) -> Value:
    terms = [(f, v) for f, v in zip(factors, values, strict=False) if abs(f) > 1e-12]
    (factor, first), *rest = sorted(terms, key=lambda term: term[0] != 1)
    result = first if factor == 1 else first * factor
    for factor, value in rest:
        result = result + value if factor == 1 else value.fma(factor, result)
    return result


def _tiles(op: ap.ConvOp, side: int) -> list[Expr]:
    """Along each axis. With a dilation d, a tile takes every d-th pixel, and d tiles interleave."""
    return [
        ceil_div(n, side * s.dilation) * s.dilation
        for n, s in zip(op.shape[1:3], op.slides, strict=True)
    ]


def _corner(op: ap.ConvOp, side: int, block: Block, tile: Expr) -> list[Expr]:
    """A tile's image, and the row and column of its first output."""
    batch, *cell = index_of(3, block.place(tile))
    steps = (slide.dilation for slide in op.slides)
    return [batch, *(c // d * d * side + c % d for c, d in zip(cell, steps, strict=True))]


def _best_transform(site: Site, op: ap.ConvOp) -> Transform | None:
    """By the cycles for one image. Larger tiles multiply less, but have more weights to read."""
    inputs, outputs = map(int, shape_of(op.filter)[2:])
    native = site.target.lanes(op.dtype)
    products = inputs * math.ceil(outputs / native) / 2

    def cycles(transform: Transform | None) -> float:
        side, points = (
            (transform.outputs, transform.size**2) if transform else (1, math.prod(op.window()))
        )
        tiles = typical(product(_tiles(op, side)))
        vectors = math.ceil(inputs / native) + math.ceil(outputs / native) * bool(transform)
        busy = tiles * points * (products + vectors * (4 if transform else 1))
        waiting = points * inputs * outputs * _CYCLES_PER_WEIGHT
        return max(busy, waiting) + min(busy, waiting) / 4

    fitting = (t for t in _TRANSFORMS if [slide[:2] for slide in op.slides] == [(t.taps, 1)] * 2)
    return min((None, *fitting), key=cycles)


@schedules(ap.ConvOp)
def winograd(site: Site, op: ap.ConvOp) -> bool:
    is_dense = len(op.slides) == 2 and op.groups == 1
    if (
        not is_dense
        or op.dtype != FLOAT32
        or int(shape_of(op.source)[-1]) < site.target.lanes(op.dtype)
    ):
        return False
    transform, weights = _best_transform(site, op), site.body.constant(op.filter)
    if transform is None or weights is None or not np.isfinite(weights).all():
        return False
    (inputs, outputs), points = shape_of(op.filter)[2:], transform.size**2
    grid = (op.shape[0], *map(site.host.define, _tiles(op, transform.outputs)))
    tiling = Tiling.choose(site.target, product(grid), inputs, outputs, op.dtype)
    # A block's transformed input should stay cached, but large weights need many rows to pay.
    cache = site.target.cache_bytes // op.dtype.itemsize
    most = cache // 3 // (points * int(inputs))
    most = min(max(most, 12 if points * int(inputs * outputs) <= 4 * cache else 30), 48)
    blocks = RowBlocks.of(site, tiling, Loops((), ()), Loops.separate(grid, range(3)), most)
    packed = site.host.constant(in_panels(tiling, transform.of_filter(weights)).swapaxes(0, 1))

    for block, _, panels in blocks.launch(site, "winograd", repeats=points):
        k = block.k
        spectra, pitch = staging(k, blocks.most, inputs * points, op.dtype)
        results, stride = staging(k, blocks.most, expr(tiling.width * points), op.dtype)
        _transform_input(op, transform, block, spectra, pitch)

        def emit(panel: Expr, count: Expr) -> None:
            for point in k.loop(points):
                right = packed + (panel * points + point) * tiling.panel_size
                left, sums = (
                    staged_rows(k, spectra + point * inputs, pitch),
                    results + point * tiling.width,
                )
                ahead = Stream(right + tiling.panel_size * 2, tiling.panel_size)
                tiling.multiply_into(k, block.rows, count, left, right, sums, stride, ahead)
            for row in k.loop(block.rows):
                _finish_tile(
                    op, transform, block, row, results + row * stride, tiling, panel, count
                )

        tiling.each_panel(k, panels, emit)
    return True


def _on_both_axes(
    k: Kernel,
    apply: Callable[[Sequence[Value]], list[Value]],
    size: int,
    read: Callable[[int, Expr], Value],
    write: Callable[[Expr, int, Value], None],
) -> None:
    """Transforms the columns of a square of vectors, and then the rows."""
    between, rows = None, list[Value]()
    for column in k.loop(size):
        rows = apply([read(row, column) for row in range(size)])
        between = k.stack(len(rows) * size * rows[0].width, rows[0].dtype)
        for row, value in enumerate(rows):
            k.store(between + (column + row * size) * value.width, value)
    assert between is not None
    width = rows[0].width
    for row in k.loop(len(rows)):
        values = [k.load(between + (row * size + column) * width, width) for column in range(size)]
        for column, value in enumerate(apply(values)):
            write(row, column, value)


def _transform_input(
    op: ap.ConvOp, transform: Transform, block: Block, spectra: Memory, pitch: Expr
) -> None:
    k, body, (_, *sizes, inputs) = block.k, block.k.site.body, shape_of(op.source)
    for tile in k.loop(block.rows):
        batch, top, left = _corner(op, transform.outputs, block, tile)
        for channel, lanes in k.sweep(inputs, op.dtype, cuts=body.cuts([op.source], 3)):

            def read(row: int, column: Expr) -> Value:
                pixel = op.slides[0].position(top, row), op.slides[1].position(left, column)
                if row >= transform.taps - 1:  # those above were read for the tiles before
                    body.at(lanes, [batch, pixel[0], pixel[1] + _AHEAD, channel]).prefetch(
                        [op.source]
                    )
                return k.branch(
                    k.inside(pixel, sizes),
                    lambda: [body.at(lanes, [batch, *pixel, channel]).vector(op.source)],
                    lambda: [k.constant(0, op.dtype).spread(lanes.width)],
                )[0]

            def write(row: Expr, column: int, value: Value) -> None:
                lanes.write(
                    spectra + tile * pitch + (row * transform.size + column) * inputs,
                    channel,
                    value,
                )

            _on_both_axes(k, transform.of_input, transform.size, read, write)


def _finish_tile(
    op: ap.ConvOp,
    transform: Transform,
    block: Block,
    tile: Expr,
    results: Memory,
    tiling: Tiling,
    panel: Expr,
    count: Expr,
) -> None:
    k, body, side, width = block.k, block.k.site.body, transform.outputs, tiling.width
    pixels = k.stack(side * side * width, op.dtype)
    vectors = 2 if ceil_div(count, tiling.native) % 2 == 0 else 1
    for part in k.loop(ceil_div(count, tiling.native * vectors)):
        start, lanes_wide = part * tiling.native * vectors, tiling.native * vectors
        _on_both_axes(
            k,
            transform.of_output,
            transform.size,
            lambda row, column: k.load(
                results + (column + row * transform.size) * width + start, lanes_wide
            ),
            lambda row, column, value: k.store(
                pixels + (row * side + column) * width + start, value
            ),
        )
    (batch, top, left), (down, across) = (
        _corner(op, side, block, tile),
        (s.dilation for s in op.slides),
    )
    for row in k.loop(minimum(ceil_div(op.shape[1] - top, down), side)):
        for column in k.loop(minimum(ceil_div(op.shape[2] - left, across), side)):
            for position, lanes in sweep(k, 0, count, width, tiling.native):
                value = k.load(
                    pixels + (row * side + column) * width + lanes.at(position, 0), lanes.width
                )
                index = [batch, top + row * down, left + column * across, panel * width + position]
                body.at(lanes, index, {op.result: value}).store()
                body.at(lanes, replaced(index, 2, index[2] + _AHEAD)).prefetch(body.fusion.yielded)
