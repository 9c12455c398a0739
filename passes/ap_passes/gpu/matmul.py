"""Matrix products and convolutions as products of operands. A convolution's left operand is its
windows, which are never copied out: a row is an output pixel, and a depth a tap and a channel."""

import math
from collections.abc import Callable
from functools import cache, partial

import numpy as np
from xdsl.ir import SSAValue

from ap_dialects import ap
from ap_dialects.expr import Expr, Int, expr, minimum, product, round_up
from ap_dialects.expr.indexing import axis_name, unflatten
from ap_dialects.tensors import Array, DType, dtype_of, shape_of
from ap_passes.gpu.kernel import Kernel, Site, Write, prepared
from ap_passes.gpu.loops import CHEAP
from ap_passes.gpu.operands import Fused, Operand, Stored, contiguous
from ap_passes.gpu.products import Loading, Product, Result, multiply
from ap_passes.gpu.threads import VECTOR_BYTES
from ap_passes.gpu.warps import Arithmetic
from ap_passes.kernel.axes import Loops, Place, index_of
from ap_passes.kernel.body import Weights
from ap_passes.kernel.filters import filter_by_group
from ap_passes.kernel.lanes import Lanes
from ap_passes.kernel.values import Value


def left_operand(k: Kernel, value: SSAValue, batch: Place, rows: Loops) -> Operand:
    *_, depth = shape = shape_of(value)
    last, axis = len(shape) - 1, rows.axes[-1] if rows.axes else None

    def index(row: Expr, position: Expr) -> list[Expr]:
        return index_of(len(shape), batch, rows.locate(k, row), {last: position})

    is_deep = contiguous(k.body, [value], last) >= contiguous(k.body, [value], axis)
    axes = axis if len(rows.axes) == 1 else None, last
    return Fused(rows.count, depth, is_deep, k.body, value, index, axes, (rows.count, depth))


def right_operand(k: Kernel, value: SSAValue, batch: Place) -> Operand:
    *leading, depth, columns = shape_of(value)
    first, last = len(leading), len(leading) + 1

    def index(column: Expr, position: Expr) -> list[Expr]:
        return index_of(last + 1, batch if leading else {}, {first: position, last: column})

    is_deep = contiguous(k.body, [value], first) > contiguous(k.body, [value], last)
    return Fused(columns, depth, is_deep, k.body, value, index, (last, first), (columns, depth))


def epilogue(
    k: Kernel, op: ap.AnchorOp, batch: Place, rows: Loops, columns: Expr, first_column: Int = 0
) -> Result:
    body, last, roots = k.body, len(op.shape) - 1, k.body.fusion.yielded

    def consume(row: Expr, column: Expr, lanes: Lanes, sums: Value) -> Write:
        index = index_of(last + 1, batch, rows.locate(k, row), {last: column + first_column})
        return prepared(body.at(lanes, index, {op.result: sums}))

    down = contiguous(body, roots, rows.axes[-1] if rows.axes else None)
    is_transposed = down > 0 and columns != 1 and not contiguous(body, roots[-1:], last)
    is_cheap = body.cost(roots) <= CHEAP
    return Result(rows.count, columns, consume, k.site.widest(roots, last), is_transposed, is_cheap)


