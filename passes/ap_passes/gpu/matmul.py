"""Matmuls and convolutions as GEMMs. A convolution's is implicit: its left operand is the im2col
matrix, which is never written out."""

from collections.abc import Callable, Sequence
from functools import cache, partial

import numpy as np
from xdsl.ir import SSAValue

from ap_dialects import ap
from ap_dialects.expr import Expr, Int, expr, minimum, product, round_up
from ap_dialects.expr.indexing import axis_name
from ap_dialects.tensors import Array, DType, dtype_of, shape_of
from ap_passes.gpu.gemm import Epilogue, Gemm, Loading, Matrices
from ap_passes.gpu.kernel import Kernel, Site, Write, deferred_store
from ap_passes.gpu.loops import CHEAP
from ap_passes.gpu.operands import Fused, Operand, Stored, VectorAxis, contiguous_accesses
from ap_passes.gpu.threads import WORD_BYTES, full_vector
from ap_passes.gpu.warps import Arithmetic
from ap_passes.kernel.anchors import Im2col, matmul_loops, window_positions
from ap_passes.kernel.axes import Loops, Place, index_of
from ap_passes.kernel.body import Body, Weights
from ap_passes.kernel.filters import filter_by_group, pad_columns
from ap_passes.kernel.lanes import Lanes
from ap_passes.kernel.values import Value


def left_operand(k: Kernel, value: SSAValue, batch: Place, rows: Loops) -> Operand:
    shape = shape_of(value)
    last = len(shape) - 1

    def index(row: Expr, depth: Expr) -> list[Expr]:
        return index_of(len(shape), batch, rows.locate(k, row), {last: depth})

    along = partial(contiguous_accesses, k.body, [value])
    return Fused(
        lines=rows.count,
        depth=shape[last],
        is_k_major=along(last) >= along(rows.innermost),
        body=k.body,
        value=value,
        index=index,
        line_axis=VectorAxis(rows.axes[0], rows.count) if len(rows.axes) == 1 else None,
        depth_axis=VectorAxis(last, shape[last]),
    )


def right_operand(k: Kernel, value: SSAValue, batch: Place) -> Operand:
    shape = shape_of(value)
    depth_axis, column_axis = len(shape) - 2, len(shape) - 1

    def index(column: Expr, depth: Expr) -> list[Expr]:
        return index_of(len(shape), batch, {depth_axis: depth, column_axis: column})

    along = partial(contiguous_accesses, k.body, [value])
    return Fused(
        lines=shape[column_axis],
        depth=shape[depth_axis],
        is_k_major=along(depth_axis) > along(column_axis),
        body=k.body,
        value=value,
        index=index,
        line_axis=VectorAxis(column_axis, shape[column_axis]),
        depth_axis=VectorAxis(depth_axis, shape[depth_axis]),
    )


def fused_epilogue(
    k: Kernel, op: ap.AnchorOp, batch: Place, rows: Loops, columns: Expr, first_column: Int = 0
) -> Epilogue:
    """The ops that follow the anchor in its fusion, and their stores."""
    body = k.body
    results = body.fusion.yielded
    last = len(op.shape) - 1

    def consume(row: Expr, column: Expr, lanes: Lanes, sums: Value) -> Write:
        index = index_of(len(op.shape), batch, rows.locate(k, row), {last: first_column + column})
        return deferred_store(body.at(lanes, index, {op.result: sums}))

    along_rows = contiguous_accesses(body, results, rows.innermost) > 0
    along_columns = columns == 1 or contiguous_accesses(body, results[-1:], last) > 0
    return Epilogue(
        rows.count,
        columns,
        consume,
        k.site.vector_width(results, last),
        is_transposed=along_rows and not along_columns,
        is_cheap=body.cost(results) <= CHEAP,
    )


def _pack(weights: Array, groups: int | None, is_k_major: bool, dtype: DType) -> Array:
    """A matmul's weights, or a filter of some `groups`, in rows of whole vectors."""
    matrices = weights if groups is None else filter_by_group(weights, groups)
    if is_k_major:
        matrices = matrices.swapaxes(-1, -2)
    with np.errstate(over="ignore"):
        return pad_columns(matrices, full_vector(dtype)).astype(dtype, copy=False)


def _packed_operand(
    weights: Weights | None,
    batches: Int,
    depth: Expr,
    columns: Expr,
    arithmetic: Arithmetic,
    groups: int | None = None,
) -> Callable[[Expr], Operand] | None:
    """For each batch or group, the weights [depth, columns] as the warps read them."""
    if weights is None:
        return None
    is_k_major = arithmetic.mma_type is not None
    dtype = arithmetic.operands
    pack = partial(_pack, groups=groups, is_k_major=is_k_major, dtype=dtype)
    if is_k_major:
        depth = round_up(depth, full_vector(dtype))
    else:
        columns = round_up(columns, full_vector(dtype))
    memory = weights.packed(pack, batches * columns * depth, dtype)
    return lambda batch: Stored(columns, depth, is_k_major, memory + batch * columns * depth)


