"""Dense convolutions by Winograd's transforms, which leave a matrix product over the channels for
each point of a tile. A long or strided filter is cut into pieces that count as more channels."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from ap_dialects import ap
from ap_dialects.expr import Expr, Int, ceil_div, expr, minimum, product
from ap_dialects.indexing import unflatten
from ap_dialects.tensors import FLOAT32, Array, shape_of
from ap_passes.cpu.blocks import Block, RowBlocks
from ap_passes.cpu.kernel import Kernel, Site, schedules
from ap_passes.cpu.packing import in_panels, staged_rows, staging
from ap_passes.cpu.tiles import Stream, Tiling
from ap_passes.cpu.winograd_transforms import DIRECT, TRANSFORMS, Transform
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
        return -(-self.slide.size // (self.tap_step * self.transform.taps)) * self.tap_step

    @property
    def tiles(self) -> Expr:
        return ceil_div(self.length, self.transform.outputs * self.output_step) * self.output_step

    def tap(self, piece: Int, element: Int) -> Expr:
        piece, step = expr(piece), self.tap_step
        return piece % step + (piece // step * self.transform.taps + element) * step

    def first_output(self, tile: Expr) -> Expr:
        step = self.output_step
        return tile // step * step * self.transform.outputs + tile % step

    def outputs_from(self, first: Expr) -> Int:
        most = self.transform.outputs
        return minimum(ceil_div(self.length - first, self.output_step), most) if most > 1 else 1

    def filter_matrix(self) -> Array:
        """[point, piece, tap]. A piece that reaches past the filter has zeros there."""
        taps = [
            [int(self.tap(p, e)) for p in range(self.pieces)] for e in range(self.transform.taps)
        ]
        return np.tensordot(
            self.transform.filter_matrix, np.equal.outer(taps, range(self.slide.size)), 1
        )


def _points(axes: Sequence[Axis]) -> int:
    return math.prod(axis.transform.size for axis in axes)


def _transformed(axes: Sequence[Axis], weights: Array) -> Array:
    """[window..., inputs, outputs] as [point, pieces * inputs, outputs]."""
    matrix = reduce(np.kron, (axis.filter_matrix() for axis in axes))
    values = np.tensordot(matrix, weights.reshape(-1, *weights.shape[-2:]).astype(np.float64), 1)
    return values.astype(weights.dtype).reshape(len(matrix), -1, weights.shape[-1])


def _best_axes(site: Site, op: ap.ConvOp) -> tuple[Axis, ...]:
    """By the cycles for one image. Larger tiles multiply less, but have more weights to read. Only
    the last two axes are transformed."""
    inputs, outputs = map(int, shape_of(op.filter)[-2:])
    native = site.target.lanes(op.dtype)
    products = inputs * math.ceil(outputs / native) / 2

    def cycles(axes: Sequence[Axis]) -> float:
        points, pieces = _points(axes), math.prod(axis.pieces for axis in axes)
        tiles = typical(product(axis.tiles for axis in axes))
        vectors = pieces * math.ceil(inputs / native) + math.ceil(outputs / native) * (points > 1)
        busy = tiles * points * (pieces * products + vectors * (4 if points > 1 else 1))
        waiting = points * pieces * inputs * outputs * _CYCLES_PER_WEIGHT
        return max(busy, waiting) + min(busy, waiting) / 4

    def choices(number: int) -> list[Axis]:
        slide = op.slides[number]
        may_transform = number >= len(op.slides) - 2 and 1 in (slide.stride, slide.dilation)
        fitting = (
            t for t in TRANSFORMS if may_transform and slide.size > (t.taps - 1) * slide.stride
        )
        return [Axis(slide, transform, op.shape[1 + number]) for transform in (DIRECT, *fitting)]

    return min(itertools.product(*map(choices, range(len(op.slides)))), key=cycles)


def _corner(axes: Sequence[Axis], block: Block, tile: Expr) -> list[Expr]:
    """A tile's image, and the coordinates of its first output."""
    batch, *cell = index_of(1 + len(axes), block.place(tile))
    return [batch, *map(Axis.first_output, axes, cell)]


@schedules(ap.ConvOp)
def winograd(site: Site, op: ap.ConvOp) -> bool:
    (inputs, outputs), is_dense = shape_of(op.filter)[-2:], len(op.slides) >= 2 and op.groups == 1
    if not is_dense or op.dtype != FLOAT32 or int(inputs) < site.target.lanes(op.dtype):
        return False
    points, weights = _points(axes := _best_axes(site, op)), site.body.constant(op.filter)
    if points == 1 or weights is None or not np.isfinite(weights).all():
        return False
    depth = inputs * math.prod(axis.pieces for axis in axes)
    grid = (op.shape[0], *(site.host.define(axis.tiles) for axis in axes))
    tiling = Tiling.choose(site.target, product(grid), depth, outputs, op.dtype)
    # A block's transformed input should stay cached, but large weights need many rows to pay.
    cache = site.target.cache_bytes // op.dtype.itemsize
    most = cache // 3 // (points * int(depth))
    most = min(max(most, 12 if points * int(depth * outputs) <= 4 * cache else 30), 48)
    blocks = RowBlocks.of(site, tiling, Loops((), ()), Loops.separate(grid, range(len(grid))), most)
    packed = site.host.constant(in_panels(tiling, _transformed(axes, weights)).swapaxes(0, 1))
    for block, _, panels in blocks.launch(site, "winograd", repeats=points):
        k = block.k
        spectra, pitch = staging(k, blocks.most, depth * points, op.dtype)
        results, stride = staging(k, blocks.most, expr(tiling.width * points), op.dtype)
        _transform_input(op, axes, block, spectra, pitch)

        def emit(panel: Expr, count: Expr) -> None:
            for point in k.loop(points):
                right = packed + (panel * points + point) * tiling.panel_size
                left, sums = (
                    staged_rows(k, spectra + point * depth, pitch),
                    results + point * tiling.width,
                )
                ahead = Stream(right + tiling.panel_size * 2, tiling.panel_size)
                tiling.multiply_into(k, block.rows, count, left, right, sums, stride, ahead)
            for row in k.loop(block.rows):
                _finish_tile(op, axes, block, row, results + row * stride, tiling, panel, count)

        tiling.each_panel(k, panels, emit)
    return True