def _in_vectors(weights: Array, groups: int | None, is_deep: bool, dtype: DType) -> Array:
    """A matmul's weights, or a filter of some `groups`, in rows of whole vectors."""
    matrices = weights if groups is None else filter_by_group(weights, groups)
    if is_deep:
        matrices = matrices.swapaxes(-1, -2)
    if spare := -matrices.shape[-1] % (VECTOR_BYTES // dtype.itemsize):
        matrices = np.pad(matrices, [(0, 0)] * (matrices.ndim - 1) + [(0, spare)])
    with np.errstate(over="ignore"):
        return matrices.astype(dtype, copy=False)


def _packed(
    weights: Weights, depth: Expr, columns: Expr, arithmetic: Arithmetic, groups: int | None = None
) -> Callable[[Expr], Operand]:
    """For each batch or group, the weights [depth, columns] as the warps read them."""
    is_deep = arithmetic.mma_type is not None
    dtype = arithmetic.operands
    pack = partial(_in_vectors, groups=groups, is_deep=is_deep, dtype=dtype)
    memory = weights.packed(pack, dtype)
    vector = VECTOR_BYTES // dtype.itemsize
    if is_deep:
        depth = round_up(depth, vector)
    else:
        columns = round_up(columns, vector)
    return lambda batch: Stored(columns, depth, is_deep, memory + batch * columns * depth)


def _loading(site: Site, value: SSAValue, arithmetic: Arithmetic) -> Loading:
    load, dtype = site.body.plain_load(value), arithmetic.operands
    if load is None or dtype_of(value) != dtype:
        return Loading.COMPUTED
    offset, axes = site.body.expression(load), range(len(shape_of(value)))
    strides = [offset.stride(axis_name(axis)) for axis in axes]
    vector = VECTOR_BYTES // dtype.itemsize
    if 1 in strides and all(s is not None and (s == 1 or s.offset % vector == 0) for s in strides):
        return Loading.SIMPLE
    return Loading.SCATTERED if dtype.itemsize >= 4 else Loading.COMPUTED


def matrix_product(
    site: Site,
    op: ap.MatmulOp,
    left: Callable[[Kernel, Expr], Operand] | None = None,
    result: Callable[[Kernel, Expr], Result] | None = None,
) -> None:
    """For a batch, `left` and `result` replace the fusion's own operand and epilogue."""
    body, shape, (*leading, depth, columns) = site.body, op.shape, shape_of(op.rhs)
    batches = Loops.separate(shape, range(len(leading)))
    accesses = body.accesses([op.lhs, *body.fusion.yielded])
    rows = Loops.over(shape, range(len(leading), len(shape) - 1), accesses)
    arithmetic, packed = Arithmetic.of(op.dtype, site.precision), None
    if (weights := body.weights(op.rhs)) is not None:
        packed = _packed(weights, depth, columns, arithmetic)

    def parts(k: Kernel, batch: Expr) -> tuple[Operand, Operand, Result]:
        place = batches.locate(k, batch)
        return (
            left(k, batch) if left else left_operand(k, op.lhs, place, rows),
            packed(batch) if packed else right_operand(k, op.rhs, place),
            result(k, batch) if result else epilogue(k, op, place, rows, columns),
        )

    operands = [op.lhs] if packed else op.operands
    loading = max(_loading(site, value, arithmetic) for value in operands)
    loading = max(loading, Loading.SCATTERED) if len(rows.axes) > 1 else loading
    sizes = rows.count, columns, depth, batches.count
    multiply(site, "matmul", Product(*sizes, arithmetic, parts, loading, depth))


def matmul(site: Site, op: ap.MatmulOp) -> None:
    matrix_product(site, op)


def convolution(site: Site, op: ap.ConvOp) -> None:
    body, rank, source = site.body, len(op.shape), shape_of(op.source)
    *window, inputs, outputs = map(int, shape_of(op.filter))
    depth, columns = expr(math.prod(window) * inputs), expr(outputs // op.groups)
    pixels = Loops.separate(op.shape, range(rank - 1))
    rows = Loops.over(op.shape, range(rank - 1), body.accesses(body.fusion.yielded))
    padded = [
        axis
        for axis, slide in enumerate(op.slides, 1)
        if not slide.stays_inside(source[axis], op.shape[axis])
    ]
    is_deep = contiguous(body, [op.source], rank - 1) >= contiguous(body, [op.source], rank - 2)
    arithmetic, packed = Arithmetic.of(op.dtype, site.precision), None
    if (weights := body.weights(op.filter)) is not None:
        packed = _packed(weights, depth, columns, arithmetic, op.groups)

    def parts(k: Kernel, group: Expr) -> tuple[Operand, Operand, Result]:
        @cache
        def pixel_of(row: Expr) -> list[Expr]:
            return index_of(rank - 1, pixels.locate(k, row))

        def in_source(row: Expr, position: Expr) -> list[Expr]:
            (batch, *pixel), (*taps, channel) = (
                pixel_of(row),
                unflatten(position, [*window, inputs]),
            )
            places = (s.position(p, t) for s, p, t in zip(op.slides, pixel, taps, strict=True))
            return [batch, *places, group * inputs + channel]

        def in_filter(column: Expr, position: Expr) -> list[Expr]:
            return [*unflatten(position, [*window, inputs]), group * columns + column]

        runs, axes = (columns, expr(inputs)), (None, rank - 1)
        return (
            Fused(pixels.count, depth, is_deep, body, op.source, in_source, axes, runs, padded),
            packed(group)
            if packed
            else Fused(columns, depth, False, body, op.filter, in_filter, (rank - 1, None), runs),
            epilogue(k, op, {}, rows, columns, group * columns),
        )

    operands = [op.source] if packed else op.operands
    loading = max(Loading.SCATTERED, *(_loading(site, value, arithmetic) for value in operands))
    has_data = minimum(product(source[1:]), 1)
    sizes = pixels.count, columns, depth, expr(op.groups)
    multiply(site, "conv", Product(*sizes, arithmetic, parts, loading, has_data))
