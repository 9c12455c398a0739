"""The general schedule for convolutions: im2col for a block of outputs, and then a matmul."""

import math
from collections.abc import Iterator, Sequence
from functools import cache, partial

import numpy as np

from ap_dialects import ap
from ap_dialects.expr import Expr, Int, expr, maximum, minimum
from ap_dialects.expr.indexing import axis_name, flatten
from ap_dialects.tensors import Array, shape_of
from ap_passes.cpu.blocks import Block, RowBlocks, stays_cached
from ap_passes.cpu.kernel import Kernel, Site
from ap_passes.cpu.microkernel import LeftReader
from ap_passes.cpu.packing import filter_in_panels, pack_panel, staged_rows, staging
from ap_passes.kernel.anchors import Im2col, window_positions
from ap_passes.kernel.axes import NO_LOOPS, index_of
from ap_passes.kernel.buffers import Memory
from ap_passes.kernel.lanes import Lanes
from ap_passes.kernel.values import Value


def convolution(site: Site, op: ap.ConvOp) -> None:
    im2col = Im2col.of(op)
    depth, columns = im2col.depth, im2col.columns
    weights = site.body.weights(op.filter)
    has_small_weights = weights is not None and stays_cached(site, depth * columns, op.dtype)
    blocks = RowBlocks.plan(
        site, NO_LOOPS, im2col.pixels, depth, columns, op.dtype, has_small_weights
    )
    micro = blocks.micro
    stage = _stage_lines if _is_planar(site, op, blocks) else stage_im2col
    for block, group, panels in blocks.launch(site, "conv", groups=op.groups):
        k = block.k

        def element(depth: Expr, column: Expr, lanes: Lanes) -> Value:
            return site.body.at(lanes, im2col.filter_index(group, column, depth)).read(op.filter)

        if weights is None:
            right = partial(pack_panel, k, micro, k.private(micro.panel_size, op.dtype), element)
            ahead = None
        else:
            pack = partial(filter_in_panels, groups=op.groups, width=micro.width)
            packed = weights.packed(pack, op.groups * micro.packed_size) + group * micro.packed_size
            right = partial(micro.panel_at, packed)
            ahead = None if has_small_weights else partial(micro.panel_after, packed)
        left = stage(op, block, group * im2col.channels)
        epilogue = block.epilogue(op, group * columns)
        micro.multiply(k, block.rows, panels, left, right, epilogue, ahead)


def stage_im2col(op: ap.ConvOp, block: Block, first_channel: Expr) -> LeftReader:
    """Copies each output's window into a row, with channels in the lanes."""
    k = block.k
    body = k.site.body
    im2col = Im2col.of(op)
    channels = im2col.channels
    staged, pitch = staging(k, block.max_rows, im2col.depth, op.dtype)
    cuts = body.cuts([op.source], len(op.shape) - 1) if op.groups == 1 else ()
    for row in k.loop(block.rows):
        image, *pixel, _ = index_of(len(op.shape), block.place(row))
        for taps in _loop_nest(k, im2col.window):
            positions = window_positions(op.slides, pixel, taps)
            target = staged + row * pitch + flatten(taps, im2col.window) * channels

            def copy() -> None:
                for channel, lanes in k.sweep(channels, op.dtype, vectors=4, cuts=cuts):
                    point = body.at(lanes, [image, *positions, first_channel + channel])
                    lanes.write(target, channel, point.read(op.source))

            is_inside = k.inside(positions, shape_of(op.source)[1:-1])
            k.branch(is_inside, copy, partial(_clear, k, target, channels))
    return staged_rows(k, staged, pitch)


def _clear(k: Kernel, start: Memory, count: int) -> None:
    """The zero is loaded. LLVM would keep a literal in a register, and spill a sum to make room."""
    zero = k.load(k.site.host.constant(np.zeros(1, start.dtype)))
    for position, lanes in k.sweep(count, start.dtype, vectors=4):
        lanes.write(start, position, zero)


def _is_planar(site: Site, op: ap.ConvOp, blocks: RowBlocks) -> bool:
    """Whether a block lies along a line of the input that is contiguous, as in an NCHW image."""
    load = site.body.plain_load(op.source)
    axis = len(op.shape) - 2
    return (
        load is not None
        and blocks.inner.axes == (axis,)
        and site.body.expression(load).stride(axis_name(axis)) == 1
    )


def _stage_lines(op: ap.ConvOp, block: Block, first_channel: Expr) -> LeftReader:
    """Copies the padded lines that the block's windows cover, and reads the windows from there.
    A line is along the last spatial axis, at one channel and one tap of each of the other axes."""
    k = block.k
    im2col = Im2col.of(op)
    channels = im2col.channels
    outer_window = im2col.window[:-1]
    image, *outer_pixel, first_output, _ = index_of(len(op.shape), block.place(expr(0)))
    *outer_slides, slide = op.slides
    *outer_sizes, width = shape_of(op.source)[1:-1]

    pitch = (block.max_rows - 1) * slide.stride + (slide.size - 1) * slide.dilation + 1
    staged = k.private(math.prod(outer_window) * channels * pitch, op.dtype)
    start = slide.position(first_output, 0)
    # The part of a staged line that is not padding.
    low = k.let(minimum(maximum(-start, 0), pitch), 0, pitch)
    high = k.let(maximum(minimum(width - start, pitch), 0), 0, pitch)
    for taps in _loop_nest(k, outer_window):
        positions = window_positions(outer_slides, outer_pixel, taps)
        for channel in k.loop(channels):
            line = staged + (flatten(taps, outer_window) * channels + channel) * pitch

            def copy(first: Int, stop: Int) -> None:
                for position, lanes in k.sweep(stop, op.dtype, first):
                    index = [image, *positions, start + position, first_channel + channel]
                    lanes.write(line, position, k.site.body.at(lanes, index).read(op.source))

            def at_edge() -> None:
                for position, lanes in k.sweep(pitch, op.dtype):
                    lanes.write(line, position, k.constant(0, op.dtype))
                k.branch(k.inside(positions, outer_sizes), lambda: copy(low, maximum(high, low)))

            ends = start, start + pitch - 1
            is_interior = k.inside([*positions, *ends], [*outer_sizes, width, width])
            k.branch(is_interior, lambda: copy(0, pitch), at_edge)

    offsets = k.site.host.constant(_line_offsets(im2col, slide, pitch))

    @cache
    def offset_at(depth: Expr) -> Expr:
        return k.as_index(k.load(offsets + depth), 0, im2col.depth * pitch)

    return lambda row, depth: k.load(staged + row * slide.stride + offset_at(depth))


def _line_offsets(im2col: Im2col, slide: ap.Slide, pitch: int) -> Array:
    """For each depth, where the first output's element is among the staged lines."""
    shape = math.prod(im2col.window[:-1]), slide.size, im2col.channels
    outer_tap, tap, channel = np.indices(shape).reshape(len(shape), -1)
    return (outer_tap * im2col.channels + channel) * pitch + tap * slide.dilation


def _loop_nest(k: Kernel, sizes: Sequence[int]) -> Iterator[list[Expr]]:
    if not sizes:
        yield []
        return
    for position in k.loop(sizes[0]):
        for inner in _loop_nest(k, sizes[1:]):
            yield [position, *inner]
