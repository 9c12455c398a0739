"""The general schedule for convolutions: the windows of a block of outputs are copied into rows,
and those are multiplied by the filter."""

import math
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from ap_dialects import ap
from ap_dialects.expr import Expr, Int, expr, maximum, minimum
from ap_dialects.expr.indexing import axis_name, flatten, unflatten
from ap_dialects.tensors import shape_of
from ap_passes.cpu.blocks import Block, RowBlocks, next_panel, stays_cached
from ap_passes.cpu.kernel import Kernel, Site
from ap_passes.cpu.packing import filter_in_panels, pack_panel, staged_rows, staging
from ap_passes.cpu.tiles import Left
from ap_passes.kernel.axes import Loops, index_of
from ap_passes.kernel.buffers import Memory
from ap_passes.kernel.lanes import Lanes
from ap_passes.kernel.values import Value


def convolution(site: Site, op: ap.ConvOp) -> None:
    *window, inputs, outputs = map(int, shape_of(op.filter))
    depth, columns = expr(math.prod(window) * inputs), expr(outputs // op.groups)
    pixels = Loops.separate(op.shape, range(len(op.shape) - 1))
    weights = site.body.weights(op.filter)
    is_small = weights is not None and stays_cached(site, depth * columns, op.dtype)
    blocks = RowBlocks.plan(site, Loops((), ()), pixels, depth, columns, op.dtype, is_small)
    tiling, stage = blocks.tiling, _stage_lines if _is_planar(site, op, blocks) else stage_windows
    for block, group, panels in blocks.launch(site, "conv", groups=op.groups):
        k = block.k

        def element(tap: Expr, column: Expr, lanes: Lanes) -> Value:
            index = [*unflatten(tap, [*window, inputs]), group * columns + column]
            return site.body.at(lanes, index).read(op.filter)

        if weights is None:
            own, ahead = k.private(tiling.panel_size, op.dtype), None
            panel_of = partial(pack_panel, k, tiling, own, element)
        else:
            pack = partial(filter_in_panels, groups=op.groups, width=tiling.width)
            own = weights.packed(pack) + group * tiling.packed_size
            panel_of, ahead = tiling.panels_in(own), None if is_small else next_panel(tiling, own)
        left = stage(op, block, blocks.most, group * inputs)
        tiling.multiply(
            k, block.rows, panels, left, panel_of, block.epilogue(op, group * columns), ahead
        )


def stage_windows(op: ap.ConvOp, block: Block, most: int, first_channel: Expr) -> Left:
    """With channels in the lanes."""
    k, body, (*window, inputs, _) = block.k, block.k.site.body, map(int, shape_of(op.filter))
    staged, pitch = staging(k, most, expr(math.prod(window) * inputs), op.dtype)
    cuts = body.cuts([op.source], len(op.shape) - 1) if op.groups == 1 else ()
    for row in k.loop(block.rows):
        batch, *pixel, _ = index_of(len(op.shape), block.place(row))
        for taps in _nest(k, window):
            positions = [s.position(p, t) for s, p, t in zip(op.slides, pixel, taps, strict=True)]
            target = staged + row * pitch + flatten(taps, window) * inputs

            def copy() -> None:
                for channel, lanes in k.sweep(inputs, op.dtype, vectors=4, cuts=cuts):
                    point = body.at(lanes, [batch, *positions, first_channel + channel])
                    lanes.write(target, channel, point.read(op.source))

            is_inside = k.inside(positions, shape_of(op.source)[1:-1])
            k.branch(is_inside, copy, partial(_clear, k, target, inputs))
    return staged_rows(k, staged, pitch)


def _clear(k: Kernel, start: Memory, count: int) -> None:
    """The zero is loaded. LLVM would keep a literal in a register, and spill a sum to make room."""
    zero = k.load(k.site.host.constant(np.zeros(1, start.dtype)))
    for position, lanes in k.sweep(count, start.dtype, vectors=4):
        lanes.write(start, position, zero)


def _is_planar(site: Site, op: ap.ConvOp, blocks: RowBlocks) -> bool:
    """Whether a block lies along a line of the input that is contiguous, as in an NCHW image."""
    load, axis = site.body.plain_load(op.source), len(op.shape) - 2
    return (
        load is not None
        and blocks.inner.axes == (axis,)
        and site.body.expression(load).stride(axis_name(axis)) == 1
    )


def _stage_lines(op: ap.ConvOp, block: Block, most: int, first_channel: Expr) -> Left:
    """Copies the padded lines that the block's windows cover, and reads the windows from there."""
    k, body, (*window, inputs, _) = block.k, block.k.site.body, map(int, shape_of(op.filter))
    batch, *pixel, _ = index_of(len(op.shape), block.place(expr(0)))
    *slides, slide = op.slides
    *sizes, width = shape_of(op.source)[1:-1]
    pitch = (most - 1) * slide.stride + (slide.size - 1) * slide.dilation + 1
    staged = k.private(math.prod(window[:-1]) * inputs * pitch, op.dtype)
    start = slide.position(pixel[-1], 0)
    low, high = (
        k.let(minimum(maximum(-start, 0), pitch), 0, pitch),
        k.let(maximum(minimum(width - start, pitch), 0), 0, pitch),
    )
    for taps in _nest(k, window[:-1]):
        positions = [s.position(p, t) for s, p, t in zip(slides, pixel, taps, strict=False)]
        for channel in k.loop(inputs):
            line = staged + (flatten(taps, window[:-1]) * inputs + channel) * pitch

            def copy(first: Int, stop: Int) -> None:
                for position, lanes in k.sweep(stop, op.dtype, first):
                    index = [batch, *positions, start + position, first_channel + channel]
                    lanes.write(line, position, body.at(lanes, index).read(op.source))

            def at_edge() -> None:
                for position, lanes in k.sweep(pitch, op.dtype):
                    lanes.write(line, position, k.constant(0, op.dtype))
                k.branch(k.inside(positions, sizes), lambda: copy(low, maximum(high, low)))

            interior = k.inside([*positions, start, start + pitch - 1], [*sizes, width, width])
            k.branch(interior, lambda: copy(0, pitch), at_edge)

    taps = np.indices((math.prod(window[:-1]), slide.size, inputs)).reshape(3, -1)
    offsets = k.site.host.constant((taps[0] * inputs + taps[2]) * pitch + taps[1] * slide.dilation)
    looked_up: dict[Expr, Expr] = {}

    def left(row: Expr, depth: Expr) -> Value:
        if depth not in looked_up:
            looked_up[depth] = k.as_index(
                k.load(offsets + depth), 0, math.prod(window) * inputs * pitch
            )
        return k.load(staged + row * slide.stride + looked_up[depth])

    return left


def _nest(k: Kernel, sizes: Sequence[int]) -> Iterator[list[Expr]]:
    if not sizes:
        yield []
    for position in k.loop(sizes[0]) if sizes else ():
        yield from ([position, *rest] for rest in _nest(k, sizes[1:]))
