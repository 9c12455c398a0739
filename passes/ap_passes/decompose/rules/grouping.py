"""Ops on runs and groups of elements, whose number depends on data."""

from collections.abc import Sequence
from typing import NamedTuple

from ap_dialects import ap, pd_op
from ap_dialects.errors import InvalidProgram, Unsupported
from ap_dialects.expr import Expr, maximum
from ap_dialects.expr.indexing import coordinates
from ap_dialects.tensors import FLOAT32, INT64, named_dtype
from ap_passes.decompose.registry import decomposes
from ap_passes.decompose.rules.arithmetic import FLOAT64
from ap_passes.decompose.rules.gathering import take_along_axis
from ap_passes.decompose.rules.scattering import owners
from ap_passes.decompose.rules.selection import true_positions
from ap_passes.tracing.loops import repeat
from ap_passes.tracing.tensor import Tensor

_FLAT = "An `axis` is only taken for a vector."
_POOLS: dict[str, ap.Combiner] = {"SUM": "add", "MEAN": "add", "MAX": "max", "MIN": "min"}


class _Runs(NamedTuple):
    """Of equal neighbours."""

    starts: Tensor
    numbers: Tensor
    """The run that each element is in."""
    lengths: Tensor


def _runs(x: Tensor) -> _Runs:
    [size] = x.shape
    is_first = ~x.equals(x.pad(0, 1, 0).part(0, 0, size)) | x.coordinate(0).equals(0)
    starts = true_positions(is_first)
    ends = starts.pad(0, 0, 1, size).part(0, 1, starts.shape[0])
    return _Runs(starts, is_first.cast(INT64).scan("add", 0) - 1, ends - starts)


def _flat(x: Tensor, axis: Sequence[int]) -> Tensor:
    if axis and x.rank != 1:
        raise Unsupported("it compares whole slices, and only elements are supported")
    return x.merge_axes(0, x.rank)


@decomposes(pd_op.UniqueOp, limits=_FLAT)
def unique(x: Tensor, *, axis: Sequence[int], dtype: str) -> list[Tensor]:
    """The values in order, where each first occurs, which one each element is, and their counts."""
    x = _flat(x, axis)
    order = x.argsort(0)
    runs = _runs(x.take(order, 0))
    firsts, inverse = order.take(runs.starts, 0), order.scatter(order, runs.numbers, 0)
    return [
        x.take(firsts, 0),
        *(y.cast(named_dtype(dtype)) for y in (firsts, inverse, runs.lengths)),
    ]


@decomposes(pd_op.UniqueConsecutiveOp, limits=_FLAT)
def unique_consecutive(x: Tensor, *, axis: Sequence[int], dtype: str) -> list[Tensor]:
    runs = _runs(x := _flat(x, axis))
    return [x.take(runs.starts, 0), *(y.cast(named_dtype(dtype)) for y in runs[1:])]


def _count_of(ids: Tensor) -> Expr:
    """One more than the greatest."""
    return ids.tracer.find((ids.cast(INT64) + 1).reduce("max", [0]).maximum(0))[0]


@decomposes(pd_op.BincountOp)
def bincount(x: Tensor, weights: Tensor | None, minlength: Tensor) -> Tensor:
    size = maximum(_count_of(x), *minlength.sizes())
    dtype = INT64 if weights is None else FLOAT32 if weights.dtype == FLOAT32 else FLOAT64
    terms = x.tracer.full(weights or 1, x.shape, dtype)
    return x.tracer.full(0, [size], dtype).scatter(x, terms, 0, "add")


@decomposes(pd_op.SegmentPoolOp)
def segment_pool(x: Tensor, ids: Tensor, *, pooltype: str) -> Tensor:
    """A segment with no rows gives 0."""
    if pooltype not in _POOLS:
        raise InvalidProgram(f"the pooling {pooltype} is unknown")
    tracer, combiner, ids = x.tracer, _POOLS[pooltype], ids.reshape(x.shape[:1])
    size = _count_of(ids)
    pooled = tracer.full(ap.neutral(combiner, x.dtype), [size, *x.shape[1:]], x.dtype)
    counts = tracer.full(0, [size], x.dtype).scatter(ids, tracer.full(1, (), x.dtype), 0, "add")
    pooled, counts = (
        pooled.scatter(ids, x, 0, combiner),
        counts.reshape([size, *[1] * (x.rank - 1)]),
    )
    return (counts > 0).where(pooled / counts if pooltype == "MEAN" else pooled, 0)


@decomposes(pd_op.RepeatInterleaveWithTensorIndexOp)
def repeat_interleave(x: Tensor, repeats: Tensor, *, axis: int) -> Tensor:
    counts = repeats.cast(INT64).expand([x.shape[axis]])
    x.tracer.check(counts >= 0)
    return x.take(owners(counts, *x.tracer.find(counts.reduce("add", [0]))), axis)


@decomposes(pd_op.GatherTreeOp)
def gather_tree(ids: Tensor, parents: Tensor) -> Tensor:
    """Follows each beam of [time, batch, beam] back from the last step."""
    parents, last = parents.with_shape(ids.shape), ids.shape[0] - 1

    def step(number: Expr, state: list[Tensor]) -> tuple[list[Tensor], Tensor]:
        chosen, earlier = (
            take_along_axis(x.at(0, last - number), state[0]) for x in (ids, parents)
        )
        return [earlier.cast(INT64)], chosen

    beams = ids.tracer.iota(coordinates(2)[1], ids.shape[1:])
    return repeat(ids.shape[0], [beams], step)[1].flip(0)
