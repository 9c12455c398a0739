"""Diagonals and triangles of matrices. A positive offset lies above the main diagonal."""

from ap_dialects import pd_op
from ap_dialects.errors import Unsupported
from ap_dialects.expr import Int, maximum, minimum
from ap_dialects.expr.indexing import Index, coordinates
from ap_passes.decompose.registry import decomposes
from ap_passes.decompose.rules.axes import other_axes, ravel
from ap_passes.decompose.rules.operands import clamped
from ap_passes.tracing.tensor import Tensor


def on_diagonal(x: Tensor, offset: int) -> Tensor:
    """A mask of a diagonal in the last two axes."""
    return (x.coordinate(-1) - x.coordinate(-2)).equals(offset)


def _diagonal_matrices(x: Tensor, offset: int, padding_value: float) -> Tensor:
    """Each vector along the last axis becomes a diagonal of a square matrix."""
    row = x.pad(-1, max(offset, 0), max(-offset, 0))
    rows = row.unsqueeze(-2).expand([*row.shape, row.shape[-1]])
    return on_diagonal(rows, offset).where(rows, padding_value)


def _plane_last_order(x: Tensor, first: int, second: int) -> list[int]:
    """The order of axes that puts these two at the end."""
    plane = [x.axis(first), x.axis(second)]
    return [*other_axes(x, plane), *plane]


def _move_plane(x: Tensor, first: int, second: int) -> Tensor:
    """The last two axes become these."""
    order = _plane_last_order(x, first, second)
    return x.transpose(*(order.index(axis) for axis in range(x.rank)))


@decomposes(pd_op.DiagonalOp)
def diagonal(x: Tensor, *, offset: int, axis1: int, axis2: int) -> Tensor:
    x = x.transpose(*_plane_last_order(x, axis1, axis2))
    *batch, rows, columns = x.shape
    top, left = max(-offset, 0), max(offset, 0)
    length = x.tracer.size(maximum(minimum(rows - top, columns - left), 0))
    return x.view(lambda i: [*i[:-1], top + i[-1], left + i[-1]], [*batch, length])


@decomposes(pd_op.DiagOp)
def diag(x: Tensor, *, offset: int, padding_value: float) -> Tensor:
    """A matrix gives its diagonal, and a vector the matrix that has it as one."""
    if x.rank == 2:
        return diagonal(x, offset=offset, axis1=0, axis2=1)
    return _diagonal_matrices(ravel(x), offset, padding_value)


@decomposes(pd_op.DiagEmbedOp)
def diag_embed(x: Tensor, *, offset: int, dim1: int, dim2: int) -> Tensor:
    return _move_plane(_diagonal_matrices(x, offset, 0), dim1, dim2)


@decomposes(pd_op.FillDiagonalOp, limits="It takes a matrix.")
def fill_diagonal(x: Tensor, *, value: float, offset: int, wrap: bool) -> Tensor:
    """With `wrap`, a tall matrix has another diagonal after each gap of one row."""
    if x.rank != 2:
        raise Unsupported(f"the diagonal of a tensor of rank {x.rank}")
    width = x.shape[1]
    row, _ = coordinates(2)
    rows = x.tracer.iota(row % (width + 1) if wrap else row, x.shape)
    is_filled = (x.coordinate(1) - rows).equals(offset) & (rows < width)
    return is_filled.where(value, x)


@decomposes(pd_op.FillDiagonalTensorOp)
def fill_diagonal_tensor(x: Tensor, y: Tensor, *, offset: int, dim1: int, dim2: int) -> Tensor:
    """Each column is given the value of y that it would have on the diagonal, or the nearest."""
    y = y.reshape(diagonal(x, offset=offset, axis1=dim1, axis2=dim2).shape)
    y = y.pad(-1, 0, 1)  # so that there is a nearest value even if the diagonal is empty
    *batch, length = y.shape

    def source(index: Index) -> list[Int]:
        *outer, _, column = index
        return [*outer, clamped(column - max(offset, 0), 0, length - 1)]

    values = y.view(source, [*batch, x.shape[dim1], x.shape[dim2]])
    is_filled = _move_plane(on_diagonal(values, offset), dim1, dim2)
    return is_filled.where(_move_plane(values, dim1, dim2), x)


@decomposes(pd_op.TriuOp)
def triu(x: Tensor, *, diagonal: int) -> Tensor:
    *_, row, column = coordinates(x.rank)
    return (x.tracer.iota(column - row - diagonal, x.shape) >= 0).where(x, 0)


@decomposes(pd_op.TrilOp)
def tril(x: Tensor, *, diagonal: int) -> Tensor:
    *_, row, column = coordinates(x.rank)
    return (x.tracer.iota(row + diagonal - column, x.shape) >= 0).where(x, 0)