def _on_both_axes(
    k: Kernel,
    apply: Callable[[Transform, Sequence[Value]], list[Value]],
    axes: Sequence[Axis],
    read: Callable[[int, Expr], Value],
    write: Callable[[Expr, int, Value], None],
) -> None:
    """Transforms the columns of a rectangle of vectors, and then the rows."""
    down, across = (axis.transform for axis in axes[-2:])
    between, rows, size = None, list[Value](), across.size
    for column in k.loop(size):
        rows = apply(down, [read(row, column) for row in range(down.size)])
        between = k.stack(len(rows) * size * rows[0].width, rows[0].dtype)
        for row, value in enumerate(rows):
            k.store(between + (column + row * size) * value.width, value)
    assert between is not None
    width = rows[0].width
    for row in k.loop(len(rows)):
        values = [k.load(between + (row * size + column) * width, width) for column in range(size)]
        for column, value in enumerate(apply(across, values)):
            write(row, column, value)


def _transform_input(
    op: ap.ConvOp, axes: Sequence[Axis], block: Block, spectra: Memory, pitch: Expr
) -> None:
    k, body, (_, *sizes, inputs) = block.k, block.k.site.body, shape_of(op.source)
    counts, (down, across) = [axis.pieces for axis in axes], axes[-2:]
    cuts, depth = body.cuts([op.source], len(axes) + 1), inputs * math.prod(counts)
    for tile in k.loop(block.rows):
        batch, *corner = _corner(axes, block, tile)
        for piece in k.loop(math.prod(counts)):
            placed = list(zip(axes, corner, unflatten(piece, counts), strict=True))
            for channel, lanes in k.sweep(inputs, op.dtype, cuts=cuts):

                def read(row: int, column: Expr) -> Value:
                    elements = zip(placed, [0] * (len(axes) - 2) + [row, column], strict=True)
                    pixel = [a.slide.position(o, a.tap(p, e)) for (a, o, p), e in elements]
                    if row >= down.transform.taps - 1:  # those above were read for the tiles before
                        later = [batch, *pixel[:-1], pixel[-1] + _AHEAD, channel]
                        body.at(lanes, later).prefetch([op.source])
                    return k.branch(
                        k.inside(pixel, sizes),
                        lambda: [body.at(lanes, [batch, *pixel, channel]).vector(op.source)],
                        lambda: [k.constant(0, op.dtype).spread(lanes.width)],
                    )[0]

                def write(row: Expr, column: int, value: Value) -> None:
                    point = row * across.transform.size + column
                    lanes.write(
                        spectra + tile * pitch + point * depth + piece * inputs, channel, value
                    )

                _on_both_axes(k, Transform.of_input, axes, read, write)


def _finish_tile(
    op: ap.ConvOp,
    axes: Sequence[Axis],
    block: Block,
    tile: Expr,
    results: Memory,
    tiling: Tiling,
    panel: Expr,
    count: Expr,
) -> None:
    k, body, width, (down, across) = block.k, block.k.site.body, tiling.width, axes[-2:]
    side, size = across.transform.outputs, across.transform.size
    pixels = k.stack(down.transform.outputs * side * width, op.dtype)
    vectors = 2 if ceil_div(count, tiling.native) % 2 == 0 else 1
    for part in k.loop(ceil_div(count, tiling.native * vectors)):
        start, wide = part * tiling.native * vectors, tiling.native * vectors
        _on_both_axes(
            k,
            Transform.of_output,
            axes,
            lambda row, column: k.load(results + (column + row * size) * width + start, wide),
            lambda row, column, value: k.store(
                pixels + (row * side + column) * width + start, value
            ),
        )
    *outer, top, left = _corner(axes, block, tile)
    for row in k.loop(down.outputs_from(top)):
        for column in k.loop(across.outputs_from(left)):
            y, x = top + row * down.output_step, left + column * across.output_step
            for position, lanes in sweep(k, 0, count, width, tiling.native):
                value = k.load(
                    pixels + (row * side + column) * width + lanes.at(position, 0), lanes.width
                )
                channel = panel * width + position
                body.at(lanes, [*outer, y, x, channel], {op.result: value}).store()
                body.at(lanes, [*outer, y, x + _AHEAD, channel]).prefetch(body.fusion.yielded)
