"""Ops on runs and groups of elements, whose number depends on data."""

from collections.abc import Sequence
from typing import NamedTuple

from ap_dialects import ap, pd_op
from ap_dialects.errors import Unsupported
from ap_dialects.expr import Expr, maximum
from ap_dialects.tensors import FLOAT32, FLOAT64, INT64, named_dtype
from ap_passes.decompose.registry import decomposes
from ap_passes.decompose.rules.axes import along_axis, ravel
from ap_passes.decompose.rules.operands import check_choice
from ap_passes.decompose.rules.scattering import histogram, segment_ids
from ap_passes.decompose.rules.selection import true_positions
from ap_passes.tracing.tensor import Tensor

_AXIS_LIMIT = "An `axis` is only taken for a vector."
_COMBINERS: dict[str, ap.Combiner] = {"SUM": "add", "MEAN": "add", "MAX": "max", "MIN": "min"}


class _Runs(NamedTuple):
    """A vector's runs of equal neighbours."""

    starts: Tensor
    lengths: Tensor
    ids: Tensor
    """For each element, the run that it is in."""


def _runs(x: Tensor) -> _Runs:
    [size] = x.shape
    previous = x.pad(0, 1, 0).part(0, 0, size)
    is_start = ~x.equals(previous) | x.coordinate(0).equals(0)
    starts = true_positions(is_start)
    ends = starts.pad(0, 0, 1, size).part(0, 1, starts.shape[0])
    return _Runs(starts, lengths=ends - starts, ids=is_start.cast(INT64).scan("add", 0) - 1)


def _elements(x: Tensor, axis: Sequence[int]) -> Tensor:
    if axis and x.rank != 1:
        raise Unsupported("it compares whole slices, and only elements are supported")
    return ravel(x)


@decomposes(pd_op.UniqueOp, limits=_AXIS_LIMIT)
def unique(x: Tensor, *, axis: Sequence[int], dtype: str) -> list[Tensor]:
    """The values in order, where each first occurs, which one each element is, and their counts."""
    x = _elements(x, axis)
    order = x.argsort(0)
    runs = _runs(x.take(order, 0))
    firsts = order.take(runs.starts, 0)
    inverse = order.scatter(order, runs.ids, 0)
    integers = [y.cast(named_dtype(dtype)) for y in (firsts, inverse, runs.lengths)]
    return [x.take(firsts, 0), *integers]


@decomposes(pd_op.UniqueConsecutiveOp, limits=_AXIS_LIMIT)
def unique_consecutive(x: Tensor, *, axis: Sequence[int], dtype: str) -> list[Tensor]:
    x = _elements(x, axis)
    runs = _runs(x)
    integers = [y.cast(named_dtype(dtype)) for y in (runs.ids, runs.lengths)]
    return [x.take(runs.starts, 0), *integers]


def _group_count(ids: Tensor) -> Expr:
    """One more than the greatest id."""
    [count] = ids.tracer.find((ids.cast(INT64) + 1).reduce("max", [0]).maximum(0))
    return count


@decomposes(pd_op.BincountOp)
def bincount(x: Tensor, weights: Tensor | None, minlength: Tensor) -> Tensor:
    bins = maximum(_group_count(x), *minlength.sizes())
    if weights is None:
        return histogram(x, bins, INT64)
    dtype = FLOAT32 if weights.dtype == FLOAT32 else FLOAT64
    return x.tracer.full(0, [bins], dtype).scatter(x, weights.cast(dtype), 0, "add")


@decomposes(pd_op.SegmentPoolOp)
def segment_pool(x: Tensor, ids: Tensor, *, pooltype: str) -> Tensor:
    """A segment with no rows gives 0."""
    check_choice("pooltype", pooltype, _COMBINERS)
    combiner = _COMBINERS[pooltype]
    ids = ids.reshape(x.shape[:1])
    segments = _group_count(ids)
    neutral = x.tracer.full(ap.neutral(combiner, x.dtype), [segments, *x.shape[1:]], x.dtype)
    pooled = neutral.scatter(ids, x, 0, combiner)
    counts = along_axis(histogram(ids, segments, x.dtype), pooled, 0)
    if pooltype == "MEAN":
        pooled /= counts
    return (counts > 0).where(pooled, 0)


@decomposes(pd_op.RepeatInterleaveWithTensorIndexOp)
def repeat_interleave_with_tensor_index(x: Tensor, repeats: Tensor, *, axis: int) -> Tensor:
    counts = repeats.cast(INT64).expand([x.shape[axis]])
    x.tracer.check(counts >= 0)
    [size] = x.tracer.find(counts.reduce("add", [0]))
    return x.take(segment_ids(counts, size), axis)
