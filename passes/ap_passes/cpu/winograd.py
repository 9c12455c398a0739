"""Dense convolutions by Winograd's transforms, which leave a matrix product over the channels for
each point of a tile. A long or strided filter is cut into pieces that count as more channels."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from ap_dialects import ap
from ap_dialects.expr import Expr, ceil_div, expr, product
from ap_dialects.expr.indexing import unflatten
from ap_dialects.tensors import FLOAT32, Array, shape_of
from ap_passes.cpu.blocks import Block, RowBlocks
from ap_passes.cpu.convolution import stage_windows
from ap_passes.cpu.kernel import Kernel, Site
from ap_passes.cpu.packing import filter_in_panels, in_panels, staged_rows, staging
from ap_passes.cpu.tiles import Stream, Tiling
from ap_passes.cpu.winograd_axes import (
    Axis,
    best_axes,
    count_points,
    filter_matrix,
    transformed_filter,
)
from ap_passes.cpu.winograd_guard import Guard, can_guard, with_probes
from ap_passes.cpu.winograd_transforms import TRANSFORMS, Transform
from ap_passes.kernel.axes import Loops, Place, index_of
from ap_passes.kernel.buffers import Memory
from ap_passes.kernel.lanes import sweep
from ap_passes.kernel.values import Value
from ap_passes.support.exactness import looks_trained

_AHEAD = 8
"""In pixels, for prefetching."""


def _corner(axes: Sequence[Axis], block: Block, tile: Expr) -> list[Expr]:
    """A tile's image, and the coordinates of its first output."""
    batch, *cell = index_of(1 + len(axes), block.place(tile))
    return [batch, *map(Axis.first_output, axes, cell)]


def suits_winograd(op: ap.ConvOp, weights: Array) -> bool:
    """Whether the result stays within rounding of the direct sum's, given the guard."""
    is_dense = len(op.slides) >= 2 and op.groups == 1
    if not is_dense or op.dtype != FLOAT32 or op.direct is not None:
        return False
    shortest = min(transform.taps for transform in TRANSFORMS)
    if all(slide.size < shortest for slide in op.slides):
        return False
    return looks_trained(weights) and can_guard(weights)


def _transformed_panels(weights: Array, matrix: Array, native: int, width: int) -> Array:
    """[panel, point, depth, width]"""
    transformed = transformed_filter(matrix, with_probes(weights, native))
    return in_panels(transformed, width).swapaxes(0, 1)


def winograd(site: Site, op: ap.ConvOp) -> bool:
    inputs, outputs = shape_of(op.filter)[-2:]
    weights = site.body.weights(op.filter)
    if weights is None or not weights.passes(suits_winograd):
        return False
    if int(inputs) < site.target.lanes(op.dtype):
        return False
    axes = best_axes(site, op)
    points = count_points(axes)
    if points == 1:
        return False
    depth = inputs * math.prod(axis.pieces for axis in axes)
    grid = (op.shape[0], *(site.host.define(axis.tiles) for axis in axes))
    tiling = Tiling.choose(site.target, product(grid), depth, outputs, op.dtype)
    # A block's transformed input should stay cached, but large weights need many rows to pay.
    cache = site.target.cache_bytes // op.dtype.itemsize
    most = cache // 3 // (points * int(depth))
    most = min(max(most, 12 if points * int(depth * outputs) <= 4 * cache else 30), 48)
    blocks = RowBlocks.of(site, tiling, Loops((), ()), Loops.separate(grid, range(len(grid))), most)
    guard = Guard.of(axes, tiling, weights)
    matrix = filter_matrix(axes)
    packed = weights.packed(
        partial(_transformed_panels, matrix=matrix, native=tiling.native, width=tiling.width)
    )
    direct = _DirectSum(
        replace(tiling, depth=product(shape_of(op.filter)[:-1]), rows=axes[-1].transform.outputs),
        weights.packed(partial(filter_in_panels, groups=1, width=tiling.width)),
    )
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
            pixels = k.stack(math.prod(a.transform.outputs for a in axes) * tiling.width, op.dtype)
            for tile in k.loop(block.rows):
                corner = _corner(axes, block, tile)
                products = results + tile * stride
                _transform_output(k, axes, tiling, count, products, pixels)
                k.branch(
                    guard.rejects(k, corner, panel, count, products, pixels),
                    lambda: direct.compute(k, op, axes, corner, panel, count, pixels),
                )
                _store_tile(k, op, axes, corner, tiling, panel, count, pixels)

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


def _transform_output(
    k: Kernel, axes: Sequence[Axis], tiling: Tiling, count: Expr, results: Memory, pixels: Memory
) -> None:
    width = tiling.width
    across = axes[-1].transform
    vectors = 2 if ceil_div(count, tiling.native) % 2 == 0 else 1
    wide = tiling.native * vectors
    for part in k.loop(ceil_div(count, wide)):
        start = part * wide

        def read(row: int, column: Expr) -> Value:
            return k.load(results + (row * across.size + column) * width + start, wide)

        def write(row: Expr, column: int, value: Value) -> None:
            k.store(pixels + (row * across.outputs + column) * width + start, value)

        _on_both_axes(k, Transform.of_output, axes, read, write)


@dataclass(frozen=True)
class _DirectSum:
    """For the tiles that the guard rejects. A row of a tile's outputs is one register tile."""

    tiling: Tiling
    packed: Memory

    def compute(
        self,
        k: Kernel,
        op: ap.ConvOp,
        axes: Sequence[Axis],
        corner: Sequence[Expr],
        panel: Expr,
        count: Expr,
        pixels: Memory,
    ) -> None:
        *outer, top, left = corner
        down, across = axes[-2:]
        side, width = self.tiling.rows, self.tiling.width
        for row in k.loop(down.outputs_from(top)):

            def place(column: Expr) -> Place:
                pixel = top + row * down.output_step, left + column * across.output_step
                return dict(enumerate([*outer, *pixel]))

            line = Block(k, expr(side), place, is_streamed=False)
            windows = stage_windows(op, line, side, expr(0))
            weights = self.packed + panel * self.tiling.panel_size
            sums = pixels + row * side * width
            self.tiling.multiply_into(k, line.rows, count, windows, weights, sums, width)


def _store_tile(
    k: Kernel,
    op: ap.ConvOp,
    axes: Sequence[Axis],
    corner: Sequence[Expr],
    tiling: Tiling,
    panel: Expr,
    count: Expr,
    pixels: Memory,
) -> None:
    body, width = k.site.body, tiling.width
    *outer, top, left = corner
    down, across = axes[-2:]
    side = across.transform.outputs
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
