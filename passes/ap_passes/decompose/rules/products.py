"""Matrix products."""

from collections.abc import Sequence

from ap_dialects import ap, pd_op
from ap_dialects.errors import Unsupported
from ap_dialects.expr import product
from ap_passes.decompose.registry import decomposes
from ap_passes.decompose.rules.shapes import with_rank
from ap_passes.support.estimates import typical
from ap_passes.tracing.tensor import Tensor


@decomposes(pd_op.MatmulOp, pd_op.BmmOp, pd_op.MvOp)
def matmul(x: Tensor, y: Tensor, *, transpose_x: bool = False, transpose_y: bool = False) -> Tensor:
    if 0 in (x.rank, y.rank):
        raise Unsupported("a matrix product of a tensor of rank 0")
    a = x.unsqueeze(0) if x.rank == 1 else x.move_axis(-1, -2) if transpose_x else x
    b = y.unsqueeze(1) if y.rank == 1 else y.move_axis(-1, -2) if transpose_y else y
    depth = a.shape[-1] if b.shape[-2].symbols else b.shape[-2]
    a = a.with_shape((*a.shape[:-1], depth))
    b = b.with_shape((*b.shape[:-2], depth, b.shape[-1]))
    if b.rank > 2:
        batch = x.tracer.broadcast(a.shape[:-2], b.shape[:-2])
        a = a.broadcast_to(batch + a.shape[-2:])
        shared = all(size == 1 for size in b.shape[:-2])
        b = b.reshape(b.shape[-2:]) if shared else b.broadcast_to(batch + b.shape[-2:])
    result = x.tracer.emit(ap.MatmulOp(a.value, b.value))
    return result.squeeze([-2] * (x.rank == 1) + [-1] * (y.rank == 1))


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
    return scaled + input.expand(scaled.shape) * beta if beta else scaled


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
        chain[left : left + 2] = [matmul(*chain[left : left + 2])]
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
    """The axis 9 means the first of size 3."""
    axis = [size == 3 for size in x.shape].index(True) if axis == 9 else x.axis(axis)
    x.tracer.equal(x.shape[axis], 3)

    def turned(z: Tensor, steps: int) -> Tensor:
        return z.with_shape(x.shape).along(axis, lambda i: (i + steps) % 3, 3)

    return turned(x, 1) * turned(y, 2) - turned(x, 2) * turned(y, 1)
