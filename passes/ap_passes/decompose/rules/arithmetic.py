"""Elementwise arithmetic, comparison and logic, and matrix products."""

import operator
from collections.abc import Sequence
from functools import partial, reduce

from ap_dialects import ap, pd_op
from ap_dialects.errors import Unsupported
from ap_dialects.expr import Expr
from ap_dialects.tensors import BOOL, named_dtype
from ap_passes.decompose.registry import decomposes
from ap_passes.decompose.tensor import Operand, Tensor, elementwise

for op, primitive in {
    pd_op.AddOp: ap.AddOp,
    pd_op.SubtractOp: ap.SubOp,
    pd_op.MultiplyOp: ap.MulOp,
    pd_op.DivideOp: ap.DivOp,
    pd_op.FloorDivideOp: ap.FloorDivOp,
    pd_op.MaximumOp: ap.MaxOp,
    pd_op.MinimumOp: ap.MinOp,
    pd_op.FloorOp: ap.FloorOp,
    pd_op.SqrtOp: ap.SqrtOp,
    pd_op.ExpOp: ap.ExpOp,
    pd_op.LogOp: ap.LogOp,
    pd_op.TanhOp: ap.TanhOp,
    pd_op.ErfOp: ap.ErfOp,
    pd_op.SinOp: ap.SinOp,
    pd_op.CosOp: ap.CosOp,
    pd_op.EqualOp: ap.EqualOp,
    pd_op.LessThanOp: ap.LessOp,
    pd_op.LessEqualOp: ap.LessEqualOp,
    pd_op.WhereOp: ap.SelectOp,
}.items():
    decomposes(op)(partial(elementwise, primitive))

decomposes(pd_op.GreaterThanOp)(operator.gt)
decomposes(pd_op.GreaterEqualOp)(operator.ge)


@decomposes(pd_op.NotEqualOp)
def not_equal(x: Tensor, y: Tensor) -> Tensor:
    return logical_not(x.equals(y))


@decomposes(pd_op.LogicalAndOp)
def logical_and(x: Tensor, y: Tensor) -> Tensor:
    return x.cast(BOOL) & y.cast(BOOL)


@decomposes(pd_op.LogicalOrOp)
def logical_or(x: Tensor, y: Tensor) -> Tensor:
    return x.cast(BOOL) | y.cast(BOOL)


@decomposes(pd_op.LogicalNotOp)
def logical_not(x: Tensor) -> Tensor:
    return x.cast(BOOL) ^ True


@decomposes(pd_op.AddNOp)
def add_n(xs: Sequence[Tensor]) -> Tensor:
    return reduce(operator.add, xs)


def scalar_like(value: Tensor, x: Tensor) -> Operand:
    """A one-element operand in the type of x. On integers that truncates it."""
    return value.cast(x.dtype).scalar()


@decomposes(pd_op.ScaleOp)
def scale(x: Tensor, scale: Tensor, *, bias: float, bias_after_scale: bool) -> Tensor:
    factor = scalar_like(scale, x)
    if bias == 0:
        return x * factor
    return x * factor + bias if bias_after_scale else (x + bias) * factor


@decomposes(pd_op.ClipOp)
def clip(x: Tensor, low: Tensor, high: Tensor) -> Tensor:
    def bound(value: Tensor) -> Operand:
        number = value.scalar()
        if isinstance(number, Tensor | Expr) or x.dtype.kind == "f":
            return scalar_like(value, x)
        limit = 2 ** (8 * x.dtype.itemsize - 1)  # an absent bound is the largest float
        return max(min(int(number), limit - 1), -limit)

    return x.maximum(bound(low)).minimum(bound(high))


@decomposes(pd_op.PowOp)
def power(x: Tensor, *, y: float) -> Tensor:
    if y in (1, 2, 3, 4):
        return reduce(operator.mul, [x] * int(y))
    return x.apply(ap.SqrtOp) if y == 0.5 else elementwise(ap.PowOp, x, y)


@decomposes(pd_op.ElementwisePowOp)
def elementwise_pow(x: Tensor, y: Tensor) -> Tensor:
    exponent = y.scalar() if y.rank <= x.rank and all(size == 1 for size in y.shape) else y
    return power(x, y=exponent) if isinstance(exponent, float) else elementwise(ap.PowOp, x, y)


@decomposes(pd_op.CastOp)
def cast(x: Tensor, *, dtype: str) -> Tensor:
    return x.cast(named_dtype(dtype))


@decomposes(pd_op.AbsOp)
def absolute(x: Tensor) -> Tensor:
    return x.apply(ap.AbsOp) if x.dtype.kind == "f" else (x < 0).where(-x, x)


@decomposes(pd_op.CeilOp)
def ceil(x: Tensor) -> Tensor:
    return -(-x).apply(ap.FloorOp)


@decomposes(pd_op.SquareOp)
def square(x: Tensor) -> Tensor:
    return x * x


@decomposes(pd_op.ReciprocalOp)
def reciprocal(x: Tensor) -> Tensor:
    return 1 / x


@decomposes(pd_op.RsqrtOp)
def rsqrt(x: Tensor) -> Tensor:
    return 1 / x.apply(ap.SqrtOp)


@decomposes(pd_op.MatmulOp, pd_op.BmmOp)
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