def _loading(body: Body, value: SSAValue, dtype: DType) -> Loading:
    """What it takes to bring an operand into tiles of `dtype`."""
    load = body.plain_load(value)
    if load is None or dtype_of(value) != dtype:
        return Loading.COMPUTED

    def keeps_alignment(stride: Expr | None) -> bool:
        return stride is not None and (stride == 1 or stride.offset % full_vector(dtype) == 0)

    offset = body.expression(load)
    strides = [offset.stride(axis_name(axis)) for axis in range(len(shape_of(value)))]
    if 1 in strides and all(map(keeps_alignment, strides)):
        return Loading.SIMPLE
    return Loading.SCATTERED if dtype.itemsize >= WORD_BYTES else Loading.COMPUTED


def _hardest_loading(body: Body, operands: Sequence[SSAValue], dtype: DType) -> Loading:
    """Weights do not count, since they are packed to suit."""
    left, right = operands
    unpacked = [left] if body.weights(right) else [left, right]
    return max(_loading(body, value, dtype) for value in unpacked)


def matmul(
    site: Site,
    op: ap.MatmulOp,
    left: Callable[[Kernel, Expr], Operand] | None = None,
    epilogue: Callable[[Kernel, Expr], Epilogue] | None = None,
) -> None:
    """`left` and `epilogue` take a batch, and replace the fusion's own."""
    body = site.body
    depth, columns = shape_of(op.rhs)[-2:]
    batches, rows = matmul_loops(body, op)
    arithmetic = Arithmetic.of(op.dtype, site.precision)
    packed = _packed_operand(body.weights(op.rhs), batches.count, depth, columns, arithmetic)

    def matrices(k: Kernel, batch: Expr) -> Matrices:
        place = batches.locate(k, batch)
        return Matrices(
            left(k, batch) if left else left_operand(k, op.lhs, place, rows),
            packed(batch) if packed else right_operand(k, op.rhs, place),
            epilogue(k, batch) if epilogue else fused_epilogue(k, op, place, rows, columns),
        )

    loading = _hardest_loading(body, op.operands, arithmetic.operands)
    if len(rows.axes) > 1:
        loading = max(loading, Loading.SCATTERED)
    Gemm(
        batches=batches.count,
        rows=rows.count,
        columns=columns,
        depth=depth,
        arithmetic=arithmetic,
        matrices=matrices,
        loading=loading,
        has_data=depth,
    ).schedule(site, "matmul")


def _window_operand(k: Kernel, op: ap.ConvOp, im2col: Im2col, group: Expr) -> Operand:
    """The im2col matrix of one group."""
    source = shape_of(op.source)
    channel_axis = len(source) - 1

    @cache
    def pixel_of(row: Expr) -> list[Expr]:
        return index_of(channel_axis, im2col.pixels.locate(k, row))

    def index(row: Expr, depth: Expr) -> list[Expr]:
        image, *pixel = pixel_of(row)
        *taps, channel = im2col.taps_and_channel(depth)
        return [image, *window_positions(op.slides, pixel, taps), group * im2col.channels + channel]

    along = partial(contiguous_accesses, k.body, [op.source])
    return Fused(
        lines=im2col.pixels.count,
        depth=im2col.depth,
        is_k_major=along(channel_axis) >= along(channel_axis - 1),
        body=k.body,
        value=op.source,
        index=index,
        depth_axis=VectorAxis(channel_axis, expr(im2col.channels)),
        padded=[
            axis
            for axis, slide in enumerate(op.slides, start=1)
            if not slide.stays_inside(source[axis], op.shape[axis])
        ],
    )


def _filter_operand(k: Kernel, op: ap.ConvOp, im2col: Im2col, group: Expr) -> Operand:
    """One group of a filter that is not a constant."""
    return Fused(
        lines=im2col.columns,
        depth=im2col.depth,
        is_k_major=False,
        body=k.body,
        value=op.filter,
        index=partial(im2col.filter_index, group),
        line_axis=VectorAxis(len(op.shape) - 1, im2col.columns),
    )


def convolution(site: Site, op: ap.ConvOp) -> None:
    body = site.body
    im2col = Im2col.of(op)
    columns = im2col.columns
    rows = Loops.over(op.shape, im2col.pixels.axes, body.accesses(body.fusion.yielded))
    arithmetic = Arithmetic.of(op.dtype, site.precision)
    weights = body.weights(op.filter)
    packed = _packed_operand(weights, op.groups, im2col.depth, columns, arithmetic, op.groups)

    def matrices(k: Kernel, group: Expr) -> Matrices:
        return Matrices(
            _window_operand(k, op, im2col, group),
            packed(group) if packed else _filter_operand(k, op, im2col, group),
            fused_epilogue(k, op, {}, rows, columns, group * columns),
        )

    Gemm(
        batches=expr(op.groups),
        rows=im2col.pixels.count,
        columns=columns,
        depth=im2col.depth,
        arithmetic=arithmetic,
        matrices=matrices,
        loading=max(Loading.SCATTERED, _hardest_loading(body, op.operands, arithmetic.operands)),
        has_data=minimum(product(shape_of(op.source)[1:]), 1),
    ).schedule(site, "conv")
