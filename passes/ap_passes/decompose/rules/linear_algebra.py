"""Matmuls, the other products of vectors and matrices, and the inverse."""

from collections.abc import Sequence

from ap_dialects import ap, pd_op
from ap_dialects.errors import Unsupported
from ap_dialects.expr import expr, product
from ap_dialects.tensors import FLOAT64
from ap_passes.decompose.registry import decomposes
from ap_passes.decompose.rules.axes import with_rank
from ap_passes.decompose.rules.diagonals import on_diagonal
from ap_passes.decompose.rules.reductions import first_extreme
from ap_passes.support.estimates import typical
from ap_passes.tracing.tensor import Tensor, concat

MAX_INVERTED_SIDE = 64


def _as_matrices(x: Tensor, transpose: bool, new_axis: int) -> Tensor:
    """A vector gets a new axis, and is never transposed."""
    if x.rank == 1:
        return x.unsqueeze(new_axis)
    return x.move_axis(-1, -2) if transpose else x


@decomposes(pd_op.MatmulOp, pd_op.BmmOp, pd_op.MvOp)
def matmul(x: Tensor, y: Tensor, *, transpose_x: bool = False, transpose_y: bool = False) -> Tensor:
    """As `numpy.matmul`."""
    if 0 in (x.rank, y.rank):
        raise Unsupported("a matrix product of a tensor of rank 0")
    a = _as_matrices(x, transpose_x, new_axis=0)
    b = _as_matrices(y, transpose_y, new_axis=1)
    depth = a.shape[-1] if b.shape[-2].symbols else b.shape[-2]  # a constant, if either is
    a = a.with_shape((*a.shape[:-1], depth))
    b = b.with_shape((*b.shape[:-2], depth, b.shape[-1]))
    if b.rank > 2:
        batch = x.tracer.broadcast(a.shape[:-2], b.shape[:-2])
        a = a.broadcast_to(batch + a.shape[-2:])
        is_one_matrix = all(size == 1 for size in b.shape[:-2])
        b = b.reshape(b.shape[-2:]) if is_one_matrix else b.broadcast_to(batch + b.shape[-2:])
    result = x.tracer.emit(ap.MatmulOp(a.value, b.value))
    return result.squeeze(axis for axis, operand in ((-2, x), (-1, y)) if operand.rank == 1)


@decomposes(pd_op.MatmulWithFlattenOp)
def matmul_with_flatten(
    x: Tensor, y: Tensor, *, x_num_col_dims: int, y_num_col_dims: int
) -> Tensor:
    rows = x.merge_axes(x_num_col_dims, x.rank)
    columns = y.merge_axes(y_num_col_dims, y.rank).merge_axes(0, y_num_col_dims)
    return matmul(rows, columns).reshape(x.shape[:x_num_col_dims] + y.shape[y_num_col_dims:])


@decomposes(pd_op.DotOp)
def dot(x: Tensor, y: Tensor) -> Tensor:
    return (x * y.with_shape(x.shape)).reduce("add", [-1]).squeeze([-1])


@decomposes(pd_op.AddmmOp, pd_op.BaddbmmOp)
def addmm(input: Tensor, x: Tensor, y: Tensor, *, beta: float, alpha: float) -> Tensor:
    scaled = matmul(x, y) * alpha
    if beta == 0:  # the input is not read, so a NaN in it does no harm
        return scaled
    return scaled + input.expand(scaled.shape) * beta


@decomposes(pd_op.LinearV2Op)
def linear(x: Tensor, weight: Tensor, bias: Tensor, *, transpose_weight: bool) -> Tensor:
    return matmul(x, weight, transpose_y=transpose_weight) + bias


@decomposes(pd_op.MultiDotOp)
def multi_dot(xs: Sequence[Tensor]) -> Tensor:
    """The cheapest pair is multiplied first."""
    chain = list(xs)

    def cost(left: int) -> int:
        a, b = chain[left : left + 2]
        return typical(product([*a.shape, *b.shape[1:]]))

    while len(chain) > 1:
        left = min(range(len(chain) - 1), key=cost)
        right = chain.pop(left + 1)
        chain[left] = matmul(chain[left], right)
    return chain[0]


@decomposes(pd_op.KronOp)
def kron(x: Tensor, y: Tensor) -> Tensor:
    x, y = with_rank(x, y.rank), with_rank(y, x.rank)
    pairs = list(zip(x.shape, y.shape, strict=True))
    blocks = x.reshape(size for a, _ in pairs for size in (a, 1))
    inner = y.reshape(size for _, b in pairs for size in (1, b))
    return (blocks * inner).reshape(a * b for a, b in pairs)


@decomposes(pd_op.CrossOp)
def cross(x: Tensor, y: Tensor, *, axis: int) -> Tensor:
    axis = x.shape.index(expr(3)) if axis == pd_op.FIRST_AXIS_OF_THREE else x.axis(axis)
    x.tracer.equal(x.shape[axis], 3)

    def rotated(vectors: Tensor, steps: int) -> Tensor:
        return vectors.with_shape(x.shape).along(axis, lambda i: (i + steps) % 3, 3)

    return rotated(x, 1) * rotated(y, 2) - rotated(x, 2) * rotated(y, 1)


@decomposes(
    pd_op.InverseOp,
    limits=f"The side is static and at most {MAX_INVERTED_SIDE}. A singular matrix is not refused.",
)
def inverse(x: Tensor) -> Tensor:
    """Gauss-Jordan elimination with partial pivoting, in float64. Rows are not swapped as it goes,
    but put in order at the end."""
    side = x.shape[-1].static
    if side is None or not 0 < side <= MAX_INVERTED_SIDE:
        raise Unsupported(f"only a static side of up to {MAX_INVERTED_SIDE} can be inverted")
    matrix = x.with_shape([*x.shape[:-2], side, side]).cast(FLOAT64)
    augmented = concat([matrix, on_diagonal(matrix, 0).cast(FLOAT64)], -1)
    row_numbers = augmented.part(-1, 0, 1).coordinate(-2)
    is_unused = row_numbers >= 0
    pivots: list[Tensor] = []
    for step in range(side):
        column = augmented.part(-1, step, 1)
        pivot = first_extreme("max", is_unused.where(abs(column), -1), row_numbers, [-2])
        is_pivot = row_numbers.equals(pivot)
        pivot_row = is_pivot.where(augmented, 0).reduce("add", [-2])
        pivot_row /= pivot_row.part(-1, step, 1)
        augmented = is_pivot.where(pivot_row, augmented - column * pivot_row)
        is_unused &= ~is_pivot
        pivots.append(pivot)
    order = concat(pivots, -2).expand(matrix.shape)
    return augmented.part(-1, side, side).take_along(order, -2).cast(x.dtype)
