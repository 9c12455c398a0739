"""Adding, merging and taking apart axes."""

from collections.abc import Sequence
from itertools import accumulate

from ap_dialects.expr import Expr, Int, expr
from ap_passes.tracing.tensor import Tensor


def ravel(x: Tensor) -> Tensor:
    """All the elements, as a vector."""
    return x.merge_axes(0, x.rank)


def with_rank(x: Tensor, rank: int) -> Tensor:
    """x with axes of size 1 in front, if its rank is less than this."""
    return x.reshape([*[1] * (rank - x.rank), *x.shape])


def with_trailing_axes(x: Tensor, count: int) -> Tensor:
    """x with this many axes of size 1 behind its own."""
    return x.reshape([*x.shape, *[1] * count])


def along_axis(vector: Tensor, x: Tensor, axis: int) -> Tensor:
    """A value for each position along an axis of x, shaped to broadcast against x."""
    return vector.reshape([x.shape[axis], *[1] * (x.rank - 1 - axis)])


def unstack(x: Tensor, axis: int) -> list[Tensor]:
    """The slices along an axis of static size, each without that axis."""
    return [x.at(axis, position) for position in range(int(x.shape[axis]))]


def consecutive_parts(x: Tensor, axis: int, sizes: Sequence[Expr]) -> list[Tensor]:
    """Slices of these sizes, one after another from the start of an axis."""
    starts = accumulate(sizes, initial=expr(0))
    return [x.part(axis, start, size) for start, size in zip(starts, sizes, strict=False)]


def other_axes(x: Tensor, axes: Sequence[int]) -> list[int]:
    return [axis for axis in range(x.rank) if axis not in axes]


def reduced_shape(x: Tensor, axes: Sequence[int]) -> list[Int]:
    """The shape of x with 1 along these axes."""
    return [1 if axis in axes else size for axis, size in enumerate(x.shape)]
