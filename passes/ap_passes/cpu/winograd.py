"""Dense convolutions by Winograd's transforms, which leave a matmul over the channels for each
point of a tile. A long or strided filter is cut into pieces that count as more channels."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from ap_dialects import ap
from ap_dialects.expr import Expr, ceil_div, expr
from ap_dialects.expr.indexing import unflatten
from ap_dialects.tensors import FLOAT32, Array, shape_of
from ap_passes.cpu.blocks import Block, RowBlocks
from ap_passes.cpu.convolution import stage_im2col
from ap_passes.cpu.kernel import Site
from ap_passes.cpu.microkernel import Microkernel, Prefetch
from ap_passes.cpu.packing import filter_in_panels, in_panels, staged_rows, staging
from ap_passes.cpu.winograd_axes import (
    Axis,
    best_axes,
    count_pieces,
    count_points,
    filter_matrix,
    transformed_filter,
)
from ap_passes.cpu.winograd_guard import Guard, can_guard, with_probes
from ap_passes.cpu.winograd_transforms import TRANSFORMS, Transform
from ap_passes.kernel.anchors import Im2col, window_positions
from ap_passes.kernel.axes import NO_LOOPS, Loops, Place, index_of
from ap_passes.kernel.body import Weights
from ap_passes.kernel.buffers import Memory
from ap_passes.kernel.lanes import Lanes
from ap_passes.kernel.values import Value
from ap_passes.support.exactness import looks_trained

_PIXELS_AHEAD = 8
"""How far ahead to prefetch."""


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


def _block_limit(site: Site, micro: Microkernel, points: int) -> int:
    """A block's transformed input should stay cached, but large weights need many tiles to pay."""
    cache = site.target.cache_bytes // micro.dtype.itemsize
    per_tile = points * int(micro.depth)
    fewest = 12 if per_tile * int(micro.columns) <= 4 * cache else 30
    return min(max(cache // 3 // per_tile, fewest), 48)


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

    grid = (op.shape[0], *(site.host.define(axis.tiles) for axis in axes))
    tiles = Loops.separate(grid, range(len(grid)))
    depth = inputs * count_pieces(axes)
    micro = Microkernel.choose(site.target, tiles.count, depth, outputs, op.dtype)
    blocks = RowBlocks.of(site, micro, NO_LOOPS, tiles, _block_limit(site, micro, points))
    for block, _, panels in blocks.launch(site, "winograd", repeats=points):
        tile_block = _TileBlock(op, axes, micro, weights, block)
        tile_block.transform_input()
        micro.each_panel(block.k, panels, tile_block.compute_panel)
    return True


class _TileBlock:
    """A block of tiles, which are the rows of each point's matmul."""

    def __init__(
        self,
        op: ap.ConvOp,
        axes: Sequence[Axis],
        micro: Microkernel,
        weights: Weights,
        block: Block,
    ) -> None:
        self.k = k = block.k
        self.body = k.site.body
        self.op = op
        self.axes = axes
        self.down, self.across = axes[-2:]
        self.points = count_points(axes)
        self.micro = micro
        self.block = block

        self.guard = Guard.of(axes, micro, weights)
        matrix = filter_matrix(axes)
        self.transformed_filter = weights.packed(
            partial(_transformed_panels, matrix=matrix, native=micro.native, width=micro.width),
            self.points * micro.packed_size,
        )
        self.direct = replace(micro, depth=Im2col.of(op).depth, rows=self.across.transform.outputs)
        """For the tiles that the guard rejects. A row of one's outputs is a tile of this."""
        self.plain_filter = weights.packed(
            partial(filter_in_panels, groups=1, width=micro.width), self.direct.packed_size
        )

        # These are [tile, point, depth] and [tile, point, column of a panel].
        rows = block.max_rows
        self.inputs, self.input_pitch = staging(k, rows, micro.depth * self.points, op.dtype)
        self.products, self.product_pitch = staging(
            k, rows, expr(micro.width * self.points), op.dtype
        )

    def _corner(self, tile: Expr) -> list[Expr]:
        """A tile's image, and the coordinates of its first output."""
        image, *numbers = index_of(1 + len(self.axes), self.block.place(tile))
        return [image, *map(Axis.first_output, self.axes, numbers)]

    def _output(self, corner: Sequence[Expr], row: Expr, column: Expr) -> list[Expr]:
        """The image and the coordinates of one of a tile's outputs."""
        *outer, top, left = corner
        return [*outer, top + row * self.down.output_step, left + column * self.across.output_step]

    def _on_both_axes(
        self,
        apply: Callable[[Transform, Sequence[Value]], list[Value]],
        read: Callable[[int, Expr], Value],
        write: Callable[[Expr, int, Value], None],
    ) -> None:
        """Transforms the columns of a rectangle of vectors, and then the rows."""
        k = self.k
        down, across = self.down.transform, self.across.transform
        size = across.size
        between: Memory | None = None
        values: list[Value] = []
        for column in k.loop(size):
            values = apply(down, [read(row, column) for row in range(down.size)])
            between = k.stack(len(values) * size * values[0].width, values[0].dtype)
            for row, value in enumerate(values):
                k.store(between + (row * size + column) * value.width, value)
        assert between is not None
        width = values[0].width
        for row in k.loop(len(values)):
            line = [
                k.load(between + (row * size + column) * width, width) for column in range(size)
            ]
            for column, value in enumerate(apply(across, line)):
                write(row, column, value)

    def transform_input(self) -> None:
        k = self.k
        source = self.op.source
        channels = shape_of(source)[-1]
        cuts = self.body.cuts([source], len(self.axes) + 1)
        for tile in k.loop(self.block.rows):
            corner = self._corner(tile)
            for piece in k.loop(count_pieces(self.axes)):
                target = self.inputs + tile * self.input_pitch + piece * channels
                for channel, lanes in k.sweep(channels, self.op.dtype, cuts=cuts):

                    def write(row: Expr, column: int, value: Value) -> None:
                        point = row * self.across.transform.size + column
                        lanes.write(target + point * self.micro.depth, channel, value)

                    read = partial(self._read_input, corner, piece, channel, lanes)
                    self._on_both_axes(Transform.of_input, read, write)

    def _read_input(
        self,
        corner: Sequence[Expr],
        piece: Expr,
        channel: Expr,
        lanes: Lanes,
        row: int,
        column: Expr,
    ) -> Value:
        """One element of the input tile that meets a piece of the filter, or 0 in the padding."""
        k = self.k
        source = self.op.source
        image, *outputs = corner
        pieces = unflatten(piece, [axis.pieces for axis in self.axes])
        elements = [*(0 for _ in self.axes[:-2]), row, column]
        taps = list(map(Axis.tap, self.axes, pieces, elements))
        pixel = window_positions(self.op.slides, outputs, taps)
        if row >= self.down.transform.taps - 1:  # those above were read for the tiles before
            later = [image, *pixel[:-1], pixel[-1] + _PIXELS_AHEAD, channel]
            self.body.at(lanes, later).prefetch([source])
        return k.branch(
            k.inside(pixel, shape_of(source)[1:-1]),
            lambda: [self.body.at(lanes, [image, *pixel, channel]).vector(source)],
            lambda: [k.constant(0, self.op.dtype).spread(lanes.width)],
        )[0]

    def compute_panel(self, panel: Expr, count: Expr) -> None:
        """From the transformed input to the stores, for `count` output channels."""
        k = self.k
        micro = self.micro
        tiles = self.block.rows
        for point in k.loop(self.points):
            left = staged_rows(k, self.inputs + point * micro.depth, self.input_pitch)
            right = micro.panel_at(self.transformed_filter, panel * self.points + point)
            sums = self.products + point * micro.width
            ahead = Prefetch(right + 2 * micro.panel_size, micro.panel_size)
            micro.multiply_into(k, tiles, count, left, right, sums, self.product_pitch, ahead)

        outputs = math.prod(axis.transform.outputs for axis in self.axes)
        pixels = k.stack(outputs * micro.width, self.op.dtype)
        for tile in k.loop(tiles):
            corner = self._corner(tile)
            products = self.products + tile * self.product_pitch
            self._transform_output(count, products, pixels)
            is_rejected = self.guard.rejects(k, corner, panel, count, products, pixels)
            k.branch(is_rejected, partial(self._sum_directly, corner, panel, count, pixels))
            self._store(corner, panel, count, pixels)

    def _transform_output(self, count: Expr, products: Memory, pixels: Memory) -> None:
        k = self.k
        pitch = self.micro.width
        across = self.across.transform
        vectors = 2 if ceil_div(count, self.micro.native) % 2 == 0 else 1
        width = vectors * self.micro.native
        for part in k.loop(ceil_div(count, width)):
            start = part * width

            def read(row: int, column: Expr) -> Value:
                return k.load(products + (row * across.size + column) * pitch + start, width)

            def write(row: Expr, column: int, value: Value) -> None:
                k.store(pixels + (row * across.outputs + column) * pitch + start, value)

            self._on_both_axes(Transform.of_output, read, write)

    def _sum_directly(
        self, corner: Sequence[Expr], panel: Expr, count: Expr, pixels: Memory
    ) -> None:
        k = self.k
        micro = self.direct
        side = micro.rows
        right = micro.panel_at(self.plain_filter, panel)
        for row in k.loop(self.down.outputs_from(corner[-2])):

            def place(column: Expr) -> Place:
                return dict(enumerate(self._output(corner, row, column)))

            line = Block(k, expr(side), side, place, is_streamed=False)
            left = stage_im2col(self.op, line, first_channel=expr(0))
            sums = pixels + row * side * micro.width
            micro.multiply_into(k, line.rows, count, left, right, sums, micro.width)

    def _store(self, corner: Sequence[Expr], panel: Expr, count: Expr, pixels: Memory) -> None:
        k = self.k
        body = self.body
        width = self.micro.width
        top, left = corner[-2:]
        for row in k.loop(self.down.outputs_from(top)):
            for column in k.loop(self.across.outputs_from(left)):
                *line, x = self._output(corner, row, column)
                sums = pixels + (row * self.across.transform.outputs + column) * width
                for position, lanes, value in self.micro.load_row(k, sums, count):
                    channel = panel * width + position
                    body.at(lanes, [*line, x, channel], {self.op.result: value}).store()
                    body.at(lanes, [*line, x + _PIXELS_AHEAD, channel]).prefetch(
                        body.fusion.yielded
                    )
