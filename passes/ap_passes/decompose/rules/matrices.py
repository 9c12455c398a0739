"""Diagonals and inverses of matrices."""

from ap_dialects import pd_op
from ap_dialects.errors import Unsupported
from ap_dialects.expr import maximum, minimum
from ap_dialects.expr.indexing import coordinates
from ap_passes.decompose.registry import decomposes
from ap_passes.decompose.rules.arithmetic import FLOAT64
from ap_passes.decompose.rules.reductions import first_extreme
from ap_passes.decompose.rules.slicing import diagonal
from ap_passes.tracing.tensor import Tensor, concat

LARGEST_INVERTED = 64


def _on_diagonal(x: Tensor, offset: int) -> Tensor:
    return (x.coordinate(-1) - x.coordinate(-2)).equals(offset)


def _embedded(x: Tensor, offset: int, padding_value: float) -> Tensor:
    line = x.pad(-1, max(offset, 0), max(-offset, 0))
    rows = line.unsqueeze(-2).expand(line.shape + line.shape[-1:])
    return _on_diagonal(rows, offset).where(rows, padding_value)


def _plane_moved(x: Tensor, first: int, second: int) -> Tensor:
    """The last two axes become these."""
    plane = [x.axis(first), x.axis(second)]
    order = [*(axis for axis in range(x.rank) if axis not in plane), *plane]
    return x.transpose(*map(order.index, range(x.rank)))


@decomposes(pd_op.DiagOp)
def diag(x: Tensor, *, offset: int, padding_value: float) -> Tensor:
    """A matrix gives its diagonal, and a vector the matrix that has it as one."""
    if x.rank == 2:
        return diagonal(x, offset=offset, axis1=0, axis2=1)
    return _embedded(x.merge_axes(0, x.rank), offset, padding_value)


@decomposes(pd_op.DiagEmbedOp)
def diag_embed(x: Tensor, *, offset: int, dim1: int, dim2: int) -> Tensor:
    return _plane_moved(_embedded(x, offset, 0), dim1, dim2)


@decomposes(pd_op.FillDiagonalOp, limits="It takes a matrix.")
def fill_diagonal(x: Tensor, *, value: float, offset: int, wrap: bool) -> Tensor:
    """With `wrap`, a tall matrix has another diagonal after each gap of one row."""
    if x.rank != 2:
        raise Unsupported(f"the diagonal of a tensor of rank {x.rank}")
    (row, column), columns = coordinates(2), x.shape[1]
    place = x.tracer.iota(row % (columns + 1) if wrap else row, x.shape)
    return ((x.tracer.iota(column, x.shape) - place).equals(offset) & (place < columns)).where(
        value, x
    )


@decomposes(pd_op.FillDiagonalTensorOp)
def fill_diagonal_tensor(x: Tensor, y: Tensor, *, offset: int, dim1: int, dim2: int) -> Tensor:
    y = y.reshape(diagonal(x, offset=offset, axis1=dim1, axis2=dim2).shape).pad(-1, 0, 1)
    rows, columns = x.shape[dim1], x.shape[dim2]
    values = y.view(
        lambda i: [*i[:-2], minimum(maximum(i[-1] - max(offset, 0), 0), y.shape[-1] - 1)],
        [*y.shape[:-1], rows, columns],
    )
    chosen, values = (_plane_moved(z, dim1, dim2) for z in (_on_diagonal(values, offset), values))
    return chosen.where(values, x)


@decomposes(
    pd_op.InverseOp,
    limits=f"The side is static and at most {LARGEST_INVERTED}. A singular matrix is not refused.",
)
def inverse(x: Tensor) -> Tensor:
    """Gauss-Jordan elimination in float64. Rows stay in place, and are put in order at the end."""
    if (side := x.shape[-1].static) is None or not 0 < side <= LARGEST_INVERTED:
        raise Unsupported(f"only a static side of up to {LARGEST_INVERTED} can be inverted")
    left = x.with_shape([*x.shape[:-2], side, side]).cast(FLOAT64)
    rows = concat([left, _on_diagonal(left, 0).cast(FLOAT64)], -1)
    numbers = rows.part(-1, 0, 1).coordinate(-2)
    is_free, pivots = numbers >= 0, list[Tensor]()
    for step in range(side):
        column = rows.part(-1, step, 1)
        pivots.append(first_extreme("max", is_free.where(abs(column), -1), numbers, [-2]))
        is_pivot = numbers.equals(pivots[-1])
        row = is_pivot.where(rows, 0).reduce("add", [-2])
        row /= row.part(-1, step, 1)
        rows, is_free = is_pivot.where(row, rows - column * row), is_free & ~is_pivot
    order = concat(pivots, -2).expand(left.shape)
    return rows.part(-1, side, side).take_along(order, -2).cast(x.dtype)
